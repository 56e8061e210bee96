"""Data that the launcher loads once and every worker needs, such as a tokenizer."""

from collections.abc import Iterable
from copy import copy

import xxhash

from shardmill.storage import Folder
from transforms.engine.context import Context, damaged


class Staged:
    """Bytes that travel with their step, or in a build through a file in OUT's work folder.

    A runner limits the size of the graph, and OUT is the one place that all workers can reach.
    """

    def __init__(self, data: bytes | bytearray) -> None:
        self.digest = xxhash.xxh3_128_hexdigest(data)
        self._place: bytes | bytearray | Folder = data

    def read(self) -> bytes | bytearray:
        if not isinstance(self._place, Folder):
            return self._place
        data = self._place.read(self.digest) or b""
        if xxhash.xxh3_128_hexdigest(data) != self.digest:
            raise damaged(self._place.locate(self.digest))
        return data

    def moved_to(self, folder: Folder) -> "Staged":
        folder.write(self.digest, [self.read()])
        moved = copy(self)
        moved._place = folder
        return moved


def stage_data(steps: Iterable[object], context: Context) -> None:
    """Moves the `Staged` attributes of the workers' copies of the steps out of the graph."""
    for step in steps:
        for name, value in list(vars(step).items()):
            if isinstance(value, Staged):
                setattr(step, name, value.moved_to(context.run / "staged"))
