"""The pass that finds copies among documents, before any task writes rows.

    tasks | Sign ─by key─▶ Match ─by task─▶ [Link ─▶ FollowLinks] ─▶ Decide ─▶ Conclude

Sign reads a task and makes records of its documents' digests and MinHash bands. They are grouped
by their keys' first bits, so each Match holds a bounded share of the corpus. The records are in
work files, and the GroupByKeys carry their places, since a local runner groups in memory.

Near copies form clusters. In each round of Link all tasks join theirs side by side, as `clusters`
describes. FollowLinks is one worker, which finishes the few that are still open.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, chain, groupby, pairwise
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import apache_beam as beam
import numpy as np

from shardmill.checksums import json_line
from shardmill.errors import UsageError
from shardmill.rows import runs
from transforms.batch import WHOLE_FILE, Failure
from transforms.decode.documents import COMPRESSED
from transforms.engine import clusters, matching, signatures
from transforms.engine.context import COMPARED, KEPT_TASKS, Context, damaged
from transforms.engine.outcomes import read_plan
from transforms.engine.positions import Positions
from transforms.engine.result import InputResult
from transforms.engine.stages import Keyed, Line, keyed, read_tasks, save_work, spread_work
from transforms.engine.task import task_batches, without_inputs
from transforms.engine.verdicts import Comparison, Verdicts
from transforms.inputs.input import Input, Task
from transforms.inputs.splits import split_rank
from transforms.read.reader import Reader
from transforms.spill import DiskDict, sort
from transforms.step import Step

_TASKS, _NAMES, _RECORDS = "compare/tasks.jsonl", "compare/names.jsonl", "compare/records"
_FILE_BYTES = 24 << 20  # of records, held before they are written
_MATCH_BYTES = 48 << 20  # of records, compared at a time
_SIGNED_ROWS = 2048  # at a time
_MAX_GROUP_BITS = 12
_GROUP_INPUT_BYTES = 32 << 20  # for each group of keys; 16 times as many without MinHash
_LINK_ROUNDS = 3  # each leaves about a quarter of the links open
_SHOWN = 8  # about how many pairs the report gets
_RANK_SHIFT = 60  # in `order`: the split's rank, above the position of the file's line of _NAMES
_REREAD = (1 << _RANK_SHIFT) - 1  # the order of a published file that an append reads again

_Orders = DiskDict[tuple[str, str], int]


def compare(
    begin: beam.pvalue.PBegin,
    done: beam.PCollection | None,
    context: Context,
    comparison: Comparison,
    work: tuple[Reader, Sequence[Step], Sequence[Input]],
) -> beam.PCollection:
    """Begins after `done`, and gives one element once every task's verdicts are saved."""
    reader, steps, inputs = work
    old = signatures.published_sections(context) if comparison.is_saved and context.appends else []
    orders, old_orders = _save_names(context, inputs, old)
    lines = (
        [number, task, [orders[part.input.split, part.input.name] for part in task.parts]]
        for number, task in enumerate(read_tasks(context))
    )
    old_lines = ([matching.OLD_TASK, s, [old_orders[s.split, n] for n in s.files]] for s in old)
    save_work(context, _TASKS, enumerate(map(json_line, chain(lines, old_lines))))
    bits = _group_bits(inputs, signatures.text_bytes(old, comparison.near), comparison)
    sign = Sign(context, comparison, reader, steps[: comparison.place], bits, len(old))
    by_task = (
        spread_work(begin, done, context, _TASKS, "TasksToCompare")
        | "Sign" >> keyed(beam.ParDo(sign), reads=True)
        | "GroupByDigest" >> beam.GroupByKey()
        | "Match" >> keyed(beam.FlatMap(_match, context, comparison, bits), reads=True)
        | "GroupByTask" >> beam.GroupByKey()
    )
    if comparison.near:
        for number in range(1, _LINK_ROUNDS + 1):
            link = beam.FlatMap(_link, context, is_last=number == _LINK_ROUNDS)
            by_task = (
                by_task
                | f"Link{number}" >> keyed(link, reads=True)
                | f"GroupLinks{number}" >> beam.GroupByKey()
            )
        by_task = (
            by_task
            | "FollowLinks" >> keyed(beam.FlatMap(_follow_links, context), reads=True)
            | "GroupClusters" >> beam.GroupByKey()
        )
    return (
        by_task
        | "Decide" >> keyed(beam.FlatMap(_decide, context, comparison), reads=True)
        | "GatherVerdicts" >> beam.GroupByKey()
        | "Conclude" >> keyed(beam.FlatMap(_conclude, context, comparison))
    )


def _save_names(
    context: Context, new: Iterable[Input], old: Sequence[signatures.Section]
) -> tuple[_Orders, _Orders]:
    """The `order` of each new (split, name), and of each published one. The published lead."""
    orders, old_orders = _Orders(), _Orders()
    published = sort((s.build, split_rank(s.split), s.split, name) for s in old for name in s.files)
    files = chain(
        ((old_orders, split, name, 0) for _, _, split, name in published),
        ((orders, split, name, 1 + split_rank(split)) for split, name in sort(i[:2] for i in new)),
    )

    def lines() -> Iterator[bytes]:
        at = 0
        for own, split, name, rank in files:
            own[split, name] = rank << _RANK_SHIFT | at
            if rank and (split, name) in old_orders:  # a fixed file is no copy of its old self
                old_orders[split, name] = _REREAD
            yield (line := json_line([split, name]))
            at += len(line)

    context.run.write(_NAMES, lines())
    return orders, old_orders


def _group_bits(items: Iterable[Input], old_bytes: int, comparison: Comparison) -> int:
    """It moves in coarse steps, since it decides which pairs are shown, and so what is kept."""
    packed = (*COMPRESSED, ".parquet")
    files = groupby(sort((item.name, item.size) for item in items))  # one may be in every split
    size = sum(each * (4 if name.endswith(packed) else 1) for (name, each), _ in files)
    bits, each = 0, _GROUP_INPUT_BYTES * (1 if comparison.near else 16)
    while size + old_bytes > each << bits and bits < _MAX_GROUP_BITS:
        bits += 2
    return bits


class Sign(beam.DoFn):
    """Writes the records of a task's documents, and gives their places by group of keys."""

    def __init__(
        self,
        context: Context,
        comparison: Comparison,
        reader: Reader,
        steps: Sequence[Step],
        bits: int,
        build: int,
    ) -> None:
        self._build = build  # as in `Section`
        self._context, self._near, self._steps, self._bits = context, comparison.near, steps, bits
        self._positions, self._is_saved = Positions(context, reader), comparison.is_saved

    def process(self, place: Line) -> Iterator[Keyed]:
        for line in self._context.run.read_range(_TASKS, *place).splitlines():
            number, document, orders = json.loads(line)
            if number == matching.OLD_TASK:
                yield from self._published(signatures.Section(*document), orders)
                continue
            task, failed = Task.from_json(document), dict[str, str]()
            places = list(self._sign(task, number, orders, failed))
            # A file that fails late gives no rows, so none of its documents may be the one kept.
            if (again := without_inputs(task, failed)) != task:
                places = list(self._sign(again, number, orders, {}))
            self._context.run.write(f"{COMPARED}/{task.id}", b"")
            yield from places
            yield -1, (number, task.id)  # so that a task without copies is decided too

    def _published(self, section: signatures.Section, orders: list[int]) -> Iterator[Keyed]:
        split, held = list(self._context.splits).index(section.split), []
        for records in signatures.unpack(self._context.out, section, self._near, orders, split):
            held.append(records[records["document"]["order"] != _REREAD])
            if sum(each.nbytes for each in held) >= _FILE_BYTES:
                yield from self._write(held)
        if held:
            yield from self._write(held)

    def _sign(
        self, task: Task, number: int, orders: list[int], failed: dict[str, str]
    ) -> Iterator[Keyed]:
        with SpooledTemporaryFile(_FILE_BYTES) as saved:
            yield from self._sign_into(saved, task, number, orders, failed)
            if self._is_saved:
                files = list(dict.fromkeys(part.input.name for part in task.parts))
                about = self._build, task.split, files
                signatures.save_section(self._context, number, about, saved)

    def _sign_into(
        self, saved: IO[bytes], task: Task, number: int, orders: list[int], failed: dict[str, str]
    ) -> Iterator[Keyed]:
        order_of = dict(zip((part.input.name for part in task.parts), orders, strict=True))
        split = list(self._context.splits).index(task.split)
        held: list[np.ndarray] = []
        last = None
        for batch in task_batches(task, self._positions.reader_for(task), self._steps):
            failures = {n.source: n.reason for n in batch.notes if isinstance(n, Failure)}
            failed.update((name, why) for name, why in failures.items() if name in order_of)
            rows, documents = [], []
            for row, source in enumerate(batch.source.tolist()):
                if source == last:
                    raise UsageError(
                        f"documents are compared whole, but a step has cut up {source}"
                    )
                file, _, n = (
                    (source, "", WHOLE_FILE) if source in order_of else source.rpartition("#")
                )
                if (last := source) not in failures:
                    rows.append(row)
                    documents.append((order_of[file], int(n), number, split))
            for at in range(0, len(rows), _SIGNED_ROWS):
                texts = np.asarray(batch.columns["text"])[rows[at : at + _SIGNED_ROWS]]
                some = np.array(documents[at : at + _SIGNED_ROWS], matching.DOCUMENT)
                held.append(matching.make_records(texts, some, self._near))
                if self._is_saved:
                    saved.write(signatures.pack(held[-1], len(some), self._near, orders).tobytes())
                if sum(records.nbytes for records in held) >= _FILE_BYTES:
                    yield from self._write(held)
        if held:
            yield from self._write(held)

    def _write(self, held: list[np.ndarray]) -> Iterator[Keyed]:
        records = np.concatenate(held)
        held.clear()
        return _write_groups(self._context, records, records["key"] >> 1 >> (63 - self._bits))


def _write_groups(context: Context, items: np.ndarray, groups: np.ndarray) -> Iterator[Keyed]:
    """Writes the items by group, and gives each group's place."""
    order = np.argsort(groups, kind="stable")
    path, groups, size = f"{_RECORDS}/{uuid.uuid4().hex}", groups[order], items.itemsize
    context.run.write(path, [items[order].view(np.uint8).data])
    for start, stop in runs(groups):
        yield int(groups[start]), (path, start * size, stop * size)


def _read(context: Context, places: Sequence[Sequence[Any]], dtype: np.dtype) -> np.ndarray:
    data = bytearray(sum(stop - start for _, start, stop in places))
    edges = pairwise(accumulate((stop - start for _, start, stop in places), initial=0))
    blocks = context.run.map(lambda place: context.run.read_range(*place), places)
    for (start, stop), place, block in zip(edges, places, blocks, strict=True):
        if len(block) != stop - start:
            raise damaged(context.run.locate(place[0]))
        data[start:stop] = block
    return np.frombuffer(data, dtype)


def _match(
    group: tuple[int, Iterable[Any]], context: Context, comparison: Comparison, bits: int
) -> Iterator[Keyed]:
    """Gives each task its id, the places of its copies, and the pairs that are shown."""
    key, values = group
    if key < 0:
        yield from ((number, ("id", task)) for number, task in values)
        return
    kind, shown = matching.record_type(comparison.near), np.zeros(0, matching.MATCH)
    for places in _subgroups(context, list(values), kind):
        matches = matching.find_matches(
            _read(context, places, kind), comparison.near, across_splits=comparison.across_splits
        )
        matches = matches[matches["copy"]["task"] != matching.OLD_TASK]
        if not len(matches):
            continue
        for task, place in _write_groups(context, matches, matches["copy"]["task"]):
            yield task, ("copies", place)
        shown = matching.best_matches(np.concatenate([shown, matches]))
        shown = shown[shown["original"]["task"] != matching.OLD_TASK]  # whose text is not at hand
        # Near copies show more than exact ones do.
        shown = shown[np.argsort(shown["similarity"] == matching.EXACT, kind="stable")][:_SHOWN]
    for pair in shown[: 0 if comparison.only_warns else max(_SHOWN >> bits, 1)]:
        copy = pair["copy"].item()[:2]
        for document in (pair["copy"].item(), pair["original"].item()):
            yield document[2], ("shown", (document[:2], copy))


def _subgroups(context: Context, places: list[Any], kind: np.dtype) -> list[list[Any]]:
    """Cuts a group of keys again if it is too large to hold, as short documents make it."""
    sizes = np.array([stop - start for _, start, stop in places])
    if (count := -(-int(sizes.sum()) // _MATCH_BYTES)) <= 1:
        return [places]
    subgroups = defaultdict(list)
    for start, stop in runs(sizes.cumsum() // _FILE_BYTES):
        records = _read(context, places[start:stop], kind)
        for number, place in _write_groups(context, records, records["key"] % count):
            subgroups[number].append(place)
    return [subgroups[number] for number in sorted(subgroups)]


def _by_kind(values: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    given = defaultdict(list)
    for kind, value in values:
        given[kind].append(value)
    return given


def _link(group: tuple[int, Iterable[Any]], context: Context, is_last: bool) -> Iterator[Keyed]:
    """Joins a task's clusters. The last round's stars and links all go to FollowLinks."""
    task, given = group[0], _by_kind(group[1])
    stars, new = given.pop("stars", []), given.pop("links", [])
    for kind, values in given.items():
        yield from ((task, (kind, value)) for value in values)
    if new := new if stars else given["copies"] + new:
        own, links = clusters.contract(_read(context, stars + new, matching.MATCH), task)
        stars = _write_matches(context, own)
        if is_last:
            yield from ((-1, ("links", place)) for place in _write_matches(context, links))
        elif len(links):
            places = _write_groups(context, links, links["copy"]["task"])
            yield from ((other, ("links", place)) for other, place in places)
    for place in stars:
        yield (-1, ("stars", (task, place))) if is_last else (task, ("stars", place))


def _follow_links(group: tuple[int, Iterable[Any]], context: Context) -> Iterator[Keyed]:
    if group[0] >= 0:
        yield from ((group[0], value) for value in group[1])
        return
    given = _by_kind(group[1])
    stars = {task: [place] for task, place in given["stars"]}
    clusters.follow_links(
        _read(context, given["links"], matching.MATCH),
        load=lambda task: _read(context, stars.get(task, []), matching.MATCH),
        save=lambda task, own: stars.update({task: _write_matches(context, own)}),
    )
    yield from ((task, ("stars", place)) for task, places in stars.items() for place in places)


def _write_matches(context: Context, matches: np.ndarray) -> list[Any]:
    """Gives their place in a list, which is empty if there are none."""
    groups = np.zeros(len(matches), int)
    return [place for _, place in _write_groups(context, matches, groups)] if len(matches) else []


def _decide(
    group: tuple[int, Iterable[Any]], context: Context, comparison: Comparison
) -> Iterator[Keyed]:
    given = _by_kind(group[1])
    file_at = cache(partial(_file_at, context))

    def source(order: int, number: int) -> str:
        name: str = file_at(order)[1]
        return name if number == WHOLE_FILE else f"{name}#{number}"

    copies, shown = {}, defaultdict(set)
    matches = matching.best_matches(_read(context, given["copies"], matching.MATCH))
    stars = _read(context, given["stars"], matching.MATCH)
    # A document's own match, if it has one, comes later and replaces its cluster's.
    for copy, original, similarity in chain(stars.tolist(), matches.tolist()):
        if similarity == matching.EXACT:
            reason = "the same text as"
        elif similarity:
            reason = f"about {min(similarity, 0.99):.0%} the same as"
        else:
            reason = "in one cluster of near copies with"
        where = "" if copy[3] == original[3] else f" in {file_at(original[0])[0]}"
        copies[source(*copy[:2])] = f"{reason} {source(*original[:2])}{where}"
    for document, copy in given["shown"]:
        shown[source(*document)].add(source(*copy))
    task, verdicts = given["id"][0], Verdicts(copies, {n: sorted(s) for n, s in shown.items()})
    yield 0, (task, verdicts.save(context.out, task))


def _file_at(context: Context, order: int) -> list[str]:
    """The split and the name."""
    start, size = order % (1 << _RANK_SHIFT), 512
    while b"\n" not in (data := context.run.read_range(_NAMES, start, start + size)):
        if len(data) < size:
            raise damaged(context.run.locate(_NAMES))
        size *= 8
    names: list[str] = json.loads(data.partition(b"\n")[0])
    return names


def _conclude(
    group: tuple[int, Iterable[tuple[str, str]]], context: Context, comparison: Comparison
) -> Iterator[Keyed]:
    """Lists the tasks whose published rows an update keeps, as their verdicts are the old ones."""
    digests, kept = dict(group[1]), list[str]()
    for planned in read_plan(context):
        if planned.kept:
            old = InputResult.from_json(planned.kept).sources[0]
            if old.verdicts == "".join(digests[task] for task in planned.tasks):
                kept += planned.tasks
    if comparison.is_saved:
        sections = signatures.published_sections(context) if context.appends else []
        signatures.join_sections(context, len(digests), sections)
    context.run.write(KEPT_TASKS, json_line(sorted(set(kept))))
    yield 0, None
