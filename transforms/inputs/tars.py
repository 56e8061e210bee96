"""The headers of a tar: V7, ustar, GNU and PAX.

`tarfile` takes a damaged header, or a cut between two members, for the end of the archive. It is
also slower, and a listing reads every header in one process: 28 µs against 12 for a GNU header, and
87 against 19 with PAX records. Python 3.11.7's takes 3 s for one PAX record of 40,000 digits.
"""

import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from shardmill.errors import BadInput

BLOCK = 512
FILE, HARD_LINK, SYMLINK, SPARSE, OTHER = "file", "hard link", "symlink", "sparse", "other"

_KINDS = dict.fromkeys(b"\x0007", FILE) | {ord("1"): HARD_LINK, ord("2"): SYMLINK, ord("S"): SPARSE}
_WITHOUT_DATA = b"123456"
_NOT_MEMBERS = b"5DVg"  # folders, the volume's label, and PAX records about the whole archive
_EXTENDED = b"LKxX"  # these describe the next member
_MAX_EXTENDED = 16 << 20
_MAX_PADDING = 8 << 20  # more zeros than this are the unfilled part of a download
_CUT_SHORT = "the tar archive is cut short"


class Header(NamedTuple):
    """One member of a tar."""

    name: str
    kind: str
    offset: int  # of the block that the content follows
    crc: int  # of that block
    size: int
    target: str  # of a link


def is_header(block: bytes) -> bool:
    """Whether the block has the length and checksum of a tar header."""
    try:
        stated = _number(block[148:156])
    except ValueError:
        return False
    total = sum(block) - sum(block[148:156]) + 8 * ord(" ")
    # Some old programs summed signed bytes.
    return len(block) == BLOCK and (
        stated == total or stated == total - 256 * sum(byte > 127 for byte in block)
    )


def headers(file: BinaryIO) -> Iterator[Header]:
    """Every member except folders. Only reads forward, and raises `BadInput` for any damage."""
    at = 0
    extended: dict[bytes, bytes] = {}
    while any(block := _read(file, at, BLOCK)):
        try:
            if not is_header(block):
                raise ValueError
            flag, offset, size = block[156], at, _number(block[124:136])
            at += BLOCK
            if flag in _EXTENDED:
                if size > _MAX_EXTENDED:
                    raise ValueError
                extended |= _records(flag, _read(file, at, size))
                at += size + -size % BLOCK
                continue
            size = 0 if flag in _WITHOUT_DATA else int(extended.get(b"size", size))
            if size < 0:
                raise ValueError
        except ValueError:
            raise BadInput(f"the tar archive is damaged near byte {at:,}") from None
        map_goes_on = flag == ord("S") and block[482]
        while map_goes_on:
            map_goes_on = _read(file, at, BLOCK)[504]
            at += BLOCK
        header = _header(block, extended, offset, size)
        if flag not in _NOT_MEMBERS and not header.name.endswith("/"):
            yield header
        at += size + -size % BLOCK
        extended = {}
    if extended:
        raise BadInput(_CUT_SHORT)
    padding = file.read(_MAX_PADDING + 1)
    if len(padding) > _MAX_PADDING or padding.count(0) < len(padding):
        raise BadInput(
            f"the tar archive goes on after its end at byte {at:,}: "
            "it is damaged, or several were joined"
        )


def _header(block: bytes, extended: dict[bytes, bytes], offset: int, size: int) -> Header:
    name = _text(block[:100])
    if block[257:263] == b"ustar\0" and block[345]:  # GNU keeps times where this prefix is
        name = _text(block[345:500]) + b"/" + name
    name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
    target = extended.get(b"linkpath") or _text(block[157:257])
    is_sparse = any(key.startswith(b"GNU.sparse.") for key in extended)
    kind = SPARSE if is_sparse else _KINDS.get(block[156], OTHER)
    return Header(os.fsdecode(name), kind, offset, zlib.crc32(block), size, os.fsdecode(target))


def _records(flag: int, data: bytes) -> dict[bytes, bytes]:
    if flag in b"LK":
        return {b"path" if flag == ord("L") else b"linkpath": _text(data)}
    records, at = {}, 0
    while at < len(data) and data[at]:  # each is "LENGTH KEY=VALUE\n"
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if end <= space or data[end - 1 : end] != b"\n":
            raise ValueError
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], at = value, end
    return records


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    if len(data := file.read(count)) < count:
        raise BadInput(_CUT_SHORT)
    return data


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    if field.startswith(b"\x80"):  # GNU's form for sizes from 8 GiB
        return int.from_bytes(field[1:], "big")
    if (number := int(_text(field).strip() or b"0", 8)) < 0:
        raise ValueError
    return number
