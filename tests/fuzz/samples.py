"""What the targets make their seeds from, and the checksums that a fuzzer could not guess."""

import io
import struct
import tarfile
import zlib

import numpy as np
from google_crc32c import value as crc32c

from shardmill.rows import Rows
from shardmill.schema import Column

SCHEMA = {
    "chunk": Column("uint8", (4,)),
    "grid": Column("int16", (None, 2, None)),
    "half": Column("float32"),
    "ramp": Column("int64", (None,)),
    "text": Column("string"),
}


def rows(count):
    numbers = range(count)
    return Rows.of(
        "a.bin",
        numbers,
        chunk=np.arange(4 * count, dtype=np.uint8).reshape(count, 4),
        grid=[np.ones((n + 1, 2, 2), np.int16) for n in numbers],
        half=np.arange(count, dtype=np.float32) / 2,
        ramp=[np.arange(n, dtype=np.int64) * -300 for n in numbers],
        text=np.array(["é" * n for n in numbers], object),
    )


def check_fit(found):
    """What a reader hands out has the types and shapes that the schema promises."""
    for name, column in SCHEMA.items():
        assert len(found.columns[name]) == len(found)
        for value in found.columns[name]:
            if column.dtype == "string":
                assert isinstance(value, str)
            else:
                assert value.dtype == column.dtype
                assert all(n in (None, m) for n, m in zip(column.shape, value.shape, strict=True))


def saved(save, *arguments, **options):
    """The bytes that `save` writes to the file that is its first argument."""
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def tarred(files, format=tarfile.PAX_FORMAT):
    """A value is the content, or a type and a link's target. The tar has no padding at its end."""
    blocks = []
    for name, data in files.items():
        info = tarfile.TarInfo(name)
        if isinstance(data, tuple):
            (info.type, info.linkname), data = data, b""
        info.size = len(data)
        blocks += [info.tobuf(format), data, bytes(-len(data) % 512)]
    return b"".join(blocks) + bytes(512)


def as_file(data):
    """Like a file on disk, and unlike BytesIO, it allocates as much as a read asks for."""
    return io.BufferedReader(io.BytesIO(data))


def checksum(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def with_checksums(data):
    """The same TFRecord file with correct checksums."""
    fixed, at = bytearray(data), 0
    while at + 12 <= len(data):
        fixed[at + 8 : at + 12] = checksum(data[at : at + 8])
        stop = at + 12 + int.from_bytes(data[at : at + 8], "little")
        if stop + 4 <= len(data):
            fixed[stop : stop + 4] = checksum(data[at + 12 : stop])
        at = stop + 4
    return bytes(fixed)


def with_png_checksums(data):
    """The same PNG with correct checksums. Any other file is unchanged."""
    fixed, at = bytearray(data), 8
    while data.startswith(b"\x89PNG") and at + 12 <= len(data):
        stop = at + 8 + int.from_bytes(data[at : at + 4])
        if stop + 4 <= len(data):
            fixed[stop : stop + 4] = zlib.crc32(data[at + 4 : stop]).to_bytes(4)
        at = stop + 4
    return bytes(fixed)
