"""The base class of steps: a function from a batch to rows, as a PTransform."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import apache_beam as beam
import numpy as np

from shardmill.errors import ShardmillError, UsageError
from shardmill.ledger import Entry
from shardmill.rows import Rows
from shardmill.schema import Column, Schema, show
from transforms.adapter import ApplyStep
from transforms.batch import Batch, Note, make_batches
from transforms.cuts import Cut
from transforms.inputs.input import Input
from transforms.step_metrics import StepMetrics

_MAX_CHECKED = 4096  # kinds of batch that a worker remembers having checked


class Settled(NamedTuple):
    """A step that has seen a build's inputs, and what it has learnt from them."""

    step: "Step"
    unread: Sequence[Entry] = ()  # inputs that are not to be read
    labels: Collection[str] = ()  # names that get a number even if no example has them
    warnings: Mapping[str, Mapping[str, int]] = {}  # by split


class Step(beam.PTransform):
    """A transform of examples, for `BuildDataset` or for any Beam pipeline.

    A subclass is a dataclass whose public attributes are its settings. It implements `apply`, and
    usually `output_schema` and `input_columns`. The base class limits the size of batches, passes
    their notes on, reports Beam metrics, and adapts other elements:

    - A `Batch` gives batches.
    - A dict, a `beam.Row` or a named tuple gives one dict for each example. Fields that the step
      does not read are carried along unchanged.
    - A bare array or `bytes` is the step's first input column, and gives dicts too.
    - `(key, any of those)` gives `(key, dict)`.

    Example:
        @dataclass(eq=False)
        class Scale(T.Step):
            factor: float = 2.0
            version = "1"

            def input_columns(self):
                return ("x",)

            def apply(self, batch):
                yield batch.with_columns(x=[x * self.factor for x in batch.columns["x"]])

        beam.Create([{"x": np.ones(3), "name": "a"}]) | Scale(0.5)
    """

    # The distributions whose versions can change the rows.
    libraries: ClassVar[tuple[str, ...]] = ()
    # Increase this when the rows change for the same settings, so that old work is not reused.
    algorithm_version: ClassVar[int] = 1
    # Whether an element's array reaches `apply` with a new first axis, and not in a list.
    stacks_inputs: ClassVar[bool] = False
    # Whether the rows depend on `batch.split`, so that they may never move to another split.
    depends_on_split: ClassVar[bool] = False

    # These are set on copies, once the step's position in a pipeline is known.
    _place = 0  # among the steps of a `BuildDataset`
    _metrics_name: str | None = None
    _earlier_cut: Cut | None = None
    _dead_letters: Mapping[str, Any] | None = None  # the options of `with_exception_handling`

    @property
    def joins_sources(self) -> bool:
        """Whether a row may hold parts of several sources, and so depend on its neighbours."""
        return False

    @property
    def uses_gpu(self) -> bool:
        """Whether each worker takes memory on a GPU, so that one for each core is too many."""
        return False

    def apply(self, batch: Batch) -> Iterable[Rows | Note]:
        """The rows that replace a batch's rows, in order, and any `Drop` or `Failure`."""
        raise NotImplementedError

    def output_schema(self, schema: Schema) -> Schema | None:
        """The columns that come out, or None to find them in the data.

        Raises `UsageError` for columns that the step cannot take. `apply` gets no others.
        """
        return None

    def input_columns(self) -> tuple[str, ...]:
        """The fields of a dict that the step reads, where present. A bare value is the first.

        If there are none, it gets every field that a column can hold, and a bare value as `data`.
        """
        return ()

    def from_plain(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A chance to convert or rename the fields of a dict before they become columns."""
        return fields

    def with_exception_handling(self, **options: Any) -> beam.PTransform:
        """This step with a second output, for the elements that raise an error.

        Each of those comes out as `(element, (type, message, traceback))`, and gives no examples.

        Args:
            options: As for Beam's `ParDo.with_exception_handling`, such as `exc_class`.

        Example:
            good, bad = songs | T.WindowSongs(4).with_exception_handling()
        """
        return _WithDeadLetters(self, options)

    def block_multiple(self, downstream: int | None) -> int | None:
        """The multiple of positions at which a long source may be cut without changing results.

        `downstream` is the next step's answer. None asks for each source in one row.
        """
        return None

    def row_cut(self, earlier: Cut | None) -> Cut | None:
        """Where the step's rows are in their source, given the same for the rows that it takes."""
        return earlier

    def settle(self, inputs: Sequence[Input]) -> Settled:
        """Shows the step every input of a `BuildDataset` before launch, and before `max_files`."""
        return Settled(self)

    def check_splits(self, splits: Collection[str]) -> None:
        """Raises `UsageError` before launch if the step's options would do nothing in these."""

    def depends_on(self, item: Input) -> Any:
        """What a settled step has learnt that decides this input's rows, as JSON.

        Saved work on the input is reused only while this stays the same.
        """
        return None

    def table_column(self, name: str) -> Callable[[Input], str] | None:
        """Each input's cell, if the settled step has joined a table with this column."""
        return None

    def for_workers(self) -> "Step":
        """A copy of a settled step for the graph, without what it knows of all inputs."""
        return copy(self)

    def expand(self, elements: beam.PCollection) -> Any:
        step = copy(self)
        step._earlier_cut = getattr(elements, "_shardmill_cut", None)
        result = elements | "Apply" >> step._par_do()
        if cut := self.row_cut(step._earlier_cut):
            is_one = isinstance(result, beam.PCollection)
            (result if is_one else result[None])._shardmill_cut = cut
        return result

    def stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Applies the step to all batches of one task, in order."""
        checked: set[Any] = set()
        for batch in batches:
            try:
                yield from self._process(batch, checked)
            except ShardmillError:
                raise
            except Exception as error:
                self._add_name_to(error)
                raise

    def counted_stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """`stream`, with the step's Beam metrics."""
        return StepMetrics(self._metrics_name or self.default_label()).counted(self.stream, batches)

    def _par_do(self) -> beam.PTransform:
        par_do = beam.ParDo(ApplyStep(self, uses_stream=type(self).stream is not Step.stream))
        options = self._dead_letters
        return par_do if options is None else par_do.with_exception_handling(**options)

    def _add_name_to(self, error: Exception) -> None:
        """In a build, Beam's label is that of the whole task."""
        if error.args and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]} [in {self.default_label()}]", *error.args[1:])

    def _process(self, batch: Batch, checked: set[Any] | None = None) -> Iterator[Batch]:
        items = chain(batch.notes, self._items(batch, checked))
        return make_batches(batch.split, items, batch.facts)

    def _learnt(self, batch: Batch, source: str) -> Any:
        """What `depends_on` said of the source's file."""
        facts = batch.facts.get(source) or batch.facts.get(source.rpartition("#")[0])
        return facts[self._place] if facts else None

    def _items(self, batch: Batch, checked: set[Any] | None = None) -> Iterator[Rows | Note]:
        if len(batch):
            # Outside BuildDataset, or after an undeclared schema, nothing was checked yet.
            self._check_columns(batch, set() if checked is None else checked)
            yield from self.apply(batch)

    def _check_columns(self, rows: Rows, checked: set[Any]) -> None:
        """Calls `output_schema`, unless rows with these dtypes and shapes are in `checked`."""
        kind: list[Any] = []
        for name, values in rows.columns.items():
            if not isinstance(values, list):
                kind += name, values.dtype, values.shape[1:]
            elif len(values) == 1:  # as for every plain element, and quicker than a set
                kind += name, values[0].dtype, values[0].ndim, values[0].shape[1:]
            else:
                kind += name, frozenset([(row.dtype, row.ndim, row.shape[1:]) for row in values])
        if (key := tuple(kind)) not in checked:
            self.output_schema(rows.schema())
            if len(checked) < _MAX_CHECKED:
                checked.add(key)

    def _offsets(self, batch: Batch, row: int, length: int, count: int, stride: int) -> np.ndarray:
        """The offsets of `count` parts, one at every `stride` of a row's `length` entries."""
        start, earlier = batch.offset.item(row), self._earlier_cut
        if not (earlier and batch.source[row]):  # a plain element without a source has no offset
            return np.arange(start, start + count * stride, stride)
        positions = earlier.positions(length, np.arange(count) * stride)
        if positions is None:
            cause = f"it cannot tell where in the source the {length} entries of a row are"
        elif not earlier.are_distinct(positions):
            cause = "the rows overlap, so that the parts' offsets would repeat or go backwards"
        else:
            return start + positions
        raise UsageError(
            f"{self.default_label()} cannot cut the rows that {earlier.step} has cut from "
            f"{batch.source[row]}: {cause}. Cut just once, after the steps that change the length."
        )

    def _column(self, schema: Schema, name: str) -> Column:
        if name not in schema:
            found = f", not {show(schema)}" if schema else ""
            raise UsageError(f"{self.default_label()} needs a column {name!r}{found}")
        return schema[name]


class _WithDeadLetters(beam.PTransform):
    def __init__(self, step: Step, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._step = copy(step)
        self._step._dead_letters = options
        self.uses_gpu = step.uses_gpu

    def default_label(self) -> str:
        return str(self._step.default_label())

    def expand(self, elements: beam.PCollection) -> Any:
        return self._step.expand(elements)


def link(steps: Sequence[Step]) -> None:
    """Tells each of the workers' copies of a build's steps what comes before it."""
    names: list[str] = []
    cut = None
    for step in steps:
        names.append(name := step.default_label())
        step._metrics_name = f"{name}_{names.count(name)}" if names.count(name) > 1 else name
        step._earlier_cut = cut
        cut = step.row_cut(cut)


def replace_column(schema: Schema, old: str, **new: Column) -> Schema:
    """The schema of what `Batch.expand_row` gives."""
    return {**new, **{name: column for name, column in schema.items() if name != old}}
