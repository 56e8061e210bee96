"""The documents that were not used, on their way from the tasks to the ledger.

A file may have any number of them, so they are in work files, and its `Source` says where.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from shardmill.checksums import json_line, with_checksum_line
from shardmill.errors import DatasetError
from shardmill.storage import Folder
from transforms.engine.context import damaged
from transforms.engine.record_files import check_file
from transforms.engine.result import Source

_LINE_DOCUMENTS = 4096
_BLOCK_BYTES = 1 << 20


class Unused(NamedTuple):
    number: int  # the N of `path#N`
    outcome: str
    reason: str
    rows_before: int  # that its file has given


def save_unused(out: Folder, path: str, files: Iterable[tuple[Source, Iterable[Unused]]]) -> None:
    """Writes a work file, if there are any, and notes their places in each source's `unused_at`."""

    def lines() -> Iterator[bytes]:
        at = 0
        for source, documents in files:
            rest = iter(documents)
            while some := list(islice(rest, _LINE_DOCUMENTS)):
                line = json_line(some)
                source.unused_at.append([path, at, at + len(line), 0])
                at += len(line)
                yield line

    if first := next(rest := lines(), None):
        out.write(path, with_checksum_line(chain([first], rest)))


def is_saved(out: Folder, sources: Iterable[Source]) -> bool:
    """Whether the sources' lists of unused documents are intact. A power cut may damage them."""
    try:
        for path in {place[0] for source in sources for place in source.unused_at}:
            check_file(out, path)
    except DatasetError:
        return False
    return True


class UnusedReader:
    """Reads in blocks, so that neighbouring small files take one request between them."""

    def __init__(self, out: Folder) -> None:
        self._out, self._block = out, lru_cache(8)(partial(_read_block, out))

    def read(self, places: Sequence[Sequence[Any]]) -> Iterator[Unused]:
        for path, start, stop, rows in places:
            numbers = range(start // _BLOCK_BYTES, (stop - 1) // _BLOCK_BYTES + 1)
            data = b"".join([self._block(path, number) for number in numbers])
            skipped = numbers.start * _BLOCK_BYTES
            try:
                documents = json.loads(data[start - skipped : stop - skipped])
            except ValueError as error:
                raise damaged(self._out.locate(path)) from error
            for number, outcome, reason, rows_before in documents:
                yield Unused(number, outcome, reason, rows + rows_before)


def _read_block(out: Folder, path: str, number: int) -> bytes:
    return out.read_range(path, number * _BLOCK_BYTES, (number + 1) * _BLOCK_BYTES)
