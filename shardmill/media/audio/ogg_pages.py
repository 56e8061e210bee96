"""Check the pages of an Ogg file, and find the streams that were joined to make it."""

import struct
import zlib
from collections.abc import Iterator

from shardmill.errors import BadInput
from shardmill.media.audio.id3 import skip_tags
from shardmill.media.audio.window import CUT_SHORT, DAMAGED, DAMAGED_OR_CUT, Plan, Window

_FIRST_PAGE, _LAST_PAGE = 2, 4  # flags of an Ogg stream
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def ogg_links(window: Window) -> Iterator[tuple[int, int, Plan]]:
    """The start, stop and plan of each link of the chain: libsndfile would stop after the first.

    Raises `BadInput` if a page is damaged or missing.

    Some recorders never set the end-of-stream flag, so a link may end after any whole packet.
    libsndfile needs the flag, and is shown the last page with it.
    """
    start = last_page = end = position = 0
    unfinished: set[int] = set()  # the serial numbers of streams that have not had their last page
    in_headers, may_end = True, False

    def link() -> tuple[int, int, Plan]:
        if not unfinished:
            return start, end, Plan()
        page = bytearray(window.at(last_page, end - last_page))
        page[5] |= _LAST_PAGE
        page[22:26] = bytes(4)
        page[22:26] = page_checksum(bytes(page)).to_bytes(4, "little")
        return start, end, Plan(patch=(last_page - start, bytes(page[:26])))

    magic = b"OggS"
    while magic == b"OggS":
        header = window.at(position, 27)
        flags, granule, serial, checksum, segments = struct.unpack("<5xBqI4xIB", header)
        body = window.at(position + 27, segments + sum(window.at(position + 27, segments)))
        if page_checksum(header[:22] + bytes(4) + header[26:] + body) != checksum:
            raise BadInput(DAMAGED)
        if flags & _FIRST_PAGE and not in_headers:
            if not may_end:
                raise BadInput(CUT_SHORT)
            yield link()
            start, unfinished = position, set()
        in_headers = bool(flags & _FIRST_PAGE) and not flags & _LAST_PAGE
        if flags & _FIRST_PAGE:
            unfinished.add(serial)
        elif not position:
            raise BadInput(DAMAGED)
        if flags & _LAST_PAGE:
            unfinished.discard(serial)
        ends_packet = not segments or body[segments - 1] < 255
        may_end = not unfinished or (granule > 0 and ends_packet)
        last_page, end = position, position + 27 + len(body)
        position = skip_tags(window, end)
        window.seek(position)
        magic = window.read(4)
    if not may_end or (unfinished and magic not in (b"", b"APET")):
        raise BadInput(DAMAGED_OR_CUT)
    yield link()
    window.seek(position)
    if b"OggS\0" in window.read(1 << 20):
        raise BadInput(DAMAGED)


def page_checksum(page: bytes) -> int:
    """Ogg's CRC is zlib's with the bits in the other order and no inversions."""
    mirrored = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED))
