"""Deciding each input's outcome, in the order of the plan: limits, copies and duplicates."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import xxhash

from shardmill.ledger import DUPLICATE, NOT_READ, USED, Entry
from transforms.engine.context import KEPT_TASKS, OLD_SOURCES, PLAN, Context
from transforms.engine.documents import document_entries
from transforms.engine.pieces import Piece
from transforms.engine.result import MANY, InputResult, Result, Source, load_result
from transforms.engine.spans import PUBLISHED, Span
from transforms.engine.split_rows import SplitRows
from transforms.engine.unused import UnusedReader
from transforms.inputs.input import Input, Task
from transforms.inputs.shares import Share
from transforms.spill import DiskDict

_LEAK = "inputs have the same bytes as one in another split (--dedup leaves them out)"
_OLD_LEAK = "inputs have a copy in another split, as before the update (--overwrite joins them)"
_MOVED = "inputs were put in the same split as their copy"

_Place = tuple[str, str]  # a source's split and name


class Planned(NamedTuple):
    """One input's line of the plan."""

    split: str
    name: str
    size: int
    revision: str
    tasks: Sequence[str]  # one, or one for each of its ranges
    begins_piece: bool  # in a fresh build
    facts: str = ""  # as in `InputResult`
    group: str = ""
    share: Sequence[Any] | None = None  # as in `Input`
    is_pinned: bool = False  # whether it was published before, and so stays in its split
    kept: Sequence[Any] | None = None  # its old `InputResult`, in place of tasks or KEPT_TASKS
    in_ledger_part: bool = False  # whether its task decides it, unless a copy turns up

    @staticmethod
    def of(
        item: Input, tasks: Sequence[str], begins_piece: bool, facts: str, **more: Any
    ) -> "Planned":
        stored = item.split, item.name, item.size, item.full_revision
        return Planned(*stored, tasks, begins_piece, facts, item.group, item.share, **more)


def read_plan(context: Context) -> Iterator[Planned]:
    return (Planned(*json.loads(line)) for line in context.lines(PLAN))


class Decided(NamedTuple):
    """What became of one input."""

    entries: Iterable[Entry]  # those of unused documents are read only as they are needed
    result: InputResult


class Outcomes:
    """Decides inputs one after another. It holds the results of the tasks at hand.

    Args:
        load: Gives a task's result, or None if the task is unfinished.
    """

    def __init__(self, context: Context, load: Callable[[str], Result | None]) -> None:
        limits = context.skip_examples, context.max_examples, context.max_sources
        self.splits = {split: SplitRows(split, *limits) for split in context.splits}
        self.tasks: set[str] = set()  # those that were needed
        self.pieces: dict[str, Piece] = {}  # of those tasks, by path
        self._context = context
        self._load = load
        self._unused = UnusedReader(context.out)
        self._read: dict[tuple[str, str], InputResult] = {}  # loaded, but not yet decided
        self._failed: set[str] = set()  # files that are in every split, and are bad
        # The first source with each key.
        self._copies: DiskDict[bytes, _Place] = DiskDict()
        self._same_bytes: DiskDict[bytes, _Place] = DiskDict()

    def remember(self, old: InputResult) -> None:
        """For an append: makes a published input the first of its copies."""
        for source in old.sources:
            if source.examples:
                own = source.split, source.name
                _register(self._same_bytes, [old.same_bytes_key(source)], own)
                _register(self._copies, old.copy_keys(source), own)

    def follow(self, plan: Iterable[Planned]) -> Iterator[Decided | Planned]:
        """As `decide` for each input of the build's plan, knowing what an update keeps."""
        for split, name, key in map(json.loads, self._context.lines(OLD_SOURCES)):
            self._copies.setdefault(_short(key), (split, name))
        kept_tasks = set(self._context.read_json(KEPT_TASKS) or ())
        for planned in plan:
            is_kept = kept_tasks.issuperset(planned.tasks)
            yield from self.decide(planned if is_kept else planned._replace(kept=None))

    def decide(self, planned: Planned) -> Iterator[Decided | Planned]:
        """The input's outcome. While it waits for an unfinished task, it gives the input."""
        key, split = (planned.split, planned.name), self.splits[planned.split]
        if planned.begins_piece:
            split.end_piece()
        if split.is_full:
            self._read.pop(key, None)
            yield Decided([split.not_read(planned.name)], InputResult(*key))
        elif planned.kept:
            found = InputResult.from_json(planned.kept)
            for source in found.sources:
                source.spans = [Span(PUBLISHED, source.first, source.first + source.rows)]
            yield self._decide(planned, found, found.sources)
        else:
            for task in planned.tasks:
                while not self._has_loaded(task):
                    yield planned
                found = self._read[key]
                found.size = planned.size
                if len(planned.tasks) > 1 and self._needs_no_more(planned, found):
                    break
            sources = [s for s in self._read.pop(key).listed_sources() if _is_own(s, planned)]
            yield self._decide(planned, found, sources)

    def _has_loaded(self, task: str) -> bool:
        if task not in self.tasks and (result := self._load(task)):
            self.tasks.add(task)
            self.pieces.update((piece.path, piece) for piece in result.pieces)
            for item in result.inputs:
                if (known := self._read.setdefault((item.split, item.name), item)) is not item:
                    known.add(item)
        return task in self.tasks

    def _needs_no_more(self, planned: Planned, found: InputResult) -> bool:
        """Whether the ranges so far reach the limit. Only a whole file shows a duplicate."""
        own = found.sources[0]
        if (self._context.dedup and not own.documents) or not self._context.has_limit:
            return False
        return self._destination(planned, found, own).is_filled_by(own)

    def _decide(self, planned: Planned, found: InputResult, sources: list[Source]) -> Decided:
        entries, saved, is_whole = list[Iterable[Entry]](), [], True
        in_ranges = len(planned.tasks) > 1 or len(found.digests) > 1
        for source in sources:
            if planned.share and source.name == planned.name and source.failure is not None:
                if planned.name in self._failed:
                    continue
                self._failed.add(planned.name)
            split = self._destination(planned, found, source)
            room = split.room if split.is_filled_by(source) else None
            is_partial = room is not None and (in_ranges or bool(source.unused))
            entry = self._take(planned, found, source, split, in_ranges)
            is_all = source.failure is not None or entry.examples == source.rows
            is_whole &= is_all and entry.outcome != NOT_READ and not is_partial
            source.split, source.first, source.examples = split.split, 0, entry.examples
            if source.documents == MANY and source.failure is None and entry.outcome != NOT_READ:
                unused, is_shared = self._unused.read(source.unused_at), bool(planned.share)
                entries.append(document_entries(source, entry, unused, room, is_shared=is_shared))
            else:
                source.unused = {}
                entries.append([entry])
            source.spans, source.unused_at = [], []  # they point into work files
            saved.append(source)
        is_one = len(saved) == 1 and saved[0].name == planned.name and not planned.share
        result = InputResult(
            saved[0].split if is_one else planned.split,
            planned.name,
            saved,
            found.digests,
            planned.size,
            planned.revision,
            planned.facts,
            planned.group,
            is_whole,
            sidecars=found.sidecars,
        )
        return Decided(chain.from_iterable(entries), result)

    def _destination(self, planned: Planned, found: InputResult, source: Source) -> SplitRows:
        """Under --split, a new source joins its first copy, if the build allows that."""
        if planned.kept:
            return self.splits[source.split]
        if self._context.moves_copies and not planned.is_pinned:
            for key in found.copy_keys(source) if _has_rows(source) else ():
                if copy := self._copies.get(_short(key)):
                    return self.splits[copy[0]]
        return self.splits[planned.split]

    def _take(
        self, planned: Planned, found: InputResult, source: Source, split: SplitRows, ranged: bool
    ) -> Entry:
        context, own = self._context, (split.split, source.name)
        if split.is_full or not (context.compares_inputs and _has_rows(source)):
            return split.take(source, in_ranges=ranged)
        is_compared = len(self.splits) > 1 and not context.assigns_splits
        # Of a file that reaches the limit, some ranges may not have been read.
        is_compared &= not (ranged and split.is_filled_by(source))
        same_bytes = [found.same_bytes_key(source)] if context.dedup or is_compared else []
        copy_keys = found.copy_keys(source) if context.assigns_splits else []
        twin = _first(self._same_bytes, same_bytes, own)
        if twin != own and context.dedup:
            return Entry(*own, DUPLICATE, 0, _reason("the same bytes as", twin, own))
        copy = _register(self._copies, copy_keys, own)
        if copy[0] != split.split and not (planned.is_pinned or planned.kept):
            return Entry(*own, DUPLICATE, 0, _reason("a copy of", copy, own))
        _register(self._same_bytes, same_bytes, own)  # not before, or both twins might be left out
        entry = split.take(source, in_ranges=ranged)
        if entry.outcome == USED and (twin[0] != split.split or copy[0] != split.split):
            split.warnings[_OLD_LEAK if context.assigns_splits else _LEAK] += 1
            other = copy if context.assigns_splits else twin
            return entry._replace(reason=_reason("the same bytes as", other, own))
        if entry.outcome == USED and split.split != planned.split:
            split.noted[_MOVED] += 1
        return entry


class LimitWatcher:
    """Follows the plan as far as the finished tasks reach, to tell which tasks cannot matter."""

    def __init__(self, context: Context) -> None:
        self._outcomes = Outcomes(context, partial(load_result, context.out))
        self._steps = self._outcomes.follow(read_plan(context))

    def is_past_limit(self, task: Task) -> bool:
        split = self._outcomes.splits[task.split]
        while not split.is_full and isinstance(next(self._steps, None), Decided):
            pass
        return split.is_full and task.id not in self._outcomes.tasks


def _is_own(source: Source, planned: Planned) -> bool:
    """A file of records is read for every split, and each takes its share of them."""
    if not planned.share or source.documents:
        return True
    fails_file = source.name == planned.name and source.failure is not None
    return fails_file or Share(*planned.share).holds(source.name)


def _has_rows(source: Source) -> bool:
    return source.failure is None and bool(source.runs)


def _short(key: str) -> bytes:
    return xxhash.xxh3_128_digest(key.encode(errors="surrogatepass"))


def _first(firsts: DiskDict[bytes, _Place], keys: Sequence[str], own: _Place) -> _Place:
    """The first source with any of the keys, which is `own` if there was none before."""
    return next(filter(None, (firsts.get(_short(key)) for key in keys if key)), own)


def _register(firsts: DiskDict[bytes, _Place], keys: Sequence[str], own: _Place) -> _Place:
    """As `_first`, and saves the answer under all the keys."""
    first = _first(firsts, keys, own)
    for key in filter(None, keys):
        firsts.setdefault(_short(key), first)
    return first


def _reason(relation: str, other: _Place, own: _Place) -> str:
    return (
        f"{relation} {other[1]}" if other[0] == own[0] else f"{relation} {other[1]} in {other[0]}"
    )
