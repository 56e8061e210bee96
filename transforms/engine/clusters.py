"""Clusters of near copies: the connected components of the matches between documents.

A cluster may span any number of blocks of documents, so no worker sees all of it. Each block sorts
its own matches into stars, in which every document points to the earliest that it is known to be
connected with. Where that connects documents of other blocks, those get *links* and do the same.
"""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush

import numpy as np

from shardmill.rows import runs
from transforms.engine.matching import MATCH, OLD_BLOCK, components


def contract(matches: np.ndarray) -> np.ndarray:
    """Stars that connect the same documents as the matches."""
    ends = np.concatenate([matches["copy"], matches["original"]])
    order = np.lexsort((ends["number"], ends["order"]))
    ends, is_new = ends[order], np.ones(len(ends), bool)
    is_new[1:] = ends[1:] != ends[:-1]
    documents, numbers = ends[is_new], np.empty(len(ends), np.int64)
    numbers[order] = is_new.cumsum() - 1
    firsts = components(np.arange(len(documents)), *numbers.reshape(2, -1))
    is_copy = firsts != np.arange(len(documents))
    stars = np.zeros(np.count_nonzero(is_copy), MATCH)
    stars["copy"], stars["original"] = documents[is_copy], documents[firsts[is_copy]]
    return stars


def divide(stars: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """The block's own part of some stars, and the links.

    A published document stays whatever it resembles, so there are no links for those.
    """
    blocks = stars["copy"]["block"]
    return stars[blocks == block], stars[(blocks != block) & (blocks != OLD_BLOCK)]


def follow_links(
    links: np.ndarray, load: Callable[[int], np.ndarray], save: Callable[[int, np.ndarray], None]
) -> None:
    """Passes links on until none is left, with one block's stars in memory at a time.

    Links lead to earlier documents. So the latest block goes first, and is seldom needed again.

    Args:
        links: As `divide` gives them.
        load: Gives a block's stars.
        save: Replaces them.
    """
    waiting: dict[int, list[np.ndarray]] = defaultdict(list)
    queue: list[tuple[int, int, int]] = []
    while True:
        copies = links["copy"]
        links = links[np.lexsort((copies["number"], copies["order"], copies["block"]))]
        for start, stop in runs(links["copy"]["block"]):
            order, number, block, _ = links["copy"][start].item()
            if block not in waiting:
                heappush(queue, (-order, -number, block))
            waiting[block].append(links[start:stop].copy())
        if not waiting:
            return
        block = heappop(queue)[2]
        stars, links = divide(contract(np.concatenate([load(block), *waiting.pop(block)])), block)
        save(block, stars)
