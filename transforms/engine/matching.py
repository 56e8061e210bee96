"""The keys under which documents meet, and which of those that meet are copies. NumPy only."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from transforms.steps.text.ngrams import PERMUTATIONS, minhash, mix

EXACT = 2.0  # in place of a similarity: the same text
OLD_BLOCK = 2**63 - 1  # of a published document

# `order` is its file's, and `number` its own within that. The least is kept.
DOCUMENT = np.dtype([("order", "<u8"), ("number", "<i8"), ("block", "<i8"), ("split", "<u4")])
MATCH = np.dtype([("copy", DOCUMENT), ("original", DOCUMENT), ("similarity", "<f4")])

_BLOCK_DOCUMENTS = 1 << 16
_MATCHED = 1 << 16  # records at a time
_SKETCH_WORDS = PERMUTATIONS // 16  # a sketch has 4 bits of each value of a MinHash signature
_LOW_BITS = np.uint64(0x1111111111111111)
_LEADERS = 64  # the most documents under one key that the others are compared with
_NEIGHBOURS = 32  # each document is also compared with so many before it under its key


def block_of(task: int, positions: np.ndarray) -> np.ndarray:
    """A block is a bounded number of neighbouring documents of one task."""
    return task << 32 | positions // _BLOCK_DOCUMENTS


def task_of(block: int) -> int:
    return block >> 32


def record_type(near: float | None) -> np.dtype:
    """One key of one document: half of the 128-bit hash of its text, or a MinHash band.

    `digest` is the hash's other half. Only under a band is there a `sketch` that is not all zeros.
    """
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
    length, bands = band_length(near), records[has_words]
    bands["sketch"] = nibbles[has_words].sum(axis=2)
    bands = bands.repeat(PERMUTATIONS // length)
    bands["key"] = values[has_words].reshape(-1, length).sum(axis=1)
    return np.concatenate([records, bands])


def first_copies(records: np.ndarray) -> np.ndarray:
    """Under each key, the first record of each text. They are in the order of key and digest."""
    document, key, digest = records["document"], records["key"], records["digest"]
    order = np.lexsort((document["number"], document["order"], digest, key))
    return records.take(order[_is_first(key[order]) | _is_first(digest[order])])


def find_matches(
    firsts: np.ndarray, records: Iterable[np.ndarray], near: float | None
) -> Iterator[np.ndarray]:
    """Pairs of a document and an earlier one that it is a copy of, among those that share a key.

    They are enough to connect each cluster, and the work is linear however many share a key.

    Args:
        firsts: `first_copies` of all the records.
        records: All the records, in any number of arrays.
    """
    for some in records:
        for at in range(0, len(some), _MATCHED):
            yield _exact_matches(firsts, some[at : at + _MATCHED])
    if near:
        yield _near_matches(firsts, near)


def _exact_matches(firsts: np.ndarray, records: np.ndarray) -> np.ndarray:
    own = np.flatnonzero(~records["sketch"].any(axis=1))
    own = own[records["key"][own].argsort()]  # searching in order reads far less memory
    at = np.searchsorted(firsts["key"], records["key"][own])
    while (is_other := firsts["digest"][at] != records["digest"][own]).any():
        at += is_other  # two texts share half a hash
    copies, originals = records["document"][own], firsts["document"][at]
    is_copy = copies != originals
    return _matches(copies[is_copy], originals[is_copy], EXACT)


def _near_matches(firsts: np.ndarray, near: float) -> np.ndarray:
    records = firsts[_is_shared(firsts["key"]) & firsts["sketch"].any(axis=1)]
    document = records["document"]
    order = np.lexsort((document["number"], document["order"], records["key"]))
    a, b = _with_neighbours(records, order, near, _with_leaders(records, order, near))
    matches = _in_order(_matches(document[a], document[b], _similarity(records, a, b)))
    return np.asarray(matches[_is_first(matches)])


def _matches(copies: np.ndarray, originals: np.ndarray, similarity: Any) -> np.ndarray:
    matches = np.zeros(len(copies), MATCH)
    matches["copy"], matches["original"], matches["similarity"] = copies, originals, similarity
    return matches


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
    """The Jaccard estimate of two sketches, of whose values 1 in 16 agree by chance."""
    bits = records["sketch"][a] ^ records["sketch"][b]
    unequal = np.bitwise_count((bits | bits >> 1 | bits >> 2 | bits >> 3) & _LOW_BITS).sum(axis=1)
    return np.asarray(1 - unequal / PERMUTATIONS * 16 / 15)
