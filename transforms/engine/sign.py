"""Reading a task's documents for the comparison: records of their digests and MinHash bands."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

import apache_beam as beam
import numpy as np

from shardmill.checksums import json_line
from shardmill.errors import UsageError
from transforms.batch import Failure
from transforms.engine import matching, signatures
from transforms.engine.context import COMPARED, Context
from transforms.engine.file_order import REREAD, save_orders
from transforms.engine.group_files import write_groups
from transforms.engine.positions import Positions
from transforms.engine.stages import Keyed, Line, read_tasks, save_work
from transforms.engine.task import task_batches, without_inputs
from transforms.engine.verdicts import Comparison, file_and_number
from transforms.inputs.input import Input, Task
from transforms.read.reader import Reader
from transforms.step import Step

TASKS_TO_SIGN = "compare/tasks.jsonl"
DONE = -1  # a key without records, so that the later stages run even if there are no copies

_SIGNED_ROWS = 2048  # at a time
_SPOOL_BYTES = 1 << 20


def save_tasks(
    context: Context, inputs: Iterable[Input], old: Sequence[signatures.Section]
) -> None:
    """Lists the work for `Sign`: the build's tasks, and the published sections for an append."""
    orders, old_orders = save_orders(context, inputs, old)
    lines = (
        [number, task, [orders[part.input.split, part.input.name] for part in task.parts]]
        for number, task in enumerate(read_tasks(context))
    )
    old_lines = ([None, s, [old_orders[s.split, name] for name in s.files]] for s in old)
    save_work(context, TASKS_TO_SIGN, enumerate(map(json_line, chain(lines, old_lines))))


class Sign(beam.DoFn):
    """Writes the records of a task's documents, and gives their places by group of keys.

    Args:
        steps: Those that come before the comparison.
        bits: How many of a key's first bits are its group.
        build: Its place among the appends, as in `Section`.
    """

    def __init__(
        self,
        context: Context,
        comparison: Comparison,
        reader: Reader,
        steps: Sequence[Step],
        bits: int,
        build: int,
    ) -> None:
        self._context, self._near, self._is_saved = context, comparison.near, comparison.is_saved
        self._positions, self._steps = Positions(context, reader), steps
        self._bits, self._build = bits, build

    def process(self, place: Line) -> Iterator[Keyed]:
        for line in self._context.run.read_range(TASKS_TO_SIGN, *place).splitlines():
            number, document, orders = json.loads(line)
            if number is None:
                yield from self._published(signatures.Section(*document), orders)
                continue
            task, failed = Task.from_json(document), dict[str, str]()
            places = self._sign(task, number, orders, failed)
            # A file that fails late gives no rows, so none of its documents may be the one kept.
            if (again := without_inputs(task, failed)) != task:
                places = self._sign(again, number, orders, {})
            self._context.run.write(f"{COMPARED}/{task.id}", b"")
            yield from places
            yield DONE, None

    def _published(self, section: signatures.Section, orders: list[int]) -> list[Keyed]:
        split = list(self._context.splits).index(section.split)
        records = signatures.unpack(self._context.out, section, self._near, orders, split)
        return self._write(some[some["document"]["order"] != REREAD] for some in records)

    def _sign(
        self, task: Task, number: int, orders: list[int], failed: dict[str, str]
    ) -> list[Keyed]:
        with SpooledTemporaryFile(_SPOOL_BYTES) as saved:
            documents = self._documents(task, number, orders, failed)
            places = self._write(self._records(*each, orders, saved) for each in documents)
            if self._is_saved:
                files = [part.input.name for part in task.parts]
                about = self._build, task.split, files
                signatures.save_section(self._context, number, about, saved)
        return places

    def _documents(
        self, task: Task, number: int, orders: list[int], failed: dict[str, str]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some texts at a time, with their `DOCUMENT`s. Adds the files that fail to `failed`."""
        order_of = dict(zip((part.input.name for part in task.parts), orders, strict=True))
        split = list(self._context.splits).index(task.split)
        last, count = None, 0
        for batch in task_batches(task, self._positions.reader_for(task), self._steps):
            failures = {n.source: n.reason for n in batch.notes if isinstance(n, Failure)}
            failed.update((name, why) for name, why in failures.items() if name in order_of)
            for at in range(0, len(batch), _SIGNED_ROWS):
                rows, documents = [], []
                for row, source in enumerate(batch.source[at : at + _SIGNED_ROWS].tolist(), at):
                    if source == last:
                        raise UsageError(
                            f"documents are compared whole, but a step has cut up {source}"
                        )
                    if (last := source) not in failures:
                        file, own = file_and_number(source, order_of)
                        rows.append(row)
                        documents.append((order_of[file], own, 0, split))
                if rows:
                    some = np.array(documents, matching.DOCUMENT)
                    some["block"] = matching.block_of(number, np.arange(count, count + len(rows)))
                    count += len(rows)
                    yield np.asarray(batch.columns["text"])[rows], some

    def _records(
        self, texts: np.ndarray, documents: np.ndarray, orders: list[int], saved: IO[bytes]
    ) -> np.ndarray:
        records = matching.make_records(texts, documents, self._near)
        if self._is_saved:
            saved.write(signatures.pack(records, len(documents), self._near, orders).tobytes())
        return records

    def _write(self, records: Iterable[np.ndarray]) -> list[Keyed]:
        shift = 63 - self._bits  # in two steps, since a shift by 64 is undefined
        return list(write_groups(self._context, records, lambda some: some["key"] >> 1 >> shift))
