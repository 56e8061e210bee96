"""Open a video file with FFmpeg, and check what its container says."""

from __future__ import annotations

import contextlib
import io
import re
import struct
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

from shardmill.errors import BadInput
from shardmill.media.audio.ffmpeg import open_container
from shardmill.media.audio.headers import find_parts
from shardmill.media.audio.window import Window
from shardmill.media.signatures import wrong_kind

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

EXTENSIONS = frozenset({
    ".3g2", ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip

_FFMPEG_OPTIONS = {
    # Without playlists and protocols, nothing in a file can point FFmpeg at another.
    "format_whitelist": "asf,avi,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,"
    "mxf,ogg,yuv4mpegpipe",
    "protocol_whitelist": "none",
}
DAMAGED = "the video is damaged or cut short"
_ASF = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TS_PACKET = 188  # bytes, the first of which is G
_LOG_LEVEL_LOCK = threading.Lock()


class Crop(NamedTuple):
    """The pixels to hide at each edge of the stored picture."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


def check_complete(file: BinaryIO) -> None:
    """Raise if the file is cut short. FFmpeg reads half of most containers without an error."""
    try:
        find_parts(file)
    except BadInput as error:
        raise BadInput(DAMAGED) from error
    file.seek(0)
    head, size = file.read(1 << 16), file.seek(0, io.SEEK_END)
    is_cut = False
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        is_cut = size < int.from_bytes(head[4:8], "little") < 0xFFFFFFFF  # as written to a pipe
    elif head.startswith(_ASF) and (at := head.find(_ASF_FILE_PROPERTIES)) > 0:
        is_live = int.from_bytes(head[at + 88 : at + 92], "little") & 1
        is_cut = not is_live and size < int.from_bytes(head[at + 40 : at + 48], "little")
    elif head[: 4 * _TS_PACKET : _TS_PACKET] == b"GGGG":
        is_cut = size % _TS_PACKET > 0
    if is_cut:
        raise BadInput(DAMAGED)


@contextlib.contextmanager
def open_video(file: BinaryIO, *, for_frames: bool = False) -> Iterator[InputContainer]:
    """Open the file. FFmpeg's errors within the block become `BadInput`."""
    import av

    # FFmpeg decodes some frames to learn about a stream, which only a pass for frames needs.
    probing = {} if for_frames else {"skip_frame": "all"}
    with Window(file, 0, file.seek(0, io.SEEK_END)) as window:
        container = None
        try:
            container = open_container(window, options=probing, container_options=_FFMPEG_OPTIONS)
            with container:
                yield container
        except av.FFmpegError as error:
            if container is None:  # "out of memory" too, for a damaged count in an MP4's index
                raise wrong_kind(file, "video") from error
            if isinstance(error, MemoryError):
                raise
            raise BadInput(DAMAGED) from error


def video_stream(container: InputContainer, max_pixels: int) -> av.VideoStream:
    """The default video track, or else the first. Cover art is not one."""
    from av.stream import Disposition

    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise BadInput("the file has no video track")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    if stream.codec_context is None:
        raise BadInput("its header names no video codec that FFmpeg can decode")
    check_pixels(stream.codec_context, max_pixels)
    stream.codec_context.thread_count = 1
    return stream


def check_pixels(picture: av.VideoFrame | av.VideoCodecContext, max_pixels: int) -> None:
    if picture.width * picture.height > max_pixels:
        raise BadInput(f"frames of more than {max_pixels:,} pixels; raise --max-pixels")


def container_crop(container: InputContainer, stream: av.VideoStream) -> Crop:
    """An MP4's clean aperture or Matroska's pixel crop, which the decoder does not apply."""
    import av

    if (side_data := getattr(stream.codec_context, "coded_side_data", None)) is not None:
        return Crop(*struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16))))
    # PyAV 18 shows it only in FFmpeg's description of the file, which is written to the log.
    with _LOG_LEVEL_LOCK:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            description = cast(Any, container).dumps_format()  # missing from its stubs
        finally:
            av.logging.set_level(level)
    own = re.split(r"(?m)^ +Stream #0:", description)[1:]
    for text in (text for text in own if re.match(rf"{stream.index}\D", text)):
        if found := re.search(r"(?im)^ +Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", text):
            left, right, top, bottom = map(int, found.groups())
            return Crop(top, bottom, left, right)
    return Crop()
