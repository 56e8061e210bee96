"""Examples held by column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, repeat
from typing import Any, Self

import numpy as np

from shardmill.errors import UsageError
from shardmill.schema import Schema, Values, as_values, describe


@dataclass(frozen=True, eq=False)
class Rows:
    """Some examples: their columns, and for each the source and offset that it came from.

    Args:
        columns: By name. Each is an array whose first axis is the row, or a list with one array
            for each row where shapes vary. Text has the dtype object.
        source: (rows,) of str, each row's input.
        offset: (rows,) int64, each row's position in its source.

    Example:
        >>> len(Rows.of("a.bin", [0, 4], chunk=np.zeros((2, 4), np.uint8)))
        2
    """

    columns: Mapping[str, Values]
    source: np.ndarray
    offset: np.ndarray

    @staticmethod
    def of(source: str, offset: Any, /, **columns: Any) -> "Rows":
        """Rows of one source. Each column is an array or a list, with a value for each offset."""
        offset = np.asarray(offset, np.int64)
        for name, given in columns.items():
            is_ragged = isinstance(given, list) and (not given or isinstance(given[0], np.ndarray))
            values = columns[name] = given if is_ragged else as_values(given, name)
            count = len(values) if isinstance(values, list) or values.ndim else None
            if count != len(offset):
                found = "is no list or array" if count is None else f"has the length {count}"
                raise UsageError(
                    f"the column {name!r} {found}, and needs one value for each offset "
                    f"({len(offset)} here). For a single row, write {name}=[value]"
                )
        return Rows(columns, np.array([source], object).repeat(len(offset)), offset)

    @staticmethod
    def concat(pieces: Sequence["Rows"]) -> "Rows":
        if not pieces:
            return Rows.of("", [])
        if len(pieces) == 1:
            return pieces[0]
        return Rows(
            {name: _join([piece.columns[name] for piece in pieces]) for name in pieces[0].columns},
            np.concatenate([piece.source for piece in pieces]),
            np.concatenate([piece.offset for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, which: slice | np.ndarray) -> "Rows":
        """The rows that a slice (as views), a mask or an array of positions picks."""

        def pick(values: Values) -> Values:
            if isinstance(values, np.ndarray) or isinstance(which, slice):
                return values[which]
            positions = np.arange(len(values))[which] if which.dtype == bool else which
            return [values[i] for i in positions.tolist()]

        columns = {name: pick(values) for name, values in self.columns.items()}
        return Rows(columns, self.source[which], self.offset[which])

    def select(self, names: Iterable[str]) -> "Rows":
        """These rows with only the named columns."""
        return Rows({name: self.columns[name] for name in names}, self.source, self.offset)

    def with_columns(self, **columns: Values) -> Self:
        """These rows with some columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def with_repeated(self, columns: Mapping[str, Values]) -> Self:
        """These rows with more columns, given as the values of one row that all of them get."""
        repeated = {
            name: values * len(self) if isinstance(values, list) else values.repeat(len(self), 0)
            for name, values in columns.items()
        }
        return replace(self, columns={**self.columns, **repeated})

    def schema(self) -> Schema:
        return {name: describe(name, values) for name, values in self.columns.items()}

    def as_dict(self) -> dict[str, Any]:
        return {**self.columns, "source": self.source, "offset": self.offset}

    def example(self, row: int) -> dict[str, Any]:
        """One example. Its arrays are copies, so keeping it does not keep the other rows alive."""
        cells = {name: values[row] for name, values in self.columns.items()}
        cells = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in cells.items()}
        return {**cells, "source": self.source[row], "offset": int(self.offset[row])}

    def total_bytes(self) -> int:
        """The sum of `row_bytes`, which costs far more for a few rows."""
        total = 0
        for values in self.columns.values():
            if isinstance(values, list):
                total += sum([row.nbytes for row in values])
            else:
                total += sum(map(len, values)) if values.dtype == object else values.nbytes
        return total

    def row_bytes(self) -> np.ndarray:
        """(rows,) the size of each row's columns."""
        sizes = np.zeros(len(self), np.int64)
        for values in self.columns.values():
            if isinstance(values, list):
                sizes += np.fromiter((row.nbytes for row in values), np.int64, len(values))
            elif values.dtype == object:
                sizes += np.fromiter(map(len, values), np.int64, len(values))
            elif len(values):
                sizes += values.nbytes // len(values)
        return sizes


def runs(values: np.ndarray) -> list[tuple[int, int]]:
    """(start, stop) of each stretch of equal neighbours."""
    if not len(values):
        return []
    edges = np.flatnonzero(values[1:] != values[:-1]) + 1
    return list(pairwise([0, *edges.tolist(), len(values)]))


def regroup(
    pieces: Iterable[Rows], size: int | Iterator[int], *, by_bytes: bool = False
) -> Iterator[Rows]:
    """The same rows in groups of `size` rows, or of just enough rows to reach `size` bytes.

    An iterator gives each group its own size.
    The groups depend on the rows alone, not on how they were cut into pieces.
    """
    held: list[Rows] = []
    sizes = repeat(size) if isinstance(size, int) else size
    room = next(sizes)
    for piece in pieces:
        # An empty row still costs its source and offset.
        ends = np.cumsum(piece.row_bytes() + 16 if by_bytes else np.ones(len(piece), np.int64))
        start, spent = 0, 0
        while start < len(piece):
            stop = min(int(np.searchsorted(ends, spent + room)) + 1, len(piece))
            held.append(piece.take(slice(start, stop)))
            room -= int(ends[stop - 1]) - spent
            start, spent = stop, int(ends[stop - 1])
            if room <= 0:
                yield Rows.concat(held)
                held, room = [], next(sizes)
    if held:
        yield Rows.concat(held)


def _join(pieces: list[Values]) -> Values:
    if any(isinstance(piece, list) for piece in pieces):
        return list(chain.from_iterable(pieces))
    return np.concatenate(pieces, casting="equiv")
