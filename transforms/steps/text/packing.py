"""Packing documents' tokens into rows of one length."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, pairwise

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
            packer = self._packer()
            yield from chain(_add(packer, batch), packer.close())
        else:
            lengths = np.array([[len(ids)] for ids in batch.columns["tokens"]], np.int32)
            yield batch.with_columns(document_lengths=list(lengths))

    def stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        if not self.joins_sources:
            yield from super().stream(batches)
            return
        packer, batch = self._packer(), None
        for batch in batches:
            items = chain(batch.notes, _add(packer, batch))
            yield from make_batches(batch.split, items, batch.facts)
        if batch is not None:
            yield from make_batches(batch.split, packer.close(), batch.facts)

    def _packer(self) -> "_Concat | _Fit":
        return (_Concat if self.pack == "concat" else _Fit)(self.length, self.fill)


def _add(packer: "_Concat | _Fit", batch: Batch) -> Iterator[Rows | Note]:
    """Packs the batch's documents, except the empty and the failed ones."""
    if not len(batch):
        return
    documents = batch.select(["tokens"])
    sizes = np.fromiter(map(len, documents.columns["tokens"]), np.int64, len(batch))
    if failed := {note.source for note in batch.notes if isinstance(note, Failure)}:
        sizes[[source in failed for source in batch.source]] = 0
    if not sizes.all():
        documents, sizes = documents.take(sizes > 0), sizes[sizes > 0]
    yield Packed(documents.source.tolist())
    if len(documents):
        yield from packer.add(documents, sizes)


class _Concat:
    """Joins documents, and cuts them into rows. The tokens after the last cut wait for more."""

    def __init__(self, length: int, fill: int | None) -> None:
        self._length, self._fill = length, fill
        self._rest = Rows.of("", [], tokens=[])
        self._sizes = np.zeros(0, np.int64)

    def add(self, documents: Rows, sizes: np.ndarray) -> Iterator[Rows]:
        documents = Rows.concat([self._rest, documents])
        length, sizes = self._length, np.concatenate([self._sizes, sizes])
        ends = sizes.cumsum()
        starts, cuts = ends - sizes, np.arange(0, ends[-1] + 1, length)
        owners = np.searchsorted(ends, cuts, side="right")  # the document that follows each cut
        self._rest, self._sizes = documents.take(slice(owners[-1], None)), sizes[owners[-1] :]
        if len(cuts) == 1:
            return
        if len(self._rest):
            taken = cuts[-1] - starts[owners[-1]]
            first, *others = self._rest.columns["tokens"]
            offset = self._rest.offset.copy()
            offset[0] += taken
            self._sizes[0] -= taken
            self._rest = Rows({"tokens": [first[taken:], *others]}, self._rest.source, offset)
        edges = np.sort(np.concatenate([cuts, ends[(ends < cuts[-1]) & (ends % length > 0)]]))
        pieces, firsts = np.diff(edges).astype(np.int32), np.searchsorted(edges, cuts).tolist()
        tokens = np.concatenate(documents.columns["tokens"])[: cuts[-1]].reshape(-1, length)
        lengths = [pieces[start:stop] for start, stop in pairwise(firsts)]
        owners = owners[:-1]
        yield Rows(
            {"tokens": tokens, "document_lengths": lengths},
            documents.source[owners],
            documents.offset[owners] + cuts[:-1] - starts[owners],
        )

    def close(self) -> Iterator[Rows]:
        rest, room = self._rest, self._length - int(self._sizes.sum())
        if len(rest):
            row = _Row(rest.source[0], rest.offset[0], room, list(rest.columns["tokens"]))
            yield _filled([row], self._fill)


@dataclass(slots=True)
class _Row:
    source: str
    offset: int
    room: int
    pieces: list[np.ndarray] = field(default_factory=list)


class _Fit:
    """Rows come out in the order of their first tokens, however the documents were batched."""

    def __init__(self, length: int, fill: int | None) -> None:
        self._length, self._fill = length, fill
        self._open: list[_Row] = []

    def add(self, documents: Rows, sizes: np.ndarray) -> Iterator[Rows]:
        length, rows = self._length, self._open
        columns = documents.offset.tolist(), documents.columns["tokens"], sizes.tolist()
        for source, offset, ids, size in zip(documents.source, *columns, strict=True):
            for row in rows[-_OPEN_ROWS:]:
                if row.room >= size:
                    row.pieces.append(ids)
                    row.room -= size
                    break
            else:
                for at in range(0, size, length):
                    piece = ids[at : at + length]
                    rows.append(_Row(source, offset + at, length - len(piece), [piece]))
        done, self._open = rows[:-_OPEN_ROWS], rows[-_OPEN_ROWS:]
        if done:
            yield _filled(done, self._fill)

    def close(self) -> Iterator[Rows]:
        if self._open:
            yield _filled(self._open, self._fill)


def _filled(rows: list[_Row], fill: int | None) -> Rows:
    pieces = []
    for row in rows:
        pieces += row.pieces
        if row.room:
            last = row.pieces[-1]
            pieces.append(np.full(row.room, last[-1] if fill is None else fill, last.dtype))
    return Rows(
        {
            "tokens": np.concatenate(pieces).reshape(len(rows), -1),
            "document_lengths": [np.array([*map(len, r.pieces)], np.int32) for r in rows],
        },
        np.array([row.source for row in rows], object),
        np.array([row.offset for row in rows], np.int64),
    )
