"""Lists the files in a zip or a tar, and in the archives inside it, in one pass."""

import posixpath
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from os import fsdecode
from typing import BinaryIO, NamedTuple

from shardmill.checksums import file_checksum
from shardmill.errors import BadInput
from shardmill.media.signatures import packing, wrong_kind
from shardmill.storage import faults
from transforms.inputs import tars
from transforms.inputs.archive_names import is_archive_name
from transforms.inputs.input import COMPRESSED, IN_TAR, Member
from transforms.inputs.members import Unpacked, Window, content, data_start, decompress
from transforms.inputs.unpacking import check_expansion
from transforms.inputs.walk import is_hidden
from transforms.limits import MAX_ARCHIVE_DEPTH

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _UTF8 = 1, 1 << 11  # among a zip entry's flags
_MAX_TARGET = 4096  # bytes in a link
_MAX_HOPS = 40  # from link to link, as on Linux


class Listed(NamedTuple):
    """A member of an archive, or the reason why it is ignored or bad."""

    path: str  # within the archive, or "" for the archive itself
    member: Member | None
    digest: str = ""  # of the content, where it is in a compressed stream
    ignored: str = ""
    problem: str = ""
    linked: bool = False


class _Entry(NamedTuple):
    """What a tar's header or a zip's directory says."""

    name: str
    member: Member
    kind: str = tars.FILE
    target: str = ""
    problem: str = ""


class Scan:
    """Lists one archive, with the archives inside it.

    Args:
        size: The bytes in the archive's file.
        max_expansion: All layers together may unpack to so many times `size`.
        closed: The extensions of inner archives that are listed as files, and not opened.
    """

    def __init__(self, size: int, max_expansion: int, closed: Collection[str]) -> None:
        self._size, self._max_expansion, self._closed = size, max_expansion, tuple(closed)
        self._unpacked = 0
        self.decompressed = 0  # the bytes of compressed tars

    def archive(
        self, stream: BinaryIO, start: int, size: int, within: Member | None = None, depth: int = 1
    ) -> list[Listed]:
        """Lists the `size` bytes at `start` in `stream`, which is the content of `within`."""
        if depth > MAX_ARCHIVE_DEPTH:
            raise BadInput(
                f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep; unpack the outer one"
            )
        file = Window(stream, start, size).as_file()
        head = file.read(tars.BLOCK)
        with ExitStack() as stack:
            if _starts_tar(head):
                entries = _tar_entries(file, start, within)
            elif packing(head):
                whole = Member(start, size, COMPRESSED, within=within)
                outer = stream
                stream = Unpacked(lambda: self._counted(decompress(outer, whole))).as_file()
                if not _starts_tar(stream.read(tars.BLOCK)):
                    raise BadInput(f"{packing(head)} data that holds no tar archive")
                entries = _tar_entries(stream, 0, whole)
            elif not head.startswith(b"PK"):  # zipfile would take a zip at a damaged tar's end
                raise wrong_kind(file, "an archive")
            else:
                if within:  # the directory comes last, and there is no cheap way back from it
                    file = _copy(file, stack)
                    stream = Window(file, -start, start + size).as_file()
                entries = self._zip_entries(file, stream, start, within)
            listed = self._unpack(stream, entries, depth)
        return listed or [Listed("", None, ignored="an empty archive")]

    def _count_unpacked(self, size: int) -> None:
        self._unpacked += size
        check_expansion(self._unpacked, self._size, self._max_expansion)

    def _counted(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.decompressed += len(block)
            self._count_unpacked(len(block))
            yield block

    def _zip_entries(
        self, file: BinaryIO, stream: BinaryIO, start: int, within: Member | None
    ) -> Iterator[_Entry]:
        try:
            directory = zipfile.ZipFile(file).infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise BadInput(f"the zip archive is cut short or damaged ({error})") from error
        self._count_unpacked(sum(info.file_size for info in directory))
        for info in directory:
            if (name := _zip_name(info)).endswith("/"):
                continue
            place = start + info.header_offset, info.compress_size, info.compress_type
            entry = _Entry(name, Member(*place, info.CRC, info.file_size, within))
            if info.flag_bits & _ENCRYPTED:
                entry = entry._replace(problem="it is encrypted")
            elif info.compress_type not in _ZIP_METHODS:
                problem = f"zip method {info.compress_type} cannot be read; unpack the archive"
                entry = entry._replace(problem=problem)
            elif stat.S_ISLNK(info.external_attr >> 16):
                try:
                    target = content(stream, entry.member).read(_MAX_TARGET)
                    entry = entry._replace(kind=tars.SYMLINK, target=fsdecode(target))
                except BadInput as error:
                    entry = entry._replace(problem=str(error))
            yield entry

    def _unpack(self, stream: BinaryIO, entries: Iterator[_Entry], depth: int) -> list[Listed]:
        files: dict[str, Listed] = {}
        inner: dict[str, list[Listed]] = {}  # for those that are archives, likewise by path
        links: dict[str, str] = {}
        replaced = []
        for entry in entries:
            path = _clean(entry.name) or "(no name)"
            file = Listed(path, entry.member, problem=entry.problem)
            original = files.get(_clean(entry.target)) if entry.kind == tars.HARD_LINK else None
            if path in files:
                reason = "a later member has the same name"
                replaced.append(files[path]._replace(ignored=reason))
                inner.pop(path, None)
                links.pop(path, None)
            if entry.kind == tars.SYMLINK:
                links[path] = entry.target
            elif original and original.member:
                self._count_unpacked(original.member.size)
                member = original.member._replace(link=entry.member.offset)
                file = original._replace(path=path, member=member)
                if original.path in links:
                    links[path] = links[original.path]
                elif original.path in inner:
                    file = file._replace(ignored="a link to an archive")
            elif entry.kind == tars.HARD_LINK:
                file = file._replace(problem="it is a link to nothing")
            elif entry.kind == tars.SPARSE:
                file = file._replace(problem="it is stored as a sparse file; unpack the archive")
            elif entry.kind != tars.FILE:
                file = file._replace(ignored="not a regular file")
            elif not entry.problem:
                try:
                    if self._opens(path):
                        inner[path] = self._inner(stream, entry.member, depth + 1)
                    elif entry.member.within:
                        file = file._replace(digest=file_checksum(content(stream, entry.member)))
                except BadInput as error:
                    # This raises if the error was the expansion limit of the whole file.
                    self._count_unpacked(0)
                    file = file._replace(problem=str(error))
            files[path] = file
        listed = replaced
        for path, file in files.items():
            if path in inner:
                listed += (
                    each._replace(path=f"{path}/{each.path}")
                    if each.path
                    else file._replace(ignored=each.ignored)
                    for each in inner[path]
                )
            elif path not in links:
                listed.append(file)
        # Links come last, so that a file is read under its own name.
        return listed + list(_follow_links(links, files, inner))

    def _opens(self, path: str) -> bool:
        return is_archive_name(path) and not (
            is_hidden(path) or path.lower().endswith(self._closed)
        )

    def _inner(self, stream: BinaryIO, member: Member, depth: int) -> list[Listed]:
        if member.method in (IN_TAR, zipfile.ZIP_STORED):
            start = data_start(stream, member)
            return self.archive(stream, start, member.packed_size, member.within, depth)
        return self.archive(content(stream, member), 0, member.size, member, depth)


def _starts_tar(head: bytes) -> bool:
    return tars.is_header(head) or head == bytes(tars.BLOCK) or head[257:262] == b"ustar"


def _tar_entries(file: BinaryIO, start: int, within: Member | None) -> Iterator[_Entry]:
    for name, kind, offset, crc, size, target in tars.headers(file):
        yield _Entry(name, Member(start + offset, size, IN_TAR, crc, size, within), kind, target)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 without saying so, and some on Windows write \\ for /."""
    name = info.filename
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _clean(name: str) -> str:
    """The path without any leading /, ./ or ../"""
    return posixpath.normpath(f"/{name}").lstrip("/")


def _follow_links(
    links: dict[str, str], files: dict[str, Listed], archives: Collection[str]
) -> Iterator[Listed]:
    """Each symbolic link as the file that it leads to, or with the reason why it is not read."""
    folders = {""}
    for path in files if links else ():
        while (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    for path in sorted(links):
        end = _resolve(path, links)
        if end is None:
            yield files[path]._replace(ignored="a link that leads out of the archive")
        elif end in folders or end in archives:
            kind = "a folder" if end in folders else "an archive"
            yield files[path]._replace(ignored=f"a link to {kind}")
        elif end in files and end not in links:
            yield files[end]._replace(path=path, linked=True)
        else:
            yield files[path]._replace(problem="it is a link to nothing")


def _resolve(path: str, links: dict[str, str]) -> str | None:
    """Where the path leads, or None if that is outside. A loop ends at one of its links."""
    done: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not done:
                return None
            done.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*done, part]))
            if target is None or hops == _MAX_HOPS:
                done.append(part)
            elif target.startswith("/"):
                return None
            else:
                ahead += target[:_MAX_TARGET].split("/")[::-1]
                hops += 1
    return "/".join(done)


def _copy(file: BinaryIO, stack: ExitStack) -> BinaryIO:
    with faults("write", f"a copy of an inner zip in {tempfile.gettempdir()}"):
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
    return copy
