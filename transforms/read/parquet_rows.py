"""The rows of Hugging Face Parquet files: one image or recording each, and other fields."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from shardmill.errors import BadInput, UsageError
from shardmill.media.signatures import wrong_kind
from shardmill.rows import Rows
from shardmill.schema import DTYPES, ORIGIN, Column, Schema, Values
from shardmill.storage.overlap import overlapped
from transforms.batch import Note, Opened
from transforms.decode.parquet_files import arrow_errors, open_table
from transforms.engine.numbering import LABEL, LABEL_NAME, UNLABELLED
from transforms.inputs.input import Input, Part
from transforms.inputs.opener import open_part
from transforms.inputs.streams import open_file
from transforms.inputs.tables import column_name
from transforms.read.reader import numbered_sources

EXTENSION = ".parquet"

_ROWS_AT_ONCE = 16
_BYTES = Column("uint8", (None,))

# From a source's name, its media file and its row's cells to its rows, without the fields.
Convert = Callable[[str, BinaryIO, dict[str, Any]], Iterable[Rows | Note]]


def is_parquet(item: Input) -> bool:
    return item.name.lower().endswith(EXTENSION)


def as_text(cell: Any) -> str:
    """A cell as the name of a group or class. A missing one, or NaN, is empty."""
    return "" if cell is None or cell != cell else str(cell).strip()


class Field(NamedTuple):
    """A column of the files, and the column of the examples that it becomes."""

    stored: str
    name: str
    column: Column
    classes: tuple[str, ...] = ()  # of a ClassLabel that is not the label, to give its name


class ParquetRows(NamedTuple):
    """What a worker needs to read Parquet files that have the same columns. `find_rows` makes it.

    Text and numbers keep their types, except that whole numbers with gaps become float64 with NaN.
    Missing text is empty. Lists of numbers become arrays, further media stay encoded, and
    anything else becomes JSON text. The class label gives `label` and `label_name`.
    """

    media: str
    fields: tuple[Field, ...]
    label: str | None
    classes: tuple[str, ...]

    def schema(self) -> Schema:
        """The columns beside the media."""
        labels = {LABEL: Column("int64"), LABEL_NAME: Column("string")} if self.label else {}
        return {**{field.name: field.column for field in self.fields}, **labels}

    def read(self, file: BinaryIO, part: Part, convert: Convert) -> Iterator[Rows | Note]:
        """Each row as the source `path#N`: what `convert` gives, with the fields added."""
        item = part.input
        each = partial(self._rows, item.name, convert)
        return numbered_sources(item.name, self.cells(file), each, share=item.share)

    def cells(self, file: BinaryIO, names: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Each row's cells as Python values, by their names in the file."""
        table, _ = _open(file)
        with arrow_errors("the Parquet file is damaged"):
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                yield from batch.to_pylist()

    def texts(self, item: Input, stored: str | None) -> list[str]:
        """One column of a file as text, before launch. Without one, "" for each row."""
        with suppress(BadInput), open_parquet(item) as file:
            if not stored:
                return [""] * int(_open(file)[0].metadata.num_rows)
            return [as_text(cells[stored]) for cells in self.cells(file, [stored])]
        return []  # the worker that reads it will say what is wrong

    def scalars(self) -> dict[str, str]:
        """The stored name of each column that can group or stratify rows, by `column_name`."""
        names = {column_name(f.stored): f.stored for f in self.fields if not f.column.shape}
        if self.label:
            names |= dict.fromkeys([column_name(self.label), LABEL_NAME], self.label)
        return names

    def _rows(
        self, file: str, convert: Convert, source: str, cells: dict[str, Any]
    ) -> Iterator[Rows | Note]:
        data = file_bytes(self.media, cells[self.media])
        yield Opened(source, file, (0, len(data), xxhash.xxh3_128_hexdigest(data)))
        columns = {field.name: _values(field, cells[field.stored]) for field in self.fields}
        if self.label:
            number, name = _class_of(cells[self.label], self.classes)
            columns[LABEL] = np.array([number], np.int64)
            columns[LABEL_NAME] = np.array([name], object)
        for item in convert(source, io.BytesIO(data), cells):
            if isinstance(item, Rows):  # a field that `convert` has decoded stays so
                item = item.with_repeated(
                    {n: v for n, v in columns.items() if n not in item.columns}
                )
            yield item


def find_rows(
    inputs: Sequence[Input],
    kind: str,
    *,
    column: str | None = None,
    label: str | None = None,
    taken: Iterable[str] = (),
) -> ParquetRows | None:
    """Reads the footers of the Parquet files among the inputs. None if none can be read.

    Args:
        inputs: All inputs. Parquet files with different columns are refused.
        kind: "image" or "audio".
        column: The column of media. By default the one named `kind`, or else the only one.
        label: The column of classes. By default `label`, or else the only ClassLabel.
        taken: The reader's own columns. A field with such a name gets the prefix `metadata_`.
    """
    files = [item for item in inputs if is_parquet(item) and not item.problem]
    footers = [footer for footer in overlapped(_footer, files) if footer]
    if not footers:
        return None
    first = footers[0]
    for other in footers[1:]:
        if (other.types, other.features) != (first.types, first.features):
            raise UsageError(
                f"{first.name} and {other.name} differ in their columns or classes. "
                "Build them separately, or --exclude one."
            )
    media = _media_column(first, kind, column)
    label = _label_column(first, label)
    with_gaps = {name for footer in footers for name in footer.with_gaps}
    used, fields = {*taken, *ORIGIN, LABEL, LABEL_NAME}, []
    for stored in (name for name in first.types if name not in (media, label)):
        name = stored
        while name in used or (name != stored and name in first.types):
            name = f"metadata_{name}"
        used.add(name)
        if classes := first.classes(stored):
            fields.append(Field(stored, f"{name}_name", Column("string"), classes))
        fields.append(Field(stored, name, first.column(stored, stored in with_gaps)))
    return ParquetRows(media, tuple(fields), label, first.classes(label) if label else ())


@contextmanager
def open_parquet(item: Input) -> Iterator[BinaryIO]:
    """For a look at a file before launch: unlike `open_part`, it does not read all of it."""
    if item.member:
        with open_part(Part(item, 0, item.size)) as (file, _):
            yield file
    else:
        with open_file(item.url) as file:
            yield file


class _Footer(NamedTuple):
    name: str
    types: dict[str, pa.DataType]
    features: dict[str, Any]  # as Hugging Face describes the columns
    with_gaps: set[str]

    def feature(self, name: str) -> dict[str, Any]:
        found = self.features.get(name)
        return found if isinstance(found, dict) else {}

    def classes(self, name: str) -> tuple[str, ...]:
        feature = self.feature(name)
        is_class = feature.get("_type") == "ClassLabel" and _can_label(self.types[name])
        return tuple(feature.get("names") or ()) if is_class else ()

    def holds_files(self, name: str) -> bool:
        kind = self.types[name]
        if pa.types.is_struct(kind) and kind.names.count("bytes") == 1:
            kind = kind["bytes"].type
            return _is_binary(kind) or pa.types.is_null(kind)
        return _is_binary(kind)

    def column(self, name: str, has_gaps: bool) -> Column:
        if self.holds_files(name):
            encoded = {"Image": "image", "Audio": "audio"}.get(str(self.feature(name).get("_type")))
            return Column(_BYTES.dtype, _BYTES.shape, encoded)
        kind, depth = self.types[name], 0
        while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            kind, depth = kind.value_type, depth + 1
        dtype = f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)
        if dtype not in DTYPES or dtype == "string" or depth > 1:
            return Column("string")
        if depth:
            return Column(dtype, (None,))
        return Column("float64" if has_gaps and "float" not in dtype else dtype)


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _can_label(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind)) or kind in (pa.string(), pa.large_string())


def _open(file: BinaryIO, name: str = "") -> tuple[pq.ParquetFile, _Footer]:
    file.seek(0)
    if file.read(4) != b"PAR1":
        raise wrong_kind(file, "Parquet")
    table = open_table(file)
    with arrow_errors("the Parquet file is damaged"):
        schema, metadata = table.schema_arrow, table.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (group.column(n) for group in groups for n in range(group.num_columns))
        with_gaps = {c.path_in_schema for c in chunks if c.statistics and c.statistics.null_count}
        types = dict(zip(schema.names, schema.types, strict=True))
    return table, _Footer(name, types, _features(schema), with_gaps)


def _features(schema: pa.Schema) -> dict[str, Any]:
    try:
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features: dict[str, Any] = described.get("info", {}).get("features") or {}
        for feature in features.values():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                "".join(feature.get("names") or ()).encode()  # raises unless they are all text
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise BadInput("Hugging Face's description of its columns is damaged") from error
    return features


def _footer(item: Input) -> _Footer | None:
    """None for a bad file, which the worker that reads it will report."""
    with suppress(BadInput), open_parquet(item) as file:
        return _open(file, item.name)[1]
    return None


def _media_column(footer: _Footer, kind: str, named: str | None) -> str:
    able = [name for name in footer.types if footer.holds_files(name)]
    if not named:
        marked = [name for name in able if footer.feature(name).get("_type") == kind.title()]
        able = marked or able
        named = able[0] if len(able) == 1 else kind
    if named in able:
        return named
    if able:
        raise UsageError(f"choose the {kind} column of {footer.name} with --feature: {able}")
    raise UsageError(
        f"{footer.name} has no column of {kind} files, only {list(footer.types)}. "
        "If it is no part of the corpus, --exclude it."
    )


def _label_column(footer: _Footer, named: str | None) -> str | None:
    able = [name for name, kind in footer.types.items() if _can_label(kind)]
    if named and named not in able:
        raise UsageError(f"--label-from takes one of the columns {able} of {footer.name}")
    declared = [name for name in able if footer.classes(name)]
    return named or (LABEL if LABEL in able else declared[0] if len(declared) == 1 else None)


def file_bytes(name: str, cell: Any) -> bytes:
    """The file in a cell of media. Raises `BadInput` if there is none."""
    data = cell["bytes"] if isinstance(cell, dict) else cell
    if data is None and isinstance(cell, dict) and cell.get("path"):
        raise BadInput(f"its {name} is only the path {cell['path']}; give that folder as INPUT")
    if data is None:
        raise BadInput(f"it has no {name}")
    return bytes(data)


def _class_of(cell: int | str | None, classes: Sequence[str]) -> tuple[int, str]:
    if isinstance(cell, str):
        return UNLABELLED, cell
    if cell is None or cell == UNLABELLED:
        return UNLABELLED, ""
    if classes and not 0 <= cell < len(classes):
        raise BadInput(f"its label is {cell}, and there are {len(classes):,} classes")
    return cell, classes[cell] if classes else str(cell)


def _values(field: Field, cell: Any) -> Values:
    """A cell as the values of one row."""
    column = field.column
    if field.classes:
        return np.array([_class_of(cell, field.classes)[1]], object)
    if column.dtype == "string":
        if isinstance(cell, list | dict):
            cell = json.dumps(cell, ensure_ascii=False, default=str)
        return np.array(["" if cell is None else str(cell)], object)
    if column.encoded or (column.ragged and isinstance(cell, bytes | dict)):
        return [np.frombuffer(file_bytes(field.stored, cell), np.uint8)]
    numbers = (cell or []) if column.ragged else [cell]
    if "float" not in column.dtype and None in numbers:
        raise BadInput(f"its {field.stored} lacks a value")
    if isinstance(cell, int) and column.dtype == "float64" and float(cell) != cell:
        raise BadInput(f"its {field.stored} is too large for a column with gaps, which is float64")
    values = np.array(numbers, column.dtype)
    return [values] if column.ragged else values
