"""What a fuzz target is, and the table of them. Nothing here needs atheris."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

NAMES = (
    *("tfrecord", "example", "pickles", "manifest", "files", "archives"),
    *("documents", "speech", "fields", "images", "audio", "video", "midi"),
)


class Mode(NamedTuple):
    """One way into a parser. Any error but those in `typed` is a finding."""

    parse: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]  # valid inputs, which `parse` accepts
    typed: type[Exception] | tuple[type[Exception], ...]


class Target:
    """The `MODES` of a module in `targets/`. An input's first byte picks one."""

    def __init__(self, name):
        self.modes = import_module(f"tests.fuzz.targets.{name}").MODES

    def seeds(self):
        return [bytes([n]) + seed for n, mode in enumerate(self.modes) for seed in mode.seeds()]

    def run(self, data):
        if data:
            mode = self.modes[data[0] % len(self.modes)]
            with suppress(mode.typed):
                mode.parse(data[1:])
