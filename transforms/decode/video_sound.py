"""Decode the sound of a video file, aligned with its picture."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.audio.decode import stream_blocks
from shardmill.media.audio.ffmpeg import default_stream
from transforms.decode.video_files import open_video

if TYPE_CHECKING:
    import av

# Smaller differences, in seconds, come from rounded timestamps and from the encoders' delays.
_MIN_GAP = 0.05
_MIN_LEAD = 0.1
# As in the ffmpeg command: in an MPEG stream, a larger jump means that the clock was reset.
_CLOCK_RESET = 10
_SILENT_SAMPLES = 1 << 16  # in one frame


def decode_sound(
    file: BinaryIO,
    *,
    start: float | None,
    sample_rate: int,
    max_samples: int,
    stop: int | None = None,
) -> np.ndarray:
    """float32 (samples,): the default audio track in mono. Empty if there is none.

    Args:
        file: The video file.
        start: The time of the first picture, at which the result begins. None if it has no time.
        sample_rate: The rate of the result.
        max_samples: Longer sound is bad input.
        stop: Decode no more than so many samples.
    """
    from av.format import Flags

    blocks, samples = [np.empty(0, np.float32)], 0
    with open_video(file) as container:
        if (stream := default_stream(container)) is None:
            return blocks[0]
        rate = max(sample_rate, stream.codec_context.sample_rate if stream.codec_context else 0)

        def check(seconds: float) -> None:
            if round(seconds * rate) > max_samples:
                raise BadInput(f"more than {max_samples:,} samples; raise --max-samples")

        if not stop and stream.duration and stream.time_base:
            check(float(stream.duration * stream.time_base) - 1)  # it may count some padding
        can_reset = Flags.ts_discont in Flags(container.format.flags)
        align = partial(_aligned, start=start, can_reset=can_reset)
        for block in stream_blocks(container, stream, sample_rate=sample_rate, edit=align):
            blocks.append(block[: stop - samples] if stop else block)
            samples += len(blocks[-1])
            check(samples / sample_rate)
            if samples == stop:
                break
    return np.concatenate(blocks)


def _aligned(
    frames: Iterator[av.AudioFrame], start: float | None, can_reset: bool
) -> Iterator[av.AudioFrame]:
    """The frames from `start` on, to within one frame, with silence where there are none."""
    position, has_begun, is_skipping = start, False, False
    for frame in frames:
        time, rate = frame.time, frame.sample_rate
        duration = frame.samples / rate if rate > 0 else 0
        if time is not None and duration:
            if position is None or (
                can_reset and has_begun and abs(time - position) > _CLOCK_RESET
            ):
                position = time
            gap = time - position
            if not has_begun:
                is_skipping = gap < (-duration / 2 if is_skipping else -_MIN_LEAD)
            if gap > _MIN_GAP:
                yield from _silence(round(gap * rate), rate)
                position = time
        if not is_skipping:
            yield frame
            has_begun = True
            position = None if position is None else position + duration


def _silence(samples: int, rate: int) -> Iterator[av.AudioFrame]:
    import av

    for done in range(0, samples, _SILENT_SAMPLES):
        zeros = np.zeros((1, min(samples - done, _SILENT_SAMPLES)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "fltp", "mono")
        frame.sample_rate = rate
        yield frame
