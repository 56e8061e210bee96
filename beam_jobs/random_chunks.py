"""shardmill build random-chunks"""

from __future__ import annotations

from dataclasses import dataclass

import transforms as T
from beam_jobs.cli.job import Job
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting


@dataclass(frozen=True, kw_only=True)
class RandomChunks(Job):
    """Chunks of seeded random bytes. Takes no INPUT."""

    num_chunks: int = setting(488_281, "how many chunks")
    chunk_size: int = setting(2048, "bytes in each chunk")

    def read(self) -> T.ReadRandom:
        return T.ReadRandom(self.num_chunks, chunk_size=self.chunk_size, seed=self.seed)


if __name__ == "__main__":
    run_as_module("random-chunks")
