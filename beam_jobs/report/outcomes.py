"""The inputs that need a look, from a bounded part of the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardmill.checksums import checked_lines
from shardmill.formats import Damaged
from shardmill.ledger import IGNORED, USED, Entry, is_leak, parse_entry
from shardmill.manifest import Manifest
from shardmill.storage import Folder

LEAK = "leak"

_LISTED = 100
_MOST_LINES, _MOST_PARSED = 5_000_000, 300_000
_USED, _NO_REASON = b'"outcome": "used"', b'"reason": ""}\n'


@dataclass
class Outcomes:
    """What the report shows of the ledger. `listed` has entries by outcome, or under `LEAK`."""

    counts: Counter[str] = field(default_factory=Counter)
    listed: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    leaks: int = 0
    gap: str = ""  # why the lists may lack some inputs


def read_outcomes(out: Folder, manifest: Manifest) -> Outcomes:
    """The count of each outcome, and the first inputs that were not simply used."""
    found = Outcomes()
    for split in manifest.splits.values():
        found.counts.update(split.inputs)
    if out.size(manifest.ledger) is None:
        found.gap = "This copy lacks the ledger in .shardmill/, so no input can be named."
        return found
    try:
        with out.open(manifest.ledger) as file:
            _add_entries(found, checked_lines(file) if manifest.version > 1 else file)
    except Damaged as error:
        found.gap = f"The ledger is damaged: {error}."
    return found


def _add_entries(found: Outcomes, lines: Iterable[bytes]) -> None:
    parsed = 0
    for number, line in enumerate(lines):
        if number == _MOST_LINES or parsed == _MOST_PARSED:
            found.gap = f"Only the ledger's first {number:,} lines were searched."
            break
        if line.endswith(_NO_REASON) and _USED in line:  # most are, and parsing is slow
            continue
        parsed += 1
        try:
            entry = parse_entry(line)
        except (ValueError, TypeError, RecursionError):
            found.gap = f"The ledger is damaged at line {number + 1:,}."
            break
        if entry.outcome == IGNORED:  # the manifest does not count these
            found.counts[IGNORED] += 1
        if entry.outcome != USED or is_leak(entry):
            found.leaks += entry.outcome == USED
            kept = found.listed[LEAK if entry.outcome == USED else entry.outcome]
            if len(kept) < _LISTED:
                kept.append(entry)
