"""TFRecords of `tf.train.Example`, or of SequenceExample contexts, as columns."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from typing import Any, BinaryIO

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.formats.features import Feature
from shardmill.rows import Rows
from shardmill.schema import Column, Schema, Values
from transforms.batch import Note, non_finite
from transforms.inputs.input import Part
from transforms.read import records
from transforms.read.reader import numbered_sources

_LISTS = {"float32": "a FloatList", "int64": "an Int64List"}


def as_column(name: str, feature: Feature, column: Column) -> Values:
    """A feature as the values of one row."""
    wanted = _LISTS.get(column.dtype, "a BytesList")
    found = _LISTS[feature.dtype.name] if isinstance(feature, np.ndarray) else "a BytesList"
    if feature is not None and found != wanted:
        raise BadInput(f"its feature {name!r} is {found}, not {wanted}")
    if isinstance(feature, np.ndarray):
        values = feature
    elif column.dtype == "string":
        if not feature or len(feature) > 1:
            raise BadInput(f"its feature {name!r} has {len(feature or ())} strings, not one")
        return np.array([str(feature[0], "utf-8", "backslashreplace")], object)
    else:
        data, dtype = b"".join(feature or ()), np.dtype(column.dtype).newbyteorder("<")
        if len(data) % dtype.itemsize:
            raise BadInput(f"its feature {name!r} has {len(data):,} bytes, which is no {column}")
        values = np.frombuffer(data, dtype)
    known = prod(length or 1 for length in column.shape)
    fits = len(values) % known == 0 if column.ragged else len(values) == known
    if not fits:
        raise BadInput(f"its feature {name!r} has {len(values):,} values, which is no {column}")
    shaped = values.reshape([length or len(values) // known for length in column.shape])
    return [shaped] if column.ragged else shaped[None]


@dataclass(eq=False)
class ReadExamples(records.RecordReader):
    """Reads features of `tf.train.Example` records as columns. Other features are skipped.

    A record is bad if a feature is of another type or size, or is missing and has no default.
    It takes the arguments of `RecordReader` too.

    Args:
        inputs: TFRecord files, or folders, globs, archives or URLs of them.
        features: Each column's dtype and shape, of which one axis may be None. float32 is read
            from a FloatList, int64 from an Int64List, and any other dtype from little-endian bytes.
        keys: The feature's name in the records, for a column that is to have another.
        defaults: The value of a scalar column in records that lack its feature.

    Gives the columns of `features`, with one row for each record, as the source `path#N`.

    Example:
        >>> features = {"audio": Column("float32", (None,)), "pitch": Column("int64")}
        >>> pipeline | ReadExamples("nsynth-test.tfrecord", features)
    """

    extensions = records.EXTENSIONS

    features: Schema
    _: KW_ONLY
    keys: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, column in self.features.items():
            if not isinstance(column, Column) or column.shape.count(None) > 1:
                raise UsageError(f"feature {name!r} needs a Column with at most one axis of None")
        if unknown := {*self.keys, *self.defaults} - {*self.features}:
            raise UsageError(f"{min(unknown)!r} is not among the features")
        for name in self.defaults:
            if self.features[name].shape:
                raise UsageError(f"feature {name!r} has a shape, and so can have no default")

    def output_schema(self) -> Schema:
        return dict(self.features)

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        found = records.read_records(file, **self._limits(part))
        return numbered_sources(part.input.name, found, self._example, share=part.input.share)

    def _example(self, source: str, record: np.ndarray) -> Iterator[Rows | Note]:
        stored = records.parse_example(record)
        columns: dict[str, Values] = {}
        for name, column in self.features.items():
            key = self.keys.get(name, name)
            if key in stored:
                columns[name] = as_column(key, stored[key], column)
            elif name in self.defaults:
                dtype = object if column.dtype == "string" else column.dtype
                columns[name] = np.array([self.defaults[name]], dtype)
            else:
                others = ", ".join(map(repr, sorted(stored)[:8])) or "none"
                raise BadInput(f"it has no feature {key!r}; it has {others}")
        floats = [columns[name] for name, c in self.features.items() if "float" in c.dtype]
        for values in floats:
            yield from non_finite(source, values[0])
        yield Rows.of(source, [0], **columns)
