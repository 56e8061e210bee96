"""Folders and files on a disk, in a bucket, or on any other fsspec file system."""

import errno
import os
import posixpath
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from shardmill.errors import StorageError, UsageError
from shardmill.storage.buckets import Missing, Object, in_bucket
from shardmill.storage.clients import client_for
from shardmill.storage.overlap import Item, Result, overlapped

Location = str | os.PathLike[str]

_DISK = LocalFileSystem()


def is_local(url: str) -> bool:
    return "://" not in url


def absolute(location: Location) -> str:
    """A URL, or a local path that means the same in every process."""
    url = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(url)) if is_local(url) else url.rstrip("/")


def connect(url: str) -> tuple[Any, str]:
    """The file system of an absolute location, and the path within it."""
    if is_local(url):  # url_to_fs would read "::" in a name as a chain of protocols
        return _DISK, url
    if in_bucket(url):
        scheme, _, path = url.partition("://")
        return client_for(scheme).fs, path
    try:
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot open {url}: {error}") from error


@contextmanager
def faults(action: str, url: str) -> Iterator[None]:
    """Gives an I/O fault the name of its file, which a failed read or write lacks."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action} {url}: {error.strerror or repr(error)}") from error


def read_range(url: str, start: int, stop: int) -> bytes:
    """The bytes start:stop of a file, or fewer if it ends first."""
    if in_bucket(url):
        return Object(url).read_range(start, stop)
    with faults("read", url):
        if is_local(url):  # fsspec would take three times as long over a small file
            return _read_local(url, start, stop)
        fs, path = connect(url)
        return bytes(fs.cat_file(path, start, stop))


def _read_local(path: str, start: int, stop: int) -> bytes:
    """Takes half the system calls of `open` and `read`."""
    blocks = []
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while start < stop and (block := os.pread(descriptor, stop - start, start)):
            blocks.append(block)
            start += len(block)
    finally:
        os.close(descriptor)
    return b"".join(blocks)


def open_stream(url: str) -> BinaryIO:
    if in_bucket(url):
        return Object(url).open()
    fs, path = connect(url)
    with faults("read", url):
        return open(url, "rb") if is_local(url) else fs.open(path, "rb")


@dataclass(frozen=True)
class Folder:
    """Files under one absolute location. Holds no connection, so it survives pickle and fork."""

    url: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.locate(name))

    def locate(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def map(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map` for small requests to this folder. In a bucket, many are under way at once."""
        return overlapped(request, items) if in_bucket(self.url) else map(request, items)

    def size(self, name: str) -> int | None:
        """None where there is no such file."""
        if in_bucket(self.url):
            found = Object(self.locate(name)).stat()
            return found.size if found else None
        fs, path = connect(self.locate(name))
        with faults("read", self.locate(name)), suppress(FileNotFoundError, NotADirectoryError):
            return int(fs.info(path)["size"])
        return None

    def names(self) -> list[str]:
        """The files and folders directly inside. A missing folder has none."""
        if in_bucket(self.url):
            return sorted({i.key.rstrip("/") for i in Object(self.url).below(deep=False)} - {""})
        fs, path = connect(self.url)
        with faults("list", self.url), suppress(FileNotFoundError):
            fs.invalidate_cache(path)
            return sorted(posixpath.basename(p.rstrip("/")) for p in fs.ls(path, detail=False))
        return []

    def read(self, name: str) -> bytes | None:
        """None where there is no such file."""
        if in_bucket(self.url):
            with suppress(Missing):
                return Object(self.locate(name)).read()
            return None
        fs, path = connect(self.locate(name))
        with faults("read", self.locate(name)), suppress(FileNotFoundError, NotADirectoryError):
            return bytes(fs.cat_file(path))
        return None

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        return read_range(self.locate(name), start, stop)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with faults("read", self.locate(name)), open_stream(self.locate(name)) as file:
            yield file

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A new file, for a name that nobody reads until it has been moved or announced."""
        if in_bucket(self.url):
            with Object(self.locate(name)).create() as upload:
                yield upload
            return
        fs, path = connect(self.locate(name))
        with faults("write", self.locate(name)):
            fs.makedirs(posixpath.dirname(path), exist_ok=True)
            try:
                with fs.open(path, "wb") as file:
                    yield file
            except BaseException:
                with suppress(OSError):  # frees the space on a full disk
                    fs.rm_file(path)
                raise

    @contextmanager
    def create_direct(self, name: str) -> Iterator[BinaryIO]:
        """Like `create`, for a large file that will be synced and not read soon. It cannot seek."""
        with self.create(name) as file:
            if not (is_local(self.url) and sys.platform == "linux"):
                yield file
                return
            from shardmill.storage.direct import DirectWriter  # it needs Linux

            with DirectWriter(file) as writer:
                yield cast(BinaryIO, writer)

    def write(self, name: str, pieces: bytes | Iterable[Any]) -> None:
        """Writes bytes, or a series of buffers. A reader sees the old file or all of the new."""
        buffers: Iterable[Any] = [pieces] if isinstance(pieces, bytes) else pieces
        draft = name if in_bucket(self.url) else f"{name}.{uuid.uuid4().hex}.tmp"
        with self.create(draft) as file:
            for piece in buffers:
                file.write(piece)
        if draft != name:  # an object appears whole by itself
            self.move(draft, name)

    def write_new(self, name: str, data: bytes) -> bool:
        """Writes a file unless there is one, in one step. Returns whether it did."""
        if in_bucket(self.url):
            return Object(self.locate(name)).write_new(data)
        fs, path = connect(self.locate(name))
        with faults("write", self.locate(name)), suppress(FileExistsError):
            fs.pipe_file(path, data, mode="create")
            return True
        return False

    def move(self, name: str, new_name: str) -> None:
        """Replaces `new_name` in one step."""
        if in_bucket(self.url):
            Object(self.locate(name)).move(Object(self.locate(new_name)))
            return
        fs, path = connect(self.locate(name))
        _, new_path = connect(self.locate(new_name))
        with faults("write", self.locate(new_name)):
            fs.makedirs(posixpath.dirname(new_path), exist_ok=True)
            if is_local(self.url):
                fs.mv(path, new_path)
            else:
                fs.cp_file(path, new_path)
                fs.rm_file(path)

    def link(self, name: str, new_name: str) -> None:
        """Gives a file a second name: by a hard link where there are such, or else by a copy."""
        if in_bucket(self.url):
            Object(self.locate(name)).copy(Object(self.locate(new_name)))
            return
        fs, path = connect(self.locate(name))
        _, new_path = connect(self.locate(new_name))
        with faults("write", self.locate(new_name)):
            fs.makedirs(posixpath.dirname(new_path), exist_ok=True)
            if is_local(self.url):
                with suppress(OSError):
                    return os.link(path, new_path)
            fs.cp_file(path, new_path)

    def sync(self, names: Iterable[str]) -> None:
        """Returns once these files and folders would survive a power cut."""

        def sync(name: str) -> None:
            with faults("write", self.locate(name)), suppress(FileNotFoundError):
                descriptor = os.open(self.locate(name), os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # it cannot be synced
                        raise
                finally:
                    os.close(descriptor)

        if is_local(self.url):
            list(overlapped(sync, names))

    def remove_files(self, names: Iterable[str]) -> None:
        """Removes those of the files that are there, many at a time."""
        if in_bucket(self.url):
            list(overlapped(Object.delete, (Object(self.locate(name)) for name in names)))
        else:
            list((overlapped if is_local(self.url) else map)(self.remove, names))

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all that it holds, if it is there."""
        if in_bucket(self.url):
            Object(self.locate(name)).remove()
            return
        fs, path = connect(self.locate(name))
        with faults("remove", self.locate(name)), suppress(FileNotFoundError):
            fs.rm(path, recursive=True)
