"""The plan: files that the launcher writes, so that the graph holds only positions in them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from shardmill.checksums import json_line
from shardmill.ledger import encode_entry
from shardmill.manifest import fingerprint
from transforms.engine.append import Append, appended_header, save_append
from transforms.engine.context import (
    HEADER,
    LABELS,
    OLD_SHARDS,
    OLD_SOURCES,
    PLAN,
    TASK_LIST,
    TASKS,
    UNREAD,
    Context,
)
from transforms.engine.fetched import share_downloads
from transforms.engine.ledger_parts import writes_part
from transforms.engine.outcomes import Planned
from transforms.engine.prepare import choose_comparison, tasks_to_run
from transforms.engine.previous import Header
from transforms.engine.stages import save_work
from transforms.engine.survey import Survey
from transforms.engine.update import Update, keep_unused
from transforms.inputs.input import Input, first_of_groups
from transforms.inputs.splits import split_rank
from transforms.settings import unversioned
from transforms.spill import DiskDict, Spool, join

# An input's split and name, one of its tasks, and whether that writes a part of the ledger.
_Owner = tuple[str, str, str, bool]


class SavedPlan(NamedTuple):
    weights: Mapping[str, int]  # of the tasks, by id
    resumed: int  # tasks that have a result from an earlier run


def save_plan(context: Context, survey: Survey, update: Update | None) -> SavedPlan:
    run, update, previous = context.run, update or Update(), survey.previous
    inputs = share_downloads(survey.listing.inputs, context.out)
    # Code without a version may give other rows each time, so its tasks are this run's alone.
    salt = context.token if unversioned(survey.recipe) else ""
    if comparison := choose_comparison(survey, context):
        salt += fingerprint(comparison)
    if previous:
        keep_unused(update, previous, context)
    weights: dict[str, int] = {}
    owners: Spool[_Owner] = Spool()

    def task_lines() -> Iterator[tuple[Any, bytes]]:
        for task in tasks_to_run(survey.tasks(inputs, salt), update, survey.steps, comparison):
            weights[task.id], has_part = task.weight, writes_part(task, context)
            owners.extend([(*part.input[:2], task.id, has_part) for part in task.parts])
            # Under a limit, the plan's order lets later tasks be skipped. Otherwise the largest go
            # first, so that the workers finish together.
            places = (order(part.input) for part in task.parts)
            yield min(places) if context.has_limit else -weights[task.id], json_line(task)

    def order(item: Input | _Owner) -> tuple[int, str, str]:
        """The order of the plan. Of several copies, the first is kept."""
        split, name = item[:2]
        return (0, name, split) if context.assigns_splits else (ranks[split], split, name)

    ranks = {split: split_rank(split) for split in context.splits}
    save_work(context, TASK_LIST, task_lines())
    firsts = first_of_groups(inputs, survey.cut_at)
    published = previous.published() if previous and context.assigns_splits else ()
    pinned = DiskDict((name, None) for name, _ in published)

    def planned() -> Iterator[Planned]:
        for items, own in join((inputs, order), (owners, order)):
            item, tasks = items[0], [owner[2] for owner in own]
            kept = update.kept_result(item) if previous else None
            yield Planned.of(
                *(item, tasks, item[:2] in firsts, survey.facts_id(item)),
                is_pinned=item.name in pinned and not item.share,
                kept=kept.to_json() if kept else None,
                in_ledger_part=bool(own) and own[0][3],
            )

    run.write(PLAN, map(json_line, planned()))
    run.write(UNREAD, map(encode_entry, survey.listing.unread))
    run.write(LABELS, json_line(survey.labels))
    unread, ignores = survey.listing.unread_id(), survey.ignores_split_folders
    header = Header(survey.work, unread, survey.code, context.encoder, ignores, context.settings)
    if previous and isinstance(update, Append):
        header = appended_header(previous, header)
        save_append(context, update, previous)
    run.write(HEADER, json_line(header._asdict()))
    run.write(OLD_SOURCES, map(json_line, _old_sources(context, survey)))
    if previous and update.kept:
        run.write(OLD_SHARDS, json_line({"splits": update.shards, "labels": previous.labels}))

    return SavedPlan(weights, len(weights.keys() & _finished_tasks(context)))


def _old_sources(context: Context, survey: Survey) -> Iterator[tuple[str, str, str]]:
    """The split, name and keys of each published source, which its new copies are to follow."""
    if context.appends or not (survey.previous and context.assigns_splits):
        return
    present = DiskDict((item[:2], None) for item in survey.listing.inputs)
    new_names = DiskDict((old.name, name) for name, old in survey.previous.renamed.items())
    for old in survey.previous.inputs:
        name = new_names.get(old.name, old.name)
        # A copy that cannot move is left out, so the original must still be there.
        if not context.moves_copies and (old.split, name) not in present:
            continue
        for source in (source for source in old.sources if source.examples):
            own = name + source.name.removeprefix(old.name)
            yield from ((source.split, own, key) for key in old.copy_keys(source))


def _finished_tasks(context: Context) -> set[str]:
    """The ids of the tasks with a result. Removes what unfinished ones have left behind."""
    names = (context.out / TASKS).names()
    finished = {name.removesuffix(".json") for name in names if name.endswith(".json")}
    litter = (name for name in names if name.partition(".")[0] not in finished)
    context.out.remove_files(f"{TASKS}/{name}" for name in litter)
    return finished
