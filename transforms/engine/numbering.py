"""Class names to numbers. The engine does it, as some names are known only once they are read."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows, runs
from shardmill.schema import Column, Schema, Values

LABEL = "label"
LABEL_NAME = "label_name"
UNLABELLED = -1  # the number of the empty name
MAX_LABELS = 100_000  # a `label` column with more distinct values does not hold classes

_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}", re.ASCII)

# Examples by class name and by the number that they came with, which may be UNLABELLED.
LabelCounts = Counter[tuple[str, int]]


class KnownLabels(NamedTuple):
    """The class names that are known before any input is read."""

    fixed: Sequence[str] = ()  # from --labels or the dataset being updated: these numbers hold
    is_complete: bool = False  # whether any other name is an error
    ordered: Sequence[str] = ()  # in the order of the numbers that the inputs declare
    others: Sequence[str] = ()

    def number(self, found: Collection[tuple[str, int]] = ()) -> tuple[str, ...]:
        """All class names in the order of their numbers, given the examples' (name, number)."""
        names = {*self.others, *(name for name, _ in found)} - {""}
        if self.is_complete:
            if missing := sort_names(names.difference(self.fixed)):
                shown = ", ".join(map(repr, missing[:10])) + (", ..." if missing[10:] else "")
                raise UsageError(f"--labels lacks {shown}. List every class, or --exclude files.")
            return tuple(self.fixed)
        spare = [*self.ordered, *sort_names(names.difference(self.ordered))]
        return tuple(dict.fromkeys([*(self.fixed or _stored_order(found, spare)), *spare]))


def sort_names(names: Iterable[str]) -> list[str]:
    """Sorted as text, except that whole numbers come in the order of their values."""
    ordered = sorted(names)
    numbers = iter(sorted(filter(_WHOLE_NUMBER.fullmatch, ordered), key=int))
    return [next(numbers) if _WHOLE_NUMBER.fullmatch(name) else name for name in ordered]


def _stored_order(found: Collection[tuple[str, int]], spare: Sequence[str]) -> list[str]:
    """The names at the numbers that the examples came with. Empty if those contradict each other.

    A number that no example has goes to another known name, or else is its own name.
    """
    pairs = {(name, number) for name, number in found if name and number >= 0}
    by_number = {number: name for name, number in pairs}
    names = set(by_number.values())
    if not pairs or len(names) != len(pairs) or max(by_number) >= MAX_LABELS:
        return []
    unused = (name for name in spare if name not in names)
    order = [by_number.get(n) or next(unused, str(n)) for n in range(max(by_number) + 1)]
    return order if len(set(order)) == len(order) else []


def is_labelled(schema: Schema) -> bool:
    """Whether the examples have class names."""
    return schema.get(LABEL_NAME) == Column("string")


def with_label(schema: Schema) -> Schema:
    """Adds the column of class numbers if there is one of class names."""
    return {**schema, LABEL: Column("int64")} if is_labelled(schema) else schema


def label_runs(rows: Rows, schema: Schema) -> Iterator[tuple[str, list[Any]]]:
    """Each source's [name, stored number, rows], for neighbouring rows that have the same."""
    names, stored = np.asarray(rows.columns[LABEL_NAME]), np.full(len(rows), UNLABELLED)
    if (column := schema.get(LABEL)) and "int" in column.dtype and not column.shape:
        stored = np.asarray(rows.columns[LABEL])
    changes = np.logical_or.reduce([each[1:] != each[:-1] for each in (rows.source, names, stored)])
    for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(rows)]):
        yield rows.source[start], [str(names[start]), int(stored[start]), stop - start]


def count_labels(counts: LabelCounts, label_runs: Iterable[Any], start: int, stop: int) -> None:
    """Counts the rows `start:stop` of a source."""
    at = 0
    for name, stored, rows in label_runs:
        if (taken := min(at + rows, stop) - max(at, start)) > 0:
            counts[name, stored] += taken
        at += rows


def numbers_of(labels: Sequence[str]) -> dict[str, int]:
    return {"": UNLABELLED} | {name: number for number, name in enumerate(labels)}


def label_warnings(counts: LabelCounts, labels: Sequence[str]) -> Counter[str]:
    """The number of examples that each warning applies to."""
    numbers = numbers_of(labels)
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(label.casefold(), []).append(label)
    twins = " and ".join(min((s for s in spellings.values() if len(s) > 1), default=[]))
    warnings: Counter[str] = Counter()
    for (name, stored), rows in counts.items():
        if stored >= 0 and stored != numbers[name]:
            warnings["examples whose own label number was replaced by that of their name"] += rows
        if not name:
            warnings[f"examples without a label name, whose label is {UNLABELLED}"] += rows
        elif len(spellings.get(name.casefold(), ())) > 1:
            warnings[f"examples of classes that differ only in case, such as {twins}"] += rows
    return warnings


def conform(rows: Rows, schema: Schema, numbers: Mapping[str, int]) -> Rows:
    """The rows as a format takes them: numbered, and with lists for just the ragged columns.

    A name without a number gets UNLABELLED. Such a piece is rewritten once all names are known.
    """
    given = dict(rows.columns)
    if is_labelled(schema):
        names = np.asarray(given[LABEL_NAME])
        starts, stops = np.array(runs(names)).T
        found = [numbers.get(str(name), UNLABELLED) for name in names[starts]]
        given[LABEL] = np.array(found, np.int64).repeat(stops - starts)
    columns: dict[str, Values] = {
        name: list(given[name]) if column.ragged else np.asarray(given[name])
        for name, column in schema.items()
    }
    return Rows(columns, rows.source, rows.offset)
