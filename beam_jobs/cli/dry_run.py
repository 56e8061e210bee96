"""--dry-run: the plan, a trial of some inputs, and estimates for the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from math import ceil
from operator import itemgetter
from typing import Any

from beam_jobs.cli.trial import Tried, try_tasks
from shardmill import schema
from transforms.engine.dataset import BuildDataset
from transforms.engine.spans import MIN_SHARD_BYTES, PIECE_BYTES, even_edges
from transforms.engine.write import WriteShards
from transforms.inputs.input import Task
from transforms.steps.text.duplicates import DropDuplicates

_SAMPLE = 32  # parts of each split: a power of two


@dataclass
class Totals:
    """Of one split's tasks."""

    tasks: int = 0
    parts: int = 0
    weight: int = 0
    inputs: int = 0
    bytes: int = 0

    @staticmethod
    def of(tasks: Iterable[Task]) -> "Totals":
        total = Totals()
        for task in tasks:
            sizes = [part.input.size for part in task.parts if not part.start]
            total.tasks += 1
            total.parts += len(task.parts)
            total.weight += task.weight
            total.inputs += len(sizes)
            total.bytes += sum(sizes)
        return total


def facts(build: BuildDataset, out: str) -> dict[str, Any]:
    """What the build would do, as `--json` prints it. Nothing is written."""
    survey = build.survey()
    found: dict[str, Any] = {"status": "dry run", "out": out}
    update = build.write.plan_changes(survey)
    if update and not update.is_needed:
        return found | {"up_to_date": True}
    if update:  # the estimates are then of the inputs that it decodes
        found["update"] = update.summary()

    def by_split() -> Iterator[tuple[str, Iterator[Task]]]:
        tasks = survey.tasks(survey.listing.inputs)
        return groupby(update.remaining(tasks) if update else tasks, lambda task: task.split)

    totals = {split: Totals.of(tasks) for split, tasks in by_split()}
    samples = {split: sample(tasks, totals[split]) for split, tasks in by_split()}
    # The splits take turns, so that each has a result if time runs out.
    queue = [pick for turn in zip_longest(*samples.values()) for pick in turn if pick]
    tried = (
        try_tasks(survey, build.write.chosen_format, [task for task, _ in queue]) if queue else []
    )
    results = list(zip(queue, tried, strict=False))
    splits = {}
    for split, total in totals.items():
        own = [(task, share, t) for (task, share), t in results if task.split == split]
        splits[split] = {
            "inputs": total.inputs,
            "input_bytes": total.bytes,
            "units": total.tasks,
            **_estimate(own, total, build.write),
        }
    columns = next((t.schema for t in tried if t.schema), survey.schema or {})
    bad = {source: why for each in tried for source, why in each.bad.items()}
    return found | {
        "up_to_date": False,
        "format": build.write.chosen_format.name,
        "compression": build.write.chosen_format.compression,
        "schema": schema.to_json(columns),
        "splits": splits,
        "includes_duplicates": build.write.dedup
        or any(isinstance(step, DropDuplicates) for step in survey.steps),
        "empty": sorted({*survey.assigned} - {*survey.listing.splits()}),
        "warnings": dict(sum(survey.warnings().values(), Counter[str]())),
        "unread": dict(Counter(entry.outcome for entry in survey.listing.unread)),
        "sample": {
            "inputs": len(
                {u.parts[0].input._replace(split="", share=None, group="") for (u, _), _ in results}
            ),
            "finished": all(t.finished for t in tried),
        },
        "bad": [{"source": source, "reason": why} for source, why in bad.items()],
        "too_many_bad": _is_too_many(len(bad), build.write),
        **{
            key: sum(s[key] for s in splits.values()) for key in ("examples", "bytes", "core_hours")
        },
    }


def _is_too_many(bad: int, write: WriteShards) -> bool:
    """Whether the sample proves it. It cannot for a percentage, or if a limit may end the build."""
    is_count = str(write.max_bad).isdecimal()
    return is_count and bad > int(write.max_bad) and not (write.max_examples or write.max_sources)


def sample(tasks: Iterable[Task], total: Totals) -> list[tuple[Task, float]]:
    """Single parts at even steps through the bytes, each with the weight that it stands for."""
    parts = ((task, part) for task in tasks for part in task.parts)
    if total.parts <= _SAMPLE:
        return [(task._replace(parts=(part,)), part.weight) for task, part in parts]
    picks, step, end, passed = [], total.weight / _SAMPLE, 0, 0
    for task, part in parts:
        end += part.weight
        if points := range(passed, passed := ceil(end / step - 0.5)):
            # In bit-reversed order, any first few are spread over the whole.
            turn = min(f"{point:08b}"[::-1] for point in points)
            picks.append((turn, task._replace(parts=(part,)), len(points) * step))
    return [pick[1:] for pick in sorted(picks, key=itemgetter(0))]


def _estimate(
    results: Sequence[tuple[Task, float, Tried]], total: Totals, write: WriteShards
) -> dict[str, Any]:
    scale = total.weight / (sum(share for _, share, _ in results) or 1)
    examples, sources, size, seconds = (
        scale * sum(getattr(tried, name) * share / task.weight for task, share, tried in results)
        for name in ("examples", "sources", "bytes", "seconds")
    )
    taken = min(write.max_sources / sources, 1) if write.max_sources and sources else 1
    kept = max(round(examples * taken) - write.skip_examples, 0)
    kept = min(kept, write.max_examples or kept)
    if examples:
        size, seconds = (
            size * kept / examples,
            seconds * min((kept + write.skip_examples) / examples, 1),
        )
    if write.shard_size or write.num_shards or write.shuffle:
        shards = len(even_edges(kept, round(size), write.shard_size, write.num_shards)) - 1
    else:
        shards = min(kept, round(total.tasks * kept / (examples or 1)), int(size / MIN_SHARD_BYTES))
        shards = max(shards, -(-round(size) // PIECE_BYTES))
    return {"examples": kept, "bytes": round(size), "shards": shards, "core_hours": seconds / 3600}
