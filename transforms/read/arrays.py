""".npy and .npz files."""

import io
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from shardmill.errors import BadInput
from shardmill.media.signatures import wrong_kind
from shardmill.rows import Rows
from shardmill.schema import DTYPES
from transforms.batch import Note
from transforms.inputs import members
from transforms.inputs.input import Part
from transforms.inputs.unpacking import check_expansion
from transforms.read.reader import numbered_sources
from transforms.read.records import RecordReader

EXTENSIONS = frozenset({".npy", ".npz"})

_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading
_MAX_AXES = 32
# NumPy parses a header as Python. That parser raises MemoryError for deep nesting.
_HEADER_ERRORS = (
    *(ValueError, SyntaxError, TypeError, LookupError),
    *(RecursionError, MemoryError, tokenize.TokenError),
)
_DAMAGED_HEADER = "its .npy header is damaged"

Convert = Callable[[str, np.ndarray], Iterable[Rows | Note]]


def is_numpy(head: bytes) -> bool:
    return head.startswith((npy.MAGIC_PREFIX, b"PK\x03\x04", b"PK\x05\x06"))


def array_sources(
    file: BinaryIO, name: str, convert: Convert, *, size: int, max_bytes: int, max_expansion: int
) -> Iterator[Rows | Note]:
    """Converts a .npy's array as the source `name`, or each array of a .npz as `name#N`."""
    head = file.read(len(npy.MAGIC_PREFIX))
    file.seek(0)
    if head == npy.MAGIC_PREFIX:
        yield from convert(name, _read_npy(file, max_bytes))
    elif is_numpy(head):
        yield from numbered_sources(name, _read_npz(file, size, max_bytes, max_expansion), convert)
    else:
        raise wrong_kind(file, "a NumPy file")


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        major, _ = npy.read_magic(file)
        length = file.read(2 if major == 1 else 4)
        text = file.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
        with warnings.catch_warnings(action="ignore"):  # about files that Python 2 wrote
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(io.BytesIO(length + text))
    except _HEADER_ERRORS as error:
        raise BadInput(_DAMAGED_HEADER) from error
    if len(shape) > _MAX_AXES:
        raise BadInput(f"the array has {len(shape)} axes, and {_MAX_AXES} is the most")
    # Even an empty array cannot have axes whose product overflows.
    if bool in map(type, shape) or abs(prod(filter(None, shape))) * 8 >= 1 << 63:
        raise BadInput(_DAMAGED_HEADER)
    return shape, is_fortran, dtype


def _read_npy(file: IO[bytes], max_bytes: int) -> np.ndarray:
    shape, is_fortran, dtype = _read_header(file)
    if dtype.name not in DTYPES or min(shape, default=0) < 0:
        raise BadInput(f"it holds {dtype.name} {shape}, not an array of numbers")
    if (size := prod(shape) * dtype.itemsize) > max_bytes:
        raise BadInput(f"the array has {size:,} bytes; raise --max-record-bytes")
    if len(data := file.read(size + 1)) < size:
        raise BadInput("the array is cut short")
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")


def _read_npz(
    file: BinaryIO, size: int, max_bytes: int, max_expansion: int
) -> Iterator[np.ndarray | BadInput]:
    try:
        archive = zipfile.ZipFile(file)
    except (*members.DAMAGE, ValueError, NotImplementedError) as error:
        raise BadInput("the .npz is cut short or damaged") from error
    check_expansion(sum(entry.file_size for entry in archive.infolist()), size, max_expansion)
    for entry in archive.infolist():
        try:
            with archive.open(entry) as member:
                yield _read_npy(member, max_bytes)
        except BadInput as error:
            yield error
        except (*members.DAMAGE, ValueError, RuntimeError):
            yield BadInput("the array is damaged")


@dataclass(eq=False)
class ReadArrays(RecordReader):
    """Reads .npy and .npz files, without ever unpickling.

    Gives one row for each array: `array`, with the dtype and shape that were saved.

    Args:
        inputs: Files, folders, globs or archives, or a mapping from split to them.
        max_record_bytes: A larger array is bad.

    Example:
        pipeline | T.ReadArrays("features/") | T.SliceSequences(256, column="array")
    """

    extensions = EXTENSIONS

    def output_schema(self) -> None:
        return None

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        def rows(source: str, array: np.ndarray) -> list[Rows]:
            return [Rows.of(source, [0], array=[np.atleast_1d(array)])]

        return array_sources(file, part.input.name, rows, **self._limits(part))
