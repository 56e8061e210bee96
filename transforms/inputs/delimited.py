"""Cuts delimited text into rows and cells, and finds its delimiter and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_high
from typing import Any, NamedTuple

from shardmill.errors import UsageError

_SAMPLE = 200  # rows that decide the delimiter and the header
_OFTEN_UNQUOTED = "\t|"  # delimiters whose tables often have no quoting
_LIKE_DATA = re.compile(r"[-\d.,]+|.*\.[A-Za-z]\w{1,7}")  # a number or a file's name


class Row(NamedTuple):
    """The cells of a row, and the number of the line on which it starts."""

    line: int
    cells: list[str]


def read_rows(lines: Iterable[str], delimiter: str, name: str, *, quoted: bool) -> Iterator[Row]:
    """Streams the rows that are not blank. Cells lose their padding, unless it is in quotes.

    Args:
        lines: The text, with its line ends.
        delimiter: What separates the cells.
        name: The file's name, for messages.
        quoted: Whether quotation marks enclose cells, as in CSV. Otherwise they are text.

    Example:
        >>> list(read_rows(['a, " b"\\n'], ",", "t.csv", quoted=True))
        [Row(line=1, cells=['a', ' b'])]
    """
    csv.field_size_limit(2**31 - 1)
    record: list[str] = []  # the lines of the current row

    def recorded_lines() -> Iterator[str]:
        quotation_marks = 0  # in the current row
        for line in lines:
            quotation_marks = line.count('"') + (quotation_marks if record else 0)
            record.append(line)
            # The strict reader refuses spaces after a closing quotation mark.
            is_within_quotes = quotation_marks % 2 == 1
            yield line if is_within_quotes else line.rstrip(" \r\n") + "\n"

    def unpadded(cell: str) -> str:
        if (bare := cell.strip()) == cell or not quoted:
            return bare
        return cell if '"' + cell.replace('"', '""') + '"' in "".join(record) else bare

    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        recorded_lines(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, list(map(unpadded, cells)))
            line = reader.line_num + 1
            record.clear()
    except csv.Error as error:
        raise UsageError(f"line {line} of {name} has a stray quotation mark ({error})") from None


def find_delimiter(text: str, width: int) -> str:
    """The delimiter that cuts the first rows most evenly: into `width` cells, unless that is 0."""

    def score(delimiter: str, quoted: bool) -> tuple[bool, float, int]:
        widths: Counter[int] = Counter()
        try:
            for row in islice(read_rows(io.StringIO(text), delimiter, "", quoted=quoted), _SAMPLE):
                widths[len(row.cells)] += 1
        except UsageError:  # reported once the delimiter is known
            widths[0] += 1
        rows, usual = max(((rows, n) for n, rows in widths.items() if n > 1), default=(0, 0))
        return bool(width) and usual == width, rows / max(widths.total(), 1), usual

    scores = {d: max(score(d, True), score(d, False)) for d in "\t;|," if d in text}
    best = max(scores, key=scores.__getitem__, default=",")
    return best if width != 1 and any(scores.get(best, ())) else ","


def all_rows(text: str, delimiter: str, name: str) -> list[Row]:
    """Every row. In tab and | tables, quotation marks are text unless the table shows quoting."""
    quoted_rows = read_rows(io.StringIO(text), delimiter, name, quoted=True)
    if delimiter not in _OFTEN_UNQUOTED or '"' not in text:
        return list(quoted_rows)
    plain = list(read_rows(io.StringIO(text), delimiter, name, quoted=False))
    try:
        quoted = list(quoted_rows)
    except UsageError:
        return plain
    if not quoted or _uneven_rows(quoted) != _uneven_rows(plain):
        return min(quoted, plain, key=_uneven_rows)
    if len(quoted) != len(plain):  # a quotation that spans sentences has swallowed whole rows
        return plain
    first = plain[header_row(plain)].cells[0]
    has_escapes = any(c.startswith('"') and '""' in c for _, cells in plain for c in cells)
    return quoted if has_escapes or first.startswith('"') else plain


def _uneven_rows(rows: Sequence[Row]) -> int:
    """How many rows have another number of cells than most."""
    return len(rows) - max(Counter(len(row.cells) for row in rows).values(), default=0)


def header_row(all_found: Sequence[Row]) -> int:
    """The index of the first row that is as full as most. Titles above it have fewer cells."""
    rows = [row.cells for row in all_found[:_SAMPLE]]
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = max(median_high(filled), min(2, max(filled)))
    first = next(n for n, count in enumerate(filled) if count >= usual)
    # A header that leaves a column unnamed is less full than the data below it.
    is_data = any(map(_LIKE_DATA.fullmatch, rows[first]))
    return first - 1 if first and is_data and len(rows[first - 1]) >= usual else first
