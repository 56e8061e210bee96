"""Documents from JSON Lines, Parquet, Arrow, CSV and text files."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import IGNORED, Entry
from shardmill.media.signatures import packing
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from shardmill.storage import read_range
from transforms import limits
from transforms.batch import WHOLE_FILE, Documents, Drop, Failure, Note
from transforms.decode import documents as formats
from transforms.decode.csv_documents import csv_records
from transforms.decode.document_fields import (
    TYPES,
    all_texts,
    find,
    parse_keep,
    text_of,
    type_of,
    value_of,
)
from transforms.decode.documents import Block, Position
from transforms.inputs.archive_names import COMPRESSED
from transforms.inputs.containers import HEAD_BYTES, check_not_container
from transforms.inputs.dataset_shards import find_datasets
from transforms.inputs.encoding import decode_input
from transforms.inputs.input import Input, Part, in_reading_order
from transforms.inputs.listing import Listing
from transforms.inputs.opener import open_part
from transforms.inputs.split_folders import describes_corpus
from transforms.inputs.streams import open_file
from transforms.inputs.unpacking import unpack, unpacked_head
from transforms.read.reader import FileReader
from transforms.settings import check_at_least

_BLOCK_BYTES = 256 << 10  # its lines are parsed while they are in the processor's cache
_SAMPLED_FILES, _SAMPLED_RECORDS = 8, 1000  # decide the types of kept fields
_HUGGING_FACE_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


@dataclass(eq=False)
class ReadDocuments(FileReader):
    """Reads documents: the records of JSON Lines, Parquet, Arrow or CSV files, and text files.

    A record is the source `path#N`, counted from 0, and a text file is one document. A record that
    is damaged, has no text or is too large is bad on its own, and an empty one is too short. Within
    `BuildDataset`, a large plain JSON Lines or Parquet file is shared among workers, and `split`
    goes by a hash of each document's text. It takes the arguments of `FileReader` too.

    Args:
        inputs: Files, folders, globs, archives or URLs. JSON Lines, CSV and text may be compressed.
            A folder may be a Shardmill dataset in Parquet, whose splits are kept.
        text_field: The field that holds the text. "a.b" is the field b within a.
        keep: Fields to keep as columns, each as [COLUMN=]FIELD[:TYPE]. TYPE is string, int64,
            float64 or bool, and by default is found in the first records.
        encoding: Of text and CSV files without a byte order mark; by default UTF-8.
        max_document_bytes: A longer text, or a longer line of JSON Lines, is bad.

    Gives the column `text`, a string, and one for each kept field. Every offset is 0.

    Example:
        >>> pipeline | ReadDocuments("crawl/*.jsonl.gz", keep=["meta.url"])
    """

    extensions = frozenset([*formats.KINDS, *COMPRESSED])
    reads_documents = True
    algorithm_version = 2

    _may_cut = False
    _start = None  # the `Position` of the range that this copy reads

    _: KW_ONLY
    text_field: str = "text"
    keep: str | Sequence[str] = ()
    encoding: str | None = None
    max_document_bytes: int = limits.MAX_DOCUMENT_BYTES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, max_document_bytes=self.max_document_bytes)
        decode_input(b"", encoding=self.encoding)  # refuses an unknown name
        self._kept = parse_keep(self.keep)
        self.keep = [f"{k.column}={k.field}:{k.dtype}".removesuffix(":") for k in self._kept]

    def output_schema(self) -> Schema | None:
        if not all(kept.dtype for kept in self._kept):
            return None
        return {"text": Column("string"), **{k.column: Column(k.dtype) for k in self._kept}}

    def holds_records(self, item: Input) -> bool:
        return True

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input | Entry]:
        def is_about_data(item: Input) -> bool:
            is_text = formats.kind_by_name(item.name) == formats.TEXT
            name = posixpath.basename(item.name)
            return name in _HUGGING_FACE_FILES or (is_text and describes_corpus(name))

        kinds = {formats.kind_by_name(i.name) for i in inputs if not is_about_data(i)}
        has_records = bool(kinds - {formats.TEXT})
        manifests, shard_splits = find_datasets(inputs, self.inputs)
        for item in inputs:
            if item.url in manifests or (has_records and is_about_data(item)):
                yield Entry(item.split, item.name, IGNORED, 0, "it describes the other files")
            elif split := shard_splits.get(item.url):
                yield item._replace(split=split)
            else:
                yield item

    def settle(self, listing: Listing) -> "ReadDocuments":
        if self.output_schema():
            return self
        sample, problem = self._sample(listing)
        if not sample:
            raise UsageError(f"--keep needs records to find its fields' types in, and {problem}")
        settled = copy(self)
        settled.keep = []
        for column, field, dtype in self._kept:
            values = [find(record, field) for record in sample]
            if not dtype and all(value is None for value in values):
                raise UsageError(
                    f"--keep: none of the first {len(sample):,} records has a field {field!r}; the "
                    f"first has {formats.field_names(sample[0])}. If later ones do, give its type "
                    f"after a colon: {', '.join(TYPES)}"
                )
            settled.keep.append(f"{column}={field}:{dtype or type_of(values)}")
        settled._kept = parse_keep(settled.keep)
        return settled

    def _sample(self, listing: Listing) -> tuple[list[dict[str, Any]], str]:
        """The first valid records of the first files, and the reason in case there are none."""
        sample: list[dict[str, Any]] = []
        problem = ""
        items = {i.name: i for i in listing.inputs if formats.kind_by_name(i.name) != formats.TEXT}
        for item in in_reading_order(items[name] for name in sorted(items)[:_SAMPLED_FILES]):
            part = Part(item, 0, item.size)
            # `open_part` would first hash all of the file.
            opening = open_part(part) if item.member or item.problem else open_file(item.url)
            try:
                with opening as opened:
                    _, blocks = self._records(
                        opened[0] if isinstance(opened, tuple) else opened, part
                    )
                    pairs = chain.from_iterable(zip(*block, strict=True) for block in blocks)
                    for line, record in islice(pairs, _SAMPLED_RECORDS):
                        if isinstance(record, dict):
                            sample.append(record)
                        elif not problem:
                            where = f"line {line} of " if line else ""
                            problem = f"{where}{item.name} is bad: {record}"
            except BadInput as error:
                problem = problem or f"{item.name} is bad: {error}"
        return sample, problem or "the first files have none"

    def in_blocks(self, multiple: int | None) -> "ReadDocuments":
        reader = copy(self)
        reader._may_cut = True  # only `BuildDataset` finds out where each range starts
        return reader

    def cut_at(self, item: Input) -> int | None:
        if not self._may_cut or item.member or item.problem:
            return None
        head = read_range(item.url, 0, HEAD_BYTES)
        try:
            kind = self._kind(item, head)
        except BadInput:
            return None  # so that one worker gets all of it, and reports it
        return 1 if kind in (formats.JSON_LINES, formats.PARQUET) and not packing(head) else None

    def needs_count(self, item: Input) -> bool:
        """Whether a range of a file that is cut must be told its start. Parquet's knows its own."""
        return self._kind_of_ranges(item) == formats.JSON_LINES

    def count(self, part: Part) -> Position:
        """The records and lines that begin in a range, if they need counting."""
        if not self.needs_count(part.input):
            return Position()
        with open_part(part) as (file, _):
            lines = formats.split_lines(_whole_lines(file, part), self.max_document_bytes)
            return formats.count_lines(lines)

    def starting_at(self, start: Position) -> "ReadDocuments":
        """This reader, for a range that has so many records and lines before it."""
        reader: Any = copy(self)
        reader._start = start
        return reader

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        name, share = part.input.name, part.input.share
        yield Documents(name, (), ())
        first, blocks = self._records(file, part)
        # A dry run reads ranges without counting what comes before them.
        is_relative = part.start and not first and self._start is None
        after = f" after byte {part.start:,}" if is_relative else ""
        is_empty = not part.is_range
        for block in blocks:
            numbers = range(first, first + len(block.records))
            first, is_empty = numbers.stop, False
            yield from self._documents(part.input, numbers, block, after)
        if is_empty and (not share or share.holds(name)):
            yield Documents(name, [WHOLE_FILE], [0])

    def _documents(
        self, item: Input, numbers: Sequence[int], block: Block, after: str
    ) -> Iterator[Rows | Note]:
        name, share, lines = item.name, item.share, block.lines
        sources = [name] if WHOLE_FILE in numbers else [f"{name}#{n}{after}" for n in numbers]
        columns, problems = self._columns(block.records)
        if problems and WHOLE_FILE in numbers:
            raise BadInput(problems[0])
        texts = columns[0]
        own: Sequence[int] = range(len(texts))
        if share:
            own = [row for row in own if share.holds(texts[row] or sources[row])]
            yield Documents(name, [numbers[row] for row in own], [lines[row] for row in own])
        else:
            yield Documents(name, numbers, lines)
        if problems or not all(texts):
            for row in own:
                if row in problems:
                    where = f"line {lines[row]}{after}: " if lines[row] else ""
                    yield Failure(sources[row], where + problems[row])
                elif not texts[row]:
                    yield Drop(sources[row], "", 0)
            own = [row for row in own if texts[row] and row not in problems]

        def array(values: list[Any], dtype: str = "string") -> np.ndarray:
            values = values if len(own) == len(values) else [values[row] for row in own]
            return np.array(values, object if dtype == "string" else dtype)

        if own:
            pairs = zip(self._kept, columns[1:], strict=True)
            kept = {field.column: array(values, field.dtype) for field, values in pairs}
            yield Rows({"text": array(texts), **kept}, array(sources), np.zeros(len(own), np.int64))

    def _columns(self, records: Sequence[Any]) -> tuple[list[list[Any]], dict[int, str]]:
        """The texts and each kept field's values, and by position what is wrong with a record."""
        field, limit = self.text_field, self.max_document_bytes
        if texts := all_texts(records, field, limit):
            with suppress(BadInput):
                return [texts, *([value_of(r, kept) for r in records] for kept in self._kept)], {}
        columns: list[list[Any]] = [[""] * len(records) for _ in range(1 + len(self._kept))]
        problems = {}
        for row, record in enumerate(records):
            if isinstance(record, BadInput):
                problems[row] = str(record)
                continue
            try:
                columns[0][row] = text_of(record, field, limit)
                for values, kept in zip(columns[1:], self._kept, strict=True):
                    values[row] = value_of(record, kept)
            except BadInput as error:
                problems[row] = str(error)
        return columns, problems

    def _kind(self, item: Input, head: bytes) -> str:
        kind = formats.kind_of(item.name, head)
        if kind not in (formats.PARQUET, formats.ARROW) or head.startswith(b"version https:"):
            check_not_container(item.name, head)
        if kind == formats.JSON_LINES:
            formats.check_json_lines(head)
        return kind

    def _kind_of_ranges(self, item: Input) -> str:
        url, name = item.url, item.name
        return formats.kind_by_name(name) or formats.kind_of(name, read_range(url, 0, HEAD_BYTES))

    def _fields_to_read(self) -> list[str]:
        """The columns to read from a table; the first is required. If empty, all are read."""
        return [self.text_field, *(kept.field for kept in self._kept)]

    def _records(self, file: BinaryIO, part: Part) -> tuple[int, Iterator[Block]]:
        """The number of the part's first record, and its records."""
        item, limit = part.input, self.max_document_bytes
        fields = self._fields_to_read()
        if part.is_range:
            if not self.needs_count(item):
                with open_file(item.url) as whole:
                    first, _ = formats.parquet_records(
                        whole, fields, part.start, part.stop, self.max_expansion
                    )
                return first, _parquet_range(part, fields, self.max_expansion)
            start = self._start or Position()
            lines = formats.split_lines(_whole_lines(file, part), limit)
            return start.records, formats.json_records(lines, limit, start.lines)
        kind = self._kind(item, unpacked_head(file, HEAD_BYTES))
        file.seek(0)
        if kind == formats.PARQUET:
            return formats.parquet_records(file, fields, 0, item.size, self.max_expansion)
        if kind == formats.ARROW:
            return 0, formats.arrow_records(file, fields, self.max_expansion)
        blocks = unpack(file, size=item.size, max_expansion=self.max_expansion)
        if kind == formats.JSON_LINES:
            return 0, formats.json_records(formats.split_lines(blocks, limit), limit)
        if kind == formats.TEXT:
            return WHOLE_FILE, iter([Block([0], [{self.text_field: self._text(blocks)}])])
        delimiter = "\t" if kind == formats.TSV else ","
        return 0, csv_records(
            blocks, delimiter, self.encoding, fields[0] if fields else None, limit
        )

    def _text(self, blocks: Iterable[bytes]) -> str:
        data = bytearray()
        for block in blocks:
            data += block
            if len(data) > self.max_document_bytes:
                raise formats.too_large(self.max_document_bytes)
        return decode_input(bytes(data), encoding=self.encoding)


def _parquet_range(part: Part, fields: list[str], max_expansion: int) -> Iterator[Block]:
    with open_file(part.input.url) as whole:
        yield from formats.parquet_records(whole, fields, part.start, part.stop, max_expansion)[1]


def _whole_lines(file: BinaryIO, part: Part) -> Iterator[bytes]:
    """Blocks that hold the lines which begin within a range, each to its end."""
    url = part.input.url
    in_earlier_line = bool(part.start) and read_range(url, part.start - 1, part.start) != b"\n"
    ends_line = True
    for block in iter(partial(file.read, _BLOCK_BYTES), b""):
        ends_line = block.endswith(b"\n")
        if in_earlier_line:
            _, newline, block = block.partition(b"\n")
            in_earlier_line = not newline
        yield block
    at = part.stop
    while not (in_earlier_line or ends_line) and (block := read_range(url, at, at + (64 << 10))):
        rest, newline, _ = block.partition(b"\n")
        at, ends_line = at + len(block), bool(newline)
        yield rest + newline
