"""Reading some columns of one split, in order or at any positions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import DatasetError, ShardmillError, StorageError
from shardmill.formats import Damaged
from shardmill.loading.blocks import Blocks, Layout
from shardmill.loading.cursor import Cursor
from shardmill.loading.decoding import decode_rows
from shardmill.loading.normalization import Scale, normalize_rows
from shardmill.manifest import JOURNAL, Manifest, fingerprint, read_manifest
from shardmill.rows import Rows, runs
from shardmill.shards import miscounted, open_checked, open_shard, read_index, scan_shard
from shardmill.storage import Folder
from shardmill.storage.buckets import in_bucket

_CACHE_BLOCKS = 1024
_CACHE_BYTES = 256 << 20
_WINDOW_BLOCKS = 256  # how many places of the split a shuffle aims to mix
_MIN_BLOCK_BYTES = 64 << 10
_TRUSTED_COUNT = 1 << 24


class _Cached(NamedTuple):
    """Consecutive rows that had to be decoded together, kept for later calls."""

    first: int
    stop: int
    rows: Rows
    size: int


class _Found(NamedTuple):
    positions: np.ndarray
    rows: Rows


@dataclass(eq=False)
class SplitReader:
    """Gives rows as they are stored. It has no open file or lock, so it is safe to share or fork.

    Args:
        out: The dataset's folder.
        manifest: Its manifest.
        split: The split's name.
        names: The columns to read.
        scales: What `converted` normalizes by, for each column.
        decodes: Whether `converted` decodes the encoded columns.
    """

    out: Folder
    manifest: Manifest
    split: str
    names: Sequence[str]
    scales: Mapping[str, Scale]
    decodes: bool = False

    def __post_init__(self) -> None:
        self.schema = {name: self.manifest.schema[name] for name in self.names}
        self.shards = self.manifest.splits[self.split].shards
        self.edges = np.cumsum([0, *(shard.examples for shard in self.shards)])
        self.row_bytes = _row_bytes(self.manifest, self.split)
        self._block_rows = self._rows_in(self.manifest.format.block_bytes)
        self._indexes: dict[int, Any] = {}  # by shard, as the format has parsed them
        self._cache: tuple[_Cached, ...] = ()
        self._lengths: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_indexes": {}, "_cache": ()}

    def __len__(self) -> int:
        return int(self.edges[-1])

    def check_count(self) -> None:
        """Confirms a very large count in the manifest, before anything is allocated by it."""
        if len(self) > _TRUSTED_COUNT:
            largest = int(np.diff(self.edges).argmax())
            self.select([]).gather(self.edges[largest + 1 : largest + 2] - 1)

    def identity(self) -> dict[str, Any]:
        """What it reads, regardless of where that is stored."""
        content = fingerprint([shard.xxh3_128 for shard in self.shards])[:16]
        return {"dataset": content, "columns": list(self.names), "normalize": list(self.scales)}

    def select(self, names: Sequence[str]) -> "SplitReader":
        scales = {name: scale for name, scale in self.scales.items() if name in names}
        return replace(self, names=names, scales=scales)

    def converted(self, rows: Rows) -> Rows:
        """Stored rows as `load` was asked to give them: decoded and normalized."""
        return normalize_rows(decode_rows(rows, self.schema) if self.decodes else rows, self.scales)

    @contextmanager
    def explain_replacement(self) -> Iterator[None]:
        """Reports a missing or changed file as what it is, if a build has replaced the dataset."""
        try:
            yield
        except (DatasetError, StorageError) as error:
            is_replaced = False
            with suppress(ShardmillError):
                is_replaced = self.out.size(JOURNAL) is not None
                is_replaced |= read_manifest(self.out).id != self.manifest.id
            if not is_replaced:
                raise
            raise DatasetError(
                f"{self.out.url} was replaced by a later build while it was read. Load it again."
            ) from error

    def scan(self) -> Iterator[Rows]:
        with self.explain_replacement():
            for shard in self.shards:
                yield from scan_shard(self.out, self.manifest, shard, self.names)

    def cursor(self) -> Cursor:
        return Cursor(self.out, self.manifest, self.split, self.names)

    def lengths(self, name: str) -> np.ndarray:
        """int64 (examples,): the length of a column's varying axis. The first call reads it all."""
        if name not in self._lengths:
            axis, one = self.schema[name].shape.index(None), self.select([name])
            batches = map(one.converted, one.scan()) if self.decodes else one.scan()
            values = (value for rows in batches for value in rows.columns[name])
            self._lengths[name] = np.fromiter((value.shape[axis] for value in values), np.int64)
        return self._lengths[name]

    def layout(self) -> Layout:
        return Layout(len(self), self.row_bytes, self.blocks)

    def blocks(self, window_rows: int, min_rows: int | None = None) -> Blocks:
        """The blocks in which a shuffle reads, for windows of so many rows.

        They are small enough for a good mix, but of at least `min_rows`, and never divide one of
        the format's own groups.
        """
        size = min(window_rows // _WINDOW_BLOCKS, self._block_rows)
        if self.manifest.format.has_groups:
            numbers = range(len(self.shards))
            with self.explain_replacement():
                self._load_indexes(numbers)
                groups = np.concatenate([self.edges[n] + self._group_starts(n) for n in numbers])
            is_first = np.diff(groups // max(size, 1), prepend=-1) > 0
            return Blocks.from_starts(groups[is_first], len(self))
        size = min(max(size, min_rows or self._rows_in(_MIN_BLOCK_BYTES)), self._block_rows)
        starts = [np.arange(a, b, size) for a, b in pairwise(self.edges.tolist())]
        return Blocks.from_starts(np.concatenate(starts), len(self))

    def read_indexes(self, numbers: Sequence[int]) -> Iterator[bytes | None]:
        """The index of each of these shards, or None where it has none."""
        return self.out.map(self._read_index, numbers)

    def gather(self, positions: np.ndarray, *, cache: bool = True) -> tuple[Rows, np.ndarray]:
        """The rows at these positions in any order, and the index of each position among them.

        With `cache`, blocks of which only some rows were wanted are kept for later calls.
        """
        wanted = np.sort(positions)  # np.unique is slower
        wanted = wanted[np.diff(wanted, prepend=-1) > 0]
        parts = []
        for block in self._cache:
            if len(wanted) and block.first <= wanted[-1] and wanted[0] < block.stop:
                low, high = wanted.searchsorted([block.first, block.stop])
                if low < high:
                    parts.append(
                        _copy(block.rows, wanted[low:high] - block.first, wanted[low:high])
                    )
                    wanted = np.delete(wanted, slice(low, high))
        with self.explain_replacement():
            tasks = self._tasks(wanted)
            needs_cache = cache and self.manifest.format.has_groups
            if not needs_cache and (together := self._read_together(tasks, wanted)):
                parts += together
            else:
                for read in self.out.map(lambda task: self._read(*task, cache), tasks):
                    parts += read
        found = np.concatenate([positions[:0], *(part.positions for part in parts)])
        order = found.argsort(kind="stable")
        indices = order[found.searchsorted(positions, sorter=order)]
        return Rows.concat([part.rows for part in parts]), indices

    def _rows_in(self, size: int) -> int:
        return ceil(size / (self.row_bytes + 16))

    def _read_index(self, number: int) -> bytes | None:
        return read_index(self.out, self.shards[number])

    def _load_indexes(self, numbers: Iterable[int]) -> None:
        def load(number: int) -> Any:
            with open_shard(self.out, self.shards[number]) as file:
                index = self._read_index(number)
                return self.manifest.format.parse_index(file, self.manifest.schema, index)

        new = [number for number in numbers if number not in self._indexes]
        self._indexes.update(zip(new, self.out.map(load, new), strict=True))

    def _group_starts(self, number: int) -> np.ndarray:
        shard = self.shards[number]
        starts = self.manifest.format.group_starts(self._indexes[number])
        if starts[:1].tolist() != [0] or np.diff(starts, append=shard.examples).min() < 1:
            raise DatasetError(f"{self.out.locate(shard.path)} is damaged: {miscounted(shard)}")
        return starts

    def _tasks(self, wanted: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """(shard, rows within it). In a bucket a shard has many tasks, so that requests overlap."""
        numbers = self.edges.searchsorted(wanted, side="right") - 1
        within = wanted - self.edges[numbers]
        tasks = [(int(numbers[start]), within[start:stop]) for start, stop in runs(numbers)]
        self._load_indexes(number for number, _ in tasks)
        if in_bucket(self.out.url):
            return [(number, part) for number, rows in tasks for part in self._divide(number, rows)]
        return tasks

    def _divide(self, number: int, rows: np.ndarray) -> list[np.ndarray]:
        """Rows of one shard, block by block."""
        if self._indexes[number] is None:  # each task would scan the shard
            return [rows]
        starts = rows
        if self.manifest.format.has_groups:  # no two tasks may decode the same group
            groups = self._group_starts(number)
            starts = groups[groups.searchsorted(rows, side="right") - 1]
        return [rows[start:stop] for start, stop in runs(starts // self._block_rows)]

    def _read_together(
        self, tasks: list[tuple[int, np.ndarray]], wanted: np.ndarray
    ) -> list[_Found]:
        """Decodes the records of many shards at once, since each call has a high fixed cost.

        Returns nothing if that cannot be done. So for damage too: `_read` then names the shard.
        """
        format, schema = self.manifest.format, self.manifest.schema
        # Within one shard, `_read` can keep a group of which the next window needs the rest.
        if not format.has_records or len(tasks if format.has_groups else wanted) < 2:
            return []

        def read(task: tuple[int, np.ndarray]) -> Iterator[Any]:
            number, rows = task
            with open_shard(self.out, self.shards[number]) as file:
                yield from format.read_records(
                    file, schema, self._indexes[number], rows, self.names
                )

        shards: Iterator[Iterable[Any]] = map(read, tasks)
        if in_bucket(self.out.url):
            shards = self.out.map(list, shards)  # so that the requests overlap
        records = chain.from_iterable(shards)
        parts, count = [], 0
        try:
            for rows in format.decode_records(records, schema, self.names):
                parts.append(_Found(wanted[count : count + len(rows)], rows))
                count += len(rows)
        except Damaged:
            return []
        return parts if count == len(wanted) else []

    def _read(self, number: int, wanted: np.ndarray, cache: bool) -> list[_Found]:
        shard, base, index = self.shards[number], int(self.edges[number]), self._indexes[number]
        format, schema = self.manifest.format, self.manifest.schema
        parts = []
        with open_checked(self.out, self.manifest, shard, index) as file:
            for numbers, rows in format.pick(file, schema, index, wanted, self.names):
                if not len(rows) or numbers[-1] >= shard.examples:
                    raise miscounted(shard)
                is_wanted = wanted.take(wanted.searchsorted(numbers), mode="clip") == numbers
                if is_wanted.all():
                    parts.append(_Found(base + numbers, rows))
                    continue
                parts.append(_copy(rows, np.flatnonzero(is_wanted), base + numbers[is_wanted]))
                if numbers[-1] - numbers[0] + 1 == len(rows):
                    self._add_to_cache(base + int(numbers[0]), rows, _CACHE_BYTES if cache else 0)
            if sum(len(part.rows) for part in parts) != len(wanted):
                raise miscounted(shard)
        return parts

    def _add_to_cache(self, first: int, rows: Rows, room: int) -> None:
        """The newest block always stays, and older ones as far as there is room."""
        block = _Cached(first, first + len(rows), rows, rows.total_bytes())
        blocks = (block, *self._cache[: _CACHE_BLOCKS - 1])
        fitting = np.cumsum([block.size for block in blocks]).searchsorted(room, side="right")
        self._cache = blocks[: max(int(fitting), 1)]


def _copy(block: Rows, which: np.ndarray, positions: np.ndarray) -> _Found:
    """Rows that share no memory with their block, so they neither change it nor keep it alive."""
    rows = block.take(which)
    lists = {n: [row.copy() for row in v] for n, v in rows.columns.items() if isinstance(v, list)}
    return _Found(positions, rows.with_columns(**lists))


def _row_bytes(manifest: Manifest, name: str) -> int:
    """The mean size of a decoded row with all its columns."""
    split = manifest.splits[name]
    examples, size = max(split.examples, 1), 0.0
    for key, column in manifest.schema.items():
        is_text = column.dtype == "string"
        if not is_text and not column.ragged:
            size += prod(filter(None, column.shape)) * np.dtype(column.dtype).itemsize
        elif split.statistics is None:
            return sum(shard.bytes for shard in split.shards) // examples
        elif is_text:
            size += sum(lengths.mean or 0 for lengths in split.statistics[key].lengths.values())
        else:
            values = split.statistics[key].count + split.statistics[key].non_finite
            size += values / examples * np.dtype(column.dtype).itemsize
    return max(ceil(size), 0)
