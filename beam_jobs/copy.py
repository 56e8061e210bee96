"""shardmill build copy"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import transforms as T
from beam_jobs.cli.job import Job
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting
from shardmill.formats import FORMATS


@dataclass(frozen=True, kw_only=True)
class Copy(Job):
    """Finished datasets to another format, shard size or order. Merges several."""

    takes_inputs = True

    inputs: Sequence[str]
    format: str = setting(
        None, "the shards' file format; by default the first dataset's", choices=list(FORMATS)
    )
    columns: str | None = setting(None, "keep only these", parse=str, metavar="COL[,COL...]")

    def read(self) -> T.ReadDataset:
        return T.ReadDataset(self.inputs, columns=self.columns)

    def write(self, **more: Any) -> T.WriteShards:
        old = self.read().format
        if self.format not in (None, old.name):
            return super().write(**more)
        options = {"format": old.name, **asdict(old)}
        if self.columns:  # these name columns
            options |= dict.fromkeys(["shape_features", "tensor_features"])
        unset = {name: v for name, v in options.items() if getattr(self, name, None) is None}
        return super().write(**unset | more)


if __name__ == "__main__":
    run_as_module("copy")
