"""Decode an audio file to a stream of mono float32 blocks.

miniaudio reads short 16-bit FLACs, libsndfile reads other FLACs, PCM and Ogg, and FFmpeg the rest.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.audio.downmix import RatedBlock, downmix
from shardmill.media.audio.ffmpeg import FrameEdit, LengthCheck, decode_stream, decode_with_ffmpeg
from shardmill.media.audio.flac import decode_flac, stream_info
from shardmill.media.audio.headers import find_parts
from shardmill.media.audio.libsndfile import UNKNOWN_LENGTH, open_sound, read_blocks
from shardmill.media.audio.resampling import resample

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

EXTENSIONS = frozenset({
    ".3ga", ".3gp", ".aac", ".ac3", ".adts", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au",
    ".bwf", ".caf", ".eac3", ".ec3", ".flac", ".m4a", ".m4b", ".m4r", ".mka", ".mkv", ".mov",
    ".mp2", ".mp3", ".mp4", ".mpga", ".nist", ".oga", ".ogg", ".opus", ".rf64", ".snd", ".sph",
    ".tta", ".w64", ".wav", ".wave", ".weba", ".webm", ".wma", ".wv",
})  # fmt: skip


def decode_audio(
    file: BinaryIO, *, sample_rate: int | None, max_samples: int
) -> Iterator[RatedBlock]:
    """Yield the rate, and the mean of the channels in new float32 blocks of up to 2**20 samples.

    The rate is `sample_rate`, or else the file's first. `max_samples` bounds the mono length both
    before and after resampling. `BadInput` may come after some blocks.
    """

    def check_length(samples: float, rate: int) -> None:
        if samples * max(rate, sample_rate or rate) > max_samples * rate:
            raise BadInput(f"more than {max_samples:,} samples; raise --max-samples")

    def counted(blocks: Iterable[RatedBlock]) -> Iterator[RatedBlock]:
        samples = 0
        for rate, block in blocks:
            samples += len(block)
            check_length(samples, rate)
            yield rate, block

    return at_one_rate(counted(downmix(_decode(file, check_length))), sample_rate)


def stream_blocks(
    container: InputContainer,
    stream: av.AudioStream,
    *,
    sample_rate: int | None = None,
    edit: FrameEdit = iter,
) -> Iterator[np.ndarray]:
    """Yield the blocks of one track of an open PyAV container, with no length limit."""
    blocks = at_one_rate(downmix(decode_stream(container, stream, edit)), sample_rate)
    return (block for _, block in blocks)


def at_one_rate(blocks: Iterable[RatedBlock], target: int | None) -> Iterator[RatedBlock]:
    """Resample mono blocks to `target`, or else to the rate of the first."""
    for rate, run in itertools.groupby(blocks, key=operator.itemgetter(0)):
        target = target or rate
        for block in resample((block for _, block in run), rate, target):
            yield target, block


def _decode(file: BinaryIO, check_length: LengthCheck) -> Iterator[RatedBlock]:
    for window in find_parts(file):
        with window:
            if info := stream_info(window):
                yield from decode_flac(file, window, info, check_length)
            elif window.plan.try_libsndfile and (sound := open_sound(window)) is not None:
                with sound:
                    if sound.frames < UNKNOWN_LENGTH:
                        check_length(sound.frames, sound.samplerate)
                    yield from read_blocks(sound, sound.frames)
            else:
                yield from decode_with_ffmpeg(file, window, check_length)
