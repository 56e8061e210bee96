"""The passes over documents that come before the tasks: counting lines, and finding copies."""

from collections.abc import Iterable, Iterator, Sequence

import apache_beam as beam

from shardmill.errors import UsageError
from transforms.engine.compare import compare
from transforms.engine.context import Context
from transforms.engine.positions import count_ranges
from transforms.engine.survey import Survey
from transforms.engine.update import Update
from transforms.engine.verdicts import Comparison
from transforms.inputs.input import Part, Task
from transforms.read.documents import ReadDocuments
from transforms.read.reader import Reader
from transforms.step import Step
from transforms.steps.text.duplicates import DropDuplicates


def check_document_steps(reader: Reader, steps: Sequence[Step]) -> None:
    """Refuses steps for documents where the build could not keep its guarantees."""
    special = [step for step in steps if step.joins_sources or isinstance(step, DropDuplicates)]
    if special and not reader.reads_documents:
        raise UsageError(f"in BuildDataset, {special[0].default_label()} needs ReadDocuments")
    if any(isinstance(step, DropDuplicates) for step in special[1:]):
        raise UsageError("DropDuplicates can come only once, and before PackTokens")


def choose_comparison(survey: Survey, context: Context) -> Comparison | None:
    """How documents are compared, if at all. The engine's rules for files then hold for them."""
    if not survey.reader.reads_documents:
        return None
    for place, step in enumerate(survey.steps):
        if isinstance(step, DropDuplicates):
            return Comparison(place, step.near_dedup)
    if context.dedup:
        return Comparison(0)
    # Without groups, --split goes by the text, and so keeps copies together.
    if len(context.splits) > 1 and (context.has_groups or not context.assigns_splits):
        return Comparison(0, across_splits=True, only_warns=not context.assigns_splits)
    return None


def prepare(
    begin: beam.pvalue.PBegin, context: Context, survey: Survey, comparison: Comparison | None
) -> beam.PCollection | None:
    """What the saved plan's tasks must wait for, if anything."""
    if not isinstance(reader := survey.reader, ReadDocuments):
        return None
    stops_early = context.has_limit and not comparison
    done = None if stops_early else count_ranges(begin, context, reader)
    if comparison and survey.listing.inputs:
        done = compare(
            begin, done, context, comparison, (reader, survey.steps, survey.listing.inputs)
        )
    return done


def tasks_to_run(
    tasks: Iterable[Task], update: Update, steps: Sequence[Step], comparison: Comparison | None
) -> Iterator[Task]:
    """The tasks that an update needs. It keeps fewer inputs where rows depend on others.

    Packed rows depend on all inputs of their task, so a task is kept whole or not at all. So is one
    that obeys verdicts, and it stays in the plan, since only the comparison can tell.
    """

    def is_valid(part: Part, members: str) -> bool:
        old = update.kept_result(part.input)
        return bool(old and old.sources and old.sources[0].task == members)

    def checked() -> Iterator[Task]:
        for task in tasks:
            members = task.members if update.kept else ""
            if not (task.parts[0].start or all(is_valid(part, members) for part in task.parts)):
                for item, _, _ in task.parts:
                    update.kept.pop((item.split, item.name), None)
            yield task

    if comparison:
        return checked()
    update.forget(lambda old: old.sources and old.sources[0].verdicts)
    return update.remaining(checked() if any(step.joins_sources for step in steps) else tasks)
