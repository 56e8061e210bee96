"""Running one task: reader, steps and format in one DoFn, so that each example is written once."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import apache_beam as beam

from shardmill.errors import UsageError
from shardmill.ledger import BAD
from shardmill.rows import Rows, runs
from transforms.batch import Batch
from transforms.engine import counters, numbering
from transforms.engine.context import KEPT_TASKS, LABELS, TASK_LIST, TASKS, Context
from transforms.engine.kept_sources import record_by_input
from transforms.engine.ledger_parts import keyed_digests, write_part, writes_part
from transforms.engine.outcomes import LimitWatcher
from transforms.engine.pieces import Piece, encoding_of, is_intact, write_final, write_plain
from transforms.engine.positions import Positions
from transforms.engine.recorder import Recorder
from transforms.engine.result import InputResult, Result, load_result, result_path
from transforms.engine.stages import Line
from transforms.engine.unused import is_saved, save_unused
from transforms.engine.verdicts import Comparison, Verdicts
from transforms.inputs.input import Task
from transforms.read.reader import Reader
from transforms.step import Step


def task_batches(task: Task, reader: Reader, steps: Sequence[Step]) -> Iterator[Batch]:
    return _through(reader.batches(task), steps)


def without_inputs(task: Task, failed: Mapping[str, str]) -> Task:
    """The task, in which the whole files with these names fail at once, for these reasons."""
    parts = (
        part._replace(input=part.input._replace(problem=failed[part.input.name]))
        if part.input.name in failed and not part.is_range
        else part
        for part in task.parts
    )
    return task._replace(parts=tuple(parts))


def _through(batches: Iterator[Batch], steps: Sequence[Step]) -> Iterator[Batch]:
    for step in steps:
        batches = step.counted_stream(batches)
    return batches


class RunTask(beam.DoFn):
    """Runs a task, unless it is finished or is past a limit.

    Args:
        keys: Among how many keys it divides the digests that it gives, if any.
    """

    def __init__(
        self,
        context: Context,
        reader: Reader,
        steps: Sequence[Step],
        comparison: Comparison | None,
        keys: int,
    ) -> None:
        self._context = context
        self._reader = reader
        self._steps = steps
        self._comparison = comparison
        self._keys = keys
        self._positions = Positions(context, reader)
        self._kept: set[str] | None = None
        self._limits: LimitWatcher | None = None
        self._labels: tuple[str, ...] | None = None

    def process(self, line: Line) -> Iterator[tuple[int, bytes]]:
        if data := self._context.run.read_range(TASK_LIST, *line):
            task = Task.from_json(json.loads(data))
            if not (self._is_past_limit(task) or self._is_kept(task)):
                result = self._finished(task) or self._run(task)
                if self._keys:
                    yield from keyed_digests(task, result, self._keys)
                if writes_part(task, self._context):
                    write_part(task, result, self._context)
            counters.add(counters.TASKS_DONE, 1)
        yield 0, b""  # Layout reads the results from their files

    def _is_past_limit(self, task: Task) -> bool:
        if self._context.has_limit and not self._limits:
            self._limits = LimitWatcher(self._context)
        return bool(self._limits and self._limits.is_past_limit(task))

    def _is_kept(self, task: Task) -> bool:
        if self._comparison and self._kept is None:
            self._kept = set(self._context.read_json(KEPT_TASKS))
        return task.id in (self._kept or ())

    def _finished(self, task: Task) -> Result | None:
        out = self._context.out
        result = load_result(out, task.id)
        if not (result and all(is_intact(out, p, trust_buckets=True) for p in result.pieces)):
            return None
        return result if is_saved(out, (item.sources[0] for item in result.inputs)) else None

    def _run(self, task: Task) -> Result:
        pieces, inputs = self._try(task)
        if any(step.joins_sources for step in self._steps):
            # A file that failed late has parts in the rows of its neighbours.
            owns = (item.sources[0] for item in inputs)
            if late := {s.name: s.failure for s in owns if s.failure and (s.used or s.runs)}:
                pieces, inputs = self._try(without_inputs(task, late))
        result = Result(pieces, inputs)
        self._context.out.write(result_path(task.id), result.encode())
        sources = [source for item in inputs for source in item.sources]
        bad = sum(bool(s.failure) or s.unused.get(BAD, 0) for s in sources)
        counters.add(counters.INPUTS_BAD, bad)
        counters.add(counters.INPUTS_OPENED, sum(not part.start for part in task.parts))
        counters.add(counters.EXAMPLES_READ, sum(piece.rows for piece in pieces))
        return result.with_paths()

    def _try(self, task: Task) -> tuple[list[Piece], list[InputResult]]:
        verdicts = Verdicts(self._context, task.id) if self._comparison else None
        excerpts: list[list[str]] = []
        recorder = Recorder(self._context.schema, strict=True)
        batches_of = partial(self._batches, verdicts=verdicts, excerpts=excerpts)
        if self._reader.keeps_sources:
            numbered = record_by_input(recorder, task, batches_of)
        else:
            numbered = recorder.record(batches_of(task))
        stem = f"{TASKS}/{task.id}.{uuid.uuid4().hex[:12]}"  # two tries never share a file
        pieces = [
            self._write(task, f"{stem}.{number}.piece", map(itemgetter(1), some))
            for number, some in groupby(numbered, itemgetter(0))
        ]
        save_unused(self._context.out, f"{stem}.unused", recorder.finish_documents())
        inputs = []
        for part in task.parts:
            if (found := recorder.inputs.pop(part.input.name, None)) is None:
                name = self._reader.default_label()
                raise UsageError(f"{name} has not opened its input {part.input.name}")
            if part.is_range and (first := next((s for s in found.sources if s.runs), None)):
                first.runs[0][2] = 1
            inputs.append(found)
        if self._reader.reads_documents:
            members = task.members
            digest = verdicts.digest if verdicts else ""
            for item in inputs:
                item.sources[0].task, item.sources[0].verdicts = members, digest
            inputs[0].sources[0].excerpts = excerpts
        return pieces, inputs

    def _batches(
        self, task: Task, verdicts: Verdicts | None, excerpts: list[list[str]]
    ) -> Iterator[Batch]:
        """What the reader and the steps give, without the documents that are copies."""
        place = self._comparison.place if self._comparison else 0
        batches = task_batches(task, self._positions.reader_for(task), self._steps[:place])
        if self._comparison and verdicts and verdicts.digest:
            batches = verdicts.obey(batches, self._comparison, excerpts)
        return _through(batches, self._steps[place:])

    def _write(self, task: Task, path: str, batches: Iterable[Rows]) -> Piece:
        context = self._context
        if any(part.input.is_streamed for part in task.parts):
            # These come in the archive's order, and Rewrite fetches them in the order of names.
            each = (rows.take(slice(*run)) for rows in batches for run in runs(rows.source))
            return write_plain(context.out, path, each)
        if context.schema is None or context.has_even_shards:
            return write_plain(context.out, path, batches)
        schema = numbering.with_label(context.schema)
        if self._labels is None:
            self._labels = numbering.KnownLabels(*context.read_json(LABELS)).number()
        labels = self._labels if numbering.is_labelled(schema) else ()
        numbers = numbering.numbers_of(labels)
        conformed = (numbering.conform(rows, schema, numbers) for rows in batches)
        encoding = encoding_of(context.encoder, schema, labels)
        return write_final(context, path, conformed, schema, encoding)


def write_batch(batch: Any, context: Context) -> tuple[int, bytes]:
    """For `WriteShards` on its own: writes one batch, and gives its result to Layout."""
    if not isinstance(batch, Batch):
        raise UsageError(
            f"WriteShards takes batches, not {type(batch).__name__}; put FromExamples before it"
        )
    recorder, stem = Recorder(None, strict=False), f"{context.run_path}/{uuid.uuid4().hex}"
    pieces = [
        write_plain(context.out, f"{stem}.{number}.piece", map(itemgetter(1), some))
        for number, some in groupby(recorder.record([batch]), itemgetter(0))
    ]
    counters.add(counters.EXAMPLES_READ, len(batch))
    first = [batch.source[0], int(batch.offset[0])] if len(batch) else ["", 0]
    result = Result(pieces, list(recorder.inputs.values()))
    return 0, json.dumps(first).encode() + b"\n" + result.encode()
