"""shardmill build text-chunks"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import transforms as T
from beam_jobs.cli.job import TfdsJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import natural, setting


@dataclass(frozen=True, kw_only=True)
class TextChunks(TfdsJob):
    """Any files, plain or compressed, to chunks of consecutive bytes."""

    chunk_size: int = setting(2048, "bytes in each chunk")
    start_chunk: int = setting(0, "skip the first N chunks of each split", parse=natural)

    def read(self) -> T.ReadBytes:
        return T.ReadBytes(**self.files)

    def steps(self) -> list[T.Step]:
        return [T.CutChunks(self.chunk_size)]

    def write(self, **more: Any) -> T.WriteShards:
        return super().write(skip_examples=self.start_chunk, **more)


if __name__ == "__main__":
    run_as_module("text-chunks")
