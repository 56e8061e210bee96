"""The records of JSON Lines, Parquet and Arrow files, each as a dict."""

import codecs
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import msgspec

from shardmill.errors import BadInput
from transforms.inputs.archive_names import COMPRESSED
from transforms.inputs.members import Window
from transforms.inputs.unpacking import check_expansion

JSON_LINES, CSV, TSV, PARQUET, ARROW, TEXT = "JSON Lines", "CSV", "TSV", "Parquet", "Arrow", "text"
KINDS = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], JSON_LINES),
    **dict.fromkeys([".arrow", ".feather"], ARROW),
    **dict.fromkeys([".txt", ".text", ".md"], TEXT),
    ".csv": CSV,
    ".tsv": TSV,
    ".parquet": PARQUET,
}
BLOCK_RECORDS = 4096  # the most in a `Block`

_BOM, _BRACE = codecs.BOM_UTF8, ord("{")
_JSON_ERRORS = ValueError, RecursionError, msgspec.DecodeError
_decode_object = msgspec.json.Decoder(dict).decode
_STARTS = {
    PARQUET: re.compile(rb"PAR1"),
    ARROW: re.compile(rb"ARROW1\0\0|\xff{4}.{2}\0\0\x10\0\0\0", re.DOTALL),
    JSON_LINES: re.compile(rb'(\xef\xbb\xbf)?\s*\{[ \t]*"'),
}
_ONE_VALUE = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|[\[{][ \t]*\r?\n\s*\")")
_TABLE_ROWS = 128  # converted at a time
_ROW_BYTES = 64  # what a row counts for against --max-expansion, besides its values

Record = dict[str, Any] | BadInput  # its fields, or what is wrong with it


class Block(NamedTuple):
    """Neighbouring records of a file, and the line of each, or 0 in a format without lines."""

    lines: Sequence[int]
    records: Sequence[Record]


class Position(NamedTuple):
    """How much of a file comes before some point."""

    records: int = 0
    lines: int = 0


def kind_by_name(name: str) -> str | None:
    """The format that a file's extension shows, behind that of any compression."""
    stem, dot, extension = name.lower().rpartition(".")
    return kind_by_name(stem) if dot + extension in COMPRESSED else KINDS.get(dot + extension)


def kind_of(name: str, head: bytes) -> str:
    """A file's format: by its extension, or else by the start of its unpacked content."""
    by_content = (kind for kind, start in _STARTS.items() if start.match(head))
    return kind_by_name(name) or next(by_content, TEXT)


def too_large(limit: int) -> BadInput:
    return BadInput(f"it has more than {limit:,} bytes; raise --max-document-bytes")


def check_json_lines(head: bytes) -> None:
    """Refuses a file in which every line would be bad for one reason."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput("it is UTF-16, and JSON Lines is UTF-8. Save it as UTF-8")
    if _ONE_VALUE.match(head):
        raise BadInput(
            "it is JSON without one object on each line. Convert it, as with jq -c '.[]' for a "
            "list of objects, or jq -c . for one object"
        )


def split_lines(blocks: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """Lists of lines with their ends. One of over `limit` bytes may be cut, but not to `limit`."""
    begun = b""
    for block in filter(None, blocks):
        lines = io.BytesIO(block).readlines()
        lines[0] = begun + lines[0]
        begun = b"" if block.endswith(b"\n") else lines.pop()[: limit + 8]
        yield from (lines[at : at + BLOCK_RECORDS] for at in range(0, len(lines), BLOCK_RECORDS))
    if begun:
        yield [begun]


def _is_blank(line: bytes) -> bool:
    return line.isspace() or (line.startswith(_BOM) and not line[len(_BOM) :].strip())


def count_lines(blocks: Iterable[list[bytes]]) -> Position:
    """The records and lines that `json_records` would find."""
    blank = count = 0
    for lines in blocks:
        blank += sum(_is_blank(line) for line in lines if line[0] != _BRACE)
        count += len(lines)
    return Position(count - blank, count)


def json_records(
    blocks: Iterable[list[bytes]], limit: int, lines_before: int = 0
) -> Iterator[Block]:
    """A record for each line that is not blank."""
    for lines in blocks:
        numbers = range(lines_before + 1, lines_before + 1 + len(lines))
        lines_before += len(lines)
        if records := _all_valid(lines, limit):
            yield Block(numbers, records)
        elif used := [at for at, line in enumerate(lines) if not _is_blank(line)]:
            yield Block([numbers[at] for at in used], [_record(lines[at], limit) for at in used])


def _all_valid(lines: list[bytes], limit: int) -> list[Record] | None:
    """The lines' records, unless one of them needs a closer look."""
    try:
        return list(map(_decode_object, lines)) if max(map(len, lines)) <= limit else None
    except _JSON_ERRORS:
        return None


def _record(line: bytes, limit: int) -> Record:
    if len(line) > limit and len(line.removeprefix(_BOM).rstrip(b"\r\n")) > limit:
        return too_large(limit)
    try:
        return _decode_object(line)
    except _JSON_ERRORS:
        return _python_json(line)


def _python_json(line: bytes) -> Record:
    """Python's slower parser takes the NaN that Python writes, and says where an error is."""
    try:
        record = json.loads(line.decode("utf-8-sig").rstrip())
    except UnicodeDecodeError as error:
        return BadInput(f"it is not UTF-8 at byte {error.start + 1}")
    except json.JSONDecodeError as error:
        return BadInput(f"it is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
    except (ValueError, RecursionError):
        return BadInput("it is JSON that is nested too deeply, or has too long a number")
    return record if isinstance(record, dict) else BadInput("it is not a JSON object")


def field_names(present: Collection[str]) -> str:
    """Up to twelve of these names, joined for a message."""
    names = ", ".join(each[:40] for each in islice(present, 12)) or "none"
    return names.encode(errors="backslashreplace").decode()  # a name may be in another encoding


def no_field(name: str, present: Collection[str]) -> str:
    return f"it has no field {name!r} (--text-field); its fields are {field_names(present)}"


def parquet_records(
    file: BinaryIO, fields: list[str], start: int, stop: int, max_expansion: int
) -> tuple[int, Iterator[Block]]:
    """The rows of the row groups that begin within these bytes, after the number of the first.

    `fields` are the columns to read, of which the first must be there. If empty, all are read.
    """
    from transforms.decode.parquet_files import arrow_errors, open_table

    table = open_table(file)
    columns = _columns(fields, table.schema_arrow.names)
    size, unpacked = file.seek(0, io.SEEK_END), _ROW_BYTES * table.metadata.num_rows
    groups, first, at = [], 0, 0
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        if at < start:
            first += group.num_rows
        elif at < stop or stop >= size:
            groups.append((number, group.num_rows))
        chunks = [group.column(n) for n in range(group.num_columns)]
        at += sum(chunk.total_compressed_size for chunk in chunks)
        unpacked += sum(chunk.total_uncompressed_size for chunk in chunks)
    check_expansion(unpacked, size, max_expansion)

    def records() -> Iterator[Block]:
        # Damage fails only the rest of its row group, whichever worker has the others.
        for number, left in groups:
            with suppress(BadInput), arrow_errors(""):
                for batch in table.iter_batches(_TABLE_ROWS, [number], columns, use_threads=False):
                    rows = _rows(batch)
                    left -= len(rows)
                    yield _without_lines(rows)
            damaged = BadInput(f"row group {number} is damaged")
            for done in range(0, left, BLOCK_RECORDS):
                yield _without_lines([damaged] * min(left - done, BLOCK_RECORDS))

    return first, records()


def arrow_records(file: BinaryIO, fields: list[str], max_expansion: int) -> Iterator[Block]:
    """The rows of an Arrow file or stream. `fields` is as for `parquet_records`."""
    import pyarrow as pa

    from transforms.decode.parquet_files import arrow_errors

    # A read of a file allocates as much as a damaged length asks for, and one of a window does not.
    size, unpacked = file.seek(0, io.SEEK_END), 0
    file = Window(file, 0, size).as_file()
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    with arrow_errors("it is not Arrow, or is damaged"):
        reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
        columns = _columns(fields, reader.schema.names)
        for batch in (
            reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        ):
            chosen = batch.select(columns)
            chosen.validate(full=True)
            unpacked += batch.get_total_buffer_size() + _ROW_BYTES * len(batch)
            check_expansion(unpacked, size, max_expansion)
            for start in range(0, len(chosen), _TABLE_ROWS):
                yield _without_lines(_rows(chosen.slice(start, _TABLE_ROWS)))


def _columns(fields: list[str], present: list[str]) -> list[str]:
    """The columns that hold the fields, which may be nested."""
    if not fields:
        return present
    tops = [field if field in present else field.partition(".")[0] for field in fields]
    if tops[0] not in present:
        raise BadInput(no_field(fields[0], present))
    return [name for name in dict.fromkeys(tops) if name in present]


def _without_lines(records: list[Record]) -> Block:
    return Block([0] * len(records), records)


def _rows(batch: Any) -> list[Record]:
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError, KeyError) as error:  # such as a date past the year 9999
        if len(batch) == 1:
            is_text = isinstance(error, UnicodeDecodeError)
            return [BadInput("it is not UTF-8" if is_text else f"it has a bad value: {error}")]
        return [row for start in range(len(batch)) for row in _rows(batch.slice(start, 1))]
