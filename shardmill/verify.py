"""Checking a dataset against its manifest."""

import io
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, cast

import numpy as np
import xxhash

from shardmill import sidecars
from shardmill.checksums import checked_lines
from shardmill.errors import REPAIR, ShardmillError
from shardmill.formats import Damaged
from shardmill.ledger import read_checked_ledger
from shardmill.manifest import JOURNAL, MANIFEST, PRIVATE, Manifest, Shard
from shardmill.shards import open_shard, read_index
from shardmill.storage import Folder

_BLOCK_BYTES = 4 << 20
_GAP_BYTES = 64 << 10


def find_problems(out: Folder, manifest: Manifest) -> Iterator[str]:
    """Reads every byte, and yields a sentence for each thing that is wrong."""
    if out.size(JOURNAL) is not None:
        yield "a commit is unfinished; run the build again to finish it"
    else:
        yield from sidecars.problems(out, manifest)
    known = manifest.files
    for name in (out / "data").names():
        if f"data/{name}" not in known and name.endswith(manifest.format.extension):
            yield f"data/{name} is not in the manifest, and a reader that globs would take it"
    if manifest.version > 1 and out.read(MANIFEST) != manifest.encode():
        yield f"{MANIFEST} was edited or is damaged. {REPAIR}"
    is_complete = bool((out / PRIVATE).names())  # a copy of the dataset may lack its dot folder
    for shard in manifest.shards:
        try:
            if problem := size_problem(out, shard) or _content_problem(out, manifest, shard):
                yield problem
            elif is_complete and shard.index_xxh3_128 and out.size(shard.index) is None:
                yield f"{shard.index} is missing. {REPAIR}"
        except ShardmillError as error:
            yield str(error)
    if is_complete:
        yield from record_problems(out, manifest)


def record_problems(out: Folder, manifest: Manifest) -> Iterator[str]:
    """What is wrong with the ledger, or with the files that an update reads."""
    names = [manifest.ledger, manifest.input_results]
    if out.size(manifest.signatures) is not None:
        names.append(manifest.signatures)
    for name in [*names, manifest.shard_statistics] if manifest.version > 1 else names:
        try:
            if out.size(name) is None:
                yield f"{name} is missing. {REPAIR}"
            elif name == manifest.ledger:
                deque(read_checked_ledger(out, manifest), maxlen=0)
            elif manifest.version > 1 or (out.read(name) or b"").endswith(b'"\n'):
                with out.open(name) as file:  # in version 1, the checksum line is optional
                    deque(checked_lines(file), maxlen=0)
        except Damaged as error:
            yield f"{name} is damaged: {error}. {REPAIR}"
        except ShardmillError as error:
            yield str(error)


def size_problem(out: Folder, shard: Shard) -> str | None:
    """A sentence if the shard is missing or has another size than the manifest says."""
    size = out.size(shard.path)
    if size is None:
        return f"{shard.path} is missing"
    if size != shard.bytes:
        return f"{shard.path} has {size:,} bytes, and the manifest says {shard.bytes:,}"
    return None


def _content_problem(out: Folder, manifest: Manifest, shard: Shard) -> str | None:
    format, index, names = manifest.format, read_index(out, shard), list(manifest.schema)
    with open_shard(out, shard) as file:
        # Records first: where one is damaged, its number says more than the shard's checksum.
        hashed = _Hashed(file)
        needed = index if format.scans_with_index else None
        blocks = format.scan(cast(BinaryIO, hashed), manifest.schema, needed, 0, names)
        if (count := sum(map(len, blocks))) != shard.examples:
            raise Damaged(f"it holds {count:,} examples, and the manifest says {shard.examples:,}")
        if hashed.finish() != shard.xxh3_128:
            return f"{shard.path} does not have the manifest's checksum"
        if index is not None and not format.scans_with_index:
            file.seek(0)
            parsed = format.parse_index(file, manifest.schema, index)
            next(format.pick(file, manifest.schema, parsed, np.array([shard.examples - 1]), names))
    return None


class _Hashed(io.RawIOBase):
    """Hashes a file as it is read. `finish` rereads what came out of order, such as a footer."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digest = xxhash.xxh3_128()
        self._done = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        at = self._file.tell()
        if 0 < at - self._done <= _GAP_BYTES:  # such as a magic number that the reader skips
            self._file.seek(self._done)
            self.read(at - self._done)
            self._file.seek(at)
        data = self._file.read(size)
        if at <= self._done < at + len(data):
            self._digest.update(memoryview(data)[self._done - at :])
            self._done = at + len(data)
        return data

    def finish(self) -> str:
        """The hash of the whole file."""
        self._file.seek(self._done)
        while self.read(_BLOCK_BYTES):
            pass
        return self._digest.hexdigest()
