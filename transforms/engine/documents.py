"""Counting documents to their file. Only those that are not used get a record of their own."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from shardmill.errors import UsageError
from shardmill.ledger import BAD, DOCUMENTS_USED, FILTERED, USED, Entry
from transforms.batch import WHOLE_FILE
from transforms.engine.result import MANY, ONE, Source, SourceNote
from transforms.engine.unused import Unused

_ABSENT, _BEGUN, _USED = range(3)  # an absent document is another split's or another task's
_CHUNK = 1 << 16  # documents


class FileDocuments:
    """Follows the documents of one file through a task, at a few bytes for each.

    Args:
        own: The file's source, which gets the rows of all its documents.
    """

    def __init__(self, own: Source) -> None:
        self.own = own
        own.documents = MANY
        self._first = 0  # the number of the first document
        self._states = bytearray()
        self._rows = array("I")
        # From each of these numbers on, a document's line is its number plus the shift.
        self._shift_starts, self._shifts = array("q"), array("q")

    def begin(self, numbers: Sequence[int], lines: Sequence[int]) -> None:
        if not numbers:
            return
        if numbers[0] == WHOLE_FILE:
            self.own.documents = ONE
            return
        if not self._states:
            self._first = numbers[0]
        more = numbers[-1] + 1 - self._first - len(self._states)
        self._states += bytes(more)
        self._rows.frombytes(bytes(more * self._rows.itemsize))
        if isinstance(numbers, range) and isinstance(lines, range):  # neighbours, on one line each
            self._states[-len(numbers) :] = bytes([_BEGUN]) * len(numbers)
            numbers, lines = numbers[:1], lines[:1]
        for number, line in zip(numbers, lines, strict=True):
            self._states[number - self._first] = _BEGUN
            if line and (not self._shifts or self._shifts[-1] != line - number):
                self._shift_starts.append(number)
                self._shifts.append(line - number)

    def has(self, number: int) -> bool:
        index = number - self._first
        return 0 <= index < len(self._states) and self._states[index] != _ABSENT

    def use(self, number: int, rows: int) -> None:
        self._states[number - self._first] = _USED
        self._rows[number - self._first] += rows

    def use_all(self, names: Sequence[str], rows: int) -> bool:
        """`use` for many sources at once. It does nothing unless all are documents of this file."""
        prefix = self.own.name + "#"
        digits = [name[len(prefix) :] for name in names if name.startswith(prefix)]
        if len(digits) < len(names) or not all(map(str.isdecimal, digits)):
            return False
        indexes = np.fromiter(map(int, digits), np.int64, len(digits)) - self._first
        states = np.frombuffer(self._states, np.uint8)
        if indexes.min() < 0 or indexes.max() >= len(states) or _ABSENT in states[indexes]:
            return False
        states[indexes] = _USED
        np.add.at(np.frombuffer(self._rows, np.uint32), indexes, np.uint32(rows))
        return True

    def finish(self, notes: Iterable[tuple[int, SourceNote]]) -> Iterator[Unused]:
        """Counts what became of the documents in the file's source, and gives the unused ones.

        Args:
            notes: Each with the number of its document, in the order of those.
        """
        own = self.own
        if own.documents == ONE:
            own.used = int(bool(own.used or own.runs))
            return
        own.used = self._states.count(_USED)
        noted = self._count_notes(notes)
        next_noted = next(noted, None)
        for number, rows_before in self._unused():
            if next_noted and next_noted[0] == number:
                source, next_noted = next_noted[1], next(noted, None)
            else:
                source = Source("")
            outcome, reason = (
                source.why_empty() if source.failure is None else (BAD, source.failure)
            )
            if self._shifts and not reason.startswith("line "):
                shift = self._shifts[bisect_right(self._shift_starts, number) - 1]
                reason = f"line {number + shift}: {reason}"
            own.unused[outcome] = own.unused.get(outcome, 0) + 1
            yield Unused(number, outcome, reason, rows_before)

    def _unused(self) -> Iterator[tuple[int, int]]:
        """The number of each document that gave nothing, and how many rows come before it."""
        states, rows = np.frombuffer(self._states, np.uint8), np.frombuffer(self._rows, np.uint32)
        before = 0
        for at in range(0, len(states), _CHUNK):
            ends = before + rows[at : at + _CHUNK].cumsum(dtype=np.int64)
            found, before = np.flatnonzero(states[at : at + _CHUNK] == _BEGUN), ends[-1]
            yield from zip((self._first + at + found).tolist(), ends[found].tolist(), strict=True)

    def _count_notes(self, notes: Iterable[tuple[int, SourceNote]]) -> Iterator[tuple[int, Source]]:
        """Adds drops and remarks to the file's source. Gives the notes on each unused document."""
        own, remarks = self.own, Counter[tuple[str, bool]]()
        for number, some in groupby(notes, itemgetter(0)):
            noted = Source("")
            for _, note in some:
                noted.note(note)
            for drop in (drop for drop in noted.drops if drop[2]):
                own.drop(*drop)
            if self._states[number - self._first] != _USED:
                yield number, noted
            elif noted.failure is not None:
                raise UsageError(
                    f"a step has failed {own.name}#{number} after passing on rows of it "
                    f"({noted.failure}). Check each document before it is cut or packed."
                )
            else:
                for what, amount, is_warning in noted.remarks:
                    remarks[what, is_warning] += amount
        own.remarks += [
            [what, amount, is_warning] for (what, is_warning), amount in remarks.items()
        ]


def document_entries(
    source: Source, entry: Entry, unused: Iterable[Unused], room: int | None, *, is_shared: bool
) -> Iterator[Entry]:
    """The ledger's entries for a file of records: its own with counts, and its unused documents'.

    Args:
        source: The file.
        entry: What became of its rows.
        unused: Its unused documents.
        room: How many more rows its split took, if a limit was reached within the file.
        is_shared: Whether the file is read for several splits.
    """
    if total := source.used + sum(source.unused.values()):
        counts = f"{source.used:,} of {total:,} {DOCUMENTS_USED}"
        if not source.used:
            entry = entry._replace(outcome=FILTERED, reason=counts)
        elif entry.outcome == USED and room is None:
            entry = entry._replace(reason=counts)
    elif is_shared:
        return
    yield entry
    for number, outcome, reason, rows_before in unused:
        if room is not None and rows_before >= room:
            return
        yield Entry(entry.split, f"{source.name}#{number}", outcome, 0, reason)
