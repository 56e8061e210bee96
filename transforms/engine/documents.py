"""Counting documents to their file. Only those that are not used get a record of their own."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.errors import UsageError
from shardmill.ledger import BAD, DOCUMENTS_USED, FILTERED, USED, Entry
from transforms.batch import WHOLE_FILE
from transforms.engine.result import MANY, ONE, Source

_ABSENT, _BEGUN, _USED = range(3)  # an absent document is another split's or another task's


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
        self._noted: dict[int, Source] = {}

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

    def noted(self, number: int) -> Source:
        """A place for the notes on one document."""
        if number not in self._noted:
            self._noted[number] = Source("")
        return self._noted[number]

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

    def finish(self) -> None:
        """Writes what became of the documents into the file's source."""
        own, states = self.own, np.frombuffer(self._states, np.uint8)
        if own.documents == ONE:
            own.used = int(bool(own.used or own.runs))
            return
        own.used = int(np.count_nonzero(states == _USED))
        rows_before = np.frombuffer(self._rows, np.uint32).cumsum()
        for index in np.flatnonzero(states == _BEGUN).tolist():
            number = self._first + index
            noted = self._noted.get(number) or Source("")
            outcome, reason = noted.why_empty() if noted.failure is None else (BAD, noted.failure)
            if self._shifts and not reason.startswith("line "):
                shift = self._shifts[bisect_right(self._shift_starts, number) - 1]
                reason = f"line {number + shift}: {reason}"
            own.unused.append([number, outcome, reason, int(rows_before[index])])
        remarks: Counter[tuple[str, bool]] = Counter()
        for number, noted in sorted(self._noted.items()):
            is_used = states[number - self._first] == _USED
            if noted.failure is not None and is_used:
                raise UsageError(
                    f"a step has failed {own.name}#{number} after passing on rows of it "
                    f"({noted.failure}). Check each document before it is cut or packed."
                )
            for drop in (drop for drop in noted.drops if drop[2]):
                own.drop(*drop)
            for what, amount, is_warning in noted.remarks if is_used else ():
                remarks[what, is_warning] += amount
        own.remarks += [
            [what, amount, is_warning] for (what, is_warning), amount in remarks.items()
        ]


def document_entries(
    source: Source, entry: Entry, room: int | None, *, is_shared: bool
) -> Iterator[Entry]:
    """The ledger's entries for a file of records: its own with counts, and its unused documents'.

    Args:
        source: The file.
        entry: What became of its rows.
        room: How many more rows its split took, if a limit was reached within the file.
        is_shared: Whether the file is read for several splits.
    """
    if total := source.used + len(source.unused):
        counts = f"{source.used:,} of {total:,} {DOCUMENTS_USED}"
        if not source.used:
            entry = entry._replace(outcome=FILTERED, reason=counts)
        elif entry.outcome == USED and room is None:
            entry = entry._replace(reason=counts)
    elif is_shared:
        return
    yield entry
    for number, outcome, reason, rows_before in source.unused:
        if room is None or rows_before < room:
            yield Entry(entry.split, f"{source.name}#{number}", outcome, 0, reason)
