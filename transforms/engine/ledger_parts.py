"""The parts of the ledger that tasks write, so that Layout only has to join them.

A task decides its inputs as if there were no others. That is right unless another task has a copy
of one of them, which a GroupByKey on their digests shows. Layout decides such a task anew.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardmill.checksums import checked_lines, json_line, with_checksum_line
from shardmill.formats import Damaged
from transforms.engine.context import LEDGER_PARTS, Context, damaged
from transforms.engine.outcomes import Decided, Outcomes, Planned
from transforms.engine.pieces import Piece
from transforms.engine.records import Records
from transforms.engine.result import Result, facts_id
from transforms.inputs.input import Task

_INPUTS_PER_KEY = 1_000_000
_ID_BYTES = 32
_BLOCK_BYTES = 4 << 20


class LedgerPart(NamedTuple):
    """What became of one task's inputs."""

    pieces: list[Piece]
    rows: Any  # as `SplitRows.to_json` gives them
    tally: Any  # likewise, the `vars` of a `Tally`
    results: list[bytes]  # a line of the input results for each input
    entries: Iterator[bytes]  # lines of the ledger, of which documents may give any number


def writes_part(task: Task, context: Context) -> bool:
    """Whether the task writes one. It cannot if it has only a range or a share of an input."""
    has_all = not (task.parts[0].is_range or any(part.input.share for part in task.parts))
    return context.has_ledger_parts and has_all


def write_part(task: Task, result: Result, context: Context) -> None:
    """Decides the task's inputs and saves the outcome. `result` is modified."""
    outcomes, records = Outcomes(context, lambda _: result), Records()
    for number, (item, _, _) in enumerate(task.parts):
        facts = facts_id(item, task.facts.get(item.name))
        [decided] = outcomes.decide(Planned.of(item, [task.id], not number, facts))
        assert isinstance(decided, Decided)
        records.add(*decided)
    rows = outcomes.splits[task.split].to_json()
    header = json_line([result.pieces, rows, vars(records.tally), len(task.parts)])
    blocks = chain([header], records.result_blocks(), records.ledger_blocks())
    context.run.write(f"{LEDGER_PARTS}/{task.id}", with_checksum_line(blocks))


def load_part(context: Context, task: str) -> LedgerPart:
    lines = _lines(context, f"{LEDGER_PARTS}/{task}")
    pieces, rows, tally, inputs = json.loads(next(lines))
    results = list(islice(lines, inputs))
    return LedgerPart([Piece(*piece) for piece in pieces], rows, tally, results, lines)


def _lines(context: Context, name: str) -> Iterator[bytes]:
    first = context.run.read_range(name, 0, _BLOCK_BYTES)
    try:
        if len(first) < _BLOCK_BYTES:  # as most are, which then take one request
            yield from list(checked_lines(first.splitlines(keepends=True)))
        else:
            deque(checked_lines(context.lines(name)), maxlen=0)
            yield from checked_lines(context.lines(name))
    except Damaged as error:
        raise damaged(context.run.locate(name)) from error


def digest_keys(inputs: int, context: Context) -> int:
    """Among how many keys the digests are divided, or 0 if they need no comparing."""
    is_needed = context.has_ledger_parts and context.compares_inputs
    return 1 + inputs // _INPUTS_PER_KEY if is_needed else 0


def keyed_digests(task: Task, result: Result, keys: int) -> Iterator[tuple[int, bytes]]:
    """Under each key: the task's id, and then 8 bytes for each of its digests with that key."""
    digests = {digest for item in result.inputs for digest in item.content_digests()}
    short = (xxhash.xxh3_64_intdigest(each.encode(errors="surrogatepass")) for each in digests)
    hashes = np.fromiter(short, "<u8", len(digests))
    own = hashes % keys
    for key in np.unique(own).tolist():
        yield key, task.id.encode() + hashes[own == key].tobytes()


def tasks_with_copies(group: tuple[int, Iterable[bytes]]) -> Iterator[tuple[int, bytes]]:
    """The id of each task that shares a digest with another, for Layout."""
    yield 0, b""
    if found := [data for data in group[1] if data]:
        hashes = [np.frombuffer(data, "<u8", offset=_ID_BYTES) for data in found]
        owners = np.repeat(np.arange(len(found)), list(map(len, hashes)))
        _, places, counts = np.unique(
            np.concatenate(hashes), return_inverse=True, return_counts=True
        )
        yield from ((0, found[n][:_ID_BYTES]) for n in np.unique(owners[counts[places] > 1]))
