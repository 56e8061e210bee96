"""Check that a WAV, Wave64, AIFF, AU, SPHERE or CAF file has the samples that its header claims.

Each check raises `BadInput` if samples are missing, or if a decoder would leave some out.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from shardmill.errors import BadInput
from shardmill.media.audio.id3 import skip_tags
from shardmill.media.audio.window import DAMAGED, Plan, Window

# Some writers count the header in the size of the data, and some leave a few stray bytes after it.
_MAX_OVERSHOOT = 128
_MAX_STRAY_BYTES = 512
_OPEN_ENDED = (b"APETAGEX", b"LYRICS", b"LIST", b"id3 ")  # tags that may run to the end
_AC3_SYNC = b"\x0b\x77"
_MPEG_IN_WAV = (b"\x50\0", b"\x55\0")


class _ChunkLayout(NamedTuple):
    size_field: slice
    order: Literal["little", "big"]
    header: int  # the bytes that the size leaves out

    def size(self, head: bytes) -> int:
        """The size of the chunk that begins with these bytes, or 0 if they name none."""
        if not re.match(rb"(?!RIFF|RIFX|riff|FORM)[ -~]{4}", head):
            return 0
        return self.header + int.from_bytes(head[self.size_field], self.order)


def _is_placeholder(size: int) -> bool:
    """Whether a 32-bit size is one that writers to a pipe use, some rounded to whole frames."""
    return any(0 <= top - size <= 1 << 16 for top in (0x7F000008, 0x80000000, 0xFFFFFFFF))


def _require_data(window: Window, start: int, size: int) -> None:
    """The samples must be there, though the size may overshoot a little."""
    window.require(start + size - min(_MAX_OVERSHOOT, size // 100))


def _check_trailer(window: Window, position: int, layout: _ChunkLayout | None) -> None:
    """Only chunks, tags and padding may follow the samples, since a decoder ignores the rest."""
    while (room := window.size - position) > _MAX_STRAY_BYTES:
        head = window.at(position, 32)
        if 0 < (size := layout.size(head) if layout else 0) <= room:
            position += size
        elif (after_tags := skip_tags(window, position)) > position:
            position = after_tags
        elif head.startswith(_OPEN_ENDED):
            return
        elif head[0] == 0:
            padding = window.at(position, min(room, 1 << 16))
            position += len(padding) - len(padding.lstrip(b"\0"))
        else:
            raise BadInput(
                f"{room:,} bytes follow the end that its header gives, so the "
                "header is out of date or files were joined; save it again from an audio editor"
            )


def _chunks(window: Window, order: Literal["little", "big"]) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and size of each RIFF or IFF chunk, until the caller stops."""
    position = 12
    while True:
        name, size = window.at(position, 4), window.number(position + 4, 4, order)
        if not any(name):  # or a file of zeros would be walked eight bytes at a time
            raise BadInput(DAMAGED)
        yield name, position + 8, size
        position += 8 + size
        # Some writers leave out the byte that pads an odd size.
        if size % 2 and not window.at(position, 1).isalpha():
            position += 1


def check_wav(window: Window, magic: bytes) -> Plan:
    order: Literal["little", "big"] = "big" if magic == b"RIFX" else "little"
    wide_field, needs_ffmpeg = None, False
    for name, start, _ in _chunks(window, order):
        if name == b"ds64":
            wide_field = start + 8, 8
        elif name == b"fmt ":
            needs_ffmpeg = window.at(start, 2) in _MPEG_IN_WAV
        elif name == b"data":
            break
    field, width = wide_field or (start - 4, 4)
    window.seek(start)
    needs_ffmpeg |= window.read(2) == _AC3_SYNC  # FFmpeg finds out whether such "PCM" is AC-3
    size, rest = window.number(field, width, order), window.size - start
    if size == 0 and rest >= 8:  # a placeholder too, unless another chunk follows
        is_name = re.fullmatch(rb"[\w ]{4}", window.at(start, 4))
        is_streamed = not is_name or 8 + window.number(start + 4, 4, order) > rest
    else:
        is_streamed = width == 4 and _is_placeholder(size)
    if not is_streamed:
        _require_data(window, start, size)
        _check_trailer(window, start + size, _ChunkLayout(slice(4, 8), order, 8))
        return Plan(try_libsndfile=not needs_ffmpeg)
    if rest >> 8 * width:
        return Plan(try_libsndfile=False, ignore_size=True)
    return Plan(try_libsndfile=not needs_ffmpeg, patch=(field, rest.to_bytes(width, order)))


def check_w64(window: Window) -> Plan:
    position = 40
    while True:
        size = window.number(position + 16, 8, "little")  # with its 24 bytes of header
        if window.at(position, 4) == b"data":
            break
        if size < 24:
            raise BadInput(DAMAGED)
        position += size + -size % 8
    if size >= 1 << 62:
        return Plan(patch=(position + 16, (window.size - position).to_bytes(8, "little")))
    _require_data(window, position, size)
    _check_trailer(window, position + size, _ChunkLayout(slice(16, 24), "little", 0))
    return Plan()


def check_aiff(window: Window) -> None:
    start, size = next(chunk[1:] for chunk in _chunks(window, "big") if chunk[0] == b"SSND")
    if size and not _is_placeholder(size):
        _require_data(window, start, size)
        _check_trailer(window, start + size, _ChunkLayout(slice(4, 8), "big", 8))


def check_au(window: Window, order: Literal["little", "big"]) -> None:
    start, size = window.number(4, 4, order), window.number(8, 4, order)
    window.require(start)
    if not _is_placeholder(size):
        _require_data(window, start, size)
        _check_trailer(window, start + size, None)


def check_sphere(window: Window) -> None:
    header = window.at(0, 1024)
    fields = dict(re.findall(rb"(?m)^(\w+) -\w+ (\d{1,18})\s", header))
    if b"embedded-" in header:  # compressed, so only its decoded length can be checked
        return
    size = int(fields.get(b"sample_count", 0)) * int(fields.get(b"channel_count", 1))
    start = int(header[8:16]) if header[8:16].strip().isdigit() else 1024
    window.require(end := start + size * int(fields.get(b"sample_n_bytes", 1)))
    window.seek(end)
    if end and window.read(7) == b"NIST_1A":  # a decoder would play this header as samples
        raise BadInput("several SPHERE files were joined; give them one by one")


def check_caf(window: Window) -> Plan:
    position = 8
    while (name := window.at(position, 4)) != b"data":
        if not any(name):
            raise BadInput(DAMAGED)
        position += 12 + window.number(position + 4, 8)
    size = window.number(position + 4, 8)
    if size >= 1 << 63:  # -1 means "to the end"
        return Plan(patch=(position + 4, (window.size - position - 12).to_bytes(8)))
    window.require(position + 12 + size)
    _check_trailer(window, position + 12 + size, _ChunkLayout(slice(4, 12), "big", 12))
    return Plan()
