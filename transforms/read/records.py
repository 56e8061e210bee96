"""TFRecord files of any origin, read without TensorFlow."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import BinaryIO

import numpy as np

from shardmill.errors import BadInput
from shardmill.formats import Damaged, framing
from shardmill.formats.features import Feature, parse
from shardmill.media.signatures import packing, wrong_kind
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms import limits
from transforms.batch import Note
from transforms.inputs.input import Input, Part
from transforms.inputs.unpacking import unpack
from transforms.read.reader import FileReader, numbered_sources
from transforms.settings import check_at_least

EXTENSIONS = frozenset({".tfrecord", ".tfrec"})


def read_records(
    file: BinaryIO, *, size: int, max_bytes: int, max_expansion: int
) -> Iterator[np.ndarray | BadInput]:
    """Each record's bytes, or the error of its wrong checksum. Raises if the framing breaks."""
    head = file.read(16)
    file.seek(0)
    # A length can look like gzip's magic, so the length's checksum decides first.
    if framing.starts_with_header(head):
        read = file.read
    elif packing(head):
        blocks = unpack(file, size=size, max_expansion=max_expansion)

        def read(wanted: int = -1, /) -> bytes:
            taken = []
            while wanted > 0 and (block := next(blocks, None)) is not None:
                taken.append(block)
                wanted -= len(block)
            return b"".join(taken)

    elif head:
        raise wrong_kind(file, "a TFRecord")
    else:
        return  # a writer that was given no records
    number = 0
    try:
        for records in framing.frames(read, max_bytes=max_bytes):
            ends = zip(records.starts, records.stops, framing.wrong(records), strict=True)
            for start, stop, is_wrong in ends:
                damaged = BadInput(f"record {number} has a wrong checksum")
                yield damaged if is_wrong else records.data[start:stop]
                number += 1
    except framing.Oversized as error:
        raise BadInput(f"{error}; raise --max-record-bytes") from error
    except Damaged as error:
        raise BadInput(str(error)) from error


def parse_example(record: np.ndarray) -> dict[str, Feature]:
    """The features of one record. Raises `BadInput` if it is not a `tf.train.Example`."""
    try:
        return parse(record.data)
    except Damaged as error:
        raise BadInput(f"it is not a tf.train.Example: {error}") from error


@dataclass(eq=False)
class RecordReader(FileReader):
    """A reader of files whose records or arrays are each held in memory whole.

    Args:
        max_record_bytes: A file with a larger record or array is bad.
    """

    _: KW_ONLY
    max_record_bytes: int = limits.MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, max_record_bytes=self.max_record_bytes)

    def holds_records(self, item: Input) -> bool:
        return not item.name.lower().endswith(".npy")

    def _limits(self, part: Part) -> dict[str, int]:
        limits = {"max_bytes": self.max_record_bytes, "max_expansion": self.max_expansion}
        return {"size": part.input.size, **limits}


@dataclass(eq=False)
class ReadTFRecords(RecordReader):
    """Reads the records of TFRecord files, plain or compressed, without parsing them.

    It takes the arguments of `FileReader` too.

    Args:
        inputs: Files, folders, globs, archives or URLs.
        max_record_bytes: A file with a larger record is bad.

    Gives the column `record`, uint8 (None,), with one row for each record, as the source `path#N`.

    Example:
        >>> pipeline | ReadTFRecords("shards/*.tfrecord")
    """

    extensions = EXTENSIONS

    def output_schema(self) -> Schema:
        return {"record": Column("uint8", (None,))}

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        return numbered_sources(
            part.input.name,
            read_records(file, **self._limits(part)),
            lambda source, record: [Rows.of(source, [0], record=[record])],
        )
