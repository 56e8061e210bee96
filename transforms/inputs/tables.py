"""Reads CSV, TSV and JSON Lines tables into cells of text.

`delimited` cuts the rows, `table_types` types the columns, and `table_keys` matches rows to files.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.errors import UsageError
from transforms.inputs.delimited import all_rows, find_delimiter, header_row
from transforms.inputs.encoding import decode_text

HEADER_HINT = "If it has no header, name its columns, as in --metadata-columns file,label."

_BINARY = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")  # workbooks, Parquet, gzip
_COMMENTS = re.compile(r"(?:\s*+#(?![,;|\t]).*+)*+")  # but a column may be called #
_JSON_START = re.compile(r'\s*+(?:(?:#|//).*+\s*+)*+(?:\[\s*+)?\{\s*+"')
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell one, and UTF-8 cannot


@dataclass(frozen=True)
class Table:
    """A table's cells as text.

    Args:
        name: The file's name, for messages.
        columns: The cells of each column, by its `column_name`. A missing cell is "".
        lines: The number of the line on which each row starts.
        titles: Each column's title as the header has it. Empty if the file has no header row.
        delimiter: What separates the cells, or "" for JSON.
        strings: The (column, cell) pairs that JSON gives as strings, and so are no numbers.
    """

    name: str
    columns: Mapping[str, Sequence[str]]
    lines: Sequence[int]
    titles: Mapping[str, str]
    delimiter: str = ""
    strings: frozenset[tuple[str, str]] = frozenset()

    def find(self, title: str) -> str:
        """The name of the column that a user calls `title`. Raises `UsageError` if none is."""
        if (name := column_name(title)) not in self.columns:
            raise self.error(
                f"{self.name} has no column {title!r}, only {', '.join(self.columns)}."
            )
        return name

    def error(self, message: str) -> UsageError:
        """An error that a missing header could explain."""
        return UsageError(f"{message} {HEADER_HINT}" if self.titles else message)


def normalized(cell: str) -> str:
    """A cell as names are compared: without padding, and in one Unicode form."""
    return unicodedata.normalize("NFC", cell.strip())


def column_name(title: str) -> str:
    """A column's title in lower case, with _ for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", normalized(title).lower())


def parse_table(
    data: bytes, name: str, *, encoding: str | None = None, columns: Sequence[str] | None = None
) -> Table:
    """Reads a table, whose content decides its format.

    Args:
        data: The file's bytes.
        name: The file's name, for messages.
        encoding: As for `decode_text`.
        columns: The titles of the columns, for a table without a header.

    Example:
        >>> parse_table(b"a|Hello\\nb|Bye\\n", "t.csv", columns=["id", "text"]).columns
        {'id': ['a', 'b'], 'text': ['Hello', 'Bye']}
    """
    if data.startswith(_BINARY) or "\0" in (text := decode_text(data, name, encoding)):
        raise UsageError(
            f"{name} is not a text table in {encoding or 'UTF-8'}. Save it as CSV, TSV or JSON "
            "Lines in UTF-8, or name its encoding, as in --encoding utf-16le."
        )
    if text.startswith("```"):
        raise UsageError(f"{name} starts with ```, which is Markdown; remove those lines")
    if not _JSON_START.match(text):
        table = _from_delimited(text, name, columns)
    elif columns:
        raise UsageError(f"--metadata-columns is for tables without a header, and {name} is JSON")
    else:
        table = _from_json(re.sub(r"(?m)^(#|//).*", "", text), name)
    if not table.lines:
        raise table.error(f"{name} has no rows.")
    return table


def _from_json(text: str, name: str) -> Table:
    rows, lines = [], []
    strings: set[tuple[str, str]] = set()
    for line, record in _json_records(text, name):
        if not isinstance(record, dict):
            raise UsageError(f"line {line} of {name} is not a JSON object")
        values = dict(zip(_column_names(list(record), name), record.values(), strict=True))
        strings.update(pair for pair in values.items() if isinstance(pair[1], str))
        rows.append({column: _json_text(value) for column, value in values.items()})
        if _SURROGATE.search("".join([*rows[-1], *rows[-1].values()])):
            raise UsageError(f"line {line} of {name} has half of a \\u escape pair; remove it")
        lines.append(line)
    names = dict.fromkeys(column for row in rows for column in row)
    _check_filled(len(rows), len(names), text, name)
    columns = {column: [row.get(column, "") for row in rows] for column in names}
    return Table(name, columns, lines, {}, strings=frozenset(strings))


def _json_records(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each value with its line. They follow one another, and may be in an array."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s,\[\]]*")
    line, start, stop = 1, 0, 0
    while (between := gap.match(text, stop)) and between.end() < len(text):
        line, start = line + text.count("\n", start, between.end()), between.end()
        try:
            record, stop = decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"line {line} of {name} is not JSON: {error}") from None
        yield line, record


def _json_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _from_delimited(text: str, name: str, given: Sequence[str] | None) -> Table:
    if declared := re.match(r'"?sep=([^"\n])"?.*', text, re.IGNORECASE):
        text = text[declared.end() :]
    if comments := _COMMENTS.match(text):
        text = "\n" * comments[0].count("\n") + text[comments.end() :]
    delimiter = declared[1] if declared else find_delimiter(text, len(given or ()))
    rows = all_rows(text, delimiter, name)
    if not rows:
        return Table(name, {}, [], {})
    if given:
        header = [title.strip() for title in given]
    else:
        (_, header), *rows = rows[header_row(rows) :]
    names = _column_names(header, name)
    rows = [row for row in rows if row.cells != header]  # as after `cat *.csv`
    _check_filled(len(rows), len(header), text, name)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UsageError(
                f"line {line} of {name} has {len(cells)} cells, and "
                f"{'--metadata-columns names' if given else 'the header has'} {len(header)}. "
                f"Put quotes around a cell that holds {delimiter!r}."
                + ("" if given else f" {HEADER_HINT}")
            )
        cells += [""] * (len(header) - len(cells))
    columns = {}
    for n, column in enumerate(names):
        if any(values := [cells[n] for _, cells in rows]) or header[n]:
            columns[column] = values
    titles = {} if given else dict(zip(names, header, strict=True))
    return Table(name, columns, [line for line, _ in rows], titles, delimiter)


def _column_names(titles: Sequence[str], name: str) -> list[str]:
    names = [column_name(title) or f"column_{n}" for n, title in enumerate(titles, 1)]
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        raise UsageError(f"{name} has two columns called {repeated}; rename one. {HEADER_HINT}")
    return names


def _check_filled(rows: int, columns: int, text: str, name: str) -> None:
    """Short rows are padded, so a small file could otherwise fill the memory with empty cells."""
    if rows * columns > max(1_000_000, 8 * len(text)):
        raise UsageError(
            f"{name} has {columns:,} columns, and its {rows:,} rows leave nearly all of them out. "
            "Keep only the columns that the rows share."
        )
