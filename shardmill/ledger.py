"""The ledger: what became of each input."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from json.encoder import encode_basestring_ascii as _quoted
from typing import NamedTuple

from shardmill.checksums import checked_lines
from shardmill.errors import REPAIR, DatasetError, UsageError
from shardmill.formats import Damaged
from shardmill.manifest import Manifest, read_manifest
from shardmill.storage import Folder, Location, absolute

USED = "used"
TOO_SHORT = "too short"
NO_NOTES = "no notes"
FILTERED = "filtered"
DUPLICATE = "duplicate"
NOT_READ = "not read"
IGNORED = "ignored"
BAD = "bad"
OUTCOMES = USED, TOO_SHORT, NO_NOTES, FILTERED, DUPLICATE, NOT_READ, IGNORED, BAD

DOCUMENTS_USED = "documents used"  # after the counts that are a file's reason

_NOT_NOTABLE = re.compile(
    rb'"outcome": "used", "examples": \d+, "reason": ""}$|"outcome": "(duplicate|filtered)"'
)


class Entry(NamedTuple):
    split: str
    source: str
    outcome: str
    examples: int = 0
    reason: str = ""


def is_leak(entry: Entry) -> bool:
    """Whether the input was used although another split has a copy, which its reason names."""
    return (
        entry.outcome == USED and bool(entry.reason) and not entry.reason.endswith(DOCUMENTS_USED)
    )


def encode_entry(entry: Entry) -> bytes:
    """A line of the ledger. `json.dumps` gives the same, in five times as long."""
    split, source, outcome, examples, reason = entry
    return (
        f'{{"split": {_quoted(split)}, "source": {_quoted(source)}, "outcome": {_quoted(outcome)}, '
        f'"examples": {examples}, "reason": {_quoted(reason)}}}\n'
    ).encode()


def parse_entry(line: bytes) -> Entry:
    entry = Entry(**json.loads(line))
    if tuple(map(type, entry)) != (str, str, str, int, str) or entry.examples < 0:
        raise ValueError(f"{entry} has a field of the wrong kind")
    return entry


def inputs(
    path: Location, split: str | None = None, *, outcome: str | None = None
) -> Iterator[Entry]:
    """What became of each input of the dataset in `path`, or of those of one split or outcome.

    Streams named tuples of `split`, `source`, `outcome`, `examples` and `reason`.

    Args:
        path: The dataset's folder or URL.
        split: Only the inputs of this split.
        outcome: Only those with this outcome, such as "bad" or "too short".

    Example:
        >>> [(each.source, each.reason) for each in shardmill.inputs("out/", outcome="bad")]
        [('cut.jpg', 'the image is cut short')]
    """
    out = Folder(absolute(path))
    return select_entries(out, read_manifest(out), split, outcome)


def select_entries(
    out: Folder, manifest: Manifest, split: str | None, outcome: str | None
) -> Iterator[Entry]:
    """A wrong call or a missing ledger fails at once; damage, when the reading gets to it."""
    if split is not None and split not in manifest.splits:
        raise UsageError(f"{out.url} has no split {split!r}; it has {', '.join(manifest.splits)}")
    # A user's step may give an outcome of its own.
    known = dict.fromkeys([*OUTCOMES, *(o for s in manifest.splits.values() for o in s.inputs)])
    if outcome is not None and outcome not in known:
        spaced = outcome.lower().replace("-", " ").replace("_", " ")
        if spaced not in known:
            raise UsageError(f"there is no outcome {outcome!r}; choose from {', '.join(known)}")
        outcome = spaced
    if out.size(manifest.ledger) is None:
        raise DatasetError(
            f"{out.locate(manifest.ledger)} is missing, as in a copy made without the dot folder. "
            + REPAIR
        )
    entries = read_checked_ledger(out, manifest)
    return (e for e in entries if split in (None, e.split) and outcome in (None, e.outcome))


def read_ledger(out: Folder, manifest: Manifest, *, only_notable: bool = False) -> Iterator[Entry]:
    """`only_notable` skips duplicates, filtered inputs and used ones without a reason."""
    url, number = out.locate(manifest.ledger), 0
    with out.open(manifest.ledger) as file:
        try:
            for line in checked_lines(file) if manifest.version > 1 else file:
                number += 1
                if not (only_notable and _NOT_NOTABLE.search(line)):
                    yield parse_entry(line)
        except Damaged as error:
            raise DatasetError(f"{url} is damaged: {error}. {REPAIR}") from error
        except (ValueError, TypeError, RecursionError) as error:
            raise DatasetError(f"{url} is damaged at line {number}. {REPAIR}") from error


def read_checked_ledger(out: Folder, manifest: Manifest) -> Iterator[Entry]:
    """As `read_ledger`, but fails at the end unless each split adds up to the manifest's counts."""
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    examples: Counter[str] = Counter()
    for entry in read_ledger(out, manifest):
        outcomes[entry.split][entry.outcome] += 1
        examples[entry.split] += entry.examples
        yield entry
    if wrong := "; ".join(_disagreements(manifest, outcomes, examples)):
        raise DatasetError(f"{out.locate(manifest.ledger)} is damaged: {wrong}. {REPAIR}")


def _disagreements(
    manifest: Manifest, outcomes: Mapping[str, Counter[str]], examples: Counter[str]
) -> Iterator[str]:
    for name, split in manifest.splits.items():
        # The manifest does not count ignored files, or a stray .DS_Store would change its bytes.
        for outcome in sorted({*split.inputs, *outcomes[name]} - {IGNORED}):
            listed, stated = outcomes[name][outcome], split.inputs.get(outcome, 0)
            if listed != stated:
                yield f"it has {listed} {outcome} in {name}, and the manifest {stated}"
    for name in sorted({*manifest.splits, *examples}):
        stated = manifest.splits[name].examples if name in manifest.splits else 0
        if examples[name] != stated:
            yield f"it has {examples[name]} examples in {name}, and the manifest {stated}"
