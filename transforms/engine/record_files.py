"""Reading a published dataset's ledger and input results without parsing every line."""

import json
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import numpy as np
import xxhash

from shardmill.checksums import json_line
from shardmill.errors import DatasetError
from shardmill.storage import Folder
from transforms.engine.result import InputResult

_BLOCK_BYTES = 1 << 18
_ENDING = 8  # bytes
_HASH_BITS = 22
_MAX_STRINGS = 300_000  # to search for. With more, all results are parsed


def read_blocks(out: Folder, name: str) -> Iterator[bytes]:
    """Blocks of whole lines, without the last line. Fails at the end unless that is their hash."""
    if out.size(name) is None:
        raise DatasetError(f"{name} is missing")
    digest, held = xxhash.xxh3_128(), b""
    with out.open(name) as file:
        while data := file.read(_BLOCK_BYTES):
            held += data
            if end := held.rfind(b"\n", 0, -1) + 1:
                block, held = held[:end], held[end:]
                digest.update(block)
                yield block
    if held != json_line(digest.hexdigest()):
        raise DatasetError(f"{name} has a wrong checksum")


def check_file(out: Folder, name: str) -> None:
    """Raises `DatasetError` if a file that ends in its checksum is missing or damaged."""
    deque(read_blocks(out, name), maxlen=0)


def read_lines(out: Folder, name: str) -> Iterator[bytes]:
    """The lines of such a file, without their ends. It is checked first."""
    check_file(out, name)
    return chain.from_iterable(map(bytes.splitlines, read_blocks(out, name)))


def read_results(
    out: Folder, name: str, mentioning: Iterable[str] | None = None
) -> Iterator[InputResult]:
    """A dataset's input results: all, or at least those that hold one of these strings."""
    strings = list(islice(mentioning or (), _MAX_STRINGS))
    search = None if mentioning is None or len(strings) == _MAX_STRINGS else _Search(strings)
    for number, block in enumerate(read_blocks(out, name)):
        if not number:
            block = block.partition(b"\n")[2]  # the header
        for line in search.lines(block) if search else block.splitlines():
            yield InputResult.from_json(json.loads(line))


class _Search:
    """Finds the lines of JSON that hold any of many strings."""

    def __init__(self, strings: Collection[str]) -> None:
        # Of a string with quotes in it, the part after the last one will do.
        self._wanted = {json.dumps(text).encode().split(b'"')[-2] for text in strings if text}
        endings = [(b'"' + text)[-_ENDING:] for text in self._wanted]
        self._is_ending = None
        if all(len(ending) == _ENDING for ending in endings):
            self._is_ending = np.zeros(1 << _HASH_BITS, bool)
            self._is_ending[_hashes(np.frombuffer(b"".join(endings), "<u8"))] = True

    def lines(self, block: bytes) -> Iterator[bytes]:
        lines = self._likely_lines(block)
        return (line for line in lines if not self._wanted.isdisjoint(line.split(b'"')))

    def _likely_lines(self, block: bytes) -> list[bytes]:
        """Those in which a wanted ending comes before a quote. NumPy finds them much faster."""
        if self._is_ending is None or len(block) < _ENDING:
            return block.splitlines()
        quotes = np.flatnonzero(np.frombuffer(block, np.uint8)[_ENDING:] == ord('"'))
        endings = np.ndarray(len(block) - _ENDING + 1, "<u8", block, strides=(1,))[quotes]
        found = quotes[self._is_ending[_hashes(endings)]] + _ENDING
        starts = dict.fromkeys(block.rfind(b"\n", 0, at) + 1 for at in found.tolist())
        return [block[start : block.index(b"\n", start)] for start in starts]


def _hashes(words: np.ndarray) -> np.ndarray:
    return np.asarray(words * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS), np.intp)
