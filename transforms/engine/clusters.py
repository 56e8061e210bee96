"""Clusters of near copies: the connected components of the matches between documents.

A cluster may span any number of tasks, so no worker sees all of it. Each task sorts its own matches
into stars, in which every document points to the earliest that it is known to be connected with.
Where that connects documents of other tasks, their tasks get those *links*, and do the same.
"""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush

import numpy as np

from shardmill.rows import runs
from transforms.engine.matching import MATCH, OLD_TASK, components


def contract(matches: np.ndarray, task: int) -> tuple[np.ndarray, np.ndarray]:
    """Stars that connect the same documents as the matches: the task's own part, and the links.

    A published document stays whatever it resembles, so there are no links for those.
    """
    ends = np.concatenate([matches["copy"], matches["original"]])
    order = np.lexsort((ends["number"], ends["order"]))
    ends, is_new = ends[order], np.ones(len(ends), bool)
    is_new[1:] = ends[1:] != ends[:-1]
    documents, numbers = ends[is_new], np.empty(len(ends), np.int64)
    numbers[order] = is_new.cumsum() - 1
    firsts = components(np.arange(len(documents)), *numbers.reshape(2, -1))
    is_copy = (firsts != np.arange(len(documents))) & (documents["task"] != OLD_TASK)
    stars = np.zeros(np.count_nonzero(is_copy), MATCH)
    stars["copy"], stars["original"] = documents[is_copy], documents[firsts[is_copy]]
    is_own = stars["copy"]["task"] == task
    return stars[is_own], stars[~is_own]


def follow_links(
    links: np.ndarray, load: Callable[[int], np.ndarray], save: Callable[[int, np.ndarray], None]
) -> None:
    """Passes links from task to task until none is left, with one task's stars in memory at a time.

    Links lead to earlier documents. So the latest task goes first, and is seldom needed again.

    Args:
        links: As `contract` gives them.
        load: Gives a task's stars.
        save: Replaces them.
    """
    waiting: dict[int, list[np.ndarray]] = defaultdict(list)
    queue: list[tuple[int, int, int]] = []
    while True:
        copies = links["copy"]
        links = links[np.lexsort((copies["number"], copies["order"], copies["task"]))]
        for start, stop in runs(links["copy"]["task"]):
            order, number, task, _ = links["copy"][start].item()
            if task not in waiting:
                heappush(queue, (-order, -number, task))
            waiting[task].append(links[start:stop].copy())
        if not waiting:
            return
        task = heappop(queue)[2]
        stars, links = contract(np.concatenate([load(task), *waiting.pop(task)]), task)
        save(task, stars)
