"""The stable hash that gives each group its split."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import xxhash


def position(seed: int, group: str) -> float:
    """A number from 0 up to 1 that depends on nothing else, so adding files moves none."""
    text = unicodedata.normalize("NFC", f"{seed}/{group}")
    return (xxhash.xxh3_64_intdigest(text.encode()) >> 11) / 2**53


class Share(NamedTuple):
    """The records of a file that belong to one split.

    They are those whose names have positions from `low` up to `high`. Where the records were
    assigned before launch, `chosen` has a "1" or a "0" for each of them instead.
    """

    seed: int
    low: float
    high: float
    chosen: str = ""

    @staticmethod
    def of(chosen: Iterable[bool]) -> "Share":
        return Share(0, 0, 0, "".join("1" if each else "0" for each in chosen))

    def holds(self, source: str) -> bool:
        """Whether the record with this name, as in `path#N`, belongs to the split."""
        if not self.chosen:
            return self.low <= position(self.seed, source) < self.high
        number = source.rpartition("#")[2]
        return number.isdecimal() and self.chosen[int(number) : int(number) + 1] == "1"
