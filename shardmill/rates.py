"""Rate targets for training Opus's RDO-VAE: one quantiser level for each sequence of features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from shardmill.errors import UsageError


@dataclass(frozen=True)
class Rates:
    """The settings that `DrawRateTargets` and the view `RateTargets` share."""

    quant_levels: int = 16
    enc_stride: int = 2
    lambda_min: float = 0.0002
    lambda_max: float = 0.0135
    seed: int = 0

    def check(self, length: int | None) -> int:
        """Checks the settings, and returns the number of targets in a sequence of this length."""
        if self.quant_levels < 2:
            raise UsageError(f"--quant-levels must be at least 2, not {self.quant_levels}")
        if not 0 < self.lambda_min <= self.lambda_max < float("inf"):
            raise UsageError("--lambda-min must be above 0, and no greater than --lambda-max")
        if not length:
            raise UsageError("rate targets need sequences of one length")
        if self.enc_stride < 1 or length % self.enc_stride:
            raise UsageError(f"--enc-stride {self.enc_stride} does not divide the length {length}")
        return length // self.enc_stride

    def sample(
        self, source: Any, offset: Any, length: int, epoch: int = 0
    ) -> dict[str, np.ndarray]:
        """float32 `rate_lambda` and int64 `q_ids`, each (rows, length // enc_stride).

        A row's level depends on the seed, the epoch, and its source and offset alone.
        """
        keys = (f"{self.seed}/{epoch}/{at}/{name}" for name, at in zip(source, offset, strict=True))
        levels = [xxhash.xxh3_64_intdigest(key.encode()) % self.quant_levels for key in keys]
        q_ids = np.array(levels, np.int64)[:, None].repeat(self.check(length), axis=1)
        growth = np.log(self.lambda_max / self.lambda_min) / (self.quant_levels - 1)
        rate_lambda = (self.lambda_min * np.exp(q_ids * growth)).astype(np.float32)
        return {"rate_lambda": rate_lambda, "q_ids": q_ids}
