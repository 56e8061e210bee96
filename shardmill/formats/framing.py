"""TFRecord framing. A record is: length (8 bytes), its CRC (4), the data, the data's CRC (4)."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import extend as extend_crc32c
from google_crc32c import value as crc32c

from shardmill.formats import Damaged
from shardmill.rows import runs

HEADER_BYTES = 12
FOOTER_BYTES = 4

_BLOCK_BYTES = 4 << 20
_LONG_BYTES = 256 << 10
_MIN_RUN = 8  # records of equal length that are worth treating as a matrix
_FOOTER = np.arange(FOOTER_BYTES)


class Oversized(Damaged):
    """A record is longer than the reader allows."""


class Records(NamedTuple):
    """Records in one buffer: record i is `data[starts[i]:stops[i]]`, without its framing.

    Args:
        data: (bytes,) uint8.
        starts: (records,) int64.
        stops: (records,) int64.
    """

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=4096)
def header(length: int) -> bytes:
    size = struct.pack("<Q", length)
    return size + struct.pack("<I", _masked(crc32c(size)))


def _footers(records: Records) -> np.ndarray:
    """(records, 4) uint8: the checksums of consecutive framed records."""
    data, starts, stops = records
    crcs: list[int] = []
    equal_runs = runs(stops - starts) if len(starts) > _MIN_RUN else []
    if equal_runs and len(starts) > _MIN_RUN * len(equal_runs):
        # Iterating over a matrix is twice as fast as slicing.
        for first, last in equal_runs:
            at, size = int(starts[first]), int(stops[first] - starts[first])
            strides = size + HEADER_BYTES + FOOTER_BYTES, 1
            crcs += map(crc32c, np.ndarray((last - first, size), np.uint8, data, at, strides))
    else:
        crcs += [crc32c(data[a:b]) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    return _masked(np.array(crcs, np.uint64)).astype("<u4").view(np.uint8).reshape(-1, 4)


def frame(buffers: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The uint8 buffers of one record, between its header and its footer."""
    footer = struct.pack("<I", _masked(reduce(extend_crc32c, buffers, 0)))
    head = header(sum(map(len, buffers)))
    return [np.frombuffer(head, np.uint8), *buffers, np.frombuffer(footer, np.uint8)]


def fill_footers(data: np.ndarray, edges: np.ndarray) -> None:
    """Writes the checksums of framed records, of which record i is `data[edges[i]:edges[i+1]]`."""
    records = Records(data, edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES)
    data[records.stops[:, None] + _FOOTER] = _footers(records)


def starts_with_header(data: bytes) -> bool:
    return data[:HEADER_BYTES] == header(int.from_bytes(data[:8], "little"))


def wrong(records: Records) -> np.ndarray:
    """(records,) bool: whether each record's data fails its checksum."""
    return np.any(records.data[records.stops[:, None] + _FOOTER] != _footers(records), axis=1)


def scan(read: Callable[[int], bytes], *, max_bytes: int, first: int = 0) -> Iterator[Records]:
    """Streams records and verifies their checksums. Errors number the records from `first`."""
    for records in frames(read, max_bytes=max_bytes, first=first):
        if (failed := wrong(records)).any():
            raise Damaged(f"record {first + int(failed.argmax())} has a wrong checksum")
        yield records
        first += len(failed)


def frames(read: Callable[[int], bytes], *, max_bytes: int, first: int = 0) -> Iterator[Records]:
    """Like `scan`, but verifies only the lengths, which are needed to find the next record."""
    data, wanted = b"", _BLOCK_BYTES
    while more := read(wanted):
        data += more
        at, wanted = 0, _BLOCK_BYTES
        stops: list[int] = []
        while at + HEADER_BYTES <= len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            if not data.startswith(head := header(length), at):
                raise Damaged(f"record {first + len(stops)} has a wrong length checksum")
            if length > max_bytes:
                raise Oversized(f"record {first + len(stops)} claims {length:,} bytes")
            end = at + HEADER_BYTES + length + FOOTER_BYTES
            if end > len(data):
                # Reading just the rest of a long record saves copying the records after it. A read
                # allocates what it asks for, so grow gradually in case the length is bad.
                if length >= _LONG_BYTES:
                    wanted = min(end - len(data), max(16 * len(data), _BLOCK_BYTES))
                break
            size, last = end - at, len(data) - (end - at)
            while at <= last and data.startswith(head, at):  # often many have the same length
                at += size
                stops.append(at - FOOTER_BYTES)
        if stops:
            starts = np.array([-FOOTER_BYTES, *stops[:-1]]) + FOOTER_BYTES + HEADER_BYTES
            yield Records(np.frombuffer(data, np.uint8), starts, np.array(stops))
            first += len(stops)
            data = data[at:]
    if data:
        raise Damaged(f"record {first} is cut short")
