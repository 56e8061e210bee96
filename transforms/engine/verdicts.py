"""What the comparison of documents has decided for one task, and how the task obeys it.

Each block of documents has a file of verdicts, named by its hash. A task has a list of those.
"""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardmill.checksums import json_line
from shardmill.ledger import DUPLICATE
from shardmill.manifest import fingerprint
from shardmill.storage import Folder
from transforms.batch import WHOLE_FILE, Batch, Drop, Note, Remark
from transforms.engine.context import TASKS, Context, damaged
from transforms.engine.file_order import file_at
from transforms.engine.matching import EXACT
from transforms.engine.result import result_path

_BLOCKS = "compare/verdicts"
_LEAK = "documents have the same text as one in another split (--dedup leaves them out)"
_EXCERPT = 400  # characters


class Comparison(NamedTuple):
    """How a build compares its documents."""

    place: int  # the number of steps that come before
    near: float | None = None  # the least similarity of near copies
    across_splits: bool = False  # whether copies within a split do not matter
    only_warns: bool = False

    @property
    def is_saved(self) -> bool:
        """Whether the dataset keeps the documents' signatures, for an append."""
        return not self.only_warns


class _Block(NamedTuple):
    copies: dict[str, str]  # the reason, by source
    firsts: dict[str, int]  # the least number among those, by file
    shown: dict[str, list[str]]  # by source, the copies for which the report shows it


def file_and_number(source: str, files: Container[str]) -> tuple[str, int]:
    """Parses a document's `path#N`. A source that is among `files` is a whole file."""
    file, _, number = source.rpartition("#")
    if source in files or not number.isdecimal():
        return source, WHOLE_FILE
    return file, int(number)


def save_block(context: Context, matches: np.ndarray, shown: Iterable[Any]) -> str:
    """Saves the verdicts on one block, and returns their name. That is empty if there are none.

    Args:
        matches: For each copy, the last one counts.
        shown: Pairs of a document and a copy, each as its order and number.
    """
    file = cache(partial(file_at, context))

    def source(order: int, number: int) -> str:
        name: str = file(order)[1]
        return name if number == WHOLE_FILE else f"{name}#{number}"

    block = _Block({}, {}, {})
    for copy, original, similarity in (match.item() for match in matches):
        if similarity == EXACT:
            reason = "the same text as"
        elif similarity:
            reason = f"about {min(similarity, 0.99):.0%} the same as"
        else:
            reason = "in one cluster of near copies with"
        (order, number, _, split), (match_order, match_number, _, match_split) = copy, original
        where = "" if split == match_split else f" in {file(match_order)[0]}"
        block.copies[source(order, number)] = f"{reason} {source(match_order, match_number)}{where}"
        name = file(order)[1]
        block.firsts[name] = min(block.firsts.get(name, number), number)
    for document, copy in sorted({(source(*a), source(*b)) for a, b in shown}):
        block.shown.setdefault(document, []).append(copy)
    if not any(block):
        return ""
    data = json.dumps(block, sort_keys=True).encode()
    name = xxhash.xxh3_128_hexdigest(data)
    context.run.write(f"{_BLOCKS}/{name}", data)
    return name


def assign(out: Folder, tasks: Mapping[str, Sequence[str]]) -> None:
    """Gives each task the names of its blocks. First removes each result that obeyed others."""
    lists = {task: json_line(blocks) if blocks else b"" for task, blocks in tasks.items()}
    saved = zip(lists, out.map(out.read, map(_path, lists)), strict=True)
    if changed := [task for task, old in saved if (old or b"") != lists[task]]:
        out.remove_files(map(result_path, changed))
        out.sync([TASKS])
        list(out.map(lambda task: out.write(_path(task), lists[task]), changed))


def digest(blocks: Sequence[str]) -> str:
    """A hash of a task's verdicts. It is empty if there are none, as without a comparison."""
    return fingerprint(blocks) if blocks else ""


class Verdicts:
    """The verdicts on one task's documents, with one block in memory at a time."""

    def __init__(self, context: Context, task: str) -> None:
        names = json.loads(context.out.read(_path(task)) or b"[]")
        self.digest = digest(names)
        self._load = lru_cache(1)(partial(_load_block, context))
        self._shown: dict[str, list[str]] = {}
        # By file: the number of its first copy in each block, and the names of those blocks.
        self._firsts: dict[str, list[int]] = defaultdict(list)
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            block = self._load(name)
            self._shown |= block.shown
            for file, first in block.firsts.items():
                self._firsts[file].append(first)
                self._names[file].append(name)

    def obey(
        self, batches: Iterable[Batch], comparison: Comparison, excerpts: list[list[Any]]
    ) -> Iterator[Batch]:
        """Leaves out the copies, and adds [copy, source, text] to `excerpts` for those shown."""
        for batch in batches:
            notes: list[Note] = []
            is_kept = np.ones(len(batch), bool)
            for row, source in enumerate(batch.source.tolist()):
                if reason := self._reason(source):
                    is_kept[row] = comparison.only_warns
                    leak = Remark(source, _LEAK, 1, is_warning=True)
                    notes.append(leak if is_kept[row] else Drop(source, reason, 0, DUPLICATE))
                for copy in self._shown.get(source, ()):
                    if copy == source or not reason:  # the original must be one that is kept
                        excerpts.append([copy, source, batch.columns["text"][row][:_EXCERPT]])
            rows = batch.take(is_kept) if notes else batch
            yield replace(
                batch,
                columns=rows.columns if len(rows) else {},
                source=rows.source,
                offset=rows.offset,
                notes=(*batch.notes, *notes),
            )

    def _reason(self, source: str) -> str | None:
        file, number = file_and_number(source, self._firsts)
        after = bisect_right(self._firsts.get(file, ()), number)
        return self._load(self._names[file][after - 1]).copies.get(source) if after else None


def _load_block(context: Context, name: str) -> _Block:
    path = f"{_BLOCKS}/{name}"
    if xxhash.xxh3_128_hexdigest(data := context.run.read(path) or b"") != name:
        raise damaged(context.run.locate(path))
    return _Block(*json.loads(data))


def _path(task: str) -> str:
    return f"{TASKS}/{task}.verdicts"
