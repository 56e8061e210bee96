"""A permutation of a split's rows that is larger than memory, carried out through files.

The shuffled order is cut into buckets that fit in memory. There are as many nodes as buckets. Each
node reads a range of the rows, and writes one file with a section for each bucket. Where that would
make the sections too small, there are two passes, as in a radix sort of the bucket's number. Each
node can compute which sections are its own, so no rows and no lists of files cross a Beam shuffle.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from shardmill.formats import Damaged
from shardmill.permutation import Permutation
from shardmill.rows import Rows, regroup
from shardmill.schema import Schema
from transforms.engine import numbering
from transforms.engine.context import SHUFFLE, Context, damaged
from transforms.engine.pieces import Piece, PieceReader
from transforms.engine.sections import decode_section, encode_section
from transforms.engine.spans import PUBLISHED, Span, cut_spans
from transforms.engine.split_rows import SplitRows
from transforms.watchdog import stopping

PASSES = 2  # at most

_BUCKET_BYTES = 24_000_000  # from 32 MiB on, malloc would map fresh pages for each
_MAX_FAN = 333  # for a single pass
_BATCH_BYTES = 4 << 20  # the formats are quicker on what fits in the processor's cache
_TO = ""  # the column of each row's shuffled position: a name that no other column can have


class Target(NamedTuple):
    """A split, and the form that its rows are to have."""

    split: str
    schema: Schema
    labels: tuple[str, ...]
    encoding: str  # as in `Piece`


class Shuffle(NamedTuple):
    """The buckets and passes of one split."""

    target: Target
    rows: int
    fan: int  # the sections in a file
    passes: int

    @property
    def nodes(self) -> int:
        return int(self.fan**self.passes)

    def edge(self, bucket: int) -> int:
        """The shuffled position at which a bucket starts."""
        return self.rows * bucket // self.nodes

    def digit(self, level: int) -> int:
        """The place value of the digit that a pass sorts by."""
        return int(self.fan ** (self.passes - 1 - level))

    def file(self, level: int, node: int) -> str:
        return f"{SHUFFLE}/{self.target.split}.{level}.{node}"

    @property
    def moves(self) -> str:
        """For an update, int64 (n, 3): each kept range of the old rows, and where it now starts."""
        return f"{SHUFFLE}/{self.target.split}.moves"


class Scatter(NamedTuple):
    """One node's work in one pass. The first pass reads `spans`, which start at row `first`."""

    shuffle: Shuffle
    level: int
    node: int
    first: int = 0
    spans: Sequence[Span] = ()
    pieces: Sequence[Piece] = ()  # that hold the spans
    old_spans: Sequence[Span] = ()  # in an update: this node's range of the old shards
    old_first: int = 0  # the row at which that range starts
    old_rows: int = 0  # the rows in all of the old shards


def plan_shuffle(target: Target, split: SplitRows, shards: int) -> Shuffle:
    """Chooses the numbers of buckets and passes."""
    wanted = min(-(-split.bytes // _BUCKET_BYTES), split.rows)
    if wanted > _MAX_FAN:
        return Shuffle(target, split.rows, isqrt(wanted - 1) + 1, PASSES)
    # With a whole number of buckets in each even shard, none is read twice.
    fan = -(-wanted // shards) * shards if shards <= wanted else wanted
    return Shuffle(target, split.rows, fan, 1)


def plan_scatter(
    shuffle: Shuffle,
    split: SplitRows,
    pieces: Mapping[str, Piece],
    old: Sequence[Piece],
    context: Context,
) -> Iterator[Scatter]:
    """The work of every node in every pass. For an update it also writes `shuffle.moves`."""
    spans = split.spans
    starts = accumulate((span.rows for span in spans), initial=0)
    moves = [
        (*span[1:], at) for span, at in zip(spans, starts, strict=False) if span.file == PUBLISHED
    ]
    if moves:
        context.run.write(shuffle.moves, np.array(sorted(moves), "<i8").tobytes())
    old = old if moves else []
    by_path = {**pieces, **{piece.path: piece for piece in old}}
    old_rows = sum(piece.rows for piece in old)
    old_edges = [old_rows * node // shuffle.nodes for node in range(shuffle.nodes + 1)]
    stretches = cut_spans([Span(piece.path, 0, piece.rows) for piece in old], old_edges)
    edges = split.edges_by_bytes(shuffle.nodes)
    for node, own in enumerate(cut_spans(spans, edges)):
        files = {span.file for span in [*own, *stretches[node]]} - {PUBLISHED}
        needed = [by_path[file] for file in sorted(files)]
        stretch = stretches[node], old_edges[node], old_rows
        yield Scatter(shuffle, 0, node, edges[node], own, needed, *stretch)
        yield from (Scatter(shuffle, level, node) for level in range(1, shuffle.passes))


def bucket_spans(shuffle: Shuffle) -> list[Span]:
    """The shuffled rows, as spans that `Buckets` reads."""
    edges = pairwise(map(shuffle.edge, range(shuffle.nodes + 1)))
    return [Span(str(bucket), 0, b - a) for bucket, (a, b) in enumerate(edges) if b > a]


def scatter(task: Scatter, context: Context) -> None:
    """Sorts one node's rows into sections, and writes them after a table of their offsets."""
    stopping.check()
    shuffle, level, node, *_ = task
    batches = list(
        _gather(shuffle, level - 1, node, context) if level else _first_pass(task, context)
    )
    bucket = ((_destinations(batches) + 1) * shuffle.nodes - 1) // shuffle.rows
    section = bucket // shuffle.digit(level) % shuffle.fan
    rows = _arranged(batches, np.argsort(np.argsort(section, kind="stable")))
    edges = pairwise([0, *np.bincount(section, minlength=shuffle.fan).cumsum().tolist()])
    sections = [encode_section(rows.take(slice(a, b))) if b > a else [] for a, b in edges]
    sizes = (sum(map(len, buffers)) for buffers in sections)
    offsets = np.array([*accumulate(sizes, initial=8 * (shuffle.fan + 1))], "<u8")
    context.run.write(shuffle.file(level, node), chain([offsets.tobytes()], *sections))


class Buckets:
    """The rows that the spans of `bucket_spans` stand for."""

    def __init__(self, shuffle: Shuffle, context: Context) -> None:
        self._shuffle = shuffle
        self._context = context
        self._held: dict[str, Rows] = {}  # the last bucket

    def rows(self, span: Span) -> Iterator[Rows]:
        if span.file not in self._held:
            self._held.clear()
            self._held[span.file] = self._read(int(span.file))
        rows = self._held[span.file].take(slice(span.start, span.stop))
        return regroup([rows], _BATCH_BYTES, by_bytes=True)

    def _read(self, bucket: int) -> Rows:
        shuffle = self._shuffle
        batches = list(_gather(shuffle, shuffle.passes - 1, bucket, self._context))
        start, stop = shuffle.edge(bucket), shuffle.edge(bucket + 1)
        if not np.array_equal(np.sort(to := _destinations(batches)), np.arange(start, stop)):
            raise damaged(self._context.run.locate(SHUFFLE))
        rows = _arranged(batches, to - start)
        return Rows(
            {name: rows.columns[name] for name in shuffle.target.schema}, rows.source, rows.offset
        )


def _destinations(batches: Sequence[Rows]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(batch.columns[_TO] for batch in batches)])


def _arranged(batches: Sequence[Rows], places: np.ndarray) -> Rows:
    """The batches' rows, each at its place. Joining and then taking would copy them twice."""
    if not batches:
        return Rows.concat([])
    each = np.split(places, list(accumulate(map(len, batches[:-1]))))

    def arranged(parts: list[Any]) -> Any:
        if isinstance(parts[0], list):
            joined = list(chain(*parts))
            return [joined[row] for row in np.argsort(places).tolist()]
        values = np.empty((len(places), *parts[0].shape[1:]), parts[0].dtype)
        for part, own in zip(parts, each, strict=True):
            values[own] = part
        return values

    return Rows(
        {name: arranged([batch.columns[name] for batch in batches]) for name in batches[0].columns},
        arranged([batch.source for batch in batches]),
        arranged([batch.offset for batch in batches]),
    )


def _permutation(size: int, shuffle: Shuffle, context: Context) -> Permutation:
    return Permutation(size, f"shuffle/{context.seed}/{shuffle.target.split}")


def _first_pass(task: Scatter, context: Context) -> Iterator[Rows]:
    """The node's rows, each with its shuffled position."""
    shuffle, reader = task.shuffle, PieceReader(context.out, task.pieces)
    order = _permutation(shuffle.rows, shuffle, context)
    numbers = numbering.numbers_of(shuffle.target.labels)

    def addressed(rows: Rows, to: np.ndarray) -> Rows:
        return numbering.conform(rows, shuffle.target.schema, numbers).with_columns(**{_TO: to})

    at, to = 0, order.forward(task.first + np.arange(sum(span.rows for span in task.spans)))
    for span in task.spans:
        if span.file == PUBLISHED:
            at += span.rows
            continue
        for rows in reader.rows(span):
            yield addressed(rows, to[at : at + len(rows)])
            at += len(rows)
    for rows, positions in _kept(task, reader, context) if task.old_spans else ():
        yield addressed(rows, order.forward(positions))


def _kept(
    task: Scatter, reader: PieceReader, context: Context
) -> Iterator[tuple[Rows, np.ndarray]]:
    """The kept rows in this node's stretch of the old shards, with their unshuffled positions."""
    moves = np.frombuffer(context.run.read(task.shuffle.moves) or b"", "<i8").reshape(-1, 3)
    old, at = _permutation(task.old_rows, task.shuffle, context), task.old_first
    for rows in chain.from_iterable(map(reader.rows, task.old_spans)):
        was = old.backward(at + np.arange(len(rows)))
        start, end, now = moves[np.searchsorted(moves[:, 0], was, side="right") - 1].T
        if (is_kept := (start <= was) & (was < end)).any():
            yield rows.take(is_kept), (was - start + now)[is_kept]
        at += len(rows)


def _gather(shuffle: Shuffle, level: int, node: int, context: Context) -> Iterator[Rows]:
    """The sections that a pass wrote for a node."""
    digit = shuffle.digit(level)
    section = node // digit % shuffle.fan

    def read(writer: int) -> Rows | None:
        name = shuffle.file(level, node + (writer - section) * digit)
        offsets = context.run.read_range(name, 8 * section, 8 * section + 16).ljust(16, b"\0")
        start, stop = np.frombuffer(offsets, "<u8").tolist()
        try:
            return (
                decode_section(context.run.read_range(name, start, stop)) if stop > start else None
            )
        except Damaged as error:
            raise damaged(context.run.locate(name)) from error

    return filter(None, context.run.map(read, range(shuffle.fan)))
