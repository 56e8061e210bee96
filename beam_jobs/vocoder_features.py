"""shardmill build vocoder-features"""

from __future__ import annotations

from dataclasses import dataclass

import transforms as T
from beam_jobs.cli.job import FileJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting


@dataclass(frozen=True, kw_only=True)
class VocoderFeatures(FileJob):
    """Raw float32 frames to the training sequences of Opus's RDO-VAE."""

    num_features: int = setting(36, "floats in each frame of the file")
    num_used_features: int = setting(20, "how many of them to keep, from the first")
    sequence_length: int = setting(256, "frames in each sequence")
    rates: bool = setting(False, "store one random choice of rate_lambda and q_ids")
    quant_levels: int = setting(16, "the number of rate levels")
    enc_stride: int = setting(2, "frames for each rate target")
    lambda_min: float = setting(0.0002, "rate_lambda at the lowest level", parse=float, metavar="X")
    lambda_max: float = setting(0.0135, "rate_lambda at the highest", parse=float, metavar="X")

    def read(self) -> T.ReadFloatFrames:
        return T.ReadFloatFrames(**self.files, **self.named("num_features", "num_used_features"))

    def steps(self) -> list[T.Step]:
        rates = self.named("quant_levels", "enc_stride", "lambda_min", "lambda_max", "seed")
        return [
            T.SliceSequences(self.sequence_length),
            T.DrawRateTargets(**rates, store=self.rates),
        ]


if __name__ == "__main__":
    run_as_module("vocoder-features")
