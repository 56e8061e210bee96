"""Shards that are one pickle each: the stacked column, or a tuple of several.

A pickle has no sources, offsets or checksums, so the shard's index holds them, as JSON. The index
also says where each array's bytes start, so that a loader can read a few rows without the rest.
In format version 1 it is only the list of origins, and a shard is read whole.
"""

import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from shardmill.errors import BadInput, UsageError
from shardmill.formats import Damaged, Format
from shardmill.pickles import load_pickle
from shardmill.rows import Rows, runs
from shardmill.schema import Column, Schema

_GROUP_BYTES = 128 << 10  # of the rows that share a checksum
_BAD_VALUES = (BadInput, LookupError, ValueError, TypeError, OverflowError, RecursionError)


class _Index(NamedTuple):
    origins: Rows  # without columns
    group_rows: int  # 0 in format version 1
    starts: dict[str, int]  # for each column, the byte at which its array starts
    checksums: dict[str, np.ndarray]  # for each column, uint64 (groups,): XXH3 of the group's bytes


@dataclass(frozen=True)
class Pkl(Format):
    """One pickle for each shard: a (rows, ...) array, or a tuple of them for several columns.

    Every column must be numeric and of fixed shape. A shard is written and scanned whole, in
    memory.

    Args:
        compression: Only "none".

    Example:
        >>> Pkl().check({"inputs": Column("float32", (4, 512))})
    """

    name = "pkl"
    libraries = ("numpy",)
    compressions = ("none",)
    scans_with_index = True
    has_groups = True

    def check(self, schema: Schema) -> None:
        for name, column in schema.items():
            if column.ragged or column.dtype == "string":
                raise UsageError(f"--format pkl stacks arrays of one shape, and {name} is {column}")

    def write(self, file: BinaryIO, schema: Schema, batches: Iterable[Rows]) -> bytes:
        rows = Rows.concat(list(batches))
        # The pickle would otherwise depend on memory order and on the identity of dtype objects.
        arrays = tuple(
            np.ascontiguousarray(rows.columns[name], column.dtype).view(column.dtype)
            for name, column in schema.items()
        )
        finder = _ArrayFinder(file, arrays)
        pickle.dump(arrays if len(arrays) > 1 else arrays[0], finder, protocol=4)
        step = -(-_GROUP_BYTES // max(sum(map(_row_bytes, schema.values())), 1))
        groups = range(0, len(rows), step)
        index = {
            "origins": [(rows.source[a], rows.offset[a:b].tolist()) for a, b in runs(rows.source)],
            "group_rows": step,
            "starts": finder.starts,
            "checksums": [[_checksum(array[n : n + step]) for n in groups] for array in arrays],
        }
        return json.dumps(index).encode()

    def scan(
        self, file: BinaryIO, schema: Schema, index: bytes | None, row: int, names: Sequence[str]
    ) -> Iterator[Rows]:
        rows = _load(file, schema, self.parse_index(file, schema, index))
        if row < len(rows):
            yield rows.select(names).take(slice(row, None))

    def parse_index(self, file: BinaryIO, schema: Schema, index: bytes | None) -> _Index | None:
        try:
            return _parse(index, schema) if index else None
        except _BAD_VALUES as error:
            raise Damaged(f"its index is not valid ({error})") from error

    def has_checksums(self, index: _Index | None) -> bool:
        return bool(index and index.group_rows)

    def group_starts(self, index: _Index | None) -> np.ndarray:
        if index and index.group_rows:
            return np.arange(0, len(index.origins), index.group_rows)
        return super().group_starts(None)

    def pick(
        self,
        file: BinaryIO,
        schema: Schema,
        index: _Index | None,
        wanted: np.ndarray,
        names: Sequence[str],
    ) -> Iterator[tuple[np.ndarray, Rows]]:
        if not (index and index.group_rows):
            rows = _load(file, schema, index)
            yield np.arange(len(rows)), rows.select(names)
            return
        count, step = len(index.origins), index.group_rows
        if wanted[-1] >= count:
            raise Damaged(f"its index does not reach example {wanted[-1]}")
        groups = wanted // step
        gaps = (groups[1:] - groups[:-1] > 1).nonzero()[0].tolist()
        for a, b in zip([-1, *gaps], [*gaps, -1], strict=True):  # adjacent groups share a read
            rows_at = range(int(groups[a + 1]) * step, min(int(groups[b] + 1) * step, count))
            columns = {name: _read(file, index, name, schema[name], rows_at) for name in names}
            origins = index.origins.take(slice(rows_at.start, rows_at.stop))
            numbers = np.arange(rows_at.start, rows_at.stop)
            yield numbers, Rows(columns, origins.source, origins.offset)


class _ArrayFinder:
    """Passes a pickle on to a file, and notes where the bytes of each array are in it."""

    def __init__(self, file: BinaryIO, arrays: Sequence[np.ndarray]) -> None:
        self.starts: list[int] = []
        self._file, self._size = file, 0
        self._contents = [array.reshape(-1).view(np.uint8).data for array in arrays]

    def write(self, data: bytes) -> None:
        # The pickler never divides an array between two writes, and gives a large one its own.
        for content in self._contents[len(self.starts) :]:
            at = 0 if data.startswith(content) else data.find(content)
            if at < 0:
                break
            self.starts.append(self._size + at)
        self._file.write(data)
        self._size += len(data)


def _row_bytes(column: Column) -> int:
    return prod(axis or 0 for axis in column.shape) * np.dtype(column.dtype).itemsize


def _checksum(array: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(array.data)


def _parse(index: bytes, schema: Schema) -> _Index:
    fields = json.loads(index)
    is_version_1 = isinstance(fields, list)
    sources, offsets = zip(*(fields if is_version_1 else fields["origins"]), strict=True)
    source = np.array(sources, object).repeat(list(map(len, offsets)))
    origins = Rows({}, source, np.array([n for some in offsets for n in some], np.int64))
    if is_version_1:
        return _Index(origins, 0, {}, {})
    step, checksums = fields["group_rows"], np.array(fields["checksums"], np.uint64)
    if step < 1 or checksums.shape != (len(schema), len(range(0, len(origins), step))):
        raise ValueError("it has the wrong number of checksums")
    starts = dict(zip(schema, np.array(fields["starts"], np.uint64).tolist(), strict=True))
    return _Index(origins, step, starts, dict(zip(schema, checksums, strict=True)))


def _read(file: BinaryIO, index: _Index, name: str, column: Column, rows: range) -> np.ndarray:
    """One column of some whole groups."""
    values = np.empty((len(rows), *(axis or 0 for axis in column.shape)), column.dtype)
    file.seek(index.starts[name] + rows.start * _row_bytes(column))
    size = file.readinto(values.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    if size != values.nbytes:
        raise Damaged("it is cut short")
    step, checksums = index.group_rows, index.checksums[name]
    for row in rows[::step]:
        if _checksum(values[row - rows.start :][:step]) != checksums[row // step]:
            raise Damaged(f"the examples from {row} on do not have the checksum in its index")
    return values


def _load(file: BinaryIO, schema: Schema, index: _Index | None) -> Rows:
    try:
        content = load_pickle(file.read())
        arrays = content if isinstance(content, tuple) else [content]
        if not all(isinstance(a, np.ndarray) for a in arrays):  # shared lists can expand hugely
            raise Damaged("it holds something other than arrays")
        columns = {name: np.array(a) for name, a in zip(schema, arrays, strict=True)}
        origins = index.origins if index else Rows.of("", [0] * len(arrays[0]))
        rows = Rows(columns, origins.source, origins.offset)
        if rows.schema() != schema or any(len(array) != len(rows) for array in arrays):
            raise Damaged("its arrays do not fit the schema and the index")
    except _BAD_VALUES as error:
        raise Damaged(str(error)) from error
    return rows
