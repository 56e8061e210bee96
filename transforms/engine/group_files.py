"""Arrays in work files, by group. A GroupByKey carries only their places.

A local runner groups in memory, and so could not carry the arrays themselves.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from shardmill.rows import runs
from transforms.engine.context import Context, damaged

Place = tuple[str, int, int]  # a file, and the bytes start:stop

FILE_BYTES = 24 << 20  # also about the most that is read at a time

_FOLDER = "groups"
_WRITTEN = 8192  # items at a time


def write_groups(
    context: Context, arrays: Iterable[np.ndarray], group_of: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[int, Place]]:
    """Writes the arrays' items to as many files as they need. Gives each group's place in each."""
    held, count = np.empty(0), 0
    for items in arrays:
        if not len(held):
            held = np.empty(-(-FILE_BYTES // items.itemsize), items.dtype)
        while len(items):
            some, items = np.split(items, [len(held) - count])
            _as_bytes(held)[count : count + len(some)] = _as_bytes(some)
            if (count := count + len(some)) == len(held):
                yield from _write(context, held, group_of(held))
                count = 0
    if count:
        yield from _write(context, held[:count], group_of(held[:count]))


def write(context: Context, items: np.ndarray) -> list[Place]:
    """Writes the items as one group."""
    groups = write_groups(context, [items], lambda some: np.zeros(len(some), int))
    return [place for _, place in groups]


def read(context: Context, places: Sequence[Place], dtype: np.dtype) -> np.ndarray:
    folder, data = context.run / _FOLDER, bytearray(size(places))
    edges = pairwise(accumulate((stop - start for _, start, stop in places), initial=0))
    blocks = folder.map(lambda place: folder.read_range(*place), places)
    for (start, stop), place, block in zip(edges, places, blocks, strict=True):
        if len(block) != stop - start:
            raise damaged(folder.locate(place[0]))
        data[start:stop] = block
    return np.frombuffer(data, dtype)


def read_chunks(context: Context, places: Sequence[Place], dtype: np.dtype) -> Iterator[np.ndarray]:
    """As `read`, but a bounded amount at a time."""
    ends = np.cumsum([stop - start for _, start, stop in places])
    return (read(context, places[start:stop], dtype) for start, stop in runs(ends // FILE_BYTES))


def reduce(
    function: Callable[[np.ndarray], np.ndarray], chunks: Iterable[np.ndarray], dtype: np.dtype
) -> np.ndarray:
    """Applies `function` to each chunk together with the result so far, and returns the last."""
    result = np.zeros(0, dtype)
    for chunk in chunks:
        result = function(np.concatenate([result, chunk]) if len(result) else chunk)
    return result


def size(places: Iterable[Place]) -> int:
    return sum(stop - start for _, start, stop in places)


def remove(context: Context, places: Iterable[Place]) -> None:
    """Removes the files that hold these places, with all other groups in them."""
    (context.run / _FOLDER).remove_files({name for name, _, _ in places})


def _write(context: Context, items: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, Place]]:
    order, name = np.argsort(groups, kind="stable"), uuid.uuid4().hex
    parts = (order[at : at + _WRITTEN] for at in range(0, len(order), _WRITTEN))
    (context.run / _FOLDER).write(name, (_as_bytes(items).take(p).view(np.uint8) for p in parts))
    for start, stop in runs(groups := groups[order]):
        yield int(groups[start]), (name, start * items.itemsize, stop * items.itemsize)


def _as_bytes(items: np.ndarray) -> np.ndarray:
    """A view without fields, which NumPy copies several times as fast."""
    return items.view(f"V{items.itemsize}")
