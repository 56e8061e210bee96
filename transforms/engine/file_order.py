"""One number for each file of documents, its `order`. Of several copies, the least is kept.

It is the rank of the file's split, above the position of the file's line in a list of all names.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from shardmill.checksums import json_line
from transforms.engine.context import Context, damaged
from transforms.engine.signatures import Section
from transforms.inputs.input import Input
from transforms.inputs.splits import split_rank
from transforms.spill import DiskDict, sort

_NAMES = "compare/names.jsonl"
_RANK_SHIFT = 60

REREAD = (1 << _RANK_SHIFT) - 1  # the order of a published file that an append reads again

Orders = DiskDict[tuple[str, str], int]  # by split and name


def save_orders(
    context: Context, new: Iterable[Input], old: Sequence[Section]
) -> tuple[Orders, Orders]:
    """Saves the list of names. Returns the orders of the new files and of the published ones.

    Published files come before all new ones.
    """
    orders, old_orders = Orders(), Orders()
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
                old_orders[split, name] = REREAD
            yield (line := json_line([split, name]))
            at += len(line)

    context.run.write(_NAMES, lines())
    return orders, old_orders


def file_at(context: Context, order: int) -> list[str]:
    """The split and the name of the file with this order."""
    start, size = order % (1 << _RANK_SHIFT), 512
    while b"\n" not in (data := context.run.read_range(_NAMES, start, start + size)):
        if len(data) < size:
            raise damaged(context.run.locate(_NAMES))
        size *= 8
    names: list[str] = json.loads(data.partition(b"\n")[0])
    return names
