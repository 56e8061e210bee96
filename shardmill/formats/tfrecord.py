"""TFRecord shards, plain or gzipped.

The index is an array of (row, byte offset) pairs at which reading can start, closed by the pair
for the end of the records. A plain shard has a pair for each record. A gzipped shard is a single
ordinary gzip stream, with a pair for each point where the compressor was fully flushed.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np

from shardmill.formats import Damaged, Format, example, framing
from shardmill.formats.example import Encoded
from shardmill.formats.extras import Extras
from shardmill.rows import Rows, regroup, runs
from shardmill.schema import Schema

_BLOCK_BYTES = 4 << 20
_FLUSH_BYTES = 192 << 10
_GAP_BYTES = 64 << 10  # reading through this much costs less than another read
_FRAME_BYTES = framing.HEADER_BYTES + framing.FOOTER_BYTES
_BEFORE_AND_AFTER = np.array([-1, 0])
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name, time zero, unknown system


@dataclass(frozen=True)
class TFRecord(Format):
    """One `tf.train.Example` for each row, of up to 2 GB, in TFRecord framing.

    A float32 column is a FloatList and an int64 column an Int64List. Text is UTF-8, and any other
    dtype is one string of little-endian bytes. Arrays are flattened in C order; a column with
    several variable axes also has the feature `NAME_shape`.

    Args:
        compression: "none" or "gzip".
        shape_features: For columns of fixed shape, the name of an extra int64 feature that holds
            the shape.
        tensor_features: Columns of fixed shape to store as `tf.io.serialize_tensor` would.

    Example:
        >>> TFRecord(compression="gzip", shape_features={"inputs": "input_shape"}).extension
        'tfrecord.gz'
    """

    name = "tfrecord"
    compressions = ("none", "gzip")
    has_records = True

    shape_features: Mapping[str, str] | None = None
    tensor_features: Sequence[str] | None = None

    @property
    def extension(self) -> str:
        return "tfrecord.gz" if self.compression == "gzip" else "tfrecord"

    @property
    def has_groups(self) -> bool:
        return self.compression == "gzip"

    def group_starts(self, index: bytes | None) -> np.ndarray:
        return super().group_starts(None) if index is None else index_points(index)[:-1, 0]

    def check(self, schema: Schema) -> None:
        self._extras(schema).check()

    def write(self, file: BinaryIO, schema: Schema, batches: Iterable[Rows]) -> bytes:
        if self.compression == "gzip":  # the flush points must not depend on the batches
            write, batches = _write_gzip, regroup(batches, _BLOCK_BYTES, by_bytes=True)
        else:
            write, batches = _write_plain, example.gathered(batches)
        extras = self._extras(schema)
        stored = extras.stored_schema()
        return write(file, (example.encode_bounded(extras.add(rows), stored) for rows in batches))

    def scan(
        self, file: BinaryIO, schema: Schema, index: bytes | None, row: int, names: Sequence[str]
    ) -> Iterator[Rows]:
        first = 0
        read: Callable[[int], bytes] = file.read
        if index is not None:
            first, start, _, _ = _spans(index, np.array([row]))[0].tolist()
            file.seek(start)
            read = _inflating(file) if self.compression == "gzip" else file.read
        elif self.compression == "gzip":
            read = gzip.GzipFile(fileobj=file, mode="rb").read
        try:
            for rows in _decode(read, self._extras(schema), names, first):
                if first + len(rows) > row:
                    yield rows.take(slice(row - first, None)) if row > first else rows
                first += len(rows)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise Damaged(f"its gzip stream is broken ({error})") from error

    def pick(
        self,
        file: BinaryIO,
        schema: Schema,
        index: bytes | None,
        wanted: np.ndarray,
        names: Sequence[str],
    ) -> Iterator[tuple[np.ndarray, Rows]]:
        if index is None:
            yield from super().pick(file, schema, None, wanted, names)
            return
        spans = _spans_in(file, index, wanted)
        sizes = spans[:, 3] - spans[:, 1]
        for start, stop in runs(sizes.cumsum() // _BLOCK_BYTES):
            yield self._read_spans(file, self._extras(schema), spans[start:stop], names)

    def read_records(
        self,
        file: BinaryIO,
        schema: Schema,
        index: bytes | None,
        wanted: np.ndarray,
        names: Sequence[str],
    ) -> Iterator[Any]:
        if index is None:
            return
        if self.compression == "none":
            yield from _read_ranges(file, _record_ranges(file, index, wanted))
            return
        for first, start, last, stop in _spans_in(file, index, wanted).tolist():
            file.seek(start)
            data = _inflate(file.read(stop - start))
            low, high = wanted.searchsorted((first, last)).tolist()
            if high - low == last - first:
                yield data
            else:
                yield from _some_records(data, wanted[low:high] - first, last - first)

    def decode_records(
        self, records: Iterable[Any], schema: Schema, names: Sequence[str]
    ) -> Iterator[Rows]:
        buffers = iter(records)

        def read(size: int) -> bytes:
            parts = []
            while size > 0 and (part := next(buffers, None)) is not None:
                parts.append(part)
                size -= len(part)
            return b"".join(parts)

        return _decode(read, self._extras(schema), names, 0)

    def _read_spans(
        self, file: BinaryIO, extras: Extras, spans: np.ndarray, names: Sequence[str]
    ) -> tuple[np.ndarray, Rows]:
        """Decodes the records of all spans in one call, which costs little more than one span."""
        firsts, starts, lasts, stops = spans.T
        pieces: Iterable[bytes | memoryview] = _read_ranges(file, _joined(starts, stops))
        if self.compression == "gzip":
            pieces = map(_inflate, pieces)
        try:
            read = io.BytesIO(b"".join(pieces)).read
            rows = Rows.concat(list(_decode(read, extras, names, int(firsts[0]))))
        except Damaged:
            if len(spans) > 1:  # retry each span, so that the error names the right record
                for span in spans:
                    self._read_spans(file, extras, span[None], names)
            raise
        counts = lasts - firsts
        if len(rows) != sum(counts.tolist()):
            raise Damaged(f"example {firsts[0]} is not where the index says")
        return np.arange(len(rows)) + (lasts - counts.cumsum()).repeat(counts), rows

    def _extras(self, schema: Schema) -> Extras:
        return Extras(schema, self.shape_features or {}, self.tensor_features or ())


def index_points(index: bytes) -> np.ndarray:
    """int64 (n, 2): the index's pairs of row and byte offset."""
    return np.frombuffer(index, "<i8", len(index) // 16 * 2).reshape(-1, 2)


def _spans(index: bytes, rows: np.ndarray) -> np.ndarray:
    """(spans, 4): the index entries before and after each of the sorted rows, deduplicated."""
    points = index_points(index)
    after = points[:, 0].searchsorted(rows, side="right")
    if after[0] == 0 or after[-1] == len(points):
        missed = (after == 0) | (after == len(points))
        raise Damaged(f"its index does not reach example {rows[missed.argmax()]}")
    after = np.concatenate([after[:1], after[1:][after[1:] != after[:-1]]])
    edges = points.take(after[:, None] + _BEFORE_AND_AFTER, axis=0).reshape(-1, 2)
    steps = edges[1:] - edges[:-1]
    if min(edges[0].tolist()) < 0 or steps.min() < 0 or not steps[::2, 1].all():
        raise Damaged(f"its index puts example {rows[0]} outside the file")
    return edges.reshape(-1, 4)


def _spans_in(file: BinaryIO, index: bytes, rows: np.ndarray) -> np.ndarray:
    """As `_spans`, but refuses a long one that ends outside the file."""
    spans = _spans(index, rows)
    if _is_outside(file, spans[-1, 3], (spans[:, 3] - spans[:, 1]).max()):
        raise Damaged(f"its index puts example {rows[-1]} outside the file")
    return spans


def _record_ranges(file: BinaryIO, index: bytes, rows: np.ndarray) -> list[tuple[int, int]]:
    """The byte range of each run of neighbours among the sorted rows of a plain shard.

    A shuffle asks this of every shard for every buffer, and it is far quicker than `_spans`.
    """
    offsets = index_points(index)[:, 1]
    if rows[-1] + 1 >= len(offsets):
        raise Damaged(f"its index does not reach example {rows[-1]}")
    gaps = (rows[1:] - rows[:-1] > 1).nonzero()[0].tolist()
    ranges = [
        (offsets.item(rows.item(a + 1)), offsets.item(rows.item(b) + 1))
        for a, b in pairwise([-1, *gaps, -1])
    ]
    edges = [0, *chain.from_iterable(ranges)]
    longest = max(stop - start for start, stop in ranges)
    if edges != sorted(edges) or _is_outside(file, edges[-1], longest):
        raise Damaged(f"its index puts example {rows[0]} outside the file")
    return ranges


def _is_outside(file: BinaryIO, end: int, size: int) -> bool:
    """Whether reads of up to `size` bytes are long, and the last would end outside the file."""
    # A read allocates what it asks for. In a bucket, getting the file's size costs a request.
    return size > _BLOCK_BYTES and end > file.seek(0, io.SEEK_END)


def _joined(starts: np.ndarray, stops: np.ndarray) -> list[tuple[int, int]]:
    """Sorted ranges, with adjacent ones as one."""
    apart = np.flatnonzero(starts[1:] != stops[:-1])
    starts, stops = starts[np.append(0, apart + 1)], stops[np.append(apart, -1)]
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def _read_ranges(file: BinaryIO, ranges: list[tuple[int, int]]) -> Iterator[memoryview]:
    """The bytes of sorted ranges. Nearby ones share a read."""
    cuts = [
        n
        for n, (before, (start, _)) in enumerate(pairwise(ranges), 1)
        if start - before[1] > _GAP_BYTES or start // _BLOCK_BYTES != before[0] // _BLOCK_BYTES
    ]
    for a, b in pairwise([0, *cuts, len(ranges)]):
        base = file.seek(ranges[a][0])
        data = memoryview(file.read(ranges[b - 1][1] - base))
        for start, stop in ranges[a:b]:
            yield data[start - base : stop - base]


def _some_records(data: bytes, wanted: np.ndarray, count: int) -> Iterator[bytes]:
    """The `wanted` ones among `count` framed records."""
    found = framing.frames(io.BytesIO(data).read, max_bytes=example.MAX_RECORD_BYTES)
    sizes = [size for records in found for size in (records.stops - records.starts).tolist()]
    if len(sizes) != count:
        raise Damaged("its records are not where the index says")
    edges = np.cumsum([0, *sizes]) + np.arange(count + 1) * _FRAME_BYTES
    for row in wanted.tolist():
        yield data[edges[row] : edges[row + 1]]


def _inflate(data: bytes | memoryview) -> bytes:
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data)
    except zlib.error as error:
        raise Damaged(f"its gzip stream is broken ({error})") from error


def _inflating(file: BinaryIO) -> Callable[[int], bytes]:
    """Reads a gzip stream from one of its flush points on."""
    inflate = zlib.decompressobj(-zlib.MAX_WBITS)

    def read(size: int) -> bytes:
        data = b""
        while not data and not inflate.eof:
            packed = inflate.unconsumed_tail or file.read(_FLUSH_BYTES)
            try:
                data = inflate.decompress(packed, size)
            except zlib.error as error:
                raise Damaged(f"its gzip stream is broken ({error})") from error
            if not packed:
                break
        return data

    return read


def _decode(
    read: Callable[[int], bytes], extras: Extras, names: Sequence[str], first: int
) -> Iterator[Rows]:
    chosen = extras.select(names)
    stored, wanted = extras.stored_schema(), chosen.stored_schema()
    for records in framing.scan(read, max_bytes=example.MAX_RECORD_BYTES, first=first):
        yield chosen.remove(example.decode(records, stored, wanted))


def _write_plain(file: BinaryIO, blocks: Iterable[Encoded]) -> bytes:
    """Returns the index, with an entry of (rows, bytes) at the start and after each record."""
    index, last = io.BytesIO(), np.zeros(2, np.int64)
    index.write(bytes(16))

    def write(block: Encoded) -> np.ndarray:
        for buffer in block.buffers:
            file.write(buffer.data)
        return block.lengths

    for lengths in map(write, blocks):  # unlike a loop variable, `map` frees each block in time
        entries = last + np.column_stack([np.ones_like(lengths), lengths]).cumsum(axis=0)
        index.write(entries.astype("<i8").tobytes())
        last = entries[-1]
    return index.getvalue()


def _write_gzip(file: BinaryIO, blocks: Iterable[Encoded]) -> bytes:
    """Like `_write_plain`, with an index entry for each flush."""
    file.write(_GZIP_HEADER)
    steps = [(0, len(_GZIP_HEADER))]
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    crc = size = 0
    for block in blocks:
        edges = np.append(0, block.lengths.cumsum())
        cuts = np.searchsorted(edges, [*range(0, edges[-1], _FLUSH_BYTES), edges[-1]])
        for first, last in pairwise(np.unique(cuts).tolist()):
            written = 0
            for data in block.between(edges[first], edges[last]):
                file.write(packed := deflate.compress(data))
                crc, size, written = zlib.crc32(data, crc), size + len(data), written + len(packed)
            file.write(packed := deflate.flush(zlib.Z_FULL_FLUSH))
            steps.append((last - first, written + len(packed)))
    file.write(deflate.flush() + struct.pack("<II", crc, size & 0xFFFFFFFF))
    return np.cumsum(steps, axis=0).astype("<i8").tobytes()
