"""Parquet row groups of one long example, written without Arrow.

Arrow's writer takes 5 to 27 times such an example's size in memory: it makes levels for all its
numbers at once, and copies the one page that they go into. Here a list continues over many small
pages. Arrow still writes the other row groups and the footer, to which these groups are added.

The keys of the dicts are the numbers of the fields in parquet.thrift.
"""

import io
import zlib
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.formats import thrift, varints
from shardmill.formats.thrift import BINARY, I32, I64, LIST, STRUCT, Struct

_PAGE_VALUES = 1 << 18
_PIECE_BYTES = 1 << 20  # compressed at a time

# Parquet's own numbers for codecs, encodings, kinds of page and physical types.
_CODECS = {"none": 0, "snappy": 1, "gzip": 2, "zstd": 6}
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_INT32, _BYTE_ARRAY = 1, 6
_TYPES = {"bool": 0, "int64": 2, "uint64": 2, "float32": 4, "float64": 5, "float16": 7}


class _Page(NamedTuple):
    kind: int
    values: int  # counting a null or an empty list as one
    encoding: int
    buffers: Sequence[bytes | memoryview]


class _Leaf(NamedTuple):
    """What becomes one column chunk."""

    path: list[str]
    physical_type: int
    pages: Iterator[_Page]


class LongRowSink(io.RawIOBase):
    """The file to give to a `ParquetWriter`, between whose row groups `write_row` adds its own.

    Call `hold_footer` before the writer is closed, and `write_footer` after.

    Args:
        file: The shard.
        compression: The writer's.
    """

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file, self._compression, self._size = file, compression, 0
        self._groups: list[Struct] = []  # that `write_row` has written
        self._footer: list[bytes] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._footer is None:
            self._file.write(data)
            self._size += len(data)
        else:
            self._footer.append(bytes(data))
        return len(data)

    def write_row(self, schema: pa.Schema, row: Mapping[str, np.ndarray]) -> None:
        """Writes a row group of one row: uint8 (bytes,) for text or bytes, otherwise the array."""
        start = self._size
        leaves = [leaf for field in schema for leaf in _leaves(field, row[field.name])]
        chunks = list(map(self._write_chunk, leaves))
        group: Struct = {
            1: (LIST, (STRUCT, [{2: (I64, 0), 3: (STRUCT, chunk)} for chunk in chunks])),
            2: (I64, sum(chunk[6][1] for chunk in chunks)),  # bytes before compression
            3: (I64, 1),  # rows
            5: (I64, start),
            6: (I64, self._size - start),
        }
        self._groups.append(group)

    def hold_footer(self) -> None:
        if self._groups:
            self._footer = []

    def write_footer(self) -> None:
        if self._footer is None:
            return
        data = b"".join(self._footer)
        assert len(data) == int.from_bytes(data[-8:-4], "little") + 8, "it is more than the footer"
        footer, _ = thrift.decode(STRUCT, data)
        groups = _merged(footer[4][1][1], self._groups)
        footer[3] = I64, footer[3][1] + len(self._groups)  # rows
        footer[4] = LIST, (STRUCT, groups)
        data = thrift.encode(STRUCT, footer)
        self._file.write(data + len(data).to_bytes(4, "little") + b"PAR1")

    def _write_chunk(self, leaf: _Leaf) -> Struct:
        """Returns its ColumnMetaData."""
        start, values, size, encodings = self._size, 0, 0, {_RLE}
        offsets: dict[int, int] = {}  # of the first page of each kind
        for page in leaf.pages:
            offsets.setdefault(page.kind, self._size)
            size += self._write_page(page)
            values += page.values if page.kind == _DATA_PAGE else 0
            encodings.add(page.encoding)
        return {
            1: (I32, leaf.physical_type),
            2: (LIST, (I32, sorted(encodings))),
            3: (LIST, (BINARY, [name.encode() for name in leaf.path])),
            4: (I32, _CODECS[self._compression]),
            5: (I64, values),
            6: (I64, size),
            7: (I64, self._size - start),
            **{9 if kind == _DATA_PAGE else 11: (I64, at) for kind, at in offsets.items()},
        }

    def _write_page(self, page: _Page) -> int:
        """Returns its size with its header, before compression."""
        size, crc = sum(map(len, page.buffers)), 0
        pieces = _compressed(page.buffers, self._compression)
        for piece in pieces:
            crc = zlib.crc32(piece, crc)
        details: Struct = {1: (I32, page.values), 2: (I32, page.encoding)}
        header: Struct = {
            1: (I32, page.kind),
            2: (I32, size),
            3: (I32, sum(map(len, pieces))),
            4: (I32, crc - (crc >> 31 << 32)),
        }
        if page.kind == _DATA_PAGE:
            header[5] = STRUCT, {**details, 3: (I32, _RLE), 4: (I32, _RLE)}  # for the levels
        else:
            header[7] = STRUCT, details
        size += self.write(thrift.encode(STRUCT, header))
        for piece in pieces:
            self.write(piece)
        return size


def _merged(arrows: list[Struct], own: list[Struct]) -> list[Struct]:
    """All row groups in order. Arrow's offsets do not count the bytes of our own."""
    groups, waiting, shift = [], own[::-1], 0
    for group in arrows:
        while waiting and waiting[-1][5][1] <= group[5][1] + shift:
            groups.append(waiting.pop())
            shift += groups[-1][6][1]
        offsets = [(group, 5)]
        for chunk in group[1][1][1]:
            offsets += [(chunk, 2), (chunk[3][1], 9), (chunk[3][1], 11)]
        for fields, number in offsets:
            if number in fields and fields[number][1]:
                fields[number] = I64, fields[number][1] + shift
        group.pop(7, None)  # its ordinal, which is optional
        groups.append(group)
    return groups + waiting[::-1]


def _leaves(field: pa.Field, value: np.ndarray) -> Iterator[_Leaf]:
    if pa.types.is_struct(field.type):  # a file's bytes, and a null path
        content, path = field.type.names
        yield _Leaf([field.name, content], _BYTE_ARRAY, _bytes_page(value, 2))
        null = _Page(_DATA_PAGE, 1, _PLAIN, [_same_levels(1, 1)])
        yield _Leaf([field.name, path], _BYTE_ARRAY, iter([null]))
    elif field.type in (pa.string(), pa.binary()):
        yield _Leaf([field.name], _BYTE_ARRAY, _bytes_page(value, 1))
    else:
        names = [field.name, *["list", "element"] * value.ndim]
        yield _Leaf(names, _TYPES.get(value.dtype.name, _INT32), _number_pages(value))


def _bytes_page(value: np.ndarray, level: int) -> Iterator[_Page]:
    head = _same_levels(1, level) + len(value).to_bytes(4, "little")
    yield _Page(_DATA_PAGE, 1, _PLAIN, [head, value.data])


def _number_pages(value: np.ndarray) -> Iterator[_Page]:
    """A number, or nested lists in which every list and item may be null, and none is."""
    numbers, width = value.reshape(-1), 8 * value.itemsize
    is_int32 = value.dtype.name not in _TYPES
    # Parquet widens small integers to 32 bits. With a dictionary of all, each is its own index.
    has_dictionary = is_int32 and width < 32 and len(numbers) > 4 << width
    if has_dictionary:
        words = np.arange(1 << width, dtype=f"u{value.itemsize}").view(value.dtype)
        yield _Page(_DICTIONARY_PAGE, len(words), _PLAIN, [words.astype("<i4").tobytes()])
    shape = value.shape if value.size else value.shape[: value.shape.index(0)]
    for start in range(0, prod(shape), _PAGE_VALUES):
        count, part = min(prod(shape) - start, _PAGE_VALUES), numbers[start:][:_PAGE_VALUES]
        levels = _repetition_levels(shape, start, count, value.ndim) if value.ndim else b""
        levels += _same_levels(count, 2 * len(shape) + 1)
        if has_dictionary:
            data = bytes([width]) + _bit_packed(part.tobytes(), count, width)
        elif value.dtype == bool:
            data = np.packbits(part, bitorder="little").tobytes()
        else:
            data = (part.astype("<i4") if is_int32 else part).tobytes()
        yield _Page(
            _DATA_PAGE, count, _RLE_DICTIONARY if has_dictionary else _PLAIN, [levels, data]
        )


def _repetition_levels(shape: tuple[int, ...], start: int, count: int, axes: int) -> bytes:
    """For each of `count` items from `start` on: how many lists it shares with the item before."""
    levels = np.full(count, len(shape), np.uint8)
    for axis in reversed(range(len(shape))):
        step = prod(shape[axis:])
        levels[-start % step :: step] = axis
    width = axes.bit_length()
    bits = np.stack([levels >> bit & 1 for bit in range(width)], axis=1)
    return _with_size(_bit_packed(np.packbits(bits, bitorder="little").tobytes(), count, width))


def _same_levels(count: int, level: int) -> bytes:
    return _with_size(varints.encode(count << 1) + bytes([level]))


def _bit_packed(data: bytes, count: int, width: int) -> bytes:
    """One run of values of `width` bits, which come in eights."""
    eights = -(-count // 8)
    return varints.encode(eights << 1 | 1) + data.ljust(eights * width, b"\0")


def _with_size(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels


def _compressed(
    buffers: Sequence[bytes | memoryview], compression: str
) -> Sequence[bytes | memoryview]:
    """The pieces of a page as it is stored. The buffers are never joined, which would copy them."""
    pieces = [
        memoryview(buffer)[at : at + _PIECE_BYTES]
        for buffer in buffers
        for at in range(0, len(buffer), _PIECE_BYTES)
    ]
    if compression == "none":
        return pieces
    if compression == "snappy":  # a size, then commands that only refer to what is just before
        packed = [varints.encode(sum(map(len, pieces)))]
        for piece in pieces:
            size = len(varints.encode(len(piece)))
            packed.append(pa.compress(piece, "snappy", asbytes=True)[size:])
        return packed
    packed = []
    sink = SimpleNamespace(write=packed.append, closed=False, close=lambda: None)
    with pa.CompressedOutputStream(pa.PythonFile(sink, "w"), compression) as stream:
        for piece in pieces:
            stream.write(piece)
    return packed
