"""Finding the files below a folder, locally or in an object store."""

import heapq
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from shardmill.manifest import PRIVATE
from shardmill.storage import connect, faults, is_local
from shardmill.storage.buckets import Object, in_bucket
from shardmill.storage.clients import Listed
from shardmill.storage.overlap import WIDTH, overlapped
from transforms.spill import Spool

# What desktops, file servers and sync tools leave among a user's files, in lower case.
_SYSTEM_NAMES = frozenset(
    {
        *("thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini"),  # Windows
        *("$recycle.bin", "recycler", "system volume information"),
        *("__macosx", "icon\r", "network trash folder", "temporary items"),  # macOS
        *("@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin"),  # Synology
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("~snapshot", "lost+found"),  # NetApp, Linux
    }
)
_HIDDEN_STARTS = (".", "~$")  # the second is an Office lock file
_SYSTEM_ENDS = (":zone.identifier", "@synoeastream", "@synoresource", "_$folder$")
_MANY_FILES = 50_000  # after these, threads ask for the files' sizes
_CHUNK = 256  # files for each thread at a time
_MANY_OBJECTS = 5000  # five pages of a bucket's listing
_WORTH_A_REQUEST = 100  # objects
_VERSION_KEYS = ("generation", "ETag", "etag", "LastModified", "mtime", "created")


class Found(NamedTuple):
    """A file, or a folder that the walk did not enter."""

    path: str  # relative to the folder
    url: str  # with links resolved, so that it is the same by whichever way it was reached
    size: int = 0
    revision: str = ""
    ignored: str = ""  # the reason
    problem: str = ""
    linked: bool = False


def is_hidden(path: str) -> bool:
    """Whether the file, or a folder above it, is hidden or was left behind by a system."""
    path = path.lower()
    if "/" in path:
        return any(map(is_hidden, path.split("/")))
    return path in _SYSTEM_NAMES or path.startswith(_HIDDEN_STARTS) or path.endswith(_SYSTEM_ENDS)


def exists(url: str) -> bool:
    """Whether there is a file, a folder or a link, even one to nothing."""
    if in_bucket(url):
        return Object(url).is_folder() or Object(url).stat() is not None
    fs, path = connect(url)
    with faults("read", url):
        return bool(os.path.lexists(url) if is_local(url) else fs.exists(path))


def is_folder(url: str) -> bool:
    """Whether it is a folder. In a bucket, that is a prefix of some object's name."""
    if in_bucket(url):
        return Object(url).is_folder()
    fs, path = connect(url)
    with faults("read", url):
        return bool(fs.isdir(path))


def look_at(url: str, path: str) -> Found:
    """One file that is known to exist, if only as a link to nothing."""
    if in_bucket(url) and (found := Object(url).stat()):
        return _remote_file(path, url, found.size, found.version)
    with faults("read", url):
        if is_local(url):
            return _local_file(path, os.path.realpath(url))
        fs, remote_path = connect(url)
        info = fs.info(remote_path)
        return _remote_file(path, url, info["size"], _version(info))


def walk(
    folder: str, enter: Callable[[str], bool], out: str | None, start: str = ""
) -> Iterator[Found]:
    """The files below `folder`, in those subfolders that `enter` accepts, but never in `out`.

    A hidden folder is one entry. A folder that links lead to as well is entered once, by its own
    name if that is below `folder`. Paths that do not begin with `start` may be left out.
    """
    if not is_local(folder):
        yield from _walk_remote(folder, enter, out, start)
        return
    files = _scan(folder, enter, out and os.path.realpath(out))
    yield from map(_with_status, islice(files, _MANY_FILES))
    # On a cold disk or a network file system, each `stat` waits. Few files are not worth threads.
    chunks = iter(lambda: list(islice(files, _CHUNK)), [])
    yield from chain.from_iterable(overlapped(lambda c: list(map(_with_status, c)), chunks))


def _scan(folder: str, enter: Callable[[str], bool], out: str | None) -> Iterator[Found]:
    """As `walk` on a disk, without the files' sizes and revisions."""
    seen = set()
    queue = [(False, "", os.path.realpath(folder))]
    while queue:
        linked, prefix, real = heapq.heappop(queue)
        if real in seen or f"{real}/".startswith(f"{out}/"):
            continue
        seen.add(real)
        with faults("list", real), os.scandir(real) as entries:
            for entry in entries:
                path, target = prefix + entry.name, entry.path
                is_link = entry.is_symlink()
                target = os.path.realpath(target) if is_link else target
                if not (os.path.isdir(target) if is_link else entry.is_dir()):
                    yield Found(path, target, linked=linked or is_link)
                elif target == out or not enter(path):
                    continue
                elif is_hidden(entry.name):
                    yield Found(f"{path}/", target, ignored="a hidden folder")
                elif os.path.isdir(f"{target}/{PRIVATE}"):
                    yield Found(f"{path}/", target, ignored="a Shardmill dataset")
                else:
                    heapq.heappush(queue, (linked or is_link, f"{path}/", target))


def _with_status(file: Found) -> Found:
    return file if file.ignored else _local_file(file.path, file.url, file.linked)


def _revision(info: os.stat_result) -> str:
    # The change time shows an edit whose modification time was set back.
    return f"{info.st_mtime_ns:x}-{info.st_ctime_ns:x}-{info.st_ino:x}"


def _local_file(path: str, real: str, linked: bool = False) -> Found:
    try:
        info = os.stat(real)
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.islink(real):
            return Found(path, real, problem="it is a link to nothing", linked=True)
        with faults("read", real):
            raise
    if not stat.S_ISREG(info.st_mode):
        return Found(path, real, ignored="not a regular file")
    return Found(path, real, info.st_size, _revision(info), linked=linked)


def _walk_remote(
    folder: str, enter: Callable[[str], bool], out: str | None, start: str
) -> Iterator[Found]:
    """Gives what a walk of the same files on a disk would, from a listing of all its objects."""
    files = Spool(f for f in _list_remote(folder, start) if not f.url.startswith(f"{out}/"))
    datasets = {f.path.partition(f"/{PRIVATE}/")[0] for f in files if f"/{PRIVATE}/" in f.path}
    is_open = {"": True}  # for each folder seen: whether its files are wanted
    passed: list[Found] = []

    def visit(path: str) -> None:
        unseen = []
        while path not in is_open:
            unseen.append(path)
            path = path.rpartition("/")[0]
        for path in reversed(unseen):
            above, _, name = path.rpartition("/")
            is_open[path] = is_open[above] and enter(path)
            if is_open[path] and (is_hidden(name) or path in datasets):
                is_open[path] = False
                reason = "a hidden folder" if is_hidden(name) else "a Shardmill dataset"
                passed.append(Found(f"{path}/", f"{folder}/{path}", ignored=reason))

    for file in files:
        parent, _, name = file.path.rpartition("/")
        visit(parent)
        if is_open[parent] and name:  # a key that ends in a slash only marks a folder
            yield file
    yield from passed


def _list_remote(folder: str, start: str) -> Iterator[Found]:
    if in_bucket(folder):
        for key, size, version in _list_bucket(Object(folder), start):
            yield _remote_file(key, f"{folder}/{key}", size, version)
        return
    fs, root = connect(folder)
    with faults("list", folder):
        fs.invalidate_cache()
        files = fs.find(root, detail=True)
    for name, info in files.items():
        path = name.removeprefix(root).lstrip("/")
        yield _remote_file(path, f"{folder}/{path}", info["size"], _version(info))


def _list_bucket(folder: Object, start: str) -> Iterator[Listed]:
    """Every object below the folder. Large subfolders are listed in parallel."""
    flat = folder.below(start, deep=True)
    first = list(islice(flat, _MANY_OBJECTS))
    if len(first) == _MANY_OBJECTS:
        files, prefixes = _divide(folder, start)
        # Each subfolder takes a request of its own, which pays only if it holds enough.
        seen = sum(prefix <= first[-1].key for prefix in prefixes)
        if len(prefixes) > 1 and seen * _WORTH_A_REQUEST <= len(first):
            below = overlapped(lambda prefix: Spool(folder.below(prefix, deep=True)), prefixes)
            return chain(files, chain.from_iterable(below))
    return chain(first, flat)


def _divide(folder: Object, start: str) -> tuple[list[Listed], list[str]]:
    """The objects of the top levels, and subfolders that hold all the others between them."""

    def top_level(prefix: str) -> list[Listed]:
        return list(islice(folder.below(prefix, deep=False), _MANY_OBJECTS))

    files: list[Listed] = []
    crowded: list[str] = []
    prefixes = [start]
    while prefixes and len(crowded) + len(prefixes) < WIDTH:
        inner: set[str] = set()
        for prefix, level in zip(prefixes, overlapped(top_level, prefixes), strict=True):
            if len(level) == _MANY_OBJECTS:
                crowded.append(prefix)
            else:
                files += (item for item in level if not item.key.endswith("/"))
                inner |= {item.key for item in level if item.key.endswith("/")} - {prefix}
        prefixes = sorted(inner)
    return files, crowded + prefixes


def _version(info: Mapping[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _remote_file(path: str, url: str, size: int, version: str) -> Found:
    # A store that gives no version gets a revision that never matches, so content is compared.
    return Found(path, url, size, version or os.urandom(8).hex())
