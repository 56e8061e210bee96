"""Which files are archives, and their members. A slow listing is cached for the next run."""

import gzip
import json
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import shardmill
from shardmill.errors import BadInput
from shardmill.manifest import fingerprint
from shardmill.storage import is_local
from transforms.inputs import tars
from transforms.inputs.archive_names import is_archive_name
from transforms.inputs.archive_scan import Listed, Scan
from transforms.inputs.cache import cache_folder
from transforms.inputs.input import Member
from transforms.inputs.members import ZIP_MAGIC, View
from transforms.inputs.streams import open_file
from transforms.inputs.unpacking import unpacked_head
from transforms.inputs.walk import Found

_WORTH_KEEPING = 4 << 20  # bytes that were read or unpacked for a listing
_WORTH_A_REQUEST = 2 << 20  # a shorter gap in an object is read sooner than skipped
_QUIET_SECONDS = 3, 30  # before the first line of progress, and between later ones


def is_archive(file: Found) -> bool:
    """Whether the file is a zip or a tar, by its name or else by its content."""
    if is_archive_name(file.path):
        return True
    with open_file(file.url) as stream:
        return stream.read(4) == ZIP_MAGIC or tars.is_header(unpacked_head(stream, tars.BLOCK))


def members(
    archive: Found, max_expansion: int, closed: Collection[str] = ()
) -> list[tuple[Found, Member | None]]:
    """Each member with its place, or else the archive itself with its problem.

    Inner archives are opened too, except those with the extensions `closed`.
    """
    cached = Path(cache_folder(), "listings", f"{fingerprint(ascii(archive.url))}.json.gz")
    key = [shardmill.__version__, archive.size, archive.revision, max_expansion, sorted(closed)]
    listed = _load_cached(cached, fingerprint(key))
    if listed is None:
        with open_file(archive.url) as stream:
            source = _Source(stream, archive)
            scan = Scan(archive.size, max_expansion, closed)
            try:
                listed = scan.archive(source.as_file(), 0, archive.size)
            except BadInput as error:
                listed = [Listed("", None, problem=str(error))]
        if source.bytes_read + scan.decompressed >= _WORTH_KEEPING:
            _save_cached(cached, fingerprint(key), listed)
    return [(_found(archive, each), each.member) for each in listed]


def _found(archive: Found, listed: Listed) -> Found:
    return Found(
        f"{archive.path}/{listed.path}" if listed.path else archive.path,
        archive.url,
        listed.member.size if listed.member else archive.size,
        listed.digest or archive.revision,
        listed.ignored,
        listed.problem,
        archive.linked or listed.linked,
    )


class _Source(View):
    """The archive's file while it is listed. Tells the user if that takes long."""

    def __init__(self, stream: BinaryIO, archive: Found) -> None:
        super().__init__(archive.size)
        self._stream, self._name = stream, archive.path
        self._max_gap = 0 if is_local(archive.url) else _WORTH_A_REQUEST
        self._next_report = time.monotonic() + _QUIET_SECONDS[0]
        self.bytes_read = 0

    def _take(self, start: int, count: int) -> bytes:
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _QUIET_SECONDS[1]
            line = f"Listing {self._name}: {start / 1e6:,.0f} of {self._size / 1e6:,.0f} MB"
            print(line, file=sys.stderr, flush=True)
        gap = start - self._stream.tell()
        # A zip is entered from its end, and only a tar is worth reading through.
        if 0 < gap <= self._max_gap and count == tars.BLOCK:
            self.bytes_read += len(self._stream.read(gap))
        self._stream.seek(start)
        self.bytes_read += max(count, 4096)  # no less is fetched
        return self._stream.read(count)


def _load_cached(path: Path, key: str) -> list[Listed] | None:
    share = cache(lambda member: member)  # one object for the stream that many members are in
    with suppress(OSError, EOFError, ValueError, TypeError, zlib.error), gzip.open(path) as lines:
        if json.loads(next(lines, b"")) == key:
            listed = []
            for name, fields, *rest in map(json.loads, lines):
                member = fields and Member.from_json(fields)
                member = member and member._replace(within=share(member.within))
                listed.append(Listed(name, member, *rest))
            return listed
    return None


def _save_cached(path: Path, key: str, listed: list[Listed]) -> None:
    with suppress(OSError):  # without a cache, the next run only takes longer
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with gzip.open(f"{folder}/draft", "wt", compresslevel=1) as draft:
                draft.writelines(f"{json.dumps(line)}\n" for line in (key, *listed))
            os.replace(f"{folder}/draft", path)
