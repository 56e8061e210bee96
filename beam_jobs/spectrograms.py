"""shardmill build spectrograms"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import transforms as T
from beam_jobs.cli.job import FileJob, TfdsJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import natural, setting
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class SpectrogramJob(FileJob):
    """A job that makes spectrograms."""

    sample_rate: int = setting(16_000, "resample to this rate")
    n_fft: int = setting(400, "samples in each frame")
    hop_length: int = setting(160, "samples from one frame to the next")
    n_mels: int = setting(80, "mel bands; 0 keeps the FFT's own bins", parse=natural)
    scale: Literal["db", "power", "magnitude"] = setting(
        "db", "what the values are", choices=["db", "power", "magnitude"]
    )
    max_samples: int = setting(limits.MAX_SAMPLES, "a file that decodes to more samples is bad")

    def spectrogram(self, *, keep_waveform: bool = False) -> T.ComputeSpectrogram:
        settings = self.named("sample_rate", "n_fft", "hop_length", "n_mels", "scale")
        return T.ComputeSpectrogram(**settings, keep_waveform=keep_waveform)


@dataclass(frozen=True, kw_only=True)
class Spectrograms(SpectrogramJob, TfdsJob):
    """Audio to log-mel or other spectrograms."""

    segment_seconds: float | None = setting(
        None, "cut the audio into segments first, for one shape", parse=float, metavar="S"
    )

    def read(self) -> T.ReadAudio:
        return T.ReadAudio(**self.files, sample_rate=self.sample_rate, max_samples=self.max_samples)

    def steps(self) -> list[T.Step]:
        if self.segment_seconds is None:
            return [self.spectrogram()]
        return [T.SegmentAudio(self.segment_seconds, self.sample_rate), self.spectrogram()]


if __name__ == "__main__":
    run_as_module("spectrograms")
