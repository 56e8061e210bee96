"""Decode audio with FFmpeg, which is imported when it is first needed."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.audio.downmix import RatedBlock
from shardmill.media.audio.window import CUT_SHORT, DAMAGED, DAMAGED_OR_CUT, Window
from shardmill.media.signatures import wrong_kind

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

# Given a number of samples and their rate, raises BadInput if that is too long.
LengthCheck = Callable[[float, int], None]
# May leave out decoded frames, or add some.
FrameEdit = Callable[[Iterator["av.AudioFrame"]], Iterator["av.AudioFrame"]]

_GATHER = 1 << 16  # FFmpeg's frames are too small to be worth passing on singly
_OPTIONS = {
    # No playlists and no protocols, so a file's content can never make FFmpeg open another.
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,caf,eac3,flac,matroska,mov,mp3,nistsphere,"
    "ogg,tta,w64,wav,wv",
    "protocol_whitelist": "none",
}
# FFmpeg's names for formats that count their samples exactly, and for bare runs of frames.
_EXACT_LENGTH = ("ape", "flac", "nistsphere", "tta", "wv")
_UNFRAMED = ("aac", "mp3", "w64", "wav")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")


def open_container(window: Window, **options: Any) -> InputContainer:
    """`av.open` for reading, whatever the encoding of the file's tags."""
    import av

    if int(av.__version__.partition(".")[0]) < 19:  # later releases never fail on a tag
        options["metadata_errors"] = "replace"
    return av.open(window, "r", **options)


def default_stream(container: InputContainer) -> av.AudioStream | None:
    """The audio track marked as the default, or else the first; None if there is none."""
    from av.stream import Disposition

    streams = container.streams.audio
    marked = [stream for stream in streams if stream.disposition & Disposition.default]
    return next(iter(marked or streams), None)


def decode_with_ffmpeg(
    file: BinaryIO, window: Window, check_length: LengthCheck
) -> Iterator[RatedBlock]:
    """Yield the default track of `window`, a part of `file`, as (channels, samples)."""
    import av

    window.seek(0)
    if window.read(4) == b"RIFX":  # FFmpeg would read it as little-endian, giving noise
        raise BadInput("a big-endian WAV that libsndfile cannot read")
    window.seek(0)
    options = _OPTIONS | ({"ignore_length": "1"} if window.plan.ignore_size else {})
    try:
        container = open_container(window, container_options=options)
    except av.FFmpegError as error:  # "out of memory" too, for a damaged count in an MP4's index
        raise wrong_kind(file, "audio") from error
    with container:
        stream = default_stream(container)
        if stream is None:
            raise BadInput("the file has no audio track")
        declared, first_rate = 0, stream.codec_context.sample_rate if stream.codec_context else 0
        if stream.duration and stream.time_base:
            declared = int(stream.duration * stream.time_base * first_rate)
        is_exact = container.format.name in _EXACT_LENGTH
        if declared and (is_exact or "m4a" in container.format.name):
            # An M4A's length may include the encoder's padding.
            check_length(declared if is_exact else declared - _GATHER, first_rate)
        samples = 0
        for rate, block in decode_stream(container, stream):
            samples += block.shape[1]
            yield rate, block
        if is_exact and samples < declared:
            raise BadInput(CUT_SHORT)


def decode_stream(
    container: InputContainer, stream: av.AudioStream, edit: FrameEdit = iter
) -> Iterator[RatedBlock]:
    """Yield one track as (channels, samples), in the decoder's own sample type."""
    layout = operator.attrgetter("sample_rate", "format.name", "layout.nb_channels")
    edited = edit(_frames(container, stream))
    for (rate, _, channels), frames in itertools.groupby(edited, key=layout):
        if rate <= 0:
            raise BadInput(DAMAGED)
        gathered, samples = [], 0
        for frame in frames:
            gathered.append(_channels(frame, channels))
            samples += frame.samples
            if samples >= _GATHER:
                yield rate, np.concatenate(gathered, axis=1)
                gathered, samples = [], 0
        if gathered:
            yield rate, np.concatenate(gathered, axis=1)


def _channels(frame: av.AudioFrame, count: int) -> np.ndarray:
    values: np.ndarray
    if frame.format.name == "s64":  # which to_ndarray does not know
        values = np.frombuffer(memoryview(frame.planes[0]), np.int64, frame.samples * count)
    else:
        values = frame.to_ndarray()
    return values if frame.format.is_planar else values.reshape(-1, count).T


def _frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    import av

    if stream.codec_context is None:
        raise BadInput("its header names no audio codec that FFmpeg can decode")
    stream.codec_context.thread_count = 1
    if stream.codec_context.codec.lossless:  # these have checksums, unused unless asked for
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    is_unframed = container.format.name in _UNFRAMED
    has_sound = has_gap = False
    try:
        for packet in container.demux(stream):
            if packet.is_corrupt and not is_unframed:
                raise BadInput(DAMAGED_OR_CUT)
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                # A bare stream may end in junk or half a frame, and keep tags where files were
                # joined. Anything else that fails between good frames is lost sound.
                if not is_unframed:
                    raise
                has_gap = has_gap or not bytes(packet).startswith(_TAGS)
                continue
            if frames:
                if has_gap and has_sound:
                    raise BadInput(DAMAGED)
                has_sound, has_gap = True, False
                yield from frames
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise BadInput(DAMAGED_OR_CUT) from error
    if has_gap and not has_sound:
        raise BadInput(DAMAGED)
