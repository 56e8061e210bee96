"""TFRecord framing: foreign files, and our shards with their indexes, plain and gzipped."""

import gzip
import io
from functools import partial

from shardmill.errors import BadInput
from shardmill.formats import Damaged
from shardmill.formats.tfrecord import TFRecord
from tests.fuzz.samples import SCHEMA, as_file, check_fit, rows, with_checksums
from tests.fuzz.target import Mode
from tests.shardmill.shard_reading import block_at, scanned
from transforms.read.records import read_records

PLAIN, GZIP = TFRecord(), TFRecord("gzip")
EXTRAS = TFRecord(shape_features={"chunk": "size"}, tensor_features=["chunk"])


def written(format, count=3):
    file = io.BytesIO()
    index = format.write(file, SCHEMA, [rows(count)])
    return file.getvalue(), index


def shards(format):
    return [written(format, count)[0] for count in (1, 3)]


def foreign(data):
    list(read_records(as_file(data), size=len(data), max_bytes=1 << 20, max_expansion=200))


def scan(format, data):
    for found in scanned(format, as_file(data), SCHEMA):
        check_fit(found)


def seek(format, data, index):
    for row in (2, 0):
        first, found = block_at(format, as_file(data), SCHEMA, index, row)
        assert first <= row < first + len(found)
        check_fit(found)


def _modes(format):
    shard, index = written(format)
    return [
        Mode(partial(scan, format), partial(shards, format), Damaged),
        Mode(lambda data: seek(format, data, index), lambda: [shard], Damaged),
        Mode(partial(seek, format, shard), lambda: [index], Damaged),
    ]


def _checksummed(format, pack=bytes, like=None):
    def parse(data):
        scan(format, pack(with_checksums(data)))

    return Mode(parse, partial(shards, like or format), Damaged)


MODES = [
    Mode(foreign, lambda: shards(PLAIN) + shards(GZIP), BadInput),
    Mode(lambda data: foreign(with_checksums(data)), partial(shards, PLAIN), BadInput),
    *_modes(PLAIN),
    *_modes(GZIP),
    _checksummed(PLAIN),
    _checksummed(EXTRAS),
    _checksummed(GZIP, partial(gzip.compress, compresslevel=1, mtime=0), like=PLAIN),
]
