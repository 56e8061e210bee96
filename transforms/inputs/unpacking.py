"""Unpack gzip, bzip2, xz and zstd streams, chosen by content, in bounded memory.

The libraries' own file readers each hide some damage (a cut zstd frame, a broken second bzip2 or
xz member), so their decompressors are driven directly.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import zstandard

from shardmill.errors import BadInput
from shardmill.media.signatures import COMPRESSIONS, packing
from transforms.limits import EXPANSION_ALLOWANCE

_BLOCK = 4 << 20
_PIECE = 1 << 20  # the most that one call to a decompressor may return
_FEED = 1 << 16  # small, as each member's end copies what is left of it

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


def check_expansion(unpacked: int, packed: int, max_expansion: int) -> None:
    """Refuse `packed` bytes that have unpacked to more than they are allowed to."""
    if unpacked > max(EXPANSION_ALLOWANCE, packed * max_expansion):
        raise BadInput(
            f"unpacks to more than {max_expansion} times its size; raise --max-expansion"
        )


class Budget:
    """Limits a file's size in memory, which compression or shared references can multiply."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def spend(self, size: int) -> None:
        """Counts `size` more bytes, and raises `BadInput` past the limit."""
        self.left -= size
        if self.left < 0:
            raise BadInput(f"unfolds to more than {self.limit:,} bytes; raise --max-record-bytes")


def unpack(file: BinaryIO, *, size: int, max_expansion: int) -> Iterator[bytes]:
    """Yield the content of a file of `size` bytes, unpacked if need be, in blocks of up to 4 MiB.

    Raises BadInput, perhaps after some blocks, if it is cut short, damaged or expands too far.
    """
    name = packing(file.read(16))
    file.seek(0)
    if name is None:
        yield from iter(lambda: file.read(_BLOCK), b"")
        return

    block = bytearray()
    unpacked = 0
    try:
        for piece in _pieces(file, name):
            unpacked += len(piece)
            check_expansion(unpacked, size, max_expansion)
            if len(block) + len(piece) > _BLOCK:
                yield bytes(block)
                block.clear()
            block += piece
    except EOFError as error:
        raise BadInput(f"the {name} data is cut short") from error
    except _DAMAGE as error:
        if "Allocation error" in str(error):  # zstandard has one exception for everything
            raise MemoryError from error
        raise BadInput(f"the {name} data is damaged") from error
    if block:
        yield bytes(block)


def unpacked_head(file: BinaryIO, count: int) -> bytes:
    """The first `count` bytes that `unpack` would give, or as many as can be had."""
    file.seek(0)
    name = packing(file.read(16))
    file.seek(0)
    if name is None:
        return file.read(count)
    head = b""
    with suppress(EOFError, *_DAMAGE):
        for piece in _pieces(file, name):
            if len(head := head + piece) >= count:
                break
    return head[:count]


def _pieces(file: BinaryIO, name: str) -> Iterator[bytes]:
    return _zstd_frames(file) if name == "zstd" else _members(file, _DECOMPRESSORS[name])


def _members(file: BinaryIO, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    data = b""
    while data or (data := file.read(_FEED)):
        # Zeros may follow a member: xz allows them, and tape blocking adds them to the others.
        if not (data := data.lstrip(b"\0")):
            continue
        member = new_decompressor()
        while True:
            piece = member.decompress(data, _PIECE)
            yield piece
            if member.eof:
                break
            # zlib hands back the input that it had no room to unpack; the others keep it.
            data = getattr(member, "unconsumed_tail", b"")
            if not piece and not data and not (data := file.read(_FEED)):
                raise EOFError
        data = member.unused_data


def _zstd_frames(file: BinaryIO) -> Iterator[bytes]:
    """Feed one block at a time: zstandard cannot cap its output, but a block is at most 128 KiB."""
    # Large dumps are often made with --long=31. The window is only touched as it fills.
    context = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)
    while magic := file.read(4):
        if not COMPRESSIONS["zstd"].match(magic):
            raise zstandard.ZstdError("no frame starts here")
        if magic != zstandard.FRAME_HEADER:  # a skippable frame
            length = int.from_bytes(_read_exactly(file, 4), "little")
            for done in range(0, length, _PIECE):
                _read_exactly(file, min(_PIECE, length - done))
            continue

        frame = context.decompressobj()
        header = magic + _read_exactly(file, 1)
        frame.decompress(header + _read_exactly(file, zstandard.frame_header_size(header) - 5))
        last = 0
        while not last:
            header = _read_exactly(file, 3)
            fields = int.from_bytes(header, "little")
            last, is_run, length = fields & 1, fields & 6 == 2, fields >> 3
            yield frame.decompress(header + _read_exactly(file, 1 if is_run else length))
        if not frame.eof:
            yield frame.decompress(_read_exactly(file, 4))  # the checksum


def _read_exactly(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise EOFError
    return data
