"""The rows that one split publishes, after failures and limits."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np

from shardmill.ledger import BAD, DOCUMENTS_USED, FILTERED, NOT_READ, USED, Entry
from transforms.engine import numbering, spans
from transforms.engine.result import Source
from transforms.engine.spans import Span

_MARK_BYTES = 1 << 20  # between marks, and more once the split has `_MARKS` of them
_MARKS = 1 << 16


@dataclass
class SplitRows:
    """Takes in the sources of one split, in order, until a limit is reached."""

    split: str
    skip: int = 0
    limit: int | None = None
    max_sources: int | None = None

    spans: list[Span] = field(default_factory=list, init=False)
    rows: int = field(default=0, init=False)
    bytes: int = field(default=0, init=False)
    # [rows, bytes] of the pieces that a fresh build's tasks would write for just these rows.
    pieces: list[list[int]] = field(default_factory=list, init=False)
    schemas: dict[str, str] = field(default_factory=dict, init=False)  # a source, by JSON text
    labels: numbering.LabelCounts = field(default_factory=Counter, init=False)
    dropped: Counter[str] = field(default_factory=Counter, init=False)
    noted: Counter[str] = field(default_factory=Counter, init=False)
    warnings: Counter[str] = field(default_factory=Counter, init=False)
    _seen: int = field(default=0, init=False)  # rows, the skipped ones too
    _sources: int = field(default=0, init=False)
    _is_piece_open: bool = field(default=False, init=False)
    _marks: list[tuple[int, int]] = field(default_factory=list, init=False)  # (bytes, rows)

    @property
    def is_full(self) -> bool:
        return self._sources == self.max_sources or self._is_reached_by(0)

    def is_filled_by(self, source: Source) -> bool:
        return source.failure is None and self._is_reached_by(source.rows)

    @property
    def room(self) -> int | None:
        """How many more rows it takes, those that it skips included."""
        return None if self.limit is None else self.skip + self.limit - self._seen

    def end_piece(self) -> None:
        self._is_piece_open = False

    def take(self, source: Source, *, in_ranges: bool = False) -> Entry:
        """Takes what the limits allow of a source, and says what became of it."""
        if self.is_full:
            return self.not_read(source.name)
        if source.failure is not None:
            return Entry(self.split, source.name, BAD, 0, source.failure)
        rows = source.rows
        start = min(max(self.skip - self._seen, 0), rows)
        stop = rows if self.limit is None else min(rows, start + self.limit - self.rows)
        # How many ranges were read of the file that reaches the limit is no part of the result.
        is_known = not (in_ranges and self.is_filled_by(source))
        self._seen += rows
        self._sources += 1
        for _, what, amount in source.drops if is_known and stop == rows else ():
            if amount:
                self.dropped[what] += amount
        if source.used and self.limit is None and not self.skip:
            self.noted[DOCUMENTS_USED] += source.used
        if start == stop and (rows or not source.used):  # a packed document may begin no row
            skipped = FILTERED, "all its examples are skipped"
            outcome, reason = skipped if rows else source.why_empty()
            return Entry(self.split, source.name, outcome, 0, reason)
        for what, amount, is_warning in source.remarks if is_known else ():
            (self.warnings if is_warning else self.noted)[what] += amount
        self._add_rows(source, start, stop)
        return Entry(self.split, source.name, USED, stop - start)

    def to_json(self) -> list[Any]:
        labels = [[*label, count] for label, count in self.labels.items()]
        counts = self.dropped, self.noted, self.warnings
        return [self.spans, self.pieces, self._marks, self.schemas, labels, *counts]

    def take_all(self, document: Sequence[Any]) -> None:
        """Appends the rows of another, from its `to_json`. Neither may have a limit."""
        taken, pieces, marks, schemas, labels, *counts = document
        spans.extend(self.spans, starmap(Span, taken))
        for size, rows in marks:
            self._mark(self.bytes + size, self.rows + rows)
        self.pieces += pieces
        self.rows += sum(rows for rows, _ in pieces)
        self.bytes += sum(size for _, size in pieces)
        self._mark(self.bytes, self.rows)
        for schema, source in schemas.items():
            self.schemas.setdefault(schema, source)
        self.labels.update({(name, stored): count for name, stored, count in labels})
        for own, more in zip((self.dropped, self.noted, self.warnings), counts, strict=True):
            own.update(more)

    def not_read(self, name: str) -> Entry:
        return Entry(self.split, name, NOT_READ, 0, "past the limit")

    def edges_by_bytes(self, count: int) -> list[int]:
        """Row numbers that cut the split into stretches of about equal bytes."""
        sizes, rows = zip((0, 0), *self._marks, (self.bytes, self.rows), strict=True)
        inner = np.interp(np.arange(1, count) * (self.bytes / count), sizes, rows)
        return [0, *inner.astype(np.int64).tolist(), self.rows]

    def _is_reached_by(self, rows: int) -> bool:
        return self.limit is not None and self._seen + rows >= self.skip + self.limit

    def _add_rows(self, source: Source, start: int, stop: int) -> None:
        is_all = stop - start == source.rows
        taken = source.spans if is_all else spans.cut_spans(source.spans, [start, stop])[0]
        spans.extend(self.spans, taken)
        at = 0
        for rows, size, begins_range in source.runs:
            if (count := min(at + rows, stop) - max(at, start)) > 0:
                self._add_run(count, size * count // rows, bool(begins_range))
            at += rows
        for schema in source.schemas:
            self.schemas.setdefault(json.dumps(schema), source.name)
        numbering.count_labels(self.labels, source.labels, start, stop)

    def _add_run(self, rows: int, size: int, begins_range: bool) -> None:
        """Cuts where `Recorder` does, so that a shard is usually one whole piece."""
        if begins_range or not self._is_piece_open or self.pieces[-1][1] >= spans.PIECE_BYTES:
            self.pieces.append([0, 0])
            self._is_piece_open = True
        self.pieces[-1][0] += rows
        self.pieces[-1][1] += size
        self.rows += rows
        self.bytes += size
        self._mark(self.bytes, self.rows)

    def _mark(self, size: int, rows: int) -> None:
        last = self._marks[-1][0] if self._marks else 0
        if size - last >= max(_MARK_BYTES, last // _MARKS):
            self._marks.append((size, rows))
