"""A model's output as a new column."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import apache_beam as beam
import numpy as np

from shardmill.errors import BadInput, ShardmillError, UsageError
from shardmill.rows import Rows, regroup, runs
from shardmill.schema import Column, Schema, as_values, describe, show
from shardmill.storage import Location, absolute
from transforms.adapter import ApplyStepInGroups
from transforms.batch import Batch, Failure, Note, make_batches, non_finite
from transforms.cuts import Cut
from transforms.inputs.input import Input
from transforms.settings import check_at_least
from transforms.step import Settled, Step
from transforms.steps.audio.sample_rate import SAMPLE_RATE, WAVEFORM
from transforms.steps.model.handlers import HandlerLoader, device_name, is_handler, to_array
from transforms.steps.model.loaded import LoadedModel, model_for
from transforms.steps.model.weights import hash_weights
from transforms.watchdog import stopping


class RunModel(Step):
    """Adds a model's output to each example, such as an embedding or a classifier's scores.

    Takes `column`, of one shape in all examples. The model gets exactly `batch_size` rows at a
    time, as an array (batch_size, ...), and returns an array (batch_size, ...), which becomes the
    column `into`. A short batch is filled up with copies of its last row, whose results are
    discarded. If the model returns a dict of such arrays, each becomes a column under its key.

    Args:
        load: A function without arguments that returns the model as a callable, or a Beam
            `ModelHandler`. It is called once in each worker process.
        column: The model's input. For a list of columns, the model gets a dict of arrays.
        into: The column for the result.
        batch_size: The rows in each call.
        weights: The files and folders that `load` reads, or `[]` if it reads none. Their content
            is part of the settings. Beam's own handlers name theirs.
        output: What the model gives for one example, or a dict of that by column. Declaring it
            lets a build check the later steps before launch, and write each example only once.
        keep_input: False removes `column` from the examples.
        device: Where `load` puts the model, such as "cpu" or "cuda". It is part of the settings.
            With a GPU, the local runner starts fewer workers by default.
        threads: The threads of each worker's model. Keep workers × threads within the cores.
        version: Stands in for `weights` where there are no files to name. With neither, a build
            reuses no earlier work.

    Example:
        def load():
            matrix = np.load("projection.npy")
            return lambda images: images.reshape(len(images), -1) @ matrix

        T.RunModel(load, column="image", into="embedding", weights=["projection.npy"])
    """

    # `load` usually imports its framework itself, where the hash of its code cannot see a version.
    libraries = (
        *("jax", "jaxlib", "keras", "onnxruntime", "onnxruntime-gpu", "scikit-learn"),
        *("sentence-transformers", "tensorflow", "timm", "tokenizers", "torch", "torchaudio"),
        *("torchvision", "transformers", "xgboost"),
    )

    def __init__(
        self,
        load: Callable[[], Callable[[Any], Any]] | Any,
        column: str | Sequence[str] = "image",
        into: str = "embedding",
        batch_size: int = 32,
        weights: Location | Sequence[Location] | None = None,
        *,
        output: Column | Schema | None = None,
        keep_input: bool = True,
        device: str | None = None,
        threads: int = 1,
        version: str | None = None,
    ) -> None:
        check_at_least(1, batch_size=batch_size, threads=threads)
        if isinstance(weights, str | os.PathLike):
            weights = [weights]
        if is_handler(load):
            load = HandlerLoader(load)
            if device and load.device() not in (None, device_name(device)):
                raise UsageError(
                    f"RunModel has device={device!r}, and its handler uses {load.device()}. "
                    'Beam\'s handlers take device="GPU" or "CPU", and use the CPU for "cuda".'
                )
            device = load.device() or device
            if (own := load.weights()) is not None:
                weights = [*own, *(weights or ())]
        elif not callable(load):
            raise UsageError(
                f"RunModel needs a function that loads the model, or a ModelHandler, "
                f"not {type(load).__name__}"
            )
        self.load = load
        self.column = column if isinstance(column, str) else list(column)
        self.into = into
        self.batch_size = batch_size
        self.output = {into: output} if isinstance(output, Column) else output
        self.keep_input = keep_input
        self.device = device_name(device or "cpu")
        self.threads = threads
        self._names = (column,) if isinstance(column, str) else tuple(column)
        if not self._names:
            raise UsageError("RunModel needs at least one column")
        if self.output is not None and not _is_schema(self.output):
            raise UsageError(f"output is a shardmill.Column or a dict of them, not {output!r}")
        self._files = list(dict.fromkeys(map(absolute, weights or ())))
        self.weights = hash_weights(self._files) if self._files else None
        # The hashes of the code and of the weights then cover all that a version would.
        self.version = "" if version is None and weights is not None else version
        self._key = uuid.uuid4().hex  # shared by the copies that reach one process

    @property
    def uses_gpu(self) -> bool:
        return self.device != "cpu"

    def input_columns(self) -> tuple[str, ...]:
        has_rate = WAVEFORM in self._names and not self.keep_input
        return tuple(dict.fromkeys([*self._names, *[SAMPLE_RATE] * has_rate]))

    def output_schema(self, schema: Schema) -> Schema | None:
        for name in self._names:
            self._column(schema, name)
        return None if self.output is None else self._with_results(schema, self.output)

    def row_cut(self, earlier: Cut | None) -> Cut | None:
        return earlier and earlier.after_function()

    def settle(self, inputs: Sequence[Input]) -> Settled:
        self._check_weights()
        return Settled(self)

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        for rows in regroup([batch], self.batch_size):
            yield from self._run(rows)

    def stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Fills the model's calls across batches, so that only a task's last call is short."""
        batches = iter(batches)
        if (first := next(batches, None)) is not None:
            items = self._stream_items(chain([first], batches))
            split, facts = first.split, first.facts
            del first
            yield from make_batches(split, items, facts)

    def _stream_items(self, batches: Iterable[Batch]) -> Iterator[Rows | Note]:
        notes: list[Note] = []
        checked: set[Any] = set()

        def with_rows() -> Iterator[Rows]:
            for batch in batches:
                notes.extend(batch.notes)
                if len(batch):
                    self._check_columns(batch, checked)
                    yield batch

        for rows in regroup(with_rows(), self.batch_size):
            yield from notes
            notes.clear()
            yield from self._run(rows)
        yield from notes

    def _par_do(self) -> beam.PTransform:
        options = self._dead_letters
        par_do = beam.ParDo(ApplyStepInGroups(self, self.batch_size, options))
        if options is None:
            return par_do
        # The DoFn has no user state. Without this option, Beam gives it no window or timestamp.
        return par_do.with_exception_handling(**options, allow_unsafe_userstate_in_process=True)

    def _prepare(self) -> LoadedModel:
        def load() -> LoadedModel:
            if all(map(os.path.exists, self._files)):  # a remote worker may fetch its own copy
                self._check_weights()
            return LoadedModel(self.load, self.device, self.threads)

        return model_for(self._key, load)

    def _check_weights(self) -> None:
        if self._files and hash_weights(self._files) != self.weights:
            raise UsageError(
                f"the weights in {', '.join(self._files)} are not those that this RunModel was "
                "made with; make it again"
            )

    def _run(self, rows: Rows) -> Iterator[Rows | Note]:
        """One call of the model, or one for each source once the model finds a source bad."""
        stopping.check()
        stacked = {name: self._stack(rows, name) for name in self._names}
        try:
            model = self._prepare()
        except Exception as error:
            self._add_name_to(error)
            raise
        try:
            result = model(stacked[self.column] if isinstance(self.column, str) else stacked)
        except BadInput as error:
            if len(spans := runs(rows.source)) == 1:
                yield Failure(rows.source[0], str(error))
            else:
                for span in spans:
                    yield from self._run(rows.take(slice(*span)))
            return
        except Exception as error:
            if not isinstance(error, ShardmillError):
                self._add_name_to(error)
            raise
        results = result if isinstance(result, Mapping) else {self.into: result}
        added = {name: self._result(name, values, len(rows)) for name, values in results.items()}
        self._check_declared(added)
        yield Rows(self._with_results(rows.columns, added), rows.source, rows.offset)
        for values in added.values():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                for start, stop in runs(rows.source):
                    yield from non_finite(rows.source[start], values[start:stop])

    def _stack(self, rows: Rows, name: str) -> np.ndarray:
        """(batch_size, ...), in a new array that the model may change."""
        values = rows.columns[name]
        if isinstance(values, list):
            for source, row in zip(rows.source, values, strict=True):
                if row.shape != values[0].shape:
                    raise UsageError(
                        f"RunModel takes {name!r} in one shape, and got {values[0].shape} from "
                        f"{rows.source[0]} and {row.shape} from {source}; resize, cut or pad first"
                    )
            return np.stack(values + values[-1:] * (self.batch_size - len(values)))
        return values[np.minimum(np.arange(self.batch_size), len(values) - 1)]

    def _result(self, name: str, values: Any, count: int) -> np.ndarray:
        if isinstance(values, tuple) and len(values) != self.batch_size:
            raise UsageError("RunModel's model returned a tuple; return one array, or a dict")
        array = np.asarray(as_values(values if isinstance(values, list) else to_array(values)))
        if array.shape[:1] != (self.batch_size,):
            raise UsageError(
                f"RunModel gave the model {self.batch_size} rows, and got {name!r} as "
                f"{array.dtype} {array.shape}; its first axis must be the row"
            )
        return array[:count].copy()  # a model may use its buffer again

    def _check_declared(self, added: Mapping[str, np.ndarray]) -> None:
        if (declared := self.output) is None:
            return
        found = {name: describe(name, values) for name, values in added.items()}
        if found.keys() != declared.keys() or not all(declared[n].admits(found[n]) for n in found):
            raise UsageError(f"RunModel declares {show(declared)}, and got {show(found)}")

    def _with_results(self, columns: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
        if taken := added.keys() & (columns.keys() - set(self._names)):
            raise UsageError(f"RunModel gives a column {min(taken)!r}, and there is one already")
        removed = () if self.keep_input else self.input_columns()
        return {name: v for name, v in columns.items() if name not in removed} | dict(added)


def _is_schema(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(c, Column) for c in value.values())
