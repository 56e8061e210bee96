"""Writes a large file straight to a Linux disk, in a thread, while the caller makes more of it.

A shard must reach the disk before the commit anyway. Filling the page cache on the way costs more
CPU time than encoding it does, and pushes the inputs out of memory.
"""

import errno
import fcntl
import mmap
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

_HUGE_PAGE = 2 << 20
_BLOCK_BYTES = 4 << 20
_MAX_QUEUED = 3

_spare_blocks: list[np.ndarray] = []  # kept for the next file, since new pages are slow to get


class DirectWriter:
    """Gathers writes into aligned blocks, which a thread writes with `O_DIRECT`.

    The end of the file goes through the page cache, as does all of it on a file system without
    direct writes. An error is raised by a later `write`, or at the end of the `with` block.

    Args:
        file: A new, empty file on a local disk. It stays open, and still has to be synced.

    Example:
        with open("shard", "wb") as file, DirectWriter(file) as writer:
            writer.write(b"records")
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(1)
        self._queued: deque[Future[np.ndarray]] = deque()
        self._block, self._filled = _take_block(), 0

    def __enter__(self) -> "DirectWriter":
        with suppress(OSError):
            self._set_direct(True)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._thread.shutdown(cancel_futures=error is not None)
        if error is None:
            _spare_blocks.extend([written.result() for written in self._queued])
            self._set_direct(False)
            self._file.write(self._block[: self._filled].data)
            self._file.flush()
            # Starts writing what is in the page cache, so that the sync has less to wait for.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            _spare_blocks.append(self._block)

    def write(self, data: Any) -> int:
        """Copies the bytes of a contiguous buffer, and returns their number."""
        whole = rest = np.frombuffer(data, np.uint8)
        while len(rest):
            count = min(len(rest), _BLOCK_BYTES - self._filled)
            self._block[self._filled : self._filled + count] = rest[:count]
            self._filled, rest = self._filled + count, rest[count:]
            if self._filled == _BLOCK_BYTES:
                self._queued.append(self._thread.submit(self._write_block, self._block))
                reuses = len(self._queued) > _MAX_QUEUED or self._queued[0].done()
                self._block = self._queued.popleft().result() if reuses else _take_block()
                self._filled = 0
        return len(whole)

    def _write_block(self, block: np.ndarray) -> np.ndarray:
        start = self._file.tell()
        try:
            self._file.write(block.data)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # The file system needs another alignment, or the write was cut short at an odd size.
            self._set_direct(False)
            self._file.seek(start)
            self._file.write(block.data)
        return block

    def _set_direct(self, is_direct: bool) -> None:
        flags = fcntl.fcntl(self._file.fileno(), fcntl.F_GETFL) & ~os.O_DIRECT
        fcntl.fcntl(self._file.fileno(), fcntl.F_SETFL, flags | (os.O_DIRECT if is_direct else 0))


def _take_block() -> np.ndarray:
    """A spare block, or a new one in huge pages, which a disk takes in far fewer requests."""
    with suppress(IndexError):
        return _spare_blocks.pop()
    memory = mmap.mmap(-1, _BLOCK_BYTES + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % _HUGE_PAGE
    with suppress(OSError):  # a kernel without huge pages
        memory.madvise(mmap.MADV_HUGEPAGE, start, _BLOCK_BYTES)
    return whole[start : start + _BLOCK_BYTES]
