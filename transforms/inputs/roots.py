"""One INPUT argument: where it points, and which of the files there are candidates."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from shardmill.errors import UsageError
from shardmill.storage import Folder, absolute
from transforms.inputs import archives, walk
from transforms.inputs.archive_names import COMPRESSED, is_archive_name
from transforms.inputs.fetch import fetch, is_download
from transforms.inputs.globs import WILDCARD, Glob
from transforms.inputs.input import Member
from transforms.inputs.walk import Found
from transforms.spill import sort

_TFRECORD_NAME = re.compile(
    r"([._]tfrecords?(-\d+(-of-\d+)?)?|(^[^.]*|\.records?)-\d+-of-\d+)(\.gz)?$", re.IGNORECASE
)


@dataclass(frozen=True, order=True)
class Root:
    """A file, a folder, or a folder and the parts of a glob below it."""

    is_file: bool
    url: str
    pattern: tuple[str, ...] = ()


def resolve(location: str) -> Root:
    """The root that an INPUT names. A download is fetched first."""
    url = fetch(location) if is_download(location) else absolute(location)
    if walk.exists(url):
        return Root(not walk.is_folder(url), url)
    if not WILDCARD.search(location):
        raise UsageError(f"{location} does not exist")
    pattern: list[str] = []
    # A folder that exists is meant literally, even one called "[live]".
    while not pattern or (WILDCARD.search(url) and not walk.exists(url)):
        url, part = posixpath.split(url)
        pattern.insert(0, part)
    if not walk.is_folder(url):
        raise UsageError(f"nothing matches {location}: there is no folder {url}")
    return Root(False, url, tuple(pattern))


def name_prefixes(roots: Sequence[Root]) -> dict[Root, str]:
    """The last folder names that tell apart several folders, or several files of one name."""
    rivals: dict[str | None, list[Root]] = defaultdict(list)
    for root in roots:
        rivals[posixpath.basename(root.url) if root.is_file else None].append(root)
    prefixes = {}
    for file_name, group in rivals.items():
        folders = {root.url: root.url.split("/")[: -1 if file_name else None] for root in group}
        depth = 0
        while len({tuple(parts[::-1][:depth]) for parts in folders.values()}) < len(folders):
            depth += 1
        for root in group:
            tail = folders[root.url][-depth:] if depth else []
            prefixes[root] = printable("".join(f"{part}/" for part in tail if part))
    return prefixes


def candidates(
    root: Root, extensions: frozenset[str] | None, max_expansion: int, out: str | None
) -> Iterator[tuple[Found, Member | None, str]]:
    """Each of the root's files, its place if it is in an archive, and why it is ignored, or "".

    Files come in the order of their paths, and those reached through a link come last.
    """
    found: Iterable[Found]
    if root.is_file:
        found = [walk.look_at(root.url, posixpath.basename(root.url))]
    elif root.pattern:
        glob = Glob(root.pattern)
        start = WILDCARD.split(root.pattern[0])[0]
        below = walk.walk(root.url, glob.may_match_below, out, start)
        found = (file for file in below if glob.matches(file.path))
    else:
        found = walk.walk(root.url, lambda path: True, out)

    def is_archive(file: Found) -> bool:
        if file.ignored or file.problem:
            return False
        # Some formats, such as .npz, are zip files that their reader opens itself.
        extension = _extension(posixpath.basename(file.path))
        if extension in (extensions or ()) and extension not in COMPRESSED:
            return False
        return archives.is_archive(file) if root.is_file else not walk.is_hidden(file.path)

    wanted = _wanted_extensions(root, extensions)
    closed = [extension for extension in extensions or () if is_archive_name(f"x{extension}")]
    to_open: dict[str, Found] = {}

    def noting_archives() -> Iterator[Found]:
        for file in found:
            if (root.is_file or is_archive_name(file.path)) and is_archive(file):
                to_open[file.path] = file
            yield file

    order = attrgetter("linked", "path")
    files = sort(noting_archives(), order)
    list_members = partial(archives.members, max_expansion=max_expansion, closed=closed)
    directories = Folder(root.url).map(list_members, sorted(to_open.values(), key=order))
    for file in files:
        if file.path in to_open:
            for member, place in next(directories):
                inner = member.path.removeprefix(f"{file.path}/")
                yield member, place, _why_ignored(member, inner, extensions if place else None)
        elif root.is_file:
            yield file, None, file.ignored
        else:  # the walk has entered no hidden folder, so the file's own name decides
            yield file, None, _why_ignored(file, file.path.rpartition("/")[2], wanted)


def printable(path: str) -> str:
    """The path as valid Unicode, with a byte that is not UTF-8 spelt like \\xe9."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def _wanted_extensions(root: Root, extensions: frozenset[str] | None) -> frozenset[str] | None:
    """The extensions of the root's candidates, or None if every file is one."""
    last = root.pattern[-1] if root.pattern else ""
    if extensions is None or re.search(r"\.\w+$", last):  # *.dat says itself what is wanted
        return None
    if ".tfrecord" in extensions and last.strip("*"):  # shards such as train-* often have none
        return extensions | {""}
    return extensions


def _why_ignored(file: Found, path: str, extensions: frozenset[str] | None) -> str:
    if file.ignored:
        return file.ignored
    if walk.is_hidden(path):
        return "a hidden or system file"
    if extensions is None or path[path.rfind(".") :] in extensions:  # the quick, usual case
        return ""
    extension = _extension(posixpath.basename(path))
    if extension in extensions or is_archive_name(path):  # an unopened archive is a bad input
        return ""
    return f"its extension is {printable(extension) or 'missing'}"


def _extension(name: str) -> str:
    return ".tfrecord" if _TFRECORD_NAME.search(name) else posixpath.splitext(name)[1].lower()
