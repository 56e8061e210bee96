"""Rate targets as stored columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from shardmill.errors import UsageError
from shardmill.rates import Rates
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import Batch
from transforms.step import Step


@dataclass(eq=False, kw_only=True)
class DrawRateTargets(Step):
    """Adds the rate targets of Opus's RDO-VAE: those that the view `RateTargets` gives in epoch 0.

    Takes `features` of one length, (frames, ...). Adds `rate_lambda` float32 and `q_ids` int64,
    each (frames // enc_stride,).

    Args:
        quant_levels: The number of rate levels. Each sequence gets one at random.
        enc_stride: The frames for each rate target.
        lambda_min: `rate_lambda` at the lowest level.
        lambda_max: `rate_lambda` at the highest.
        seed: With a row's source and offset, it decides the level. Where there is no source, the
            features stand in for it.
        store: False adds nothing, and only records the settings for the view.

    Example:
        pipeline | ReadFloatFrames("features.f32") | SliceSequences(256) | DrawRateTargets()
    """

    stacks_inputs = True

    quant_levels: int = Rates.quant_levels
    enc_stride: int = Rates.enc_stride
    lambda_min: float = Rates.lambda_min
    lambda_max: float = Rates.lambda_max
    seed: int = 0
    store: bool = True

    def __post_init__(self) -> None:
        self._rates = Rates(
            self.quant_levels, self.enc_stride, self.lambda_min, self.lambda_max, self.seed
        )
        self._rates.check(self.enc_stride)

    def input_columns(self) -> tuple[str, ...]:
        return ("features",)

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, "features")
        if not (given.shape and given.shape[0]):
            raise UsageError(
                "DrawRateTargets takes 'features' as sequences of one length, (frames, ...), "
                f"and got {given}; put SliceSequences before it"
            )
        shape = (self._rates.check(given.shape[0]),)
        added = {"rate_lambda": Column("float32", shape), "q_ids": Column("int64", shape)}
        return {**schema, **added} if self.store else schema

    def apply(self, batch: Batch) -> Iterator[Rows]:
        if not self.store:
            yield batch
            return
        length = len(batch.columns["features"][0])
        sources = batch.source
        if not all(sources):  # or all elements without a source would get the same level
            pairs = zip(sources, batch.columns["features"], strict=True)
            hashed = [source or xxhash.xxh3_64_hexdigest(row.tobytes()) for source, row in pairs]
            sources = np.array(hashed, object)
        yield batch.with_columns(**self._rates.sample(sources, batch.offset, length))
