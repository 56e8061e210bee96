"""Headerless files of little-endian float32 frames."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import BinaryIO

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import Note, non_finite
from transforms.inputs.input import Input, Part
from transforms.read.reader import SequenceReader, sequence_rows
from transforms.settings import check_at_least

_WIDEST = 256
_BLOCK_BYTES = 4 << 20


def size_problem(size: int, width: int) -> str:
    """Why a file of this size cannot hold frames of this width, or "" if it can."""
    if size % (4 * width) == 0:
        return ""
    if size % 4:
        return f"its {size:,} bytes are not float32 values; it may be cut short"
    fitting = ", ".join(str(n) for n in range(2, _WIDEST + 1) if size // 4 % n == 0)
    advice = f"--num-features {fitting} would fit" if fitting else "no usual width fits"
    return f"its {size // 4:,} floats are not frames of {width}; {advice}, or it is cut short"


@dataclass(eq=False)
class ReadFloatFrames(SequenceReader):
    """Reads `.f32` files, such as the features that Opus's `dump_data` writes.

    Gives `features` float32 (None, num_used_features). The offset is in frames.

    Args:
        inputs: A file, folder, glob or archive; a list of them; or a dict of them by split.
        num_features: The floats in each frame of a file.
        num_used_features: How many of them to keep, from the first.
        block_multiple: Give a long file as several rows, cut at multiples of so many frames, and
            share it among the workers. `BuildDataset` sets it when the steps allow it.

    Example:
        pipeline | ReadFloatFrames("features.f32") | SliceSequences(256)
    """

    extensions = frozenset({".f32"})

    _: KW_ONLY
    num_features: int = 36
    num_used_features: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, num_features=self.num_features, num_used_features=self.num_used_features)
        if self.num_used_features > self.num_features:
            raise UsageError("--num-used-features cannot be more than --num-features")

    def output_schema(self) -> Schema:
        return {"features": Column("float32", (None, int(self.num_used_features)))}

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input]:
        for item in inputs:
            yield item._replace(problem=item.problem or size_problem(item.size, self.num_features))

    def cut_at(self, item: Input) -> int | None:
        if item.member or item.problem or not self.block_multiple:
            return None
        return self.block_multiple * self.num_features * 4

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        name, frame_bytes = part.input.name, 4 * self.num_features
        # Reading whole multiples spares sequence_rows from joining blocks.
        unit = frame_bytes * (self.block_multiple or 1)
        size = (_BLOCK_BYTES // unit + 1) * unit
        blocks = map(self._used_features, iter(lambda: file.read(size), b""))
        first = part.start // frame_bytes
        for rows in sequence_rows(name, "features", blocks, self.block_multiple, first):
            yield from non_finite(name, rows.columns["features"][0])
            yield rows

    def _used_features(self, data: bytes) -> np.ndarray:
        frames = np.frombuffer(data, "<f4").reshape(-1, self.num_features)
        used = frames[:, : self.num_used_features]
        return used.view(f"V{4 * self.num_used_features}").copy().view("<f4")  # a frame at a time
