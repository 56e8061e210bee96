"""Where each range of a file of documents starts, in records and lines.

With that, `path#N` and line numbers do not depend on where the file was cut.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import apache_beam as beam

from shardmill.checksums import json_line
from shardmill.manifest import fingerprint
from transforms.decode.documents import Position
from transforms.engine.context import Context
from transforms.engine.stages import Keyed, Line, keyed, read_tasks, save_work, spread_work
from transforms.inputs.input import Input, Part, Task
from transforms.read.documents import ReadDocuments
from transforms.read.reader import Reader

_RANGES = "ranges.jsonl"
_STARTS = "starts"  # a file for each input


class Positions:
    """Gives each task of a worker a reader that knows where the task's range starts."""

    def __init__(self, context: Context, reader: Reader) -> None:
        self._context, self._reader = context, reader
        self._known: dict[str, dict[int, Position]] = {}  # by file, then by byte

    def reader_for(self, task: Task) -> Reader:
        reader, (item, start, _) = self._reader, task.parts[0]
        if not (start and isinstance(reader, ReadDocuments)):
            return reader
        if item.url not in self._known:
            saved = self._context.read_json(_starts_path(item.url)) or [[0, 0, 0]]
            self._known[item.url] = {at: Position(*position) for at, *position in saved}
        known = self._known[item.url]
        if start not in known:  # under a limit, a worker counts only as far as it gets
            nearest = max(at for at in known if at < start)
            known[start] = _add(known[nearest], reader.count(Part(item, nearest, start)))
        return reader.starting_at(known[start])


def count_ranges(
    begin: beam.pvalue.PBegin, context: Context, reader: ReadDocuments
) -> beam.PCollection | None:
    """Counts all ranges side by side, and saves their starts. None if there is nothing to count."""
    ranges = {
        (item.url, start): Part(item, start, stop)
        for item, start, stop in (task.parts[0] for task in read_tasks(context))
        if stop < item.size and reader.needs_count(item)
    }
    if not ranges:
        return None
    save_work(context, _RANGES, enumerate(map(json_line, ranges.values())))
    return (
        spread_work(begin, None, context, _RANGES, "Ranges")
        | "CountRange" >> keyed(beam.FlatMap(_count, context, reader), str, reads=True)
        | "GatherCounts" >> beam.GroupByKey()
        | "SaveStarts" >> keyed(beam.FlatMap(_save_starts, context))
    )


def _count(place: Line, context: Context, reader: ReadDocuments) -> Iterator[Keyed]:
    for line in context.run.read_range(_RANGES, *place).splitlines():
        item, start, stop = json.loads(line)
        part = Part(Input.from_json(item), start, stop)
        yield part.input.url, (stop, *reader.count(part))


def _save_starts(group: tuple[str, Iterable[Any]], context: Context) -> Iterator[Keyed]:
    url, counts = group
    starts = [[0, 0, 0]]
    for (stop, *counted), _ in groupby(sorted(counts)):
        starts.append([stop, *_add(starts[-1][1:], counted)])
    context.run.write(_starts_path(url), json_line(starts))
    yield 0, None


def _add(before: Sequence[int], more: Sequence[int]) -> Position:
    return Position(before[0] + more[0], before[1] + more[1])


def _starts_path(url: str) -> str:
    return f"{_STARTS}/{fingerprint(url)}.json"
