"""A range of an audio or video file, as it is shown to a decoder."""

import dataclasses
import io
from typing import BinaryIO, Literal

from shardmill.errors import BadInput

CUT_SHORT = "the audio is cut short"
DAMAGED = "the audio is damaged"
DAMAGED_OR_CUT = "the audio is damaged or cut short"


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to decode a file, or one of several Ogg streams that were joined."""

    try_libsndfile: bool = True
    # A position in a header, and the bytes to show there instead, such as the true size.
    patch: tuple[int, bytes] | None = None
    ignore_size: bool = False  # the true size does not fit in the header


class Window(io.RawIOBase):
    """A range of a file that C code can call: it never raises, as a callback could only print.

    An error in reading looks like the end of the file, and is raised on leaving the `with` block.

    Args:
        file: Is shared, and never closed.
        start: The first byte.
        stop: The byte after the last.
        plan: Its `patch` is applied to whatever is read.
    """

    def __init__(self, file: BinaryIO, start: int, stop: int, plan: Plan | None = None) -> None:
        self.size = stop - start
        self.plan = plan or Plan()
        self._file = file
        self._start = start
        self._position = 0
        self._error: BaseException | None = None

    def __exit__(self, *exception: object) -> None:
        if self._error is not None:
            raise self._error

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence > io.SEEK_END:  # FFmpeg's way to ask for the size
            return self.size
        position = offset + (0, self._position, self.size)[whence]
        if 0 <= position < 1 << 63:
            self._position = position
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self.size - self._position
        if left <= 0 or self._error is not None:
            return b""
        try:
            self._file.seek(self._start + self._position)
            data = self._file.read(left if size < 0 else min(size, left))
        except BaseException as error:
            self._error = error
            return b""
        if self.plan.patch and self._position < self.plan.patch[0] + len(self.plan.patch[1]):
            position, replacement = self.plan.patch
            patched = bytearray(data)
            for index, byte in enumerate(replacement, position - self._position):
                if 0 <= index < len(patched):
                    patched[index] = byte
            data = bytes(patched)
        self._position += len(data)
        return data

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def at(self, position: int, count: int) -> bytes:
        """The `count` bytes at `position`, which the format says must be there."""
        self._position = position
        data = self.read(count)
        if len(data) < count:
            raise BadInput(CUT_SHORT)
        return data

    def number(self, position: int, count: int, order: Literal["little", "big"] = "big") -> int:
        """The unsigned integer in `count` bytes at `position`."""
        return int.from_bytes(self.at(position, count), order)

    def require(self, stop: int) -> None:
        """Raises `BadInput` unless there are at least `stop` bytes."""
        if stop > self.size:
            raise BadInput(CUT_SHORT)
