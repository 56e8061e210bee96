"""Decode a FLAC. A short 16-bit one, which is what most speech corpora hold, takes one call."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from miniaudio import ffi, lib

from shardmill.media.audio.downmix import RatedBlock
from shardmill.media.audio.ffmpeg import LengthCheck, decode_with_ffmpeg
from shardmill.media.audio.libsndfile import UNKNOWN_LENGTH, is_at_end, open_sound, read_blocks
from shardmill.media.audio.window import Plan, Window

_MAX_BYTES = 8 << 20
_MAX_SAMPLES = 1 << 22
_SEARCH_BYTES = 1 << 20
_HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22")  # the magic, and the type and size of STREAMINFO
_FIELDS = slice(18, 26)  # the rate, channels, bits and length, in the STREAMINFO block


class StreamInfo(NamedTuple):
    rate: int
    channels: int
    bits: int
    length: int  # 0 if the encoder did not know it


def stream_info(window: Window) -> StreamInfo | None:
    """What the header says, or None if this is no FLAC."""
    window.seek(0)
    head = window.read(_FIELDS.stop)
    if len(head) < _FIELDS.stop or head[:4] != b"fLaC" or head[4] & 0x7F:
        return None
    n = int.from_bytes(head[_FIELDS])
    return StreamInfo(n >> 44, (n >> 41 & 7) + 1, (n >> 36 & 31) + 1, n % 2**36)


def decode_flac(
    file: BinaryIO, window: Window, info: StreamInfo, check_length: LengthCheck
) -> Iterator[RatedBlock]:
    """Yield all of `window`, a part of `file`, as (channels, samples)."""
    if info.rate:
        check_length(info.length, info.rate)
    if (samples := decode_short_flac(window, info)) is not None:
        yield info.rate, samples
        return
    # libsndfile stops at the length in the header, so it is shown none.
    fields = window.number(_FIELDS.start, 8) - info.length
    window.plan, done = Plan(patch=(_FIELDS.start, fields.to_bytes(8))), 0
    if (sound := open_sound(window)) is None:
        window.plan = Plan()
    else:
        with sound:
            yield from read_blocks(sound, info.length or UNKNOWN_LENGTH)
            if not info.length or is_at_end(sound):
                return
        done = info.length
    # What follows may be a tag, frames that the header did not count, or further files. FFmpeg
    # would lose a frame where two files meet, so each is decoded alone.
    edges = [0, *_later_starts(window), window.size]
    for start, stop in pairwise(edges):
        with Window(cast(BinaryIO, window), start, stop) as part:
            if start and (own := stream_info(part)):
                yield from decode_flac(file, part, own, check_length)
                continue
            for rate, block in decode_with_ffmpeg(file, part, check_length):
                if block.shape[1] > done:
                    yield rate, block[:, done:]
                done = max(done - block.shape[1], 0)


def _later_starts(window: Window) -> Iterator[int]:
    """The position of each FLAC header after the first."""
    for at in range(1, window.size, _SEARCH_BYTES):
        window.seek(at)
        block = window.read(_SEARCH_BYTES + 7)  # with the rest of a header that begins at its end
        yield from (at + match.start() for match in _HEADER.finditer(block))


def decode_short_flac(window: Window, info: StreamInfo) -> np.ndarray | None:
    """Return int16 (channels, samples). None leaves the file to the streaming decoders.

    miniaudio reports no damage: it skips a frame whose checksum is wrong, and stops where a file
    is cut. So its result is used only if it has exactly as many samples as the header says.
    """
    rate, channels, bits, length = info
    is_short = window.size <= _MAX_BYTES and 0 < length * channels <= _MAX_SAMPLES
    if bits != 16 or not rate or not is_short:
        return None
    window.seek(0)
    data = window.read()
    if data.find(b"fLaC", 1) >= 0:  # it would not notice a second file with other channels
        return None
    decoder = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if not decoder:
        return None
    samples = np.empty((length + 1, channels), np.int16)  # one more shows a total that is too low
    try:
        buffer = ffi.from_buffer("ma_int16[]", samples)
        count = lib.ma_dr_flac_read_pcm_frames_s16(decoder, len(samples), buffer)
    finally:
        lib.ma_dr_flac_close(decoder)
    return samples[:length].T if count == length else None
