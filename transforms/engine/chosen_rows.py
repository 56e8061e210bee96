"""The first half of Layout: which rows each split gets, and the ledger's entries that say why."""

import json
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import islice
from typing import TypeVar

from shardmill.errors import UsageError
from shardmill.ledger import BAD, IGNORED, parse_entry
from shardmill.storage.buckets import in_bucket
from transforms.engine.context import UNREAD, Context, damaged
from transforms.engine.ledger_parts import load_part
from transforms.engine.outcomes import Outcomes, Planned, read_plan
from transforms.engine.pieces import Piece
from transforms.engine.published import Published
from transforms.engine.records import Records
from transforms.engine.result import InputResult, Result, load_result, result_path
from transforms.engine.split_rows import SplitRows

T = TypeVar("T")


def follow_plan(
    records: Records, published: Published | None, with_copies: Set[str], context: Context
) -> tuple[dict[str, SplitRows], dict[str, Piece]]:
    """Joins the tasks' parts of the ledger, and decides the other inputs in their turn.

    `with_copies` are the tasks whose parts cannot be used. Returns the splits and the pieces.
    """
    # A copy that moves to another split lands among the rows of any task there.
    has_parts = not (context.moves_copies and any(with_copies))

    def in_part(planned: Planned) -> bool:
        return has_parts and planned.in_ledger_part and planned.tasks[0] not in with_copies

    get_part = _ahead(partial(load_part, context), in_part, context)
    get_result = _ahead(partial(load_result, context.out), lambda p: not in_part(p), context)
    outcomes = Outcomes(context, get_result)

    def undecided() -> Iterator[Planned]:
        lines: dict[str, Iterator[bytes]] = {}  # of the part at hand in each split
        for planned in read_plan(context):
            if not in_part(planned):
                yield planned
                continue
            if planned.begins_piece:
                part = get_part(planned.tasks[0])
                outcomes.pieces.update((piece.path, piece) for piece in part.pieces)
                outcomes.splits[planned.split].take_all(part.rows)
                records.tally.add_all(part.tally)
                while some := b"".join(islice(part.entries, 4096)):
                    records.add_entries(planned.split, some)
                lines[planned.split] = iter(part.results)
            records.add_result(next(lines[planned.split]))

    if published and context.compares_inputs:
        for old in published.possible_copies():
            outcomes.remember(old)
    for step in outcomes.follow(undecided()):
        if isinstance(step, Planned):
            task = next(task for task in step.tasks if task not in outcomes.tasks)
            raise damaged(context.out.locate(result_path(task)))
        records.add(*step)
    for entry in map(parse_entry, context.lines(UNREAD)):
        result = InputResult(entry.split, entry.source, skipped=entry.outcome)
        records.add([entry], None if entry.outcome == IGNORED else result)
    return outcomes.splits, outcomes.pieces


def _ahead(
    load: Callable[[str], T], is_wanted: Callable[[Planned], bool], context: Context
) -> Callable[[str], T]:
    """`load`, but from a bucket it fetches tasks ahead. Without a limit, nearly all are needed."""
    if context.has_limit or not in_bucket(context.out.url):
        return load
    tasks = dict.fromkeys(task for p in read_plan(context) if is_wanted(p) for task in p.tasks)
    ahead = zip(tasks, context.out.map(load, tasks), strict=True)
    return lambda task: next((found for own, found in ahead if own == task), None) or load(task)


def take_all(
    batch_results: Iterable[bytes], records: Records, context: Context
) -> tuple[dict[str, SplitRows], dict[str, Piece]]:
    """Without a plan, the batches are put in the order of their first rows."""
    pieces: dict[str, Piece] = {}
    inputs: dict[tuple[str, str], InputResult] = {}
    for data in sorted(batch_results, key=_first_row):
        result = Result.decode(data.splitlines(keepends=True)[1:])
        pieces.update((piece.path, piece) for piece in result.pieces)
        for item in result.inputs:
            if (known := inputs.setdefault((item.split, item.name), item)) is not item:
                known.add(item)
    chosen: dict[str, SplitRows] = {}
    limits = context.skip_examples, context.max_examples, context.max_sources
    for (name, file), item in sorted(inputs.items()):
        split = chosen.get(name) or chosen.setdefault(name, SplitRows(name, *limits))
        entries = list(map(split.take, item.listed_sources()))
        records.add(entries, None)
        if entries[0].outcome == BAD and len({d[2] for d in item.digests if d[0] == 0}) > 1:
            raise UsageError(
                f"two readers each have a {file}, and one of them is bad: "
                f"{entries[0].reason}. Give both INPUTs to one reader, which tells them apart."
            )
    rank = {path: number for number, path in enumerate(pieces)}
    for split in chosen.values():  # sources may be interleaved, and each piece should be read once
        split.spans.sort(key=lambda span: (rank[span.file], span.start))
    return chosen, pieces


def _first_row(batch_result: bytes) -> tuple[str, int, int]:
    source, offset = json.loads(batch_result.partition(b"\n")[0])
    file, _, record = source.rpartition("#")
    return (file, int(record), offset) if record.isdecimal() else (source, -1, offset)
