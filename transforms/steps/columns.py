"""Steps that run a user's function on whole columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import FILTERED
from shardmill.rows import Rows, runs
from shardmill.schema import ORIGIN, Column, Schema, as_values
from transforms.batch import Batch, Drop, Failure, Note
from transforms.cuts import Cut
from transforms.step import Step
from transforms.steps.audio.sample_rate import keep_rate


class _Columns(dict[str, Any]):
    """The columns by name. `source` and `offset` can be looked up, but a loop skips them."""

    def __init__(self, rows: Rows) -> None:
        views = {name: _read_only(values) for name, values in rows.as_dict().items()}
        self._origin = {name: views.pop(name) for name in ORIGIN}
        super().__init__(views)

    def __missing__(self, name: str) -> Any:
        return self._origin[name]


def _read_only(values: Any) -> Any:
    """A function may be called twice on the same rows, so it must not change them in place."""
    if isinstance(values, list):
        return list(map(_read_only, values))
    view = values.view()
    view.flags.writeable = False
    return view


@dataclass(eq=False)
class MapColumns(Step):
    """Replaces the columns with `fn(columns)`, which has the same rows in the same order.

    Args:
        fn: Takes a dict of read-only columns of many rows, and returns all the new columns. A
            column is an array whose first axis is the row, or a list of arrays where shapes vary.
        version: Without one, no earlier work is reused. The function's code and the values that
            it captures are hashed; change `version` when anything else does, such as a file.
        schema: Declares the new columns, so that later steps are checked before launch.

    Example:
        T.MapColumns(lambda c: {**c, "peak": abs(c["chunk"]).max(axis=1)}, version="1")
    """

    fn: Callable[[dict[str, Any]], Mapping[str, Any]]
    _: KW_ONLY
    version: str | None = None
    schema: Schema | None = None

    def __post_init__(self) -> None:
        _check_function(self, self.fn)
        if not all(isinstance(column, Column) for column in (self.schema or {}).values()):
            raise UsageError(f"schema needs a shardmill.Column for each name, not {self.schema!r}")

    def row_cut(self, earlier: Cut | None) -> Cut | None:
        return earlier and earlier.after_function()

    def output_schema(self, schema: Schema) -> Schema | None:
        return self.schema and keep_rate(schema, self.schema)

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        for rows, result in _call(self.fn, batch):
            if isinstance(result, Failure):
                yield result
                continue
            if not isinstance(result, Mapping):
                raise UsageError(f"MapColumns needs a dict of columns, not {type(result).__name__}")
            given = ((name, values) for name, values in result.items() if name not in ORIGIN)
            columns = {name: as_values(values, name, rows.source) for name, values in given}
            for name, values in columns.items():
                count = len(values) if isinstance(values, list) or values.ndim else "no"
                if count != len(rows):
                    raise UsageError(
                        f"MapColumns was given {len(rows)} rows and got {count} rows of {name!r}"
                    )
            yield Rows(keep_rate(rows.columns, columns), rows.source, rows.offset)


@dataclass(eq=False)
class KeepRows(Step):
    """Keeps some rows, with all their columns, and counts the others as filtered.

    Args:
        predicate: Takes a dict of columns as in `MapColumns`, and returns one bool for each row.
        version: As in `MapColumns`.

    Example:
        T.KeepRows(lambda columns: columns["peak"] > 0.1, version="1")
    """

    predicate: Callable[[dict[str, Any]], Any]
    _: KW_ONLY
    version: str | None = None

    def __post_init__(self) -> None:
        _check_function(self, self.predicate)

    def output_schema(self, schema: Schema) -> Schema:
        return schema

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        for rows, result in _call(self.predicate, batch):
            if isinstance(result, Failure):
                yield result
                continue
            keep = np.asarray(result)
            if keep.dtype != bool or keep.shape != (len(rows),):
                raise UsageError(
                    f"KeepRows needs one bool for each of {len(rows)} rows, "
                    f"not {keep.dtype} {keep.shape}"
                )
            yield rows.take(keep)
            dropped = rows.source[~keep]
            for start, stop in runs(dropped):
                yield Drop(dropped[start], "rows that KeepRows refused", stop - start, FILTERED)


def _check_function(step: Step, function: object) -> None:
    if not callable(function):
        raise UsageError(f"{step.default_label()} needs a function, not {type(function).__name__}")


def _call(function: Callable[[dict[str, Any]], Any], rows: Rows) -> Iterator[tuple[Rows, Any]]:
    """The function's result for all rows, or source by source once it finds one of them bad."""
    try:
        result = function(_Columns(rows))
    except BadInput as error:
        spans = runs(rows.source)
        if len(spans) > 1:
            for start, stop in spans:
                yield from _call(function, rows.take(slice(start, stop)))
            return
        result = Failure(rows.source[0], str(error))
    yield rows, result
