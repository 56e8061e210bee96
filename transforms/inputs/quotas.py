"""Exact sizes for splits: how many groups of each class each split gets. Pure functions."""

import heapq
from collections import Counter
from collections.abc import Mapping
from itertools import chain, groupby, repeat
from math import ceil
from operator import itemgetter

from transforms.inputs.shares import position
from transforms.inputs.split_folders import TRAIN
from transforms.spill import DiskDict, sort


def fill_quotas(
    classes: Mapping[str, str],
    fixed: Mapping[str, str],
    sizes: Mapping[str, float],
    seed: int,
) -> Mapping[str, str]:
    """Gives a split to each group that has none, so that every class is divided in the same way.

    Args:
        classes: The class of every group.
        fixed: The split of each group that may not move. These count towards the sizes.
        sizes: How many groups each split should have. Any groups left over go to train, if that
            is not among them.
        seed: Decides which groups of a class go where.

    Example:
        >>> classes = {"a": "cat", "b": "cat", "c": "dog", "d": "dog"}
        >>> splits = fill_quotas(classes, {}, {"test": 2}, seed=0)
        >>> sorted(splits[group] for group in "ab")
        ['test', 'train']
    """
    members = Counter(name for _, name in classes.items())
    total, left = members.total(), members.copy()  # the groups of each class without a split
    # How many more groups of a class a split should have.
    wanted = {(c, s): n * sizes[s] / total for c, n in members.items() for s in sizes}
    room = {split: ceil(round(size, 6)) for split, size in sizes.items()}
    for group, split in fixed.items():
        left[classes[group]] -= 1
        if split in sizes:
            wanted[classes[group], split] -= 1
            room[split] -= 1
    has_rest = round(sum(sizes.values())) < total
    counts: Counter[tuple[str, str]] = Counter()

    def give(name: str, split: str) -> None:
        counts[name, split] += 1
        wanted[name, split] -= 1
        room[split] -= 1
        left[name] -= 1

    # The greatest need is met first, so whole quotas come before fractions.
    queue = [(-need, position(seed, "/".join(cell)), cell) for cell, need in wanted.items()]
    heapq.heapify(queue)
    while queue:
        _, tie, (name, split) = heapq.heappop(queue)
        if left[name] and room[split] > 0 and (has_rest or wanted[name, split] > 1e-9):
            give(name, split)
            heapq.heappush(queue, (-wanted[name, split], tie, (name, split)))
    assigned: DiskDict[str, str] = DiskDict()
    free = ((name, position(seed, g), g) for g, name in classes.items() if g not in fixed)
    for name, groups in groupby(sort(free), itemgetter(0)):
        while left[name] and not has_rest:
            give(name, max((wanted[name, split], split) for split in sizes)[1])
        splits = chain(*(repeat(s, counts[name, s]) for s in sizes), repeat(TRAIN, left[name]))
        assigned.update(zip(map(itemgetter(2), groups), splits, strict=True))
    return assigned
