"""Hashes of runs of words, and MinHash signatures made of them, for many texts at once.

A word is a run of letters, marks and digits, after NFKC and case folding. In a script that is
written without spaces, each character counts as a word or as a part of one.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

PERMUTATIONS = 128

_CHUNK = 1 << 16  # characters hashed at a time, so that the arrays stay in the processor's cache
_OVERLAP = 2048  # between the pieces of a longer text, so that no run of words is missed
_WORD = 4  # the weight of a word. A character of a script without spaces weighs less
_UNKNOWN = 255
_UNSPACED = [  # first and last code point, and weight
    (0x0E00, 0x109F, 1),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF, 1),  # Khmer
    (0x3040, 0x30FF, 1),  # Hiragana, Katakana
    (0x3400, 0x9FFF, 2),  # Han
    (0xF900, 0xFAFF, 2),
    (0x20000, 0x3FFFF, 2),
]
_BASE = 0x9E3779B97F4A7C15

_weights = np.full(0x110000, _UNKNOWN, np.uint8)  # by code point; 0 for what separates words


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer: every bit of a uint64 affects every other."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))


def ngram_hashes(
    texts: Sequence[str] | np.ndarray, n: int, *, strict: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Chunks of (the text's index, a uint64 hash, is short) for each run of `n` words, in order.

    A text of fewer words is one short run. If `strict`, a word takes two Han characters, or four
    of another script without spaces. Otherwise each such character is a word.
    """
    pieces: list[str] = []
    owners: list[int] = []
    size = 0
    for index, text in enumerate(texts):
        for piece in _pieces(unicodedata.normalize("NFKC", text).casefold()):
            pieces.append(piece)
            owners.append(index)
            if (size := size + len(piece) + 1) >= _CHUNK:
                yield _hash_chunk(pieces, np.array(owners), n, strict)
                pieces, owners, size = [], [], 0
    if pieces:
        yield _hash_chunk(pieces, np.array(owners), n, strict)


def minhash(texts: Sequence[str] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signatures of word 5-grams, uint32 (texts, 128), and which texts have words."""
    factors = (mix(np.arange(1, PERMUTATIONS + 1, dtype=np.uint64)) | 1).astype(np.uint32)
    signatures = np.full((len(texts), PERMUTATIONS), 2**32 - 1, np.uint32)
    has_words = np.zeros(len(texts), bool)
    for owners, hashes, _ in ngram_hashes(texts, 5, strict=False):
        if not len(hashes):
            continue
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        rows, values = owners[starts], hashes.astype(np.uint32)
        least = [
            np.minimum.reduceat(some[:, None] * values, starts, axis=1)
            for some in factors.reshape(-1, 8)
        ]
        signatures[rows] = np.minimum(signatures[rows], np.concatenate(least).T)
        has_words[rows] = True
    return signatures, has_words


def _pieces(text: str) -> Iterator[str]:
    def at_space(position: int) -> int:
        return max(text.find(" ", position, position + _OVERLAP // 4), position)

    start = 0
    while len(text) - start > _CHUNK + 2 * _OVERLAP:
        yield text[start : at_space(start + _CHUNK + _OVERLAP)]
        start = at_space(start + _CHUNK)
    yield text[start:]


def _hash_chunk(
    pieces: list[str], owners: np.ndarray, n: int, strict: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    joined = " ".join(["", *pieces, ""]).encode("utf-32-le", errors="surrogatepass")
    points = np.frombuffer(joined, np.uint32)
    weights = _weights_of(points)
    continues = (weights[1:] == _WORD) & (weights[:-1] == _WORD)
    starts = np.flatnonzero((weights[1:] > 0) & ~continues) + 1
    stops = np.flatnonzero((weights[:-1] > 0) & ~continues) + 1
    words = _span_hashes(points, starts, stops)

    edges = np.searchsorted(starts, np.cumsum([0, *(len(piece) + 1 for piece in pieces)]))
    piece = np.repeat(np.arange(len(pieces)), np.diff(edges))
    first, piece_end = np.arange(len(words)), edges[1:][piece]
    last = first + n
    if strict and (weights[starts] < _WORD).any():
        before = np.concatenate([[0], weights[starts].cumsum(dtype=np.int64)])
        last = np.searchsorted(before, before[:-1] + n * _WORD)
    is_short = last > piece_end
    is_run = ~is_short | (first == edges[piece])
    last = np.minimum(last, piece_end)
    hashes = _span_hashes(words, first[is_run], last[is_run])
    return owners[piece[is_run]], hashes, is_short[is_run]


def _span_hashes(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """A polynomial hash of each `values[start:stop]`, from the sums of all prefixes."""
    powers, inverses = _powers()
    sums = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values * powers[: len(values)], out=sums[1:])
    return mix((sums[stops] - sums[starts]) * inverses[starts])


@cache
def _powers() -> tuple[np.ndarray, ...]:
    bases = _BASE, pow(_BASE, -1, 2**64)
    return tuple(np.full(3 * _CHUNK, base, np.uint64).cumprod() for base in bases)


def _weights_of(points: np.ndarray) -> np.ndarray:
    weights = _weights.take(points)
    if weights.max() < _UNKNOWN:
        return weights
    for point in np.unique(points[weights == _UNKNOWN]).tolist():
        own = next((weight for low, high, weight in _UNSPACED if low <= point <= high), _WORD)
        _weights[point] = own if unicodedata.category(chr(point))[0] in "LMN" else 0
    return _weights.take(points)
