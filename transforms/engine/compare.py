"""The pass that finds copies among documents, before any task writes rows.

    tasks | Sign ─by key─▶ Match ─by block─▶ [Link ─▶ FollowLinks] ─▶ Decide ─▶ Conclude

Sign makes records of the documents' digests and MinHash bands. They are grouped by their keys'
first bits, so each Match has a share of the corpus. Matches are grouped by the block of their copy:
a bounded number of a task's documents.

Near copies form clusters. In each round of Link all blocks join theirs side by side, as `clusters`
describes. FollowLinks is one worker, which finishes the few that are still open.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import apache_beam as beam
import numpy as np

from shardmill.checksums import json_line
from transforms.engine import clusters, group_files, matching, signatures, verdicts
from transforms.engine.context import KEPT_TASKS, Context
from transforms.engine.group_files import Place, read, read_chunks, reduce, write, write_groups
from transforms.engine.matching import MATCH
from transforms.engine.outcomes import read_plan
from transforms.engine.result import InputResult
from transforms.engine.sign import DONE, TASKS_TO_SIGN, Sign, save_tasks
from transforms.engine.stages import Keyed, keyed, read_tasks, spread_work
from transforms.engine.verdicts import Comparison
from transforms.inputs.archive_names import COMPRESSED
from transforms.inputs.input import Input
from transforms.read.reader import Reader
from transforms.spill import sort
from transforms.step import Step
from transforms.steps.text.ngrams import mix

_GROUP_INPUT_BYTES = 32 << 20  # for each group of keys; 16 times as many without MinHash
# By the number of key bits that choose a group: the most input, in units of the above. The groups
# of a large corpus are larger, since each file of records gives the GroupByKey a place per group.
_GROUP_BITS = {0: 1, 2: 4, 4: 16, 6: 64, 8: 1 << 15, 10: 1 << 17}
_MAX_GROUP_BITS = 12
_LINK_ROUNDS = 3  # each leaves about a quarter of the links open
_SHOWN = 8  # about how many pairs the report gets
_OPEN = -1  # the key of what goes to FollowLinks

_Group = tuple[int, Iterable[Any]]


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
    save_tasks(context, inputs, old)
    bits = _group_bits(inputs, signatures.text_bytes(old, comparison.near), comparison)
    sign = Sign(context, comparison, reader, steps[: comparison.place], bits, len(old))
    by_block = (
        spread_work(begin, done, context, TASKS_TO_SIGN, "TasksToCompare")
        | "Sign" >> keyed(beam.ParDo(sign), reads=True)
        | "GroupByDigest" >> beam.GroupByKey()
        | "Match" >> keyed(beam.FlatMap(_match, context, comparison, bits), reads=True)
        | "GroupByBlock" >> beam.GroupByKey()
    )
    if comparison.near:
        for number in range(1, _LINK_ROUNDS + 1):
            link = beam.FlatMap(_link, context, number)
            by_block = (
                by_block
                | f"Link{number}" >> keyed(link, reads=True)
                | f"GroupLinks{number}" >> beam.GroupByKey()
            )
        by_block = (
            by_block
            | "FollowLinks" >> keyed(beam.FlatMap(_follow_links, context), reads=True)
            | "GroupClusters" >> beam.GroupByKey()
        )
    return (
        by_block
        | "Decide" >> keyed(beam.FlatMap(_decide, context), reads=True)
        | "GatherVerdicts" >> beam.GroupByKey()
        | "Conclude" >> keyed(beam.FlatMap(_conclude, context, comparison))
    )


def _group_bits(items: Iterable[Input], old_bytes: int, comparison: Comparison) -> int:
    """How many of a key's first bits choose its group.

    It changes seldom as a corpus grows. The groups decide which pairs the report shows, which is
    part of the verdicts, and an update reruns each task whose verdicts have changed.
    """
    packed = (*COMPRESSED, ".parquet")
    files = groupby(sort((item.name, item.size) for item in items))  # one may be in every split
    size = sum(each * (4 if name.endswith(packed) else 1) for (name, each), _ in files)
    groups = (size + old_bytes) / (_GROUP_INPUT_BYTES * (1 if comparison.near else 16))
    return next((bits for bits, most in _GROUP_BITS.items() if groups <= most), _MAX_GROUP_BITS)


def _match(group: _Group, context: Context, comparison: Comparison, bits: int) -> Iterator[Keyed]:
    """Gives each block the places of its matches, and the pairs that the report shows."""
    if group[0] == DONE:
        yield 0, ("done", None)
        return
    shown = np.zeros(0, MATCH)

    def all_matches() -> Iterator[np.ndarray]:
        nonlocal shown
        for matches in _matches(context, list(group[1]), comparison.near):
            is_new = matches["copy"]["block"] != matching.OLD_BLOCK
            if comparison.across_splits:
                is_new &= matches["copy"]["split"] != matches["original"]["split"]
            yield (matches := matches[is_new])
            has_text = matches["original"]["block"] != matching.OLD_BLOCK
            shown = _to_show(np.concatenate([shown, matches[has_text]]), group[0])

    for block, place in write_groups(context, all_matches(), _block_of_copy):
        yield block, ("matches", place)
    for pair in shown[: 0 if comparison.only_warns else max(_SHOWN >> bits, 1)]:
        copy = pair["copy"].item()[:2]
        for order, number, block, _ in (pair["copy"].item(), pair["original"].item()):
            yield block, ("shown", ((order, number), copy))


def _to_show(matches: np.ndarray, group: int) -> np.ndarray:
    """A few for the report, near copies first.

    Near copies meet in many groups, so each group shuffles them in its own way.
    """
    matches = matching.best_matches(matches)
    places = mix(matches["copy"]["number"].astype(np.uint64) + np.uint64(group << 32))
    return matches.take(np.lexsort((places, matches["similarity"] == matching.EXACT))[:_SHOWN])


def _matches(context: Context, places: list[Place], near: float | None) -> Iterator[np.ndarray]:
    """The matches in one group of keys. Memory holds one record per key and distinct text."""
    kind = matching.record_type(near)
    if group_files.size(places) <= group_files.FILE_BYTES:
        records = read(context, places, kind)
        yield from matching.find_matches(matching.first_copies(records), [records], near)
        return
    count = 2 * group_files.size(places) // group_files.FILE_BYTES
    chunks = read_chunks(context, places, kind)
    subgroups = _by_key(write_groups(context, chunks, lambda records: records["key"] % count))
    for _, own in sorted(subgroups.items()):
        firsts = reduce(matching.first_copies, read_chunks(context, own, kind), kind)
        yield from matching.find_matches(firsts, read_chunks(context, own, kind), near)
    group_files.remove(context, chain.from_iterable(subgroups.values()))


def _block_of_copy(matches: np.ndarray) -> np.ndarray:
    return np.asarray(matches["copy"]["block"])


def _by_key(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    """The values under each key. A key without any has an empty list."""
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(value)
    return values


def _link(group: _Group, context: Context, round_number: int) -> Iterator[Keyed]:
    """Joins a block's clusters. The last round's stars and links all go to FollowLinks."""
    block, given = group[0], _by_key(group[1])
    stars = given.pop("stars", [])
    new = given["matches"] if round_number == 1 else given.pop("links", [])
    for kind, values in given.items():
        yield from ((block, (kind, value)) for value in values)
    is_last = round_number == _LINK_ROUNDS
    if new:
        chunks = read_chunks(context, stars + new, MATCH)
        near = (matches[matches["similarity"] != matching.EXACT] for matches in chunks)
        own, links = clusters.divide(reduce(clusters.contract, near, MATCH), block)
        stars = write(context, own)
        if is_last:
            yield from ((_OPEN, ("links", place)) for place in write(context, links))
        else:
            places = write_groups(context, [links], _block_of_copy)
            yield from ((other, ("links", place)) for other, place in places)
    for place in stars:
        yield (_OPEN, ("stars", (block, place))) if is_last else (block, ("stars", place))


def _follow_links(group: _Group, context: Context) -> Iterator[Keyed]:
    if group[0] != _OPEN:
        yield from ((group[0], value) for value in group[1])
        return
    given = _by_key(group[1])
    stars = _by_key(given["stars"])
    clusters.follow_links(
        read(context, given["links"], MATCH),
        load=lambda block: read(context, stars[block], MATCH),
        save=lambda block, own: stars.update({block: write(context, own)}),
    )
    yield from ((block, ("stars", place)) for block, places in stars.items() for place in places)


def _decide(group: _Group, context: Context) -> Iterator[Keyed]:
    block, given = group[0], _by_key(group[1])
    stars = read(context, given["stars"], MATCH)
    matches = reduce(matching.best_matches, read_chunks(context, given["matches"], MATCH), MATCH)
    # A document's own match, if it has one, comes later and replaces its cluster's.
    pairs = np.concatenate([stars, matches])
    yield 0, (block, verdicts.save_block(context, pairs, given["shown"]))


def _conclude(group: _Group, context: Context, comparison: Comparison) -> Iterator[Keyed]:
    """Gives each task its verdicts. Lists those whose published rows an update keeps."""
    blocks = _by_key((matching.task_of(block), name) for block, name in sorted(group[1]) if name)
    tasks = {task.id: blocks[number] for number, task in enumerate(read_tasks(context))}
    verdicts.assign(context.out, tasks)
    kept: set[str] = set()
    for planned in read_plan(context):
        if planned.kept:
            old = InputResult.from_json(planned.kept).sources[0]
            if old.verdicts == "".join(verdicts.digest(tasks[task]) for task in planned.tasks):
                kept.update(planned.tasks)
    if comparison.is_saved:
        sections = signatures.published_sections(context) if context.appends else []
        signatures.join_sections(context, len(tasks), sections)
    context.run.write(KEPT_TASKS, json_line(sorted(kept)))
    yield 0, None
