"""--dry-run: the plan, a trial of some inputs, and estimates for the rest."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby, zip_longest
from typing import Any

from beam_jobs.cli.trial import Tried, try_tasks
from shardmill import schema
from transforms.engine.dataset import BuildDataset
from transforms.engine.spans import MIN_SHARD_BYTES, PIECE_BYTES, even_edges
from transforms.engine.write import WriteShards
from transforms.inputs.input import Task

_SAMPLE = 32  # parts of each split: a power of two


def facts(build: BuildDataset, out: str) -> dict[str, Any]:
    """What the build would do, as `--json` prints it. Nothing is written."""
    survey = build.survey()
    found: dict[str, Any] = {"status": "dry run", "out": out}
    update = build.write.plan_changes(survey)
    if update and not update.is_needed:
        return found | {"up_to_date": True}
    tasks = list(survey.tasks(survey.listing.inputs))
    if update:  # the estimates are then of the inputs that it decodes
        tasks = list(update.remaining(tasks))
        found["update"] = update.summary()
    by_split = {split: list(some) for split, some in groupby(tasks, lambda task: task.split)}
    samples = {split: sample(some) for split, some in by_split.items()}
    # The splits take turns, so that each has a result if time runs out.
    queue = [pick for turn in zip_longest(*samples.values()) for pick in turn if pick]
    tried = (
        try_tasks(survey, build.write.chosen_format, [task for task, _ in queue]) if queue else []
    )
    results = list(zip(queue, tried, strict=False))
    splits = {}
    for split, some in by_split.items():
        inputs = [p.input.size for task in some for p in task.parts if not p.start]
        own = [(task, share, t) for (task, share), t in results if task.split == split]
        splits[split] = {
            "inputs": len(inputs),
            "input_bytes": sum(inputs),
            "units": len(some),
            **_estimate(own, some, build.write),
        }
    columns = next((t.schema for t in tried if t.schema), survey.schema or {})
    bad = {source: why for each in tried for source, why in each.bad.items()}
    return found | {
        "up_to_date": False,
        "format": build.write.chosen_format.name,
        "compression": build.write.chosen_format.compression,
        "schema": schema.to_json(columns),
        "splits": splits,
        "empty": sorted({*survey.assigned} - {item.split for item in survey.listing.inputs}),
        "warnings": dict(sum(survey.warnings().values(), Counter[str]())),
        "unread": dict(Counter(entry.outcome for entry in survey.listing.unread)),
        "sample": {
            "inputs": len(
                {u.parts[0].input._replace(split="", share=None) for (u, _), _ in results}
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


def sample(tasks: Sequence[Task]) -> list[tuple[Task, float]]:
    """Single parts at even steps through the bytes, each with the weight that it stands for."""
    parts = [(task, part) for task in tasks for part in task.parts]
    ends = list(accumulate(part.weight for _, part in parts))
    shares: dict[int, float] = {n: part.weight for n, (_, part) in enumerate(parts[:_SAMPLE])}
    if len(parts) > _SAMPLE:
        shares, step = {}, ends[-1] / _SAMPLE
        # In bit-reversed order, any first few are spread over the whole.
        for point in sorted(range(_SAMPLE), key=lambda n: f"{n:08b}"[::-1]):
            picked = bisect_right(ends, (point + 0.5) * step)
            shares[picked] = shares.get(picked, 0) + step
    return [(parts[n][0]._replace(parts=(parts[n][1],)), s) for n, s in shares.items()]


def _estimate(
    results: Sequence[tuple[Task, float, Tried]], tasks: Sequence[Task], write: WriteShards
) -> dict[str, Any]:
    scale = sum(task.weight for task in tasks) / (sum(share for _, share, _ in results) or 1)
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
        shards = min(kept, round(len(tasks) * kept / (examples or 1)), int(size / MIN_SHARD_BYTES))
        shards = max(shards, -(-round(size) // PIECE_BYTES))
    return {"examples": kept, "bytes": round(size), "shards": shards, "core_hours": seconds / 3600}
