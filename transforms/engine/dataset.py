"""A whole build: a reader, steps and a writer."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import apache_beam as beam

from shardmill.errors import UsageError
from transforms.engine.context import TASK_LIST
from transforms.engine.graph import Publish
from transforms.engine.ledger_parts import digest_keys, tasks_with_copies
from transforms.engine.plan import save_plan
from transforms.engine.prepare import check_document_steps, choose_comparison, prepare
from transforms.engine.staged import stage_data
from transforms.engine.stages import keyed, spread_work
from transforms.engine.survey import Survey, check_schema, survey
from transforms.engine.task import RunTask
from transforms.engine.write import WriteShards, check_locations
from transforms.read.reader import Reader
from transforms.step import Step

_SLOT_BYTES = 64 << 20


@dataclass(eq=False)
class BuildDataset(beam.PTransform):
    """Builds a dataset that is the same on every run, resuming whatever an earlier run finished.

    The schema is checked on construction. Applying the transform to a pipeline lists the inputs,
    locks OUT and saves the plan. It gives one element, the dataset's location, once published.

    Args:
        read: The reader, which names the inputs and gives the first columns.
        steps: Applied in order to each batch, in the same worker as the reader.
        write: The output folder, its format, and the splits and limits.

    Example:
        >>> pipeline | BuildDataset(
        ...     read=ReadBytes("corpus"), steps=[CutChunks(2048)], write=WriteShards("out")
        ... )
    """

    _: KW_ONLY
    read: Reader
    steps: Sequence[Step] = ()
    write: WriteShards

    def __post_init__(self) -> None:
        parts = [(self.read, Reader), *((s, Step) for s in self.steps), (self.write, WriteShards)]
        for part, kind in parts:
            if not isinstance(part, kind):
                raise UsageError(
                    f"BuildDataset needs a {kind.__name__} in place of {type(part).__name__}. "
                    "Wrap your own function in MapColumns or KeepRows."
                )
        for step in self.steps:
            if not type(step).expand.__module__.startswith("transforms."):
                raise UsageError(
                    f"{step.default_label()} has its own `expand`, which BuildDataset would never "
                    "call. Put its work in `apply`."
                )
        check_document_steps(self.read, self.steps)
        check_schema(self.read, self.steps)

    def locations(self) -> dict[str, str]:
        """The absolute paths and URLs that workers must reach, each with what it is."""
        return dict.fromkeys(self.read.locations(), "INPUT") | self.write.locations()

    def survey(self) -> Survey:
        write = self.write
        previous = write.previous(self.read)
        return survey(self.read, self.steps, str(write.out), write.splitter, write.labels, previous)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        check_locations(begin.pipeline, self.locations())
        found = self.survey()
        launch, update = self.write.launch(begin.pipeline, found)
        if launch is None:
            return begin | "UpToDate" >> beam.Create([self.write.out])
        try:
            launch.weights, launch.resumed = save_plan(launch.context, found, update)
            stage_data(found.steps, launch.context)
            comparison = choose_comparison(found, launch.context)
            prepared = prepare(begin, launch.context, found, comparison)
        except BaseException:
            launch.release()  # the pipeline will never run, and a lock in a bucket outlives us
            raise
        launch.update = update.summary() if update else None
        old = [piece.bytes for some in update.shards.values() for piece in some] if update else []
        slots = sum(1 + size // _SLOT_BYTES for size in [*launch.weights.values(), *old])
        context, keys = launch.context, digest_keys(len(found.listing.inputs), launch.context)
        run = beam.ParDo(RunTask(context, found.reader, found.steps, comparison, keys))
        del found, update  # free the listing before building the graph, to lower peak memory
        tasks = spread_work(begin, prepared, context, TASK_LIST, "Tasks")
        done = tasks | "RunTask" >> keyed(run, reads=True)
        if keys:
            groups = done | "GroupDigests" >> beam.GroupByKey()
            done = groups | "FindCopies" >> keyed(beam.FlatMap(tasks_with_copies))
        return done | "WriteShards" >> Publish(context, slots)
