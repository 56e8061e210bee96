"""The smaller parsers: .npy and .npz, .mat and JSON corpora, and tables."""

import struct

import numpy as np
import scipy.io

from shardmill.errors import BadInput, UsageError
from tests.fuzz.samples import as_file, saved
from tests.fuzz.target import Mode
from transforms.decode.polyphonic import decode_corpus
from transforms.inputs.table_types import type_column
from transforms.inputs.tables import parse_table
from transforms.read.arrays import array_sources


def arrays():
    values = [np.arange(3), np.ones((2, 2), ">f4", order="F"), np.zeros((0, 2), bool)]
    zipped = [saved(save, *values[:2]) for save in (np.savez, np.savez_compressed)]
    return [*(saved(np.save, value) for value in values), *zipped]


def numpy(data):
    limits = {"size": len(data), "max_bytes": 1 << 20, "max_expansion": 200}
    list(array_sources(as_file(data), "a", lambda source, array: [], **limits))


def npy(header):
    """A file with this header, whose length is put right."""
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(64)


def headers():
    form = b"{'descr': '<i2', 'fortran_order': False, 'shape': %b}"
    return [form % shape for shape in (b"(2, 3)", b"(2L,)", b"(0, 1000000000, 1000000000)")]


def corpora():
    cells = np.empty(3, object)
    cells[:] = [np.eye(1, 88, dtype=np.uint8), "ab", np.array([[1j], [None]], object)[:1]]
    content = {"traindata": cells, "other": 1}
    mats = [saved(scipy.io.savemat, content, do_compression=on) for on in (False, True)]
    return [*mats, b'{"train": [[[60, 64.0], [], [-1]]], "test": [], "valid": null}']


def corpus(data):
    decode_corpus(data, max_nesting=32, max_bytes=1 << 20)


def tables():
    texts = [
        'Title\n\nfile,n,"a b"\r\na.wav,1,"1,234.5"\r\nb.wav,-2,n/a\r\n',
        "sep=;\nfile;x\na.wav;1,5\nb.wav;1\xa0000\n",
        'file\ttext\na.wav\t"so\nb.wav\té\n',
        '# note\n{"file": "a\\u00e9\\ud83d\\ude00", "n": 1e3}\n{"file": "b", "x": [null, {}]}\n',
    ]
    return [*(text.encode() for text in texts), texts[0].encode("utf-16")]


def table(data):
    parsed = parse_table(data, "t.csv")
    for name, cells in parsed.columns.items():
        assert len(type_column([parsed], name).values) == len(parsed.lines)
        "".join([name, *cells]).encode()  # as a shard will


MODES = [
    Mode(numpy, arrays, BadInput),
    Mode(lambda header: numpy(npy(header)), headers, BadInput),
    Mode(corpus, corpora, BadInput),
    Mode(table, tables, UsageError),
]
