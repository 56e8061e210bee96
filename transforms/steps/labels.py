"""Labels and metadata for each file's examples, from its folder or from tables."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import apache_beam as beam
import numpy as np

from shardmill.errors import UsageError
from shardmill.ledger import FILTERED, IGNORED, Entry
from shardmill.manifest import fingerprint
from shardmill.rows import Rows, runs
from shardmill.schema import ORIGIN, Column, Schema, describe, shape_column
from transforms.batch import Batch, Drop
from transforms.elements import has_origin
from transforms.engine.numbering import LABEL, LABEL_NAME
from transforms.inputs.archive_names import as_folder
from transforms.inputs.input import Input
from transforms.inputs.listing import Inputs
from transforms.inputs.metadata import (
    MetadataColumns,
    MetadataTable,
    Record,
    check_tables_agree,
    index_tables,
    load_tables,
    match_files,
    usual_split_name,
)
from transforms.inputs.split_folders import TRAIN, split_in_name
from transforms.inputs.table_keys import TableKeys
from transforms.inputs.tables import column_name
from transforms.spill import Spool
from transforms.step import Settled, Step

UNUSED_ROWS = "rows of the table without a file"
_FOLDER = "folder"
_NO_FOLDER = "without a folder to take a label from"
_NO_ROW = "without a row in the table"


class JoinLabels(Step):
    """Gives every example its file's label, and the cells of the file's row in a table.

    It takes any columns. It adds `label_name` (string), which `WriteShards` numbers as `label`,
    and a scalar (int64, float64 or string) for each column of the table but the key. Files
    without a row or a label's folder are left out.

    Args:
        label_from: "folder", or a column of the table.
        metadata: A CSV, TSV or JSON Lines table, a glob of them, a list of either, or a mapping
            from splits to any of these.
        key: The column that holds the files' paths, or several that make them up. By default it
            is the one that fits the files. Outside `BuildDataset` it is required.
        encoding: The tables' encoding, if it is neither UTF-8 nor shown by a byte order mark.
        columns: The names of the columns, for tables without a header.

    Example:
        >>> JoinLabels("genre", metadata={"train": "train.csv", "test": "test.csv"})
    """

    def __init__(
        self,
        label_from: str | None = None,
        metadata: Inputs | None = None,
        key: str | Sequence[str] | None = None,
        *,
        encoding: str | None = None,
        columns: str | Sequence[str] | None = None,
    ) -> None:
        self.label_from = column_name(label_from) if label_from else None
        self.metadata: str | None = None  # once settled, a fingerprint of what the tables say
        self.key: list[str] | None = None
        self._has_tables = metadata is not None
        self._tables: Sequence[MetadataTable] = ()  # until settled
        self._indexes: list[TableKeys] | None = None  # outside BuildDataset
        self._columns: MetadataColumns | None = None
        self._dtypes: dict[str, np.dtype] = {}
        self._records: dict[tuple[str, str], Record] = {}  # by split and file, once settled
        self._skipped_folders = 0  # between each file and its label's folder
        if metadata is None:
            given = {"--metadata-key": key, "--metadata-columns": columns, "--encoding": encoding}
            if flag := next(filter(given.get, given), None):
                raise UsageError(f"{flag} needs --metadata TABLE")
            if self.label_from != _FOLDER:
                raise UsageError(
                    f"--label-from is `folder`, or a column of --metadata TABLE, not {label_from!r}"
                )
            return
        self._tables = load_tables(metadata, _as_list(key), encoding, _as_list(columns))
        self._check_label_column(self._tables)
        if key:
            any_row = [((n, 0),) for n in range(len(self._tables))]
            self._use_columns(self._tables, any_row)

    def _check_label_column(self, tables: Sequence[MetadataTable]) -> None:
        """One table is enough: that of a test split may well have no labels."""
        name = self.label_from
        if name and name != _FOLDER and not any(name in each.table.columns for each in tables):
            tables[0].table.find(name)

    def _use_columns(
        self, tables: Sequence[MetadataTable], records: Collection[Record]
    ) -> MetadataColumns:
        self.key = list(dict.fromkeys(name for each in tables for name in each.key))
        left_out = [name for name in (LABEL, LABEL_NAME) if name == self.label_from]
        self._columns = MetadataColumns(tables, left_out, records)
        self._dtypes = {name: column.values.dtype for name, column in self._columns.typed.items()}
        return self._columns

    def settle(self, inputs: Sequence[Input]) -> Settled:
        step = copy(self)
        step._tables = ()
        urls = {each.url for each in self._tables}
        unread = Spool(
            Entry(item.split, item.name, IGNORED, 0, "it is the --metadata table")
            for item in (inputs if urls else ())
            if item.url in urls
        )
        # One that is known to be bad, such as a damaged archive, stays and is reported as that.
        files = Spool(item for item in inputs if item.url not in urls and not item.problem)
        if not files:
            if len(unread) == len(inputs):
                raise UsageError("the --metadata table is the only file in INPUT")
            return Settled(step, unread)
        warnings: dict[str, Counter[str]] = defaultdict(Counter)
        labels: set[str] = set()
        if self.label_from == _FOLDER:
            step._skipped_folders = _folders_to_skip(files)
            labels = {step._folder_label(item.name) for item in files}
        if self._tables:
            names, found = step._join(self._tables, files)
            labels |= names
            warnings[min(step._records)[0]].update(found)
        for item in files:
            if why := step._why_left_out(item.name, (item.split, item.name) in step._records):
                unread.append(Entry(item.split, item.name, FILTERED, 0, why))
                warnings[item.split][f"files left out, {why}"] += 1
        return Settled(step, unread, labels, warnings)

    def _join(
        self, tables: Sequence[MetadataTable], files: Sequence[Input]
    ) -> tuple[set[str], dict[str, int]]:
        """Gives the files their rows. Returns the labels in the tables, and the warnings."""
        tables, records, unused = match_files(tables, files)
        self._check_label_column(tables)
        columns = self._use_columns(tables, records.values())
        self._records = {(item.split, item.name): record for item, record in records.items()}
        rows = [((n, r),) for n, each in enumerate(tables) for r in range(len(each.table.lines))]
        cells = {record: json.dumps(self._cells(record)) for record in {*rows, *records.values()}}
        joined = sorted((file, cells[record]) for file, record in self._records.items())
        unused_keys = sorted(key for _, key in unused)
        digest = fingerprint([joined, sorted(map(cells.__getitem__, rows)), unused_keys])[:16]
        self.metadata = f"{len(rows):,} rows for {len(joined):,} files, {digest}"
        found = {
            f"cells that make the column {name} text, not numbers": column.odd_cells
            for name, column in columns.typed.items()
        }
        found[UNUSED_ROWS] = [key or "a blank key" for key in unused_keys]
        labels = {label for label in map(self._table_label, rows) if label is not None}
        return labels, {f"{what}, such as {min(s)}": len(s) for what, s in found.items() if s}

    def _cells(self, record: Record) -> list[Any]:
        """A record's values, and its label unless that is a folder."""
        return [self._columns.values(record) if self._columns else {}, self._table_label(record)]

    def _table_label(self, record: Record) -> str | None:
        if self._columns and self.label_from and self.label_from != _FOLDER:
            return self._columns.text(record, self.label_from)
        return None

    def _folder_label(self, source: str) -> str:
        folders = _folders_of(source.rpartition("/")[0])[::-1]
        return folders[self._skipped_folders] if self._skipped_folders < len(folders) else ""

    def depends_on(self, item: Input) -> Any:
        record = self._records.get((item.split, item.name))
        if record is None and (self._has_tables or not self._skipped_folders):
            return None
        cells, label = self._cells(record or ())
        # Which folder is the label depends on the other files.
        return [cells, self._folder_label(item.name) if self._skipped_folders else label]

    def table_column(self, name: str) -> Callable[[Input], str] | None:
        columns, name = self._columns, column_name(name)
        if name == LABEL_NAME and self.label_from == _FOLDER:
            return lambda item: self._folder_label(item.name)
        if name == LABEL_NAME and self.label_from:
            name = self.label_from
        if not columns or not columns.has(name):
            return None
        return lambda item: columns.text(self._records[item.split, item.name], name)

    def for_workers(self) -> "JoinLabels":
        step = copy(self)
        step._columns, step._records = None, {}
        return step

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        if self._tables and not self.key:
            raise UsageError(
                "outside BuildDataset, JoinLabels needs key= to name the files' column"
            )
        return super().expand(batches)

    def from_plain(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not has_origin(fields):
            raise UsageError("JoinLabels takes dicts with the file's path in the field `source`")
        return fields

    def output_schema(self, schema: Schema) -> Schema | None:
        if self._tables and not self.key:
            return None
        added = {
            new: describe(old, np.empty(0, self._dtypes[old]))
            for new, old in self._renamed(schema).items()
        }
        if not self.label_from:
            return {**schema, **added}
        kept = {name: column for name, column in schema.items() if name != LABEL}
        return {**kept, LABEL_NAME: Column("string"), **added}

    def block_multiple(self, downstream: int | None) -> int | None:
        return downstream

    def apply(self, batch: Batch) -> Iterator[Rows | Drop]:
        keep = np.ones(len(batch), bool)
        counts, labels = [], []  # for each source that is kept, as are its values
        values: list[dict[str, Any]] = []
        for start, stop in runs(batch.source):
            source = batch.source[start]
            row = self._row(batch, source) if self._has_tables else None
            if why := self._why_left_out(source, row is not None):
                keep[start:stop] = False
                yield Drop(source, f"examples {why}", stop - start, FILTERED)
                continue
            cells, label = row or ({}, None)
            counts.append(stop - start)
            values.append(cells)
            labels.append(self._folder_label(source) if self.label_from == _FOLDER else label)
        if not counts:
            return
        rows = batch if keep.all() else batch.take(keep)
        columns = dict(rows.columns)
        if self.label_from:
            columns.pop(LABEL, None)  # it numbers the names that these replace
            columns[LABEL_NAME] = np.array(labels, object).repeat(counts)
        for new, old in self._renamed(batch.schema() if self._dtypes else {}).items():
            columns[new] = np.array([v[old] for v in values], self._dtypes[old]).repeat(counts)
        yield Rows(columns, rows.source, rows.offset)

    def _row(self, batch: Batch, source: str) -> Any:
        """The `_cells` of the source's row, or None."""
        if not self._tables:
            return self._learnt(batch, source)
        # Outside BuildDataset, the files are only known as they come.
        self._indexes = self._indexes or index_tables(self._tables, shares_names=False)
        split = usual_split_name(batch.split)
        for name in dict.fromkeys([source, re.sub(r"#\d+$", "", source)]):
            item = Input(batch.split, name, "", 0, "")
            record: Record = ()
            for n, (each, index) in enumerate(zip(self._tables, self._indexes, strict=True)):
                if usual_split_name(each.split or split) == split:
                    # An input that names no split is in train, wherever it came from.
                    is_known = split in index.splits or (split != TRAIN and not each.split)
                    [(_, rows)] = index.match({item: split if is_known else None})
                    if rows:
                        record += ((n, rows[0]),)
                        check_tables_agree(self._tables, record, name)
            if record:
                return self._cells(record)
        return None

    def _why_left_out(self, source: str, has_row: bool) -> str | None:
        if self._has_tables and not has_row:
            return _NO_ROW
        return _NO_FOLDER if self.label_from == _FOLDER and not self._folder_label(source) else None

    def _renamed(self, schema: Schema) -> dict[str, str]:
        """The table's columns, by names for them that the examples do not use."""
        taken = {*schema, *ORIGIN, LABEL, LABEL_NAME, *(shape_column(*c) for c in schema.items())}
        renamed: dict[str, str] = {}
        for name in self._dtypes:
            new = name
            while new in taken or new in renamed or (new != name and new in self._dtypes):
                new = f"metadata_{new}"
            renamed[new] = name
        return renamed


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return names.split(",") if names and isinstance(names, str) else list(names or ())


@lru_cache(maxsize=1024)
def _folders_of(path: str) -> tuple[str, ...]:
    """The names in a folder's path, with an archive as the folder that it would unpack to."""
    return tuple(as_folder(name) for name in unicodedata.normalize("NFC", path).split("/") if name)


def _folders_to_skip(files: Sequence[Input]) -> int:
    """How many folders all files have below their label's: 1 for n01/images and n02/images."""
    places = {(item.split, item.name.rpartition("/")[0]) for item in files}
    paths = [(split, _folders_of(path)[::-1]) for split, path in places if path]
    if not paths:
        raise UsageError(
            f"--label-from folder finds no folders: {files[0].name} and every other file are "
            "directly in INPUT or in a split's folder. Give the folder above the labels' folders, "
            "or a glob in quotes."
        )
    has_splits = any(split != TRAIN for split, _ in places)
    for skipped in range(max(len(folders) for _, folders in paths)):
        names = {(split, folders[skipped]) for split, folders in paths if folders[skipped:]}
        if len({name for _, name in names}) > 1:
            if not has_splits or any(split_in_name(n) != usual_split_name(s) for s, n in names):
                return skipped
            if not skipped:
                raise UsageError(
                    f"--label-from folder finds only the splits' folders, such as {min(names)[1]}. "
                    "Take the labels from a table, with --metadata TABLE --label-from COLUMN."
                )
    return 0
