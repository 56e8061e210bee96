"""What an update or an append is about to do, in words."""

from collections.abc import Mapping
from typing import Any

from beam_jobs.report.words import count, printable

_NAMED = 10


def of_update(facts: Mapping[str, Any]) -> str:
    if facts.get("append"):
        line = f"Appending. Inputs: {facts['new']:,} new, {facts['kept']:,} in OUT already."
        once = "\nThe dataset has format version 1, so its shards are written anew, this once."
        return line + (once if facts["migrates"] else "")
    counts = f"{facts['new']:,} new, {facts['changed']:,} changed, {facts['gone']:,} gone"
    lines = [f"Updating. Inputs: {counts}, {facts['kept']:,} kept as they are."]
    if renamed := facts["renamed"]:
        lines.append(f"Of those that are gone, {renamed:,} came back under a new name.")
    if reason := facts["decodes_all_because"]:
        lines.append(f"All are decoded again, as {reason}.")
    elif damaged := facts["damaged"]:
        lines.append(f"Making {count(len(damaged), 'damaged shard')} again, such as {damaged[0]}.")
    for verb, is_gone in (("Removing", True), ("Replacing", False)):
        if some := [each for each in facts["removes"] if (each["why"] == "gone") == is_gone]:
            lines.append(
                f"{verb} these examples, {sum(each['examples'] for each in some):,} in all:"
            )
            for each in some[:_NAMED]:
                name = printable(each["source"])
                lines.append(f"  {each['examples']:,} of {name} in {each['split']}")
            if more := len(some[_NAMED:]):
                lines.append(f"  and those of {more:,} more inputs, which --json lists")
    return "\n".join(lines)
