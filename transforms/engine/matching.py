"""The keys under which documents meet, and which of those that meet are copies. NumPy only."""

from collections.abc import Sequence

import numpy as np
import xxhash

from transforms.steps.text.ngrams import PERMUTATIONS, minhash, mix

EXACT = 2.0  # in place of a similarity: the same text
OLD_TASK = 2**32 - 1  # of a published document

# `order` is the document's split's rank and then its file's place, so that the least is kept.
DOCUMENT = np.dtype([("order", "<u8"), ("number", "<i8"), ("task", "<u4"), ("split", "<u4")])
MATCH = np.dtype([("copy", DOCUMENT), ("original", DOCUMENT), ("similarity", "<f4")])

_SKETCH_WORDS = PERMUTATIONS // 16  # a sketch has 4 bits of each value of a MinHash signature
_LOW_BITS = np.uint64(0x1111111111111111)
_LEADERS = 64  # the most documents under one key that the others are compared with
_NEIGHBOURS = 32  # each document is also compared with so many before it under its key


def record_type(near: float | None) -> np.dtype:
    """One key of one document. `digest` is the other half of the 128-bit hash of its text."""
    sketch = ("sketch", "<u8", (_SKETCH_WORDS if near else 0,))
    return np.dtype([("key", "<u8"), ("digest", "<u8"), ("document", DOCUMENT), sketch])


def band_length(near: float) -> int:
    """The longest bands of which a pair at the threshold shares one, 9 times out of 10."""
    lengths = (2, 4, 8, 16, 32)
    return max(n for n in lengths if 1 - (1 - near**n) ** (PERMUTATIONS // n) >= 0.9)


def make_records(
    texts: Sequence[str] | np.ndarray, documents: np.ndarray, near: float | None
) -> np.ndarray:
    """For each text a record under its digest, and for `near` one under each MinHash band."""
    hashes = (xxhash.xxh3_128_digest(text.encode(errors="surrogatepass")) for text in texts)
    digests = np.frombuffer(b"".join(hashes), "<u8").reshape(-1, 2)
    records = np.zeros(len(texts), record_type(near))
    records["key"], records["digest"], records["document"] = *digests.T, documents
    if not near:
        return records
    signatures, has_words = minhash(texts)
    places = np.arange(PERMUTATIONS, dtype=np.uint64)
    values = mix(signatures.astype(np.uint64) | (places << 32))
    nibbles = ((values >> 60) << (places % 16 * 4)).reshape(len(texts), _SKETCH_WORDS, 16)
    records["sketch"] = nibbles.sum(axis=2)
    length = band_length(near)
    bands = records[has_words].repeat(PERMUTATIONS // length)
    bands["key"] = values[has_words].reshape(-1, length).sum(axis=1)
    return np.concatenate([records, bands])


def find_matches(records: np.ndarray, near: float | None, *, across_splits: bool) -> np.ndarray:
    """Pairs of a document and an earlier one that it is a copy of, among those that share a key.

    They are enough to connect each cluster, and the work is linear however many share a key.
    """
    document = records["document"]
    order = np.lexsort((document["number"], document["order"], records["key"]))
    order = order[_is_shared(records["key"][order])]
    pairs = _with_leaders(records, order, near or EXACT)
    if near:
        pairs = _with_neighbours(records, order, near, pairs)
    matches = np.zeros(pairs.shape[1], MATCH)
    matches["copy"], matches["original"] = document[pairs]
    matches["similarity"] = _similarity(records, *pairs)
    if across_splits:
        matches = matches[matches["copy"]["split"] != matches["original"]["split"]]
    matches = _in_order(matches)
    return np.asarray(matches[_is_first(matches)])


def _with_leaders(records: np.ndarray, rest: np.ndarray, least: float) -> np.ndarray:
    """Under each key the first record leads, and takes its copies. The first of the rest is next.

    Gives (2, pairs): the positions of the copies, and those of their leaders.
    """
    found = [np.zeros((2, 0), np.int64)]
    for _ in range(_LEADERS):
        leads = _is_first(records["key"][rest])
        leaders, rest = rest[leads][leads.cumsum() - 1][~leads], rest[~leads]
        if not len(rest):
            break
        is_copy = _similarity(records, rest, leaders) >= least
        found.append(np.stack([rest[is_copy], leaders[is_copy]]))
        rest = rest[~is_copy]
    return np.concatenate(found, axis=1)


def _with_neighbours(
    records: np.ndarray, order: np.ndarray, near: float, pairs: np.ndarray
) -> np.ndarray:
    """Adds the pairs of neighbours under a key that join clusters, or are a copy's only match."""
    by_text = np.lexsort((records["digest"][order], records["key"][order]))  # which is stable
    order = order[np.sort(by_text[_is_first(records[["key", "digest"]][order[by_text]])])]
    keys, later = records["key"][order], np.arange(len(order))
    firsts, is_copy = components(np.arange(len(records)), *pairs), np.zeros(len(records), bool)
    found = [pairs]
    for distance in range(1, _NEIGHBOURS + 1):
        is_copy[found[-1][0]] = True
        later = later[later >= distance]
        later = later[keys[later] == keys[later - distance]]
        if not len(later):
            break
        pairs = order[np.stack([later, later - distance])]
        pairs = pairs[:, (firsts[pairs[0]] != firsts[pairs[1]]) | ~is_copy[pairs[0]]]
        found.append(pairs := pairs[:, _similarity(records, *pairs) >= near])
        firsts = components(firsts, *pairs)
    return np.concatenate(found, axis=1)


def components(firsts: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each node the least one that it is connected with, once there are edges from `a` to `b`.

    `firsts` says the same without these edges.
    """
    firsts = firsts.copy()
    while (is_open := firsts[a] != firsts[b]).any():
        a, b = firsts[a[is_open]], firsts[b[is_open]]
        np.minimum.at(firsts, np.maximum(a, b), np.minimum(a, b))
        while (firsts != (further := firsts[firsts])).any():
            firsts = further
    return firsts


def best_matches(matches: np.ndarray) -> np.ndarray:
    """For each copy, in their order, the match with the earliest document."""
    matches = _in_order(matches)
    return np.asarray(matches[_is_first(matches["copy"])])


def _in_order(matches: np.ndarray) -> np.ndarray:
    copy, original = matches["copy"], matches["original"]
    keys = original["number"], original["order"], copy["number"], copy["order"]
    return np.asarray(matches[np.lexsort(keys)])


def _is_first(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before."""
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]


def _is_shared(values: np.ndarray) -> np.ndarray:
    """Whether each value equals one of its neighbours."""
    is_first = _is_first(values)
    return np.asarray(~(is_first & np.roll(is_first, -1)))


def _similarity(records: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`EXACT`, or the Jaccard estimate of two sketches, of whose values 1 in 16 agree by chance."""
    is_exact = records["digest"][a] == records["digest"][b]
    bits = records["sketch"][a] ^ records["sketch"][b]
    unequal = np.bitwise_count((bits | bits >> 1 | bits >> 2 | bits >> 3) & _LOW_BITS).sum(axis=1)
    estimate = 1 - unequal / PERMUTATIONS * 16 / 15 if bits.shape[1] else 0.0
    return np.where(is_exact, EXACT, estimate)
