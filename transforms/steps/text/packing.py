"""Packing documents' tokens into rows of one length."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import Batch, Failure, Note, Packed, make_batches
from transforms.cuts import Cut
from transforms.settings import check_at_least
from transforms.step import Step

PACKINGS = ("concat", "fit", "none")

_OPEN_ROWS = 64  # that `fit` tries for each document


@dataclass(eq=False)
class PackTokens(Step):
    """Packs the tokens of documents into rows of one length. No token is lost.

    Within `BuildDataset` it packs all documents of a task, and in a plain pipeline those of each
    batch. A row's source and offset are its first token's document and position.

    Args:
        length: The tokens in each row.
        pack: "concat" joins the documents in order and cuts every `length` tokens. "fit" splits
            only documents that are longer than a row, and puts each of the others in the first of
            the last 64 rows that has room. "none" gives one row for each document, of its length.
        fill: The id that fills up a row. By default it is the row's last token, which is the end
            token if documents have one.

    Takes the column `tokens` (None,) of integers. Gives `tokens` (length,), and `document_lengths`
    int32 (None,): the lengths of the row's pieces of documents, whose sum is where the filling
    starts. Other columns are kept only by "none".

    Example:
        >>> documents | Tokenize("openai-community/gpt2") | PackTokens(1024, pack="fit")
    """

    length: int = 2048
    _: KW_ONLY
    pack: str = "concat"
    fill: int | None = None

    def __post_init__(self) -> None:
        check_at_least(1, length=self.length)
        check_at_least(0, fill=self.fill)
        if self.pack not in PACKINGS:
            raise UsageError(f"pack is one of {', '.join(PACKINGS)}, not {self.pack!r}")

    @property
    def joins_sources(self) -> bool:
        return self.pack != "none"

    def row_cut(self, earlier: Cut | None) -> Cut | None:
        return Cut(self.default_label()) if self.joins_sources else earlier

    def input_columns(self) -> tuple[str, ...]:
        return ("tokens",)

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, "tokens")
        if len(given.shape) != 1 or "int" not in given.dtype:
            raise UsageError(f"PackTokens takes integers (N,), and 'tokens' is {given}")
        if (self.fill or 0) > np.iinfo(given.dtype).max:
            raise UsageError(f"fill={self.fill} does not fit 'tokens', which is {given}")
        lengths = {"document_lengths": Column("int32", (None,))}
        if not self.joins_sources:
            return {**schema, **lengths}
        return {"tokens": Column(given.dtype, (self.length,)), **lengths}

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        if self.joins_sources:
            packer = _Packer(self)
            yield from chain(packer.add(batch), packer.close())
        else:
            lengths = np.array([[len(ids)] for ids in batch.columns["tokens"]], np.int32)
            yield batch.with_columns(document_lengths=list(lengths))

    def stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        if not self.joins_sources:
            yield from super().stream(batches)
            return
        packer, batch = _Packer(self), None
        for batch in batches:
            yield from make_batches(batch.split, chain(batch.notes, packer.add(batch)), batch.facts)
        if batch is not None:
            yield from make_batches(batch.split, packer.close(), batch.facts)


@dataclass(slots=True)
class _Row:
    source: str
    offset: int
    room: int
    pieces: list[np.ndarray] = field(default_factory=list)


class _Packer:
    """Rows come out in the order of their first tokens, however the documents were batched."""

    def __init__(self, step: PackTokens) -> None:
        self._length, self._fill, self._fits = step.length, step.fill, step.pack == "fit"
        self._open: list[_Row] = []

    def add(self, batch: Batch) -> Iterator[Rows | Note]:
        if not len(batch):
            return
        failed = {note.source for note in batch.notes if isinstance(note, Failure)}
        length, rows, most = self._length, self._open, _OPEN_ROWS if self._fits else 1
        packed = []
        documents = zip(batch.source, batch.offset.tolist(), batch.columns["tokens"], strict=True)
        for source, offset, ids in documents:
            if source in failed or not len(ids):
                continue
            packed.append(source)
            needed, start = len(ids) if self._fits else 1, 0
            for row in rows[-most:]:
                if row.room >= needed:
                    start = min(row.room, len(ids))
                    row.pieces.append(ids[:start])
                    row.room -= start
                    break
            for at in range(start, len(ids), length):
                piece = ids[at : at + length]
                rows.append(_Row(source, offset + at, length - len(piece), [piece]))
        yield Packed(packed)
        done, self._open = rows[:-most], rows[-most:]
        yield from self._rows(done)

    def close(self) -> Iterator[Rows]:
        return self._rows(self._open)

    def _rows(self, rows: list[_Row]) -> Iterator[Rows]:
        if not rows:
            return
        pieces = []
        for row in rows:
            pieces += row.pieces
            if row.room:
                last = row.pieces[-1]
                fill = last[-1] if self._fill is None else self._fill
                pieces.append(np.full(row.room, fill, last.dtype))
        yield Rows(
            {
                "tokens": np.concatenate(pieces).reshape(len(rows), self._length),
                "document_lengths": [np.array([*map(len, r.pieces)], np.int32) for r in rows],
            },
            np.array([row.source for row in rows], object),
            np.array([row.offset for row in rows], np.int64),
        )
