"""How a waveform's rate travels with it: in the column `sample_rate`, beside `waveform`.

A step that takes the waveform away takes the rate too.
"""

from collections.abc import Mapping
from typing import Self, TypeVar

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema

WAVEFORM, SAMPLE_RATE = "waveform", "sample_rate"
RATE_COLUMN: Schema = {SAMPLE_RATE: Column("int64")}

_Value = TypeVar("_Value")


class SamplesAtRate(int):
    """A step's `block_multiple` that holds only at one rate, so that a reader can resample."""

    sample_rate: int

    @classmethod
    def of(cls, samples: int, sample_rate: int) -> Self:
        multiple = cls(samples)
        multiple.sample_rate = sample_rate
        return multiple


def rate_values(sample_rate: int, rows: int = 1) -> np.ndarray:
    """The column `sample_rate` for rows of one rate."""
    return np.array([sample_rate] * rows, np.int64)


def keep_rate(before: Mapping[str, _Value], after: Mapping[str, _Value]) -> Mapping[str, _Value]:
    """The columns `after` a function, with the rate from `before` if it kept only the waveform."""
    if WAVEFORM in after and SAMPLE_RATE in before and SAMPLE_RATE not in after:
        return {**after, SAMPLE_RATE: before[SAMPLE_RATE]}
    return after


def without_rate(columns: Mapping[str, _Value]) -> dict[str, _Value]:
    """All other columns."""
    return {name: value for name, value in columns.items() if name != SAMPLE_RATE}


def check_rate_column(step: str, schema: Schema) -> None:
    """Refuse a column `sample_rate` that does not hold one number for each row."""
    given = schema.get(SAMPLE_RATE)
    if given and (given.shape or given.dtype in ("string", "bool")):
        raise UsageError(f"{step} takes {SAMPLE_RATE!r} as a number of hertz, and got {given}")


def rates_of(step: str, rows: Rows, default: int) -> list[int]:
    """Each row's rate, or `default` if the rows do not say."""
    if SAMPLE_RATE not in rows.columns:
        return [default] * len(rows)
    rates = np.asarray(rows.columns[SAMPLE_RATE]).tolist()
    for rate in rates:
        if not (rate >= 1 and rate % 1 == 0):
            raise UsageError(f"{step} takes {SAMPLE_RATE!r} in whole hertz, and got {rate}")
    return list(map(int, rates))


def to_rate(step: str, waveform: np.ndarray, rate: int, target: int) -> np.ndarray:
    """(samples,) at `rate` -> (samples,) at `target`. Raises `BadInput` if that is impossible."""
    if rate == target:
        return waveform
    if waveform.dtype.kind != "f" or waveform.ndim != 1:
        raise UsageError(
            f"{step} has sample_rate={target}, and got {waveform.dtype} {waveform.shape} at "
            f"{rate} Hz. It resamples only mono floats; give the reader sample_rate={target}"
        )
    from shardmill.media.audio.resampling import resample_whole  # text jobs load no audio library

    return resample_whole(waveform, rate, target)
