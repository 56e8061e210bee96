"""The published dataset as Layout sees it in an append: shards that stay, and records that grow."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from shardmill.errors import BuildError, UsageError
from shardmill.ledger import IGNORED, parse_entry
from shardmill.manifest import Split, read_manifest
from shardmill.schema import Schema
from shardmill.storage import Folder
from transforms.engine.context import APPEND, OLD_LEDGER, OLD_RESULTS, UNREAD, Context
from transforms.engine.outcomes import read_plan
from transforms.engine.pieces import Piece
from transforms.engine.record_files import read_blocks, read_results
from transforms.engine.result import InputResult, load_result
from transforms.spill import DiskDict, Spool

_NO_EXAMPLES = b'"examples": 0, '
_SPLIT_ID = re.compile(r"-([0-9a-f]{8})-\d{5}\.[a-z.]+$")


class AppendPlan(NamedTuple):
    """What the launcher of an append tells Layout, as JSON."""

    manifest_id: str
    shards: Mapping[str, Sequence[Any]]  # by split, each a `Piece`
    retried: Sequence[Any]  # results of inputs that gave no examples, and are read again
    copies: Sequence[Any]  # the split and name of a new input, and the result of an old copy
    migrates: bool  # from format version 1


class Published:
    """The dataset that a build appends to."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._plan = AppendPlan(*context.read_json(APPEND))
        self.manifest = manifest = read_manifest(context.out)
        if manifest.id != self._plan.manifest_id:
            raise BuildError(f"{context.out.url} has changed during the append. Run it again.")
        self._ledger, self._results = manifest.ledger, manifest.input_results
        if self._plan.migrates:
            self._ledger = f"{context.run_path}/{OLD_LEDGER}"
            self._results = f"{context.run_path}/{OLD_RESULTS}"
        self._retried = list(map(InputResult.from_json, self._plan.retried))
        self._removed: dict[str, Counter[str]] = defaultdict(Counter)  # outcomes, by split

    def shards(self, split: str) -> list[Piece]:
        return [Piece(*piece) for piece in self._plan.shards.get(split, ())]

    def split_ids(self) -> dict[str, str]:
        """The id in the names of each split's shards. Format version 1 has none to keep."""
        firsts = {name: s.shards[0].path for name, s in self.manifest.splits.items() if s.shards}
        return {
            name: found[1] for name, path in firsts.items() if (found := _SPLIT_ID.search(path))
        }

    def possible_copies(self) -> Iterator[InputResult]:
        """The published inputs that share a digest with a new one, once the tasks are finished."""
        context, digests = self._context, Spool[str]()
        ranges = {(split, name): list[Any]() for split, name, _ in self._plan.copies}
        for task in dict.fromkeys(task for each in read_plan(context) for task in each.tasks):
            result = load_result(context.out, task)
            for item in result.inputs if result else ():
                ranges.get((item.split, item.name), []).extend(item.digests)
                digests.extend(item.content_digests())
        for split, name, old in self._plan.copies:
            yield replace(InputResult.from_json(old), digests=ranges[split, name])
        yield from read_results(context.out, self._results, digests)

    def ledger_blocks(self) -> Iterator[bytes]:
        """The old ledger, without the entries that new ones replace."""
        context = self._context
        places = chain(
            (planned[:2] for planned in read_plan(context)),
            (parse_entry(line)[:2] for line in context.lines(UNREAD)),
            ((old.split, old.name) for old in self._retried),
            ((source.split, source.name) for old in self._retried for source in old.sources),
        )
        replaced = DiskDict((place, None) for place in places)

        def stays(line: bytes) -> bool:
            if _NO_EXAMPLES not in line:
                return True
            entry = parse_entry(line)
            file = entry.source.rpartition("#")[0]
            if entry[:2] not in replaced and (entry.split, file) not in replaced:
                return True
            if entry.outcome != IGNORED:
                self._removed[entry.split][entry.outcome] += 1
            return False

        for block in read_blocks(context.out, self._ledger):
            lines = block.splitlines(keepends=True) if _NO_EXAMPLES in block else [block]
            yield b"".join([line for line in lines if stays(line)])

    def result_blocks(self) -> Iterator[bytes]:
        """The old input results, without their header and those that new ones replace."""
        replaced = tuple(json.dumps([old.split, old.name])[:-1].encode() for old in self._retried)
        for number, block in enumerate(read_blocks(self._context.out, self._results)):
            if not number:
                block = block.partition(b"\n")[2]
            lines = block.splitlines(keepends=True) if replaced else [block]
            yield b"".join(line for line in lines if not line.startswith(replaced))

    def with_old_counts(self, name: str, new: Split) -> Split:
        """A split's counts, old and new together. `ledger_blocks` must have been read."""
        if not (old := self.manifest.splits.get(name)):
            return new
        dropped: Counter[str] = Counter()
        for source in (s for item in self._retried for s in item.sources if s.split == name):
            if source.failure is None and not source.runs:
                for _, what, amount in source.drops:
                    dropped[what] += amount
        # What is known at launch is counted over the whole listing, each time anew.
        again = Counter(old.warnings) & Counter(self._context.warnings.get(name, {}))
        counts = (
            Counter(old.inputs) - self._removed[name] + Counter(new.inputs),
            Counter(old.dropped) - dropped + Counter(new.dropped),
            Counter(old.noted) + Counter(new.noted),
            Counter(old.warnings) - again + Counter(new.warnings),
        )
        return Split((), *(dict(sorted(count.items())) for count in counts))


def check_schema(out: Folder, old: Schema, new: Schema) -> None:
    """Refuses new examples that the published columns cannot hold."""
    lines = [
        f"\n  {name} is {old.get(name, 'absent')} there, and {new.get(name, 'absent')} in the new"
        for name in {**old, **new}
        if not (name in old and name in new and old[name].admits(new[name]))
    ]
    if lines:
        raise UsageError(
            f"{out.url} holds a dataset with other columns:{''.join(lines)}\nNothing was appended."
        )
