"""Tars, zips and compressed streams: listed, and then each member read."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from unittest import mock

import zstandard

from shardmill.errors import BadInput
from tests.fuzz.samples import as_file, tarred
from tests.fuzz.target import Mode
from transforms.inputs.archive_scan import Scan
from transforms.inputs.members import content

LINKS = {"s": (tarfile.SYMTYPE, "d/../a"), "h": (tarfile.LNKTYPE, "a")}


def zipped(method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("d/é", b"ab" * 20)
        archive.writestr("in.tgz", gzip.compress(tarred({"a": b"a"})))
    return file.getvalue()


def zips():
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
    return [zipped(method) for method in methods]


def tars():
    files = {"a": b"a", "é" * 60: b"b", **LINKS, "in.zip": zipped(zipfile.ZIP_DEFLATED)}
    return [tarred(files, format) for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]


def compressed():
    packers = gzip.compress, bz2.compress, lzma.compress, zstandard.compress
    return [pack(tarred({"a": b"a"})) for pack in packers]


def with_tar_checksums(data):
    """Corrects the checksum of each block that looks like a header."""
    fixed = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            fixed[at + 148 : at + 156] = b" " * 8
            fixed[at + 148 : at + 155] = b"%06o\0" % sum(fixed[at : at + 512])
    return bytes(fixed)


# A zstd window of 2 GB is reserved but hardly touched, and would still count toward the limit.
@mock.patch("zstandard.WINDOWLOG_MAX", 27)
def unpack(data):
    for listed in Scan(len(data), 200, ()).archive(as_file(data), 0, len(data)):
        if listed.member and not (listed.problem or listed.ignored):
            file = as_file(data)
            for layer in listed.member.layers:
                file = content(file, layer)
            assert len(file.read()) == listed.member.size


MODES = [
    Mode(lambda data: unpack(with_tar_checksums(data)), tars, BadInput),
    Mode(unpack, zips, BadInput),
    Mode(unpack, compressed, BadInput),
]
