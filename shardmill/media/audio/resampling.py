"""Change the sample rate of mono audio."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from shardmill.errors import BadInput
from shardmill.media.audio.downmix import BLOCK, check_finite, split

_MAX_RATE_RATIO = 1000  # the resampler's buffers grow with the ratio


def resample(blocks: Iterable[np.ndarray], from_rate: int, to_rate: int) -> Iterator[np.ndarray]:
    """Resample mono float32 blocks as one signal (soxr HQ). Equal rates pass straight through."""
    if from_rate == to_rate:
        yield from blocks
        return
    if max(from_rate, to_rate) > _MAX_RATE_RATIO * min(from_rate, to_rate):
        raise BadInput(f"its sample rate, {from_rate} Hz, is too far from {to_rate} Hz")
    resampler = soxr.ResampleStream(from_rate, to_rate, 1, dtype="float32", quality="HQ")
    step = min(BLOCK, BLOCK * from_rate // to_rate)
    for block in blocks:
        for piece in split(block, step):
            yield from split(check_finite(resampler.resample_chunk(piece)))
    yield from split(check_finite(resampler.resample_chunk(np.empty(0, np.float32), last=True)))


def resample_whole(waveform: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    """float (samples,) -> float32 (samples at `to_rate`,), with the values of `resample`."""
    waveform = np.ascontiguousarray(waveform, np.float32)
    return np.concatenate([waveform[:0], *resample([waveform], from_rate, to_rate)])
