"""Parquet shards."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import UsageError
from shardmill.formats import Damaged, Format, too_large
from shardmill.formats.cells import (
    Cells,
    arrow_numbers,
    restore,
    stored_columns,
    stored_values,
    to_cells,
)
from shardmill.formats.parquet_long import LongRowSink
from shardmill.rows import Rows, regroup
from shardmill.schema import Column, Schema, Values

MEDIA = pa.struct({"bytes": pa.binary(), "path": pa.string()})  # as Hugging Face stores files

_READ_BYTES = 256 << 20  # decoded at once: a default shuffle buffer, which saves copying it again
_MIN_GROUP_BYTES = 192 << 10
_MAX_GROUP_BYTES = 2 << 20
_LONG_EXAMPLE_BYTES = 4 << 20
_MAX_VALUE_BYTES = 2**31 - (16 << 20)  # a page has a 32-bit size, also after compression


class _Footer:
    """A shard's footer, parsed once because a shuffle returns to the shard for every buffer.

    It holds no open file, and threads may share it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._metadata: pq.FileMetaData | None = None
        # Making one of Arrow's readers costs a third as much as reading a small row group.
        self._idle: list[tuple[pq.ParquetFile, SimpleNamespace]] = []
        with self.reader(file) as shard:
            self._metadata = metadata = shard.metadata
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self.edges = [0, *accumulate(group.num_rows for group in groups)]  # of the row groups
        self.sizes = [group.total_byte_size for group in groups]  # before compression

    @contextmanager
    def reader(self, file: BinaryIO) -> Iterator[pq.ParquetFile]:
        """A reader of this shard, which reads from `file` until the block ends."""
        methods = {"read": file.read, "seek": file.seek, "tell": file.tell}
        try:
            try:
                shard, source = self._idle.pop()
                vars(source).update(methods)
            except IndexError:
                source = SimpleNamespace(closed=False, **methods)
                shard = pq.ParquetFile(
                    pa.PythonFile(source, "r"),
                    metadata=self._metadata,
                    page_checksum_verification=True,
                    pre_buffer=False,
                )
            yield shard
        except (pa.ArrowInvalid, OSError, KeyError) as error:
            if getattr(error, "errno", None):  # Arrow reports damage as an OSError without a number
                raise
            raise Damaged(str(error).strip()) from error
        vars(source).update(dict.fromkeys(methods))
        self._idle.append((shard, source))


@dataclass(frozen=True)
class Parquet(Format):
    """Parquet files with row groups of up to 2 MB. One example's value in a column may have 2 GB.

    Scalars and text keep their types, and an encoded file is a struct of `bytes` and a null `path`.
    A column with several variable axes also has the column `NAME_shape`.

    Args:
        compression: "none", "snappy", "gzip" or "zstd".
        parquet_tensors: How arrays are stored: "lists" as nested typed lists, "bytes" as
            little-endian bytes in C order, and "auto" as bytes for one-dimensional uint8 and as
            lists otherwise.

    Example:
        >>> str(Parquet().types({"chunk": Column("uint8", (2048,))})["chunk"])
        'binary'
    """

    name = "parquet"
    libraries = ("pyarrow",)
    compressions = ("none", "snappy", "gzip", "zstd")
    has_groups = True
    has_records = True

    compression: str = "snappy"
    parquet_tensors: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parquet_tensors not in ("auto", "lists", "bytes"):
            raise UsageError(f"--parquet-tensors is lists or bytes, not {self.parquet_tensors}")

    def check(self, schema: Schema) -> None:
        for name, column in schema.items():
            if column.shape:
                size = prod(axis or 0 for axis in column.shape) * np.dtype(column.dtype).itemsize
                if size > _MAX_VALUE_BYTES:
                    raise too_large(f"{name!r} of each example", size, "a value in Parquet")

    def write(self, file: BinaryIO, schema: Schema, batches: Iterable[Rows]) -> None:
        columns = stored_columns(schema)
        types = self.types(schema)
        # Parquet widens small integers to 32 bits, which dictionary encoding undoes.
        dictionary = [
            name + ".list.element" * len(column.shape)
            for name, column in columns.items()
            if column.dtype in ("string", "int8", "uint8", "int16", "uint16")
        ]
        sink = LongRowSink(file, self.compression)
        with pq.ParquetWriter(
            sink,
            pa.schema(types, _media_metadata(schema)),
            compression=self.compression,
            use_dictionary=dictionary,
            write_statistics=[name for name, column in columns.items() if not column.shape],
            write_page_checksum=True,
        ) as writer:
            for rows in _row_groups(batches):
                values = stored_values(rows, schema)
                if _is_long(rows):
                    row = {n: _long_value(values[n], columns[n], types[n]) for n in columns}
                    sink.write_row(writer.schema, row)
                    continue
                arrays = [_to_arrow(values[name], columns[name], types[name]) for name in columns]
                writer.write_batch(pa.record_batch(arrays, schema=writer.schema), len(rows))
            sink.hold_footer()
        sink.write_footer()

    def scan(
        self, file: BinaryIO, schema: Schema, index: bytes | None, row: int, names: Sequence[str]
    ) -> Iterator[Rows]:
        named = {name: schema[name] for name in names}
        footer = _Footer(file)
        with footer.reader(file) as shard:
            first = bisect_right(footer.edges, row) - 1
            for groups in _read_together(footer, range(first, shard.num_row_groups)):
                rows = _decode(_read_groups(shard, groups, named), named)
                yield rows.take(slice(max(row - footer.edges[groups[0]], 0), None))

    def parse_index(self, file: BinaryIO, schema: Schema, index: bytes | None) -> _Footer:
        return _Footer(file)

    def group_starts(self, index: _Footer) -> np.ndarray:
        return np.array(index.edges[:-1], np.int64)

    def pick(
        self,
        file: BinaryIO,
        schema: Schema,
        index: _Footer,
        wanted: np.ndarray,
        names: Sequence[str],
    ) -> Iterator[tuple[np.ndarray, Rows]]:
        named = {name: schema[name] for name in names}
        for groups, _, table in _tables_with(file, index, wanted, named):
            yield _row_numbers(index, groups), _decode(table, named)

    def read_records(
        self,
        file: BinaryIO,
        schema: Schema,
        index: _Footer,
        wanted: np.ndarray,
        names: Sequence[str],
    ) -> Iterator[pa.Table]:
        for groups, rows, table in _tables_with(file, index, wanted, {n: schema[n] for n in names}):
            if len(rows) < len(table):
                table = table.take(arrow_numbers(_row_numbers(index, groups).searchsorted(rows)))
            yield table

    def decode_records(
        self, records: Iterable[pa.Table], schema: Schema, names: Sequence[str]
    ) -> Iterator[Rows]:
        named, size = {name: schema[name] for name in names}, 0
        tables: list[pa.Table] = []
        for table in records:
            more = table.get_total_buffer_size()
            if tables and size + more > _READ_BYTES:
                yield _decode(pa.concat_tables(tables), named)
                tables, size = [], 0
            tables.append(table)
            size += more
        if tables:
            yield _decode(pa.concat_tables(tables), named)

    def types(self, schema: Schema) -> dict[str, pa.DataType]:
        """The Arrow type of each stored column."""
        columns = stored_columns(schema)
        return {name: self._type(column, name in schema) for name, column in columns.items()}

    def _type(self, column: Column, is_tensor: bool) -> pa.DataType:
        if column.dtype == "string":
            return pa.string()
        if column.encoded:
            return MEDIA
        is_bytes = column.dtype == "uint8" and len(column.shape) == 1
        as_bytes = {"auto": is_bytes, "lists": False, "bytes": is_tensor}[self.parquet_tensors]
        if as_bytes and column.shape:
            return pa.binary()
        kind = pa.from_numpy_dtype(np.dtype(column.dtype))
        for length in reversed(column.shape):
            kind = pa.list_(kind, -1 if length is None else length)
        return kind


def _media_metadata(schema: Schema) -> dict[str, str] | None:
    """Tells Hugging Face which columns are images or audio, even where it is given no card."""
    features = {
        name: {"_type": "Audio" if column.encoded == "audio" else "Image"}
        for name, column in schema.items()
        if column.encoded
    }
    return {"huggingface": json.dumps({"info": {"features": features}})} if features else None


def _group_sizes() -> Iterator[int]:
    """A shuffling loader reads whole row groups, so a small shard needs small ones to mix well."""
    total = 0
    while True:
        size = min(max(total // 8, _MIN_GROUP_BYTES), _MAX_GROUP_BYTES)
        yield size
        total += size


def _row_groups(batches: Iterable[Rows]) -> Iterator[Rows]:
    """A long example gets a row group of its own."""
    for group in regroup(batches, _group_sizes(), by_bytes=True):
        last = group.take(slice(-1, None))  # a long example always ends its group
        if not _is_long(last):
            yield group
            continue
        for name, (value,) in last.columns.items():
            size = len(value.encode()) if isinstance(value, str) else value.nbytes
            if size > _MAX_VALUE_BYTES:
                what = f"{name!r} of an example of {last.source[0]}"
                raise too_large(what, size, "a value in Parquet")
        yield from filter(len, [group.take(slice(-1)), last])


def _is_long(rows: Rows) -> bool:
    return len(rows) == 1 and rows.total_bytes() >= _LONG_EXAMPLE_BYTES


def _long_value(values: Values, column: Column, kind: pa.DataType) -> np.ndarray:
    """The value of a single row, as `LongRowSink.write_row` takes it."""
    data = to_cells(values, column).data
    if kind in (MEDIA, pa.string(), pa.binary()):
        return data
    return data.view(column.dtype).reshape(values[0].shape)


def _to_arrow(values: Values, column: Column, kind: pa.DataType) -> pa.Array:
    cells = to_cells(values, column)
    if kind == MEDIA:
        files = cells.to_arrow().cast(pa.binary())
        return pa.StructArray.from_arrays([files, pa.nulls(len(files), pa.string())], MEDIA.names)
    if kind in (pa.string(), pa.binary()):
        return cells.to_arrow().cast(kind)
    array = arrow_numbers(cells.data.view(column.dtype))
    for axis in reversed(range(len(column.shape))):
        if (length := column.shape[axis]) is not None:
            array = pa.FixedSizeListArray.from_arrays(array, length)
        else:
            lengths = np.repeat(
                [row.shape[axis] for row in values], [prod(row.shape[:axis]) for row in values]
            )
            edges = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
            array = pa.ListArray.from_arrays(arrow_numbers(edges), array)
    return array


def _from_arrow(array: pa.Array) -> Cells:
    if array.type == MEDIA:
        array = array.field("bytes")
    if array.type in (pa.string(), pa.binary()):
        return Cells.from_arrow(array.cast(pa.large_binary()))
    edges = np.arange(len(array) + 1)
    while pa.types.is_nested(array.type):
        if pa.types.is_list(array.type):
            offsets = array.offsets.to_numpy().astype(np.int64)
            edges = offsets[edges] - offsets[0]
        else:
            edges = edges * array.type.list_size
        array = array.flatten()
    flat = array.to_numpy(zero_copy_only=False)
    return Cells(flat.view(np.uint8), edges * flat.itemsize)


def _row_numbers(footer: _Footer, groups: list[int]) -> np.ndarray:
    return np.concatenate([np.arange(footer.edges[n], footer.edges[n + 1]) for n in groups])


def _read_together(footer: _Footer, groups: Iterable[int]) -> Iterator[list[int]]:
    """These row groups in short lists, since each read and decode has a high fixed cost."""
    together, size = [], 0
    for group in groups:
        together.append(group)
        size += footer.sizes[group]
        # The size is that of the encoded values, which may decode to many times as much.
        if size >= _MAX_GROUP_BYTES or len(together) == 8:
            yield together
            together, size = [], 0
    if together:
        yield together


def _tables_with(
    file: BinaryIO, footer: _Footer, wanted: np.ndarray, schema: Schema
) -> Iterator[tuple[list[int], np.ndarray, pa.Table]]:
    """The row groups that hold the sorted `wanted` rows: their numbers, those rows, their table."""
    edges = footer.edges
    if wanted[-1] >= edges[-1]:
        raise Damaged(f"it ends after {edges[-1]} examples")
    before = wanted.searchsorted(edges).tolist()  # how many wanted rows precede each group
    needed = [n for n, (low, high) in enumerate(pairwise(before)) if low < high]
    with footer.reader(file) as shard:
        for groups in _read_together(footer, needed):
            table = _read_groups(shard, groups, schema)
            if len(table) != sum(edges[n + 1] - edges[n] for n in groups):
                raise Damaged("a row group does not hold the rows that the footer says")
            yield groups, wanted[before[groups[0]] : before[groups[-1] + 1]], table


def _read_groups(shard: pq.ParquetFile, groups: list[int], schema: Schema) -> pa.Table:
    return shard.read_row_groups(groups, list(stored_columns(schema)), use_threads=False)


def _decode(table: pa.Table, schema: Schema) -> Rows:
    stored = {name: _from_arrow(table[name].combine_chunks()) for name in stored_columns(schema)}
    return restore(stored, schema)
