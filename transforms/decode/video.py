"""Decode a few frames of a video file.

The packets are counted first, which is cheap, so that decoding knows which frames to keep.
"""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from shardmill.errors import BadInput
from transforms.decode.video_files import (
    DAMAGED,
    Crop,
    check_complete,
    check_pixels,
    container_crop,
    open_video,
    video_stream,
)

if TYPE_CHECKING:
    import av
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

_IDR_SLICE = 5


class Frames(NamedTuple):
    """One or more frames of a video."""

    pixels: np.ndarray  # uint8 (frames, height, width, 3)
    start: float | None  # the first one's time in seconds, if it has one


_Convert = Callable[["av.VideoFrame"], Frames]


class _Packet(NamedTuple):
    pts: int | None
    is_shown: bool  # an edit list hides some
    is_idr: bool  # H.264: nothing after it depends on anything before it


def spread(count: int, num_frames: int) -> list[int]:
    """Which of `count` frames are kept: the first, the last, and others evenly between."""
    return [int(position) for position in np.linspace(0, count - 1, num_frames)]


def decode_frames(
    file: BinaryIO, *, num_frames: int, size: tuple[int, int], max_pixels: int
) -> Frames:
    """`num_frames` cropped, upright RGB frames of this size, spread over those that decode."""
    from av.video.reformatter import VideoReformatter

    check_complete(file)
    packets, crop = _survey(file, max_pixels)
    convert = partial(_convert, crop=crop, size=size, scaler=VideoReformatter())
    if (frames := _by_timestamp(file, packets, num_frames, convert, max_pixels)) is None:
        expected = sum(packet.is_shown for packet in packets)
        frames, count = _by_position(file, spread(expected, num_frames), convert, max_pixels)
        if not count:
            raise BadInput("none of its frames can be decoded")
        if count != expected:
            frames, _ = _by_position(file, spread(count, num_frames), convert, max_pixels)
    pixels = np.empty((len(frames), *size, 3), np.uint8)  # in C order, even if frames were rotated
    return Frames(np.concatenate([frame.pixels for frame in frames], out=pixels), frames[0].start)


def _survey(file: BinaryIO, max_pixels: int) -> tuple[list[_Packet], Crop]:
    packets = []
    with open_video(file) as container:
        stream = video_stream(container, max_pixels)
        crop = container_crop(container, stream)
        setup = stream.codec_context.extradata or b""
        # Only H.264 as MP4 and Matroska store it, where each unit follows its length.
        is_avc = stream.codec_context.name == "h264" and len(setup) > 4 and setup[0] == 1
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise BadInput(DAMAGED)
            if packet.size:
                is_idr = is_avc and packet.is_keyframe and _has_idr(bytes(packet), setup[4] % 4 + 1)
                packets.append(_Packet(packet.pts, not packet.is_discard, is_idr))
    return packets, crop


def _has_idr(data: bytes, length_bytes: int) -> bool:
    at = 0
    while at + length_bytes < len(data):
        if data[at + length_bytes] & 0x1F == _IDR_SLICE:
            return True
        at += length_bytes + int.from_bytes(data[at : at + length_bytes])
    return False


def _to_decode(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Without the empty packets that mean "no change", but with the last one, which flushes."""
    return (packet for packet in container.demux(stream) if packet.size or packet.dts is None)


def _by_timestamp(
    file: BinaryIO, packets: list[_Packet], num_frames: int, convert: _Convert, max_pixels: int
) -> list[Frames] | None:
    """The frames of an H.264 stream, decoding only what they may depend on.

    That needs one frame for each packet, in the order of the timestamps. At any sign of something
    else the answer is None.
    """
    import av

    times = [packet.pts for packet in packets if packet.pts is not None]
    shown = sorted(time for time, packet in zip(times, packets, strict=False) if packet.is_shown)
    if not (shown and packets[0].is_idr and len(set(times)) == len(packets)):
        return None
    if times[0] != min(times):
        return None
    picks = [shown[position] for position in spread(len(shown), num_frames)]
    wanted = set(picks)
    needed: set[int | None] = set()  # from an IDR picture up to the last wanted one before the next
    is_needed = False
    for entry in reversed(packets):
        if is_needed := is_needed or entry.pts in wanted:
            needed.add(entry.pts)
        is_needed = is_needed and not entry.is_idr

    kept: dict[int, Frames] = {}
    order = []
    with open_video(file, for_frames=True) as container:
        stream = video_stream(container, max_pixels)
        for packet in _to_decode(container, stream):
            if packet.pts in wanted or not packet.size:
                stream.codec_context.skip_frame = "DEFAULT"
            else:
                stream.codec_context.skip_frame = "NONREF" if packet.pts in needed else "ALL"
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                return None
            for frame in frames:
                check_pixels(frame, max_pixels)
                if frame.is_corrupt or frame.interlaced_frame or frame.pts is None:
                    return None
                order.append(frame.pts)
                if frame.pts in wanted:
                    kept[frame.pts] = convert(frame)
    if len(kept) < len(wanted) or any(a >= b for a, b in pairwise(order)):
        return None
    return [kept[time] for time in picks]


def _by_position(
    file: BinaryIO, picks: list[int], convert: _Convert, max_pixels: int
) -> tuple[list[Frames], int]:
    """Decodes every frame. Gives those of `picks` that exist, and the number of frames."""
    import av

    kept: dict[int, Frames] = {}
    count, wanted = 0, set(picks)
    with open_video(file, for_frames=True) as container:
        for packet in _to_decode(container, video_stream(container, max_pixels)):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if count:
                    raise
                continue  # a recording may start between key frames
            for frame in frames:
                check_pixels(frame, max_pixels)
                if frame.is_corrupt:
                    raise BadInput(DAMAGED)
                if count in wanted:
                    kept[count] = convert(frame)
                count += 1
    return [kept[position] for position in picks if position in kept], count


def _convert(
    frame: av.VideoFrame, crop: Crop, size: tuple[int, int], scaler: VideoReformatter
) -> Frames:
    """Converts and resizes in one step, and rotates the small picture rather than the large."""
    import av

    is_sideways = 45 < frame.rotation % 180 < 135
    height, width = size[::-1] if is_sideways else size
    # Players ignore a crop that leaves nothing.
    if any(crop) and crop.top + crop.bottom < frame.height and crop.left + crop.right < frame.width:
        converted = _to_rgb(frame, frame.width, frame.height, scaler)
        rows = slice(crop.top, frame.height - crop.bottom)
        visible = converted.to_ndarray()[rows, crop.left : frame.width - crop.right]
        cropped = av.VideoFrame.from_ndarray(visible.astype(np.uint8, order="C"), "rgb24")
        pixels = _to_rgb(cropped, width, height, scaler).to_ndarray()
    else:
        converted = _to_rgb(frame, width, height, scaler)
        pixels = converted.to_ndarray()
    if (matrix := converted.side_data.get("DISPLAYMATRIX")) is not None:
        # The matrix can mirror as well: it shows (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
        pixels, down, across = (pixels.swapaxes(0, 1), b, c) if is_sideways else (pixels, d, a)
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return Frames(pixels[None], frame.time)


def _to_rgb(
    frame: av.VideoFrame, width: int, height: int, scaler: VideoReformatter
) -> av.VideoFrame:
    from av.video.reformatter import Interpolation as Flag

    how = Flag.BILINEAR | Flag.FULL_CHR_H_INT | Flag.ACCURATE_RND | Flag.BITEXACT
    try:
        return scaler.reformat(frame, width, height, "rgb24", interpolation=how, threads=1)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        raise BadInput("FFmpeg cannot convert its colours, such as YCgCo, to RGB") from error
