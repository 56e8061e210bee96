"""Plain Beam elements, such as dicts and arrays, to and from batches of one row."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import apache_beam as beam
import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows
from shardmill.schema import ORIGIN, Values

NO_KEY: Any = object()

Fields = dict[Any, Any]

_BYTES = (bytes, bytearray, memoryview)


def split_key(element: Any) -> tuple[Any, Any]:
    """The key, or `NO_KEY`, and the value. A named tuple of two fields is not a keyed pair."""
    return element if type(element) is tuple and len(element) == 2 else (NO_KEY, element)


def fields_of(value: Any) -> Fields | None:
    """A new dict of the fields of a mapping, a `beam.Row` or a named tuple. Otherwise None."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, beam.Row):
        return dict(vars(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None


def has_origin(fields: Fields) -> bool:
    """Whether `source` and `offset` mean what they do in a dataset. The offset may be left out."""
    is_named = isinstance(fields.get("source"), str)
    return is_named and isinstance(fields.get("offset", 0), int | np.integer)


def to_column(value: Any, *, stack: bool) -> Values | None:
    """One value as a column of one row, or None if no column can hold it.

    An array becomes a list of one array, unless `stack` asks for an array with a new first axis.
    """
    if type(value) is not np.ndarray:
        if isinstance(value, _BYTES):
            return [np.frombuffer(value, np.uint8)]
        if isinstance(value, str):
            return np.array([str(value)], object)
        try:
            value = np.asarray(value)
        except (TypeError, ValueError):  # such as lists of different lengths
            return None
    if value.dtype.kind not in "biuf":
        return None
    return value[None] if not value.ndim or (stack and value.size) else [value]


def take_named(step: str, fields: Fields, names: Iterable[str], stack: bool) -> dict[str, Values]:
    """Removes those of the named fields that are present, and returns them as columns."""
    columns = {}
    for name in names:
        if name in fields:
            value = fields.pop(name)
            if (column := to_column(value, stack=stack)) is None:
                raise UsageError(
                    f"{step} takes {name!r} as an array of numbers, a number, text or bytes, "
                    f"and got {show_value(value)}"
                )
            columns[name] = column
    return columns


def take_all(fields: Fields) -> dict[str, Values]:
    """Removes every field that a column can hold, and returns them as columns."""
    names = (name for name in fields if isinstance(name, str) and name not in ORIGIN)
    found = {name: to_column(fields[name], stack=True) for name in names}
    columns = {name: column for name, column in found.items() if column is not None}
    for name in columns:
        del fields[name]
    return columns


def to_dicts(
    step: str, rows: Rows, carried: Fields, given: Fields, *, with_offset: bool
) -> Iterable[Fields]:
    """One dict for each row, made as it is needed. Errors are raised at once.

    Args:
        step: The step's name, for errors.
        rows: What the step made of one element.
        carried: The fields that the step did not see.
        given: All fields. One that comes back unchanged gets its old type again.
        with_offset: Whether to add each row's offset.
    """
    columns: Mapping[str, Any] = rows.columns
    count = len(rows.offset)
    if not given.keys().isdisjoint(columns):
        columns = _with_old_types(step, columns, count, carried, given)
    if with_offset:
        columns = {**columns, "offset": rows.offset.tolist()}
    example = carried.copy()
    if count != 1:
        return _copies(example, columns, count)
    for name, values in columns.items():
        example[name] = values[0]
    return (example,)


def _copies(example: Fields, columns: Mapping[str, Any], count: int) -> Iterator[Fields]:
    """`example` with each row's values. The usual cases are spelt out, which halves their time."""
    if len(columns) == 1:
        [(name, values)] = columns.items()
        for example[name] in values:
            yield example.copy()
    elif len(columns) == 2:
        (a, first), (b, second) = columns.items()
        for example[a], example[b] in zip(first, second, strict=False):
            yield example.copy()
    else:
        for row in range(count):
            for name, values in columns.items():
                example[name] = values[row]
            yield example.copy()


def _with_old_types(
    step: str, columns: Mapping[str, Values], count: int, carried: Fields, given: Fields
) -> dict[str, Any]:
    if taken := columns.keys() & carried.keys():
        raise UsageError(f"{step} gives a field {min(taken)!r}, and the element has one already")
    kept = (n for n in columns if n in given and _is_unchanged(given[n], columns[n]))
    return {**columns, **{name: [given[name]] * count for name in kept}}


def _is_unchanged(original: Any, values: Values) -> bool:
    if type(original) is np.ndarray and original.ndim:
        return False  # it has the right type either way, so it need not be compared
    if (column := to_column(original, stack=False)) is None:
        return False
    before = np.asarray(column[0])
    is_float = before.dtype.kind == "f"
    return all(
        cell.dtype == before.dtype and np.array_equal(cell, before, equal_nan=is_float)
        for cell in map(np.asarray, values)
    )


def show_value(value: Any) -> str:
    """An array's dtype and shape, or any other value's type, for error messages."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    with suppress(TypeError):
        return f"{type(value).__name__} of length {len(value)}"
    return type(value).__name__


def show_element(element: Any) -> str:
    """What an element holds, for error messages."""
    value = split_key(element)[1]
    if (fields := fields_of(value)) is None:
        return show_value(value)
    return "{" + ", ".join(f"{name!r}: {show_value(v)}" for name, v in fields.items()) + "}"
