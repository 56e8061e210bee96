"""The text that the commands print in place of `--json`'s facts."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from beam_jobs.cli import changes, statistics_text
from beam_jobs.cli.dataset_facts import EMPTY_REMEDY
from beam_jobs.report import words
from shardmill import schema
from shardmill.recorded import transforms_of

Facts = Mapping[str, Any]

_NAMED = 10
_COUNTS = {"dropped": "dropped", "noted": "noted", "warnings": "WARNING"}


def of_build(facts: Facts) -> str:
    if facts["status"] == "dry run":
        return _of_dry_run(facts)
    if facts["status"] == "submitted":
        return f"Submitted. Follow it with: shardmill status {shlex.quote(facts['out'])}"
    if facts["status"] == "built":
        title = f"Built {facts['out']} in {facts['seconds']:.1f} s."
    else:
        title = f"{facts['out']} is up to date."
    return "\n".join([title, *_overview(facts), _load_line(facts)])


def _of_dry_run(facts: Facts) -> str:
    if facts["up_to_date"]:
        return f"Dry run: {facts['out']} is up to date, so a build would do nothing."
    rows = [("", "The figures are of the inputs to decode alone.")] if "update" in facts else []
    rows += [
        (name, f"EMPTY: no input is assigned to it. {EMPTY_REMEDY}") for name in facts["empty"]
    ]
    for name, split in facts["splits"].items():
        inputs = f"{words.count(split['inputs'], 'input')} of {words.size(split['input_bytes'])}"
        rows.append((name, f"{inputs}, in {words.count(split['units'], 'task')}"))
        rows.append(("", f"about {_in_shards(split)}, {words.size(split['bytes'])}"))
    if facts["includes_duplicates"]:
        rows.append(("", "These figures include the duplicates that the build will leave out."))
    rows += [(outcome, words.count(count, "file")) for outcome, count in facts["unread"].items()]
    rows += _format_and_columns(facts)
    rows.append(("compute", f"{_core_time(facts['core_hours'])} to decode and encode"))
    sample = f"{words.count(facts['sample']['inputs'], 'input')} ran in a fresh process"
    unfinished = "" if facts["sample"]["finished"] else "; one was too long, so the figures are low"
    rows.append(("sample", sample + unfinished))
    rows += [("WARNING", f"{count:,} {what}") for what, count in facts["warnings"].items()]
    rows += [("bad", f"{bad['source']}: {bad['reason']}") for bad in facts["bad"][:_NAMED]]
    if more := len(facts["bad"][_NAMED:]):
        rows.append(("bad", f"and {more:,} more, which --json lists"))
    if facts["too_many_bad"]:
        rows.append(("WARNING", "more inputs are bad than --max-bad allows: the build would fail"))
    title = f"Dry run for {facts['out']}: nothing was written or submitted."
    update = [changes.of_update(facts["update"])] if "update" in facts else []
    return "\n".join(["\n  ".join([title, *_table(rows)]), *update])


def of_dataset(facts: Facts) -> str:
    lines = []
    chain, hidden = transforms_of(facts["settings"]), ("transform", "built_by")
    for transform in [*chain[0].get("built_by", ()), *chain]:  # for a copy, the original's first
        given = {k: v for k, v in transform.items() if v is not None and k not in hidden}
        arguments = ", ".join(f"{name}={value!r}" for name, value in given.items())
        lines.append(f"    {transform['transform']}({arguments})")
    if rows := statistics_text.rows_of(facts.get("statistics", {})):
        lines += ["  statistics", *(f"    {line}" for line in _table(rows))]
    lines = [facts["out"], *_overview(facts), "  built by", *lines, _load_line(facts)]
    return words.escaped("\n".join(lines))


def of_verification(result: Facts) -> str:
    if result["ok"]:
        return f"{result['out']} is intact: {_in_shards(result)}."
    title = f"{result['out']} has {words.count(len(result['problems']), 'problem')}:"
    return words.escaped("\n  ".join([title, *result["problems"]]))


def _in_shards(counts: Facts) -> str:
    return (
        f"{words.count(counts['examples'], 'example')} in {words.count(counts['shards'], 'shard')}"
    )


def _overview(facts: Facts) -> list[str]:
    rows = []
    for name, split in facts["splits"].items():
        text = f"{_in_shards(split)}, {words.size(split['bytes'])}"
        if "tokens" in split:
            text += f", {words.count(split['tokens'], 'token')}"
        rows.append((name, text if split["examples"] else f"EMPTY: {facts['empty'][name]}"))
    rows += _format_and_columns(facts)
    if labels := facts["labels"]:
        named = ", ".join(f"{number} {name}" for number, name in enumerate(labels[:_NAMED]))
        more = f", and {len(labels) - _NAMED:,} more" if labels[_NAMED:] else ""
        rows.append(("labels", named + more))
    rows.append(("inputs", ", ".join(f"{n:,} {what}" for what, n in facts["inputs"].items())))
    for kind, label in _COUNTS.items():
        rows += [(label, f"{count:,} {what}") for what, count in facts[kind].items()]
    rows += [
        ("leak", f"{leak['source']} in {leak['split']} has {leak['reason']}")
        for leak in facts["leaks"][:_NAMED]
    ]
    rows += [("bad", f"{bad['source']}: {bad['reason']}") for bad in facts["bad"][:_NAMED]]
    if facts["bad"][_NAMED:]:
        command = f"shardmill inspect {shlex.quote(facts['out'])} --inputs --outcome bad"
        rows.append(("bad", f"and more; see: {command}"))
    return [f"  {line}" for line in _table(rows)]


def _format_and_columns(facts: Facts) -> list[tuple[str, str]]:
    compression = "" if facts["compression"] == "none" else f", {facts['compression']}"
    columns = schema.show(schema.from_json(facts["schema"])) or "not known yet"
    return [("format", facts["format"] + compression), ("columns", columns)]


def _load_line(facts: Facts) -> str:
    splits = facts["splits"]
    split = min(splits, key=lambda name: (not splits[name]["examples"], name != "train"))
    out = json.dumps(facts["out"], ensure_ascii=False)
    return f'Load it with: shardmill.load({out}, split="{split}")'


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    # A file's name may hold a newline, or an escape sequence that the terminal would obey.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _core_time(hours: float) -> str:
    if hours >= 1:
        return f"about {hours:,.1f} core-hours"
    minutes = round(hours * 60)
    return f"about {words.count(minutes, 'core-minute')}" if minutes else "under a core-minute"
