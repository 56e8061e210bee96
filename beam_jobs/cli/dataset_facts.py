"""What the commands find out about a dataset, as `--json` prints it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from beam_jobs.report import words
from shardmill import schema, statistics
from shardmill.ledger import BAD, IGNORED, TOO_SHORT, USED, is_leak, read_ledger
from shardmill.manifest import Manifest, Split, read_manifest
from shardmill.storage import Folder, absolute
from shardmill.verify import find_problems

EMPTY_REMEDY = "Try a larger share, a finer --group-by or another --seed"


def overview(location: str) -> dict[str, Any]:
    """The format, columns and splits, and what became of the inputs."""
    out = Folder(absolute(location))
    manifest = read_manifest(out)
    inputs = Counter(dict.fromkeys([USED, TOO_SHORT, IGNORED, BAD], 0))
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ("dropped", "noted", "warnings")}
    for split in manifest.splits.values():
        inputs.update(split.inputs)
        for kind, count in counts.items():
            count.update(getattr(split, kind))
    bad, leaks = [], []
    if out.size(manifest.ledger) is not None:  # a copy of the dataset may lack its dot folder
        for entry in read_ledger(out, manifest, only_notable=True):
            inputs[IGNORED] += entry.outcome == IGNORED
            if entry.outcome == BAD:
                bad.append({"source": entry.source, "reason": entry.reason})
            elif is_leak(entry):
                leaks.append({"split": entry.split, "source": entry.source, "reason": entry.reason})

    def sizes(shards: Sequence[Any]) -> dict[str, int]:
        examples, size = sum(s.examples for s in shards), sum(s.bytes for s in shards)
        return {"examples": examples, "shards": len(shards), "bytes": size}

    return {
        "out": location,
        "format": manifest.format.name,
        "compression": manifest.format.compression,
        "schema": schema.to_json(manifest.schema),
        "labels": list(manifest.labels),
        **sizes(manifest.shards),
        "splits": {n: sizes(s.shards) | _tokens(s) for n, s in manifest.splits.items()},
        "inputs": dict(inputs),
        **{kind: dict(count) for kind, count in counts.items()},
        "bad": bad,
        "leaks": leaks,
        "empty": {n: _why_empty(manifest, n) for n, s in manifest.splits.items() if not s.shards},
        "settings": manifest.settings,
    }


def _tokens(split: Split) -> dict[str, int]:
    """The number of tokens without the filling, if the split has packed tokens."""
    lengths = (split.statistics or {}).get("document_lengths")
    return {"tokens": round(lengths.count * lengths.mean)} if lengths and lengths.mean else {}


def _why_empty(manifest: Manifest, split: str) -> str:
    write, outcomes = manifest.settings["write"], manifest.splits[split].inputs
    own = "its inputs are " + ", ".join(f"{n:,} {what}" for what, n in outcomes.items())
    if not write.get("split"):
        return own if outcomes else "it has no inputs"
    inputs = words.count(
        sum(sum(each.inputs.values()) for each in manifest.splits.values()), "input"
    )
    cause = own if outcomes else f"of {inputs}, none was assigned to it"
    group = write.get("group_by", "source")
    if isinstance(write["split"].get(split, 0), int):  # a number of groups, or the rest
        return cause
    reader = (manifest.settings["read"] or {}).get("transform")
    if "group_by" not in write and reader == "ReadUtterances":
        group = "speaker"
    return (
        f"{cause}. Each {'group' if '(' in group else group} goes to one split whole, and to this "
        f"one with a chance of {100 * write['split'][split]:g}%. {EMPTY_REMEDY}"
    )


def statistics_of(location: str) -> dict[str, Any]:
    """By split and column, as in the manifest."""
    splits = read_manifest(Folder(absolute(location))).splits.items()
    return {name: statistics.to_json(s.statistics) for name, s in splits if s.statistics}


def verification(location: str) -> dict[str, Any]:
    """Reads the whole dataset, and lists its problems."""
    out = Folder(absolute(location))
    manifest = read_manifest(out)
    problems = list(find_problems(out, manifest))
    return {
        "out": location,
        "ok": not problems,
        "shards": len(manifest.shards),
        "examples": sum(shard.examples for shard in manifest.shards),
        "problems": problems,
    }
