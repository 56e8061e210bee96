"""Files as plain bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np
import xxhash

from shardmill.errors import BadInput
from shardmill.media.signatures import packing
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import Content, Note
from transforms.decode.tfds_features import Declared
from transforms.decode.tfds_values import Record, stored_bytes
from transforms.inputs.containers import HEAD_BYTES, check_not_container
from transforms.inputs.input import Input, Part
from transforms.inputs.streams import open_file
from transforms.inputs.unpacking import unpack
from transforms.read.reader import SequenceReader, sequence_rows
from transforms.read.tfds import TfdsReader

_BLOCK_BYTES = 2 << 20
# Under --split, a file and its compressed copy are known by their unpacked bytes. Of one that is
# large enough to be cut into ranges, only the size and the start can be compared.
_WHOLE_BYTES, _START_BYTES = 512 << 10, 128 << 10


@dataclass(eq=False)
class ReadBytes(TfdsReader, SequenceReader):
    """Reads each file's bytes. gzip, bzip2, xz and zstd are unpacked, and nothing is decoded.

    A file is bad if its bytes are not its content: a Git LFS pointer, another kind of compression,
    or a table such as Parquet. It takes the arguments of `FileReader` and `TfdsReader` too.

    Args:
        inputs: Files, folders, globs, archives, URLs or `tfds://` splits. Every visible file is
            read, whatever its extension.
        block_multiple: Lets a long file come as several rows, cut at multiples of so many bytes.
            `BuildDataset` sets it to fit the steps.

    Gives the column `data`, uint8 (None,). A row's offset is the position of its first byte.

    Example:
        >>> pipeline | ReadBytes("corpus") | CutChunks(2048)
    """

    kinds = ("Text", "string")

    def columns(self) -> Schema:
        return {"data": Column("uint8", (None,))}

    def cut_at(self, item: Input) -> int | None:
        if (
            not self.block_multiple
            or item.member is not None
            or item.problem
            or self.holds_records(item)
        ):
            return None
        with open_file(item.url) as file:
            head = file.read(HEAD_BYTES)
        try:
            check_not_container(item.name, head)
        except BadInput:
            return None  # so that one worker gets all of it, and reports it
        return None if packing(head) else self.block_multiple

    def decode_file(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        item, multiple = part.input, self.block_multiple or 1
        if part.is_range:  # only plain files are cut into ranges
            data = iter(partial(file.read, -(-_BLOCK_BYTES // multiple) * multiple), b"")
        else:
            data = self._content(file, item)
        head, size = b"", 0

        def blocks() -> Iterator[np.ndarray]:
            nonlocal head, size
            for block in data:
                head, size = head + block[: _WHOLE_BYTES - len(head)], size + len(block)
                yield np.frombuffer(block, np.uint8)

        yield from sequence_rows(item.name, "data", blocks(), self.block_multiple, part.start)
        if not part.start:
            size = item.size if part.is_range else size
            digest = xxhash.xxh3_64_hexdigest(head if size <= _WHOLE_BYTES else head[:_START_BYTES])
            yield Content(item.name, f"{size}:{digest}")

    def _content(self, file: BinaryIO, item: Input) -> Iterator[bytes]:
        blocks = unpack(file, size=item.size, max_expansion=self.max_expansion)
        if first := next(blocks, b""):
            head = first[:HEAD_BYTES]
            if inner := packing(head):
                raise BadInput(f"it is compressed twice, with {inner} inside. Unpack it once")
            check_not_container(item.name, head)
            yield first
            yield from blocks

    def decode_feature(self, source: str, record: Record, feature: Declared) -> Iterator[Rows]:
        text = np.frombuffer(stored_bytes(record, feature.key), np.uint8)
        return sequence_rows(source, "data", [text] if len(text) else [], self.block_multiple)
