"""`shardmill inspect --inputs`: the ledger in three forms. None holds it whole in memory."""

import csv
import json
from collections.abc import Iterable
from itertools import chain, islice
from typing import TextIO

from beam_jobs.report.words import printable
from shardmill.ledger import Entry

_MEASURED_ROWS = 1000
_MAX_WIDTH = 60
# A spreadsheet runs a cell that starts with one of these. The apostrophe, which makes it text, is
# among them so that taking one off always gives the name back.
_FORMULA_STARTS = tuple("=+-@\t\r\n'")


def _write_table(entries: Iterable[Entry], file: TextIO) -> None:
    rows = (
        [printable(cell) for cell in (e.split, e.outcome, f"{e.examples:,}", e.source, e.reason)]
        for e in entries
    )
    first = [["split", "outcome", "examples", "source", "reason"], *islice(rows, _MEASURED_ROWS)]
    widths = [min(max(map(len, column)), _MAX_WIDTH) for column in zip(*first, strict=True)]
    for row in chain(first, rows):
        file.write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def _write_csv(entries: Iterable[Entry], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(Entry._fields)
    for entry in entries:
        cells = map(str, entry)
        writer.writerow(f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell for cell in cells)


def _write_json(entries: Iterable[Entry], file: TextIO) -> None:
    file.write("[")
    try:
        for number, entry in enumerate(entries):
            file.write(f"{',' if number else ''}\n  {json.dumps(entry._asdict())}")
    finally:
        file.write("\n")
    file.write("]\n")  # left open after damage, so that no parser takes a part for the whole


WRITERS = {"table": _write_table, "csv": _write_csv, "json": _write_json}
