"""Pieces: files of rows. One in the final format can be published as a shard, as it is."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import xxhash

from shardmill import formats
from shardmill.checksums import file_checksum
from shardmill.formats import Damaged, Format
from shardmill.manifest import fingerprint
from shardmill.rows import Rows
from shardmill.schema import Schema, from_json, to_json
from shardmill.storage import Folder
from shardmill.storage.buckets import in_bucket
from transforms.engine import statistics
from transforms.engine.context import Context, damaged
from transforms.engine.sections import decode_section, write_sections
from transforms.engine.spans import Span

_OPEN_SCANS = 3


class Piece(NamedTuple):
    """A file of rows: from a task, from Rewrite, or a shard of the published dataset."""

    path: str  # relative to OUT
    rows: int
    bytes: int
    checksum: str
    index_path: str
    index_checksum: str | None  # None if it has no index
    format: Mapping[str, Any] | None = None  # None for plain sections
    schema: Any = None  # as JSON
    encoding: str = ""  # it can be a shard of a dataset that has the same `encoding_of`
    statistics: str = ""  # as JSON text


def encoding_of(encoder: str, schema: Schema, labels: Iterable[str]) -> str:
    """Hash of everything except the rows that decides a shard's bytes."""
    return fingerprint([encoder, list(to_json(schema).items()), list(labels)])


def format_to_json(format: Format) -> dict[str, Any]:
    return {"name": format.name, **asdict(format)}


def write_final(
    context: Context, path: str, batches: Iterable[Rows], schema: Schema, encoding: str
) -> Piece:
    """Writes a piece in the dataset's format, and takes its statistics on the way."""
    meter = statistics.Meter(schema)
    with context.out.create_direct(path) as file:
        hashed = _Hashed(file)
        index = context.format.write(hashed.as_file(), schema, meter.watch(hashed.count(batches)))
    return _with_index(context.out, path, hashed, index)._replace(
        format=format_to_json(context.format),
        schema=to_json(schema),
        encoding=encoding,
        statistics=json.dumps(statistics.to_json(meter.result())),
    )


def write_plain(out: Folder, path: str, batches: Iterable[Rows]) -> Piece:
    """Writes a piece that is sure to be rewritten. Its batches may differ in their shapes."""
    with out.create(path) as file:
        hashed = _Hashed(file)
        index = write_sections(hashed.as_file(), hashed.count(batches))
    return _with_index(out, path, hashed, index)


def _with_index(out: Folder, path: str, hashed: "_Hashed", index: bytes | None) -> Piece:
    checksum = None
    if index is not None:
        with out.create(f"{path}.index") as file:
            file.write(index)
        checksum = xxhash.xxh3_128_hexdigest(index)
    digest = hashed.digest.hexdigest()
    return Piece(path, hashed.rows, hashed.size, digest, f"{path}.index", checksum)


def is_intact(out: Folder, piece: Piece, *, trust_buckets: bool) -> bool:
    """Whether the piece and its index have their checksums. A bucket never holds half a write."""
    if out.size(piece.path) != piece.bytes:
        return False
    if piece.index_checksum and _index(out, piece) is None:
        return False
    if trust_buckets and in_bucket(out.url):
        return True
    with out.open(piece.path) as file:
        return file_checksum(file) == piece.checksum


def _index(out: Folder, piece: Piece) -> bytes | None:
    index = out.read(piece.index_path) if piece.index_checksum else None
    return index if index and xxhash.xxh3_128_hexdigest(index) == piece.index_checksum else None


class PieceReader:
    """Reads spans of pieces. It is quickest when each piece's spans are asked for in order."""

    def __init__(self, out: Folder, pieces: Iterable[Piece]) -> None:
        self._out = out
        self._pieces = {piece.path: piece for piece in pieces}
        self._edges: dict[str, np.ndarray] = {}  # the indexes of plain pieces
        # For the pieces read last: the rows in hand, the number of the first, and the later ones.
        self._scans: dict[str, tuple[Rows, int, Iterator[Rows]]] = {}

    def rows(self, span: Span) -> Iterator[Rows]:
        piece, at = self._pieces[span.file], span.start
        held, first, later = self._scans.pop(span.file, (Rows.concat([]), at, None))
        try:
            is_far = not piece.format and at > first + len(held)  # sections need no scan
            if later is None or at < first or is_far:
                held, (first, later) = Rows.concat([]), self._open(piece, at)
            while at < span.stop:
                if at >= first + len(held):
                    held, first = next(later), first + len(held)
                    continue
                part = held.take(slice(at - first, span.stop - first))
                at += len(part)
                yield part
        except (Damaged, StopIteration) as error:
            raise damaged(self._out.locate(piece.path)) from error
        if at < piece.rows:
            self._scans[span.file] = held, first, later
            if len(self._scans) > _OPEN_SCANS:
                del self._scans[next(iter(self._scans))]

    def _open(self, piece: Piece, row: int) -> tuple[int, Iterator[Rows]]:
        """Batches from about `row` to the piece's end, after the number of their first row."""
        if piece.format:
            return row, self._scan(piece, formats.choose(**piece.format), row)
        if piece.path not in self._edges:
            if (index := _index(self._out, piece)) is None:
                raise Damaged("its index has a wrong checksum")
            self._edges[piece.path] = np.frombuffer(index, "<i8").reshape(-1, 2).T.copy()
        rows, offsets = self._edges[piece.path]
        first = int(rows.searchsorted(row, side="right")) - 1
        return int(rows[first]), (
            decode_section(self._out.read_range(piece.path, *offsets[n : n + 2].tolist()))
            for n in range(first, len(rows) - 1)
        )

    def _scan(self, piece: Piece, format: Format, row: int) -> Iterator[Rows]:
        schema = from_json(piece.schema)
        with self._out.open(piece.path) as file:
            yield from format.scan(file, schema, _index(self._out, piece), row, list(schema))


class _Hashed(io.RawIOBase):
    """Takes the checksum of what is written while it is still in the processor's cache."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.digest = xxhash.xxh3_128()
        self.size = self.rows = 0

    def as_file(self) -> BinaryIO:
        return cast(BinaryIO, self)

    def count(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        for rows in batches:
            self.rows += len(rows)
            yield rows

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        self._file.write(data)
        self.size += len(data)
        return len(data)
