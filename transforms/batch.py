"""The element that flows between transforms: rows by column, and notes on their inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np

from shardmill.errors import UsageError
from shardmill.ledger import TOO_SHORT
from shardmill.rows import Rows
from shardmill.schema import Values, show

BATCH_BYTES = 8 << 20
_BATCH_DOCUMENTS = 1 << 14  # each takes some 500 bytes besides its text, whether it is used or not
SAME_COLUMNS = "Give a column one dtype, and give one whose shape varies as a list of arrays."


class Opened(NamedTuple):
    """A reader began `source`, which is the input `file` or one of the records in it."""

    source: str
    file: str
    digest: tuple[int, int, str] | None = None  # a range of the file's bytes, and its hash
    sidecars: str = ""  # the hash of the file's sidecars


class Content(NamedTuple):
    """`key` is the same for every copy of `source`, even for one that is compressed."""

    source: str
    key: str


class Failure(NamedTuple):
    """Marks a source as bad input. None of its rows is published, not even earlier ones.

    Args:
        source: As in the rows.
        reason: The cause alone, for the ledger and the error message.

    Example:
        >>> yield Failure(batch.source[row], "it has no frames")
    """

    source: str
    reason: str


class Drop(NamedTuple):
    """Counts what a step has left out of a source. The summary shows the totals.

    Args:
        source: As in the rows.
        what: A plural noun phrase that can follow a number.
        amount: How many.
        outcome: The source's outcome in the ledger if none of its rows remains.

    Example:
        >>> yield Drop(batch.source[row], "short lines", 3)
    """

    source: str
    what: str
    amount: int
    outcome: str = TOO_SHORT


class Remark(NamedTuple):
    """A count of something in `source` that was kept, but that its user should hear of."""

    source: str
    what: str
    amount: int
    is_warning: bool = False


class Documents(NamedTuple):
    """A reader began these documents of the file `source`. They are counted to that file."""

    source: str
    numbers: Sequence[int]  # the N of each `source#N`, or `WHOLE_FILE`
    lines: Sequence[int]  # where each begins, or 0 in a format without lines


WHOLE_FILE = -1


class Packed(NamedTuple):
    """These documents are within rows, though they may begin none."""

    sources: Sequence[str]


Note = Opened | Content | Failure | Drop | Remark | Documents | Packed


def non_finite(source: str, values: np.ndarray) -> Iterator[Remark]:
    """A warning, if any of the values is NaN or infinite."""
    if count := values.size - int(np.count_nonzero(np.isfinite(values))):
        yield Remark(source, "values are NaN or infinite", count, is_warning=True)


@dataclass(frozen=True, eq=False)
class Batch(Rows):
    """Rows of one split, with notes on the inputs that they came from.

    Args:
        columns: By name: an array whose first axis is the row, or a list of arrays where shapes
            vary. Text is an array of `str`. A batch without rows has no columns.
        source: (rows,) of str, the input that each row came from.
        offset: (rows,) int64, each row's position in its source.
        split: The split's name.

    Example:
        >>> batch.with_columns(loudness=np.abs(batch.columns["chunk"]).mean(axis=1))
    """

    split: str
    notes: tuple[Note, ...] = ()
    # For each input of the task, what each step knew of it before launch.
    facts: Mapping[str, Any] = field(default_factory=dict)

    def expand_row(self, row: int, offset: Any, *, replace: str, **columns: Values) -> Rows:
        """Rows cut from one row: `columns` stand for `replace`, and its other columns repeat."""
        offset = np.asarray(offset, np.int64)
        if len(self.columns) > 1 or replace not in self.columns:
            others = {name: values for name, values in self.columns.items() if name != replace}
            if clash := columns.keys() & others.keys():
                raise UsageError(f"there is a column {min(clash)!r} already")
            repeated = Rows(others, self.source, self.offset).take(np.full(len(offset), row))
            columns.update(repeated.columns)
        source = self.source[row : row + 1]
        return Rows(columns, source if len(offset) == 1 else source.repeat(len(offset)), offset)


def make_batches(
    split: str, items: Iterable[Rows | Note], facts: Mapping[str, Any] | None = None
) -> Iterator[Batch]:
    """Gathers rows and notes, in order, into batches of bounded size."""
    rows: list[Rows] = []
    notes: list[Note] = []
    size = documents = 0

    def batch() -> Batch:
        nonlocal size, documents
        joined, own = _joined(rows), tuple(notes)
        rows.clear()
        notes.clear()
        size = documents = 0
        return Batch(joined.columns, joined.source, joined.offset, split, own, facts or {})

    for item in items:
        if isinstance(item, Documents):
            if documents >= _BATCH_DOCUMENTS:
                yield batch()
            documents += len(item.numbers)
        if not isinstance(item, Rows):
            notes.append(item)
            continue
        for part, part_size in _bounded(item):
            if min(size, part_size) >= BATCH_BYTES // 8:  # joining would copy a large part
                yield batch()
            rows.append(part)
            size += part_size
            if size >= BATCH_BYTES:
                yield batch()
    if rows or notes:
        yield batch()


def _joined(parts: list[Rows]) -> Rows:
    try:
        if all(part.columns.keys() == parts[0].columns.keys() for part in parts):
            return Rows.concat(parts)
    except (TypeError, ValueError):
        pass
    first = parts[0].schema()
    other = next(part for part in parts if part.schema() != first)
    raise UsageError(
        f"rows of {parts[0].source[0]!r} have {show(first)}, and rows of {other.source[0]!r} "
        f"{show(other.schema())}. {SAME_COLUMNS}"
    )


def _bounded(rows: Rows) -> Iterator[tuple[Rows, int]]:
    """Views of the rows with their sizes, none much over twice the size of a batch."""
    count = len(rows)
    total = rows.total_bytes() + 16 * count
    if total > 2 * BATCH_BYTES and count > 1:
        yield from _bounded(rows.take(slice(count // 2)))
        yield from _bounded(rows.take(slice(count // 2, None)))
    elif count:
        yield rows, total


class _BatchCoder(beam.coders.PickleCoder):
    def _create_impl(self) -> Any:
        # Beam samples the sizes of elements, and would pickle a whole batch to measure it.
        pickled = super()._create_impl()
        return beam.coders.coder_impl.CallbackCoderImpl(
            pickled.encode, pickled.decode, Batch.total_bytes
        )

    def to_type_hint(self) -> type:
        return Batch


beam.coders.registry.register_coder(Batch, _BatchCoder)
