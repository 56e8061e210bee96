"""The records of CSV and TSV files of documents, each as a dict. Cells keep their spaces."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings

from shardmill.errors import BadInput
from transforms.decode.documents import (
    BLOCK_RECORDS,
    Block,
    Record,
    no_field,
    split_lines,
    too_large,
)

_BLOCK_BYTES = 1 << 20
_DELIMITERS = ",;\t|"
_BEFORE_HEADER = re.compile(r"sep=.\n|[\s,;|]*")  # Excel's hint, or an empty row


def csv_records(
    blocks: Iterable[bytes], delimiter: str, encoding: str | None, needed: str | None, limit: int
) -> Iterator[Block]:
    """A record for each row after the header, which must name the column `needed`, if given.

    If it does so only with another delimiter than the one given, the file has that delimiter.
    """
    lines, records, size = list[int](), list[Record](), 0
    for line, record in _csv_rows(blocks, delimiter, encoding, needed, limit):
        lines.append(line)
        records.append(record)
        size += sum(map(len, record.values())) if isinstance(record, dict) else 0
        if size >= _BLOCK_BYTES or len(lines) >= BLOCK_RECORDS:
            yield Block(lines, records)
            lines, records, size = [], [], 0
    if lines:
        yield Block(lines, records)


def _csv_rows(
    blocks: Iterable[bytes], delimiter: str, encoding: str | None, needed: str | None, limit: int
) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(2**31 - 1)
    texts = _text_lines(blocks, encoding, 4 * limit)
    starts = (pair for pair in enumerate(texts) if not _BEFORE_HEADER.fullmatch(pair[1]))
    skipped, first = next(starts, (0, ""))
    size, line, header = 0, 1, list[str]()

    def lines() -> Iterator[str]:
        nonlocal size
        for text in chain([first], texts):
            if (size := size + len(text)) > 4 * limit:  # the row's end may never come
                raise BadInput(f"line {line}: {too_large(limit)}, or close its quotation mark")
            yield text

    delimiter = next((d for d in delimiter + _DELIMITERS if _names(first, d, needed)), delimiter)
    is_padded = first.count(delimiter + " ") == first.count(delimiter) > 0
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    while True:
        size, line = 0, skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if skipped + reader.line_num > line or not header:  # it may have swallowed other rows
                raise BadInput(f"line {line} has a stray quotation mark") from None
            yield line, BadInput("it has a stray quotation mark")
            continue
        if not any(map(str.strip, cells)):
            continue
        if not header:
            header = [cell.strip() for cell in cells]
            if needed is not None and needed not in header:
                raise BadInput(no_field(needed, header))
            if len(named := [name for name in header if name]) > len(set(named)):
                raise BadInput("two of its columns have the same name; rename one")
        elif len(cells) != len(header):
            yield line, BadInput(f"it has {len(cells)} cells, and the header {len(header)}")
        else:
            yield line, dict(zip(header, cells, strict=True))


def _names(header: str, delimiter: str, column: str | None) -> bool:
    """Whether the delimiter cuts the header into names, of which one is `column` if given."""
    if column is None:
        return delimiter in header
    return column in (cell.strip().strip('"') for cell in header.split(delimiter))


def _text_lines(blocks: Iterable[bytes], encoding: str | None, limit: int) -> Iterator[str]:
    """Lines that end in a line feed. Bytes that the encoding lacks become lone surrogates."""
    decoder = webencodings.IncrementalDecoder(encoding or "utf-8", errors="surrogateescape")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)

    def utf8() -> Iterator[bytes]:
        for block in chain(filter(None, blocks), [b""]):
            text = newlines.decode(decoder.decode(block, final=not block), final=not block)
            yield text.encode(errors="surrogatepass")

    try:
        for line in chain.from_iterable(split_lines(utf8(), 4 * limit)):
            yield line.decode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        raise BadInput(f"it is not {error.encoding}; name its --encoding") from None
