"""Opening one shard, so that any damage is reported with its name."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import xxhash

from shardmill.errors import REPAIR, DatasetError
from shardmill.formats import Damaged
from shardmill.manifest import Manifest, Shard
from shardmill.rows import Rows
from shardmill.storage import Folder


@contextmanager
def open_shard(out: Folder, shard: Shard) -> Iterator[BinaryIO]:
    """The shard's file. `Damaged` within the block becomes a `DatasetError` that names it."""
    try:
        with out.open(shard.path) as file:
            yield file
    except Damaged as error:
        raise DatasetError(f"{out.locate(shard.path)} is damaged: {error}") from error


@contextmanager
def open_checked(
    out: Folder, manifest: Manifest, shard: Shard, index: Any = None
) -> Iterator[BinaryIO]:
    """As `open_shard`. If neither it nor its parsed `index` has checksums, it is checked whole."""
    with open_shard(out, shard) as file:
        if not manifest.format.has_checksums(index):
            data = file.read()
            if xxhash.xxh3_128_hexdigest(data) != shard.xxh3_128:
                raise Damaged("it does not have the manifest's checksum")
            file = io.BytesIO(data)
        yield file


def read_index(out: Folder, shard: Shard) -> bytes | None:
    """None if the shard has no index, as in a copy made without the dot folder."""
    index = out.read(shard.index)
    if index is not None and shard.index_xxh3_128 not in (None, xxhash.xxh3_128_hexdigest(index)):
        raise DatasetError(
            f"{out.locate(shard.index)} is damaged: it has a wrong checksum. {REPAIR}"
        )
    return index


def scan_shard(
    out: Folder, manifest: Manifest, shard: Shard, names: Sequence[str], row: int = 0
) -> Iterator[Rows]:
    """The named columns of the rows from `row` on, in order."""
    format = manifest.format
    index = read_index(out, shard) if row or format.scans_with_index else None
    with open_checked(out, manifest, shard) as file:
        for rows in format.scan(file, manifest.schema, index, row, names):
            row += len(rows)
            if row > shard.examples:
                break
            yield rows
        if row != shard.examples:
            raise miscounted(shard)


def miscounted(shard: Shard) -> Damaged:
    return Damaged(f"it does not hold the manifest's {shard.examples:,} examples")
