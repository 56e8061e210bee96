"""Parts of the graph for a pass that must end before the next one begins."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from shardmill.checksums import json_line
from transforms.engine.context import TASK_LIST, Context
from transforms.inputs.input import Task
from transforms.watchdog import guard

Keyed = tuple[Any, Any]
Line = tuple[int, int]  # the bytes start:stop of a list of work


def keyed(transform: beam.PTransform, key: Any = int, *, reads: bool = False) -> beam.PTransform:
    """Declares (key, value) outputs. One that `reads` inputs never runs in the launcher."""
    if reads:
        transform.annotations = partial(dict, {guard.ANNOTATION: b""})
    return transform.with_output_types(tuple[key, Any])


def save_work(context: Context, name: str, lines: Iterable[tuple[Any, bytes]]) -> None:
    """Writes a list of work, from pairs of a priority and a line. The lowest is done first."""
    index: list[tuple[Any, int, int]] = []

    def noted() -> Iterator[bytes]:
        for priority, line in lines:
            start = index[-1][2] if index else 0
            index.append((priority, start, start + len(line)))
            yield line

    context.run.write(name, noted())
    context.run.write(f"{name}.index", json_line([each[1:] for each in sorted(index)]))


def read_tasks(context: Context) -> Iterator[Task]:
    return (Task.from_json(json.loads(line)) for line in context.lines(TASK_LIST))


def spread_work(
    begin: beam.pvalue.PBegin,
    done: beam.PCollection | None,
    context: Context,
    name: str,
    label: str,
) -> beam.PCollection:
    """Each `Line` of a saved list under a key of its own, once `done` has given all its elements.

    Those are (0, None). The graph holds none of the work, and an empty list gives one empty line.
    """
    lines = (
        begin
        | label >> beam.Create([name], reshuffle=False)
        | f"List{label}" >> keyed(beam.FlatMap(_numbered_lines, context))
    )
    if done is not None:
        lines = (lines, done) | f"WaitFor{label}" >> beam.Flatten()
    return (
        lines
        | f"Spread{label}" >> beam.GroupByKey()
        | f"Take{label}" >> beam.FlatMap(_lines).with_output_types(Any)
    )


def _numbered_lines(name: str, context: Context) -> Iterator[Keyed]:
    return enumerate(context.read_json(f"{name}.index") or [[0, 0]])


def _lines(group: tuple[int, Iterable[Any]]) -> Iterator[Line]:
    yield from (line for line in group[1] if line is not None)
