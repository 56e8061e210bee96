"""Decode audio with libsndfile."""

from collections.abc import Iterator

import soundfile

from shardmill.errors import BadInput
from shardmill.media.audio.downmix import BLOCK, RatedBlock
from shardmill.media.audio.window import CUT_SHORT, DAMAGED_OR_CUT, Window

UNKNOWN_LENGTH = 1 << 62  # or more

_INTEGER_SAMPLES = {"PCM_16": "int16", "PCM_32": "int32"}


class _ForwardSoundFile(soundfile.SoundFile):
    """soundfile seeks after each read if it may, which fails in a FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


def open_sound(window: Window) -> soundfile.SoundFile | None:
    """The open file, or None if libsndfile does not know its format or codec."""
    window.seek(0)
    try:
        return _ForwardSoundFile(window)
    except soundfile.LibsndfileError:
        return None


def read_blocks(sound: soundfile.SoundFile, length: int) -> Iterator[RatedBlock]:
    """Yield the next `length` samples as (channels, samples). A known length must be there."""
    left, dtype = length, _INTEGER_SAMPLES.get(sound.subtype, "float32")
    while left:
        try:
            block = sound.read(min(left, BLOCK // sound.channels), dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise BadInput(DAMAGED_OR_CUT) from error
        if not len(block):
            break
        left -= len(block)
        yield sound.samplerate, block.T
    # An Ogg's length is inferred from timestamps; its pages have been checked instead.
    if left and length < UNKNOWN_LENGTH and sound.format != "OGG":
        raise BadInput(CUT_SHORT)


def is_at_end(sound: soundfile.SoundFile) -> bool:
    """Whether nothing is left: neither samples, nor bytes that do not decode."""
    try:
        return not len(sound.read(1))
    except soundfile.LibsndfileError:
        return False
