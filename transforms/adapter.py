"""The DoFns that run a step in a plain Beam pipeline, on batches or on any other element."""

import traceback
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.typehints import typehints
from apache_beam.utils.windowed_value import WindowedValue

from shardmill.errors import BadInput, UsageError
from shardmill.rows import Rows
from transforms import elements
from transforms.batch import Batch, Failure, Note
from transforms.elements import NO_KEY, Fields
from transforms.step_metrics import StepMetrics

BARE = "data"  # the column of a bare value, if the step names none
_SPLIT = "train"
_NO_ORIGIN = np.array([""], object), np.zeros(1, np.int64)
for _shared in _NO_ORIGIN:
    _shared.flags.writeable = False


# What turns a step's rows into elements again: the key, the fields that the step did not see, all
# fields, and whether there is a source. A named tuple would take several times as long to make.
_Rest = tuple[Any, Fields, Fields, bool]
_Held = tuple[WindowedValue, Batch, _Rest]


class ApplyStep(beam.DoFn):
    """Applies a `Step` to each element at once, so that Beam keeps its window and timestamp."""

    def __init__(self, step: Any, *, uses_stream: bool) -> None:
        self._step = step
        self._uses_stream = uses_stream
        self._name = step.default_label()

    def start_bundle(self) -> None:
        self._names = self._step.input_columns()
        self._run_step = self._streamed if self._uses_stream else self._step.apply
        self._metrics = StepMetrics(self._name)
        self._counts = self._metrics.counts
        self._checked: set[Any] = set()

    def finish_bundle(self) -> Any:
        self._metrics.flush()

    def infer_output_type(self, input_type: Any) -> Any:
        if input_type is Batch:
            return Batch
        if isinstance(input_type, typehints.TupleConstraint) and len(input_type.tuple_types) == 2:
            return typehints.Tuple[input_type.tuple_types[0], typehints.Any]
        return typehints.Any

    def process(self, element: Any):  # type: ignore[no-untyped-def]  # a hint would hide the above
        if isinstance(element, Batch):
            return self._step.counted_stream([element])
        try:
            batch, rest = self._unpack(element)
            return self._pack(self._run_step(batch), rest)
        except Exception:
            self._counts["bad_inputs"] += 1
            raise

    def _unpack(self, element: Any) -> tuple[Batch, _Rest]:
        """The element as a batch of one row, and the rest of it."""
        self._counts["examples_in"] += 1
        step, names = self._step, self._names
        if type(element) is dict:
            key, fields = NO_KEY, element.copy()
        else:
            key, value = elements.split_key(element)
            found = elements.fields_of(value)
            fields = {names[0] if names else BARE: value} if found is None else found
        has_origin = "source" in fields and elements.has_origin(fields)
        given = step.from_plain(fields)
        carried = given.copy()
        if names:
            columns = elements.take_named(self._name, carried, names, step.stacks_inputs)
        else:
            columns = elements.take_all(carried)
        source, offset = _NO_ORIGIN
        if has_origin:
            source = np.array([given["source"]], object)
            offset = np.array([given.get("offset", 0)], np.int64)
        batch = Batch(columns, source, offset, _SPLIT)
        try:
            step._check_columns(batch, self._checked)
        except UsageError as error:
            message = str(error) if self._name in str(error) else f"{self._name}: {error}"
            shown = elements.show_element(element)
            raise UsageError(f"{message.rstrip('.')}. The element is {shown}.") from None
        return batch, (key, carried, given, has_origin)

    def _streamed(self, batch: Batch) -> Iterator[Rows | Note]:
        for result in self._step.stream([batch]):
            yield from result.notes
            yield result

    def _pack(self, items: Iterable[Rows | Note], rest: _Rest) -> Iterable[Any]:
        """The elements for a step's results. If it raises an error, it gives none."""
        key, carried, given, has_origin = rest
        parts, count = [], 0
        for item in items:
            if isinstance(item, Rows):
                dicts = elements.to_dicts(self._name, item, carried, given, with_offset=has_origin)
                parts.append(dicts)
                count += len(item.offset)
            elif isinstance(item, Failure):
                raise BadInput(
                    f"{self._name} cannot use {item.source or 'an element'}: {item.reason}"
                )
            else:
                self._metrics.add_note(item)
        self._counts["examples_out"] += count
        examples = parts[0] if len(parts) == 1 else chain.from_iterable(parts)
        return examples if key is NO_KEY else ((key, example) for example in examples)


class ApplyStepInGroups(ApplyStep):
    """Holds elements until it has `size` of them, for a step that gives one row for each row.

    Beam would blame a group's error on its last element and lose the others, so with
    `dead_letters` (the options of `with_exception_handling`) each is tried again on its own.
    """

    def __init__(self, step: Any, size: int, dead_letters: Mapping[str, Any] | None) -> None:
        super().__init__(step, uses_stream=False)
        self._size = size
        self._dead_letters = dead_letters

    def start_bundle(self) -> None:
        super().start_bundle()
        self._step._prepare()  # a failure here is no element's fault
        self._held: list[_Held] = []

    def process(  # type: ignore[no-untyped-def]
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ):
        if isinstance(element, Batch):
            return super().process(element)
        try:
            batch, rest = self._unpack(element)
        except Exception:
            self._counts["bad_inputs"] += 1
            raise
        is_other_shape = self._held and _shapes(batch) != _shapes(self._held[0][1])
        results = self._run_held() if is_other_shape else []
        self._held.append((WindowedValue(element, timestamp, (window,), pane), batch, rest))
        return results + self._run_held() if len(self._held) == self._size else results

    def finish_bundle(self) -> list[Any]:
        results = self._run_held()
        super().finish_bundle()
        return results

    def _run_held(self) -> list[Any]:
        held, self._held = self._held, []
        return self._run(held) if held else []

    def _run(self, held: list[_Held]) -> list[Any]:
        options = self._dead_letters
        try:
            rows = Rows.concat([batch for _, batch, _ in held])
            items = list(self._step.apply(Batch(rows.columns, rows.source, rows.offset, _SPLIT)))
            self._pack((item for item in items if not isinstance(item, Rows)), held[0][2])
            rows = Rows.concat([item for item in items if isinstance(item, Rows)])
            return [
                windowed.with_value(example)
                for row, (windowed, _, rest) in enumerate(held)
                for example in self._pack([rows.take(slice(row, row + 1))], rest)
            ]
        except Exception as error:
            if options is None or not isinstance(error, options.get("exc_class", Exception)):
                raise
            if len(held) > 1:
                return [result for one in held for result in self._run([one])]
            self._counts["bad_inputs"] += 1
            windowed = held[0][0]
            if callback := options.get("on_failure_callback"):
                callback(error, windowed.value)
            letter = windowed.value, (type(error), repr(error), traceback.format_exception(error))
            tag = options.get("dead_letter_tag", "bad")
            return [beam.pvalue.TaggedOutput(tag, windowed.with_value(letter))]


def _shapes(batch: Batch) -> list[Any]:
    columns = batch.columns.items()
    return [(name, getattr(v[0], "dtype", None), np.shape(v[0])) for name, v in columns]
