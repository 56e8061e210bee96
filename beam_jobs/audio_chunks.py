"""shardmill build audio-chunks"""

from __future__ import annotations

from dataclasses import dataclass

import transforms as T
from beam_jobs.cli.job import TfdsJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class AudioChunks(TfdsJob):
    """Audio to chunks of 8-bit mono samples."""

    chunk_size: int = setting(2048, "samples in each chunk")
    sample_rate: int | None = setting(None, "resample to this rate; by default each file's own")
    max_samples: int = setting(limits.MAX_SAMPLES, "a file that decodes to more samples is bad")

    def read(self) -> T.ReadAudio:
        return T.ReadAudio(**self.files, sample_rate=self.sample_rate, max_samples=self.max_samples)

    def steps(self) -> list[T.Step]:
        return [T.QuantizeAudio(), T.CutChunks(self.chunk_size, column="waveform", unit="samples")]


if __name__ == "__main__":
    run_as_module("audio-chunks")
