"""Check an audio file against its own framing, and choose its decoder.

Decoders are forgiving: given half a file, most return half the sound and no error.
"""

import io
import struct
from typing import BinaryIO

from shardmill.errors import BadInput
from shardmill.media.audio import pcm_headers
from shardmill.media.audio.id3 import id3_size
from shardmill.media.audio.ogg_pages import ogg_links
from shardmill.media.audio.window import DAMAGED, Plan, Window


def find_parts(file: BinaryIO) -> list[Window]:
    """Return the parts to decode in turn; raise BadInput if its framing shows a cut or damage.

    Only signatures known here go to libsndfile, which would try anything else as MP3. Its MP3
    decoder prints to stderr and stops at the length in the header, right or wrong.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = id3_size(file.read(10))
    with Window(file, start, size) as window:
        head = window.read(16)
        plan = Plan()
        match head[:4], head[4:8], head[8:12]:
            case b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE":
                plan = pcm_headers.check_wav(window, head[:4])
            case b"riff", b"\x2e\x91\xcf\x11", _:
                plan = pcm_headers.check_w64(window)
            case b"FORM", _, b"AIFF" | b"AIFC":
                pcm_headers.check_aiff(window)
            case b".snd" | b"dns.", _, _:
                pcm_headers.check_au(window, "big" if head[:4] == b".snd" else "little")
            case b"NIST", b"_1A\n", _:
                pcm_headers.check_sphere(window)
            case b"caff", _, _:
                plan = pcm_headers.check_caf(window)
            case b"fLaC", _, _:
                _check_flac(window)
            case b"OggS", _, _:
                links = ogg_links(window)
                return [Window(file, start + a, start + b, plan) for a, b, plan in links]
            case _, b"ftyp", _:
                _check_mp4(window)
                plan = Plan(try_libsndfile=False)
            case b"\x1a\x45\xdf\xa3", _, _:
                _check_matroska(window)
                plan = Plan(try_libsndfile=False)
            case _:
                start, plan = 0, Plan(try_libsndfile=False)  # a tag helps FFmpeg know an MP3
    return [Window(file, start, size, plan)]


def _check_flac(window: Window) -> None:
    """Checks the metadata. Frames have checksums, and their total is checked after decoding."""
    position, is_last = 4, 0
    while not is_last:
        header = window.number(position, 4)
        if not header:
            raise BadInput(DAMAGED)
        position, is_last = position + 4 + (header & 0xFFFFFF), header >> 31
    window.require(position)


def _check_mp4(window: Window) -> None:
    position = 0
    while position + 8 <= window.size:
        size, name = struct.unpack(">I4s", window.at(position, 8))
        if size == 1:
            size = window.number(position + 8, 8)
        if size < 8:  # 0 means "to the end"
            return
        position += size
        if name in (b"mdat", b"moov", b"moof"):  # anything else may be a tagger's trailer
            window.require(position)


def _check_matroska(window: Window) -> None:
    position = 0
    for _ in ("header", "segment"):
        width = 9 - window.number(position + 4, 1).bit_length()
        unknown = (1 << 7 * width) - 1
        size = window.number(position + 4, width) & unknown
        if size == unknown:
            return
        position += 4 + width + size
        window.require(position)
