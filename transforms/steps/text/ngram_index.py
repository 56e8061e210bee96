"""The runs of words of an evaluation set, in one block of bytes that is searched without a copy.

The block holds the number of runs and of documents, the runs' sorted hashes, each run's document,
where each document's source begins, and the sources.
"""

from array import array
from collections.abc import Iterable

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows
from transforms.steps.text.ngrams import ngram_hashes

MAX_WORDS = 10_000_000  # 12 bytes each, in every worker

_HEADER_BYTES = 16
_FILTER_BITS = 24
_CHUNK = 1 << 18  # runs at a time, so that no temporary array is as large as the index


def build_index(batches: Iterable[Rows], words: int) -> tuple[bytearray, int, int]:
    """The block for `NgramIndex`, the number of documents, and how many have only short runs.

    Neighbouring rows with one source are texts of one document.
    """
    data, names = bytearray(_HEADER_BYTES), bytearray()
    firsts, name_starts = array("q"), array("q", [0])  # by document: its first run, and its name
    is_long = bytearray()  # by document: whether a text of it has `words` words
    count, last_source = 0, None
    for batch in filter(len, batches):
        sizes, has_full_run = np.zeros(len(batch), np.int64), np.zeros(len(batch), bool)
        runs_before, texts = count, np.asarray(batch.columns["text"])
        for rows, hashes, is_short in ngram_hashes(texts, words, strict=True):
            np.add.at(sizes, rows, 1)
            has_full_run[rows[~is_short]] = True
            data += hashes.astype("<u8").data
            count += len(hashes)
            if count + (words - 1) * len(firsts) > MAX_WORDS:
                raise UsageError(
                    f"--decontaminate takes an evaluation set of at most {MAX_WORDS:,} words. "
                    "Name fewer fields with --decontaminate-field, or take one part of the set at "
                    "a time: each build of documents with --format parquet is the next one's INPUT"
                )
        starts = (runs_before + sizes.cumsum() - sizes).tolist()
        for source, start, long in zip(batch.source, starts, has_full_run.tolist(), strict=True):
            if source != last_source:
                last_source = source
                names += source.encode(errors="surrogatepass")
                name_starts.append(len(names))
                firsts.append(start)
                is_long.append(False)
            is_long[-1] |= long
    if not any(is_long):
        raise UsageError(f"--decontaminate: none of its documents has {words} words")
    data[:_HEADER_BYTES] = np.array([count, len(firsts)], "<u8").tobytes()
    data += bytes(4 * count)
    _sort(*_runs(data), np.array(firsts))
    data += np.array(name_starts, "<u8").data
    data += names
    return data, len(firsts), is_long.count(False)


def _runs(data: bytes | bytearray) -> tuple[np.ndarray, np.ndarray]:
    """Views of the runs' hashes and of their documents."""
    count = int.from_bytes(data[:8], "little")
    hashes = np.frombuffer(data, "<u8", count, _HEADER_BYTES)
    return hashes, np.frombuffer(data, "<u4", count, _HEADER_BYTES + hashes.nbytes)


def _sort(hashes: np.ndarray, owners: np.ndarray, firsts: np.ndarray) -> None:
    """Sorts the hashes in place, and fills in their documents. Of equal ones the first leads."""
    top_bytes, done = hashes.view(np.uint8)[7::8], 0
    for part in range(16):  # the order of all at once would be as large as the hashes
        places = np.flatnonzero(top_bytes >> 4 == part)
        documents = np.searchsorted(firsts, places, side="right") - 1
        owners[done : done + len(places)] = documents[hashes[places].argsort(kind="stable")]
        done += len(places)
    hashes.sort()


class NgramIndex:
    """Finds the documents of an evaluation set that share a run of words with some texts."""

    def __init__(self, data: bytes | bytearray) -> None:
        count, documents = np.frombuffer(data, "<u8", 2).tolist()
        at = _HEADER_BYTES + 12 * count
        self._hashes, self._owners = _runs(data)
        self._name_starts = np.frombuffer(data, "<u8", documents + 1, at)
        self._names = memoryview(data)[at + self._name_starts.nbytes :]
        self._has_prefix = np.zeros(1 << _FILTER_BITS, bool)  # saves searching for most hashes
        for start in range(0, count, _CHUNK):
            self._has_prefix[self._hashes[start : start + _CHUNK] >> (64 - _FILTER_BITS)] = True

    def find(self, texts: np.ndarray, words: int) -> dict[int, tuple[str, bool]]:
        """By each matching text's position: its first shared run's source, and if that is short."""
        matches: dict[int, tuple[str, bool]] = {}
        for rows, hashes, is_short in ngram_hashes(texts, words, strict=True):
            maybe = self._has_prefix[hashes >> (64 - _FILTER_BITS)]
            rows, hashes, is_short = rows[maybe], hashes[maybe], is_short[maybe]
            order = hashes.argsort()  # searching in order reads far less memory
            at = np.empty(len(order), np.int64)
            at[order] = np.searchsorted(self._hashes, hashes[order]) % len(self._hashes)
            found = self._hashes[at] == hashes
            rows, firsts = np.unique(rows[found], return_index=True)
            owners, shorts = self._owners[at[found][firsts]], is_short[found][firsts].tolist()
            for row, owner, short in zip(rows.tolist(), owners, shorts, strict=True):
                matches.setdefault(row, (self._source(int(owner)), short))
        return matches

    def _source(self, document: int) -> str:
        start, stop = self._name_starts[document : document + 2].tolist()
        return bytes(self._names[start:stop]).decode(errors="surrogatepass")
