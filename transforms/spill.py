"""A list and a dict that move to a temporary file once they are long, and sorting on disk.

They hold whatever has a record for each input. Change no item that is in one: it may be a copy.
"""

import heapq
import os
import pickle
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, Sequence
from functools import partial
from itertools import chain, groupby, islice, pairwise, starmap
from operator import eq, itemgetter, le
from typing import IO, Any, TypeVar

from shardmill.errors import StorageError
from shardmill.storage import faults

T = TypeVar("T")
K = TypeVar("K")

IN_MEMORY = 32_768  # items of each list or dict
_BLOCKS = 64  # that `IN_MEMORY` items make. So many sorted runs are merged at a time
_PLACE = "a temporary list of the inputs (TMPDIR says where)"
_UPSERT = "INSERT INTO items VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET pair = excluded.pair"


class Spool(Sequence[T]):
    """A list that can only grow. It is quick to go through, and slow to index."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file: IO[bytes] | None = None
        self._ends = [0]  # of the blocks in the file
        self._block_length = -(-IN_MEMORY // _BLOCKS)
        self._room = IN_MEMORY
        self._last: list[T] = []
        self.extend(items)

    def append(self, item: T) -> None:
        self._last.append(item)
        if len(self._last) == self._room:
            self._spill()

    def extend(self, items: Iterable[T]) -> None:
        items = iter(items)
        self._last += islice(items, self._room - len(self._last))
        while len(self._last) == self._room:
            self._spill()
            self._last += islice(items, self._room)

    def __len__(self) -> int:
        return (len(self._ends) - 1) * self._block_length + len(self._last)

    def __iter__(self) -> Iterator[T]:
        blocks = map(self._block, range(len(self._ends)))
        return chain.from_iterable(blocks)

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        number = min(at // self._block_length, len(self._ends) - 1)
        return self._block(number)[at - number * self._block_length]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    def is_sorted(self, key: Callable[[T], Any] | None = None) -> bool:
        return all(starmap(le, pairwise(map(key, self) if key else self)))

    def _spill(self) -> None:
        with faults("write", _PLACE):
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for start in range(0, len(self._last), self._block_length):
                block = _pack(self._last[start : start + self._block_length])
                self._ends.append(self._ends[-1] + self._file.write(block))
            self._file.flush()
        self._last, self._room = [], self._block_length

    def _block(self, number: int) -> list[T]:
        if not self._file or number == len(self._ends) - 1:
            return self._last
        start, stop = self._ends[number : number + 2]
        with faults("read", _PLACE):
            return _unpack(os.pread(self._file.fileno(), stop - start, start))


def _pack(block: list[Any]) -> bytes:
    """Named tuples are pickled as plain ones, which is several times as fast."""
    kind = type(block[0])
    if hasattr(kind, "_fields") and set(map(type, block)) == {kind}:
        return pickle.dumps((kind, list(map(tuple, block))))
    return pickle.dumps((None, block))


def _unpack(data: bytes) -> list[Any]:
    kind, block = pickle.loads(data)
    return list(map(partial(tuple.__new__, kind), block) if kind else block)


def sort(items: Iterable[T], key: Callable[[T], Any] | None = None) -> Iterator[T]:
    """As `sorted`, by merging sorted runs."""
    if isinstance(items, Spool) and items.is_sorted(key):
        return iter(items)
    items = iter(items)
    levels: list[list[Spool[T]]] = [[]]  # the runs of each level are merged from the one before
    while len(last := sorted(islice(items, IN_MEMORY), key=key)) == IN_MEMORY:  # type: ignore[arg-type, type-var]
        _add_run(levels, 0, Spool(last), key)
    runs = [run for level in reversed(levels) for run in level]
    return heapq.merge(*runs, last, key=key) if runs else iter(last)  # type: ignore[arg-type]


def _add_run(levels: list[list[Spool[T]]], level: int, run: Spool[T], key: Any) -> None:
    if level == len(levels):
        levels.append([])
    runs = levels[level]
    if runs and not _is_before(run[0], runs[-1][-1], key):  # what is in order stays one run
        runs[-1].extend(run)
    else:
        runs.append(run)
    if len(runs) == _BLOCKS:
        levels[level] = []
        _add_run(levels, level + 1, Spool(heapq.merge(*runs, key=key)), key)


def _is_before(a: Any, b: Any, key: Any) -> bool:
    return bool(key(a) < key(b) if key else a < b)


def join(*sides: tuple[Iterable[Any], Callable[[Any], Any]]) -> Iterator[tuple[list[Any], ...]]:
    """For each key, in order: the items of every side that have it. A side is (items, key)."""

    def keyed(number: int, items: Iterable[Any], key: Any) -> Iterator[tuple[Any, int, Any]]:
        return ((key(item), number, item) for item in sort(items, key))

    merged = heapq.merge(*(keyed(n, *side) for n, side in enumerate(sides)), key=itemgetter(0))
    for _, group in groupby(merged, itemgetter(0)):
        found: tuple[list[Any], ...] = tuple([[] for _ in sides])
        for _, number, item in group:
            found[number].append(item)
        yield found


def repeated_hashes(keys: Iterable[Hashable]) -> set[int]:
    """The `hash` of each key that occurs more than once, and rarely of another."""
    return {a for a, b in pairwise(sort(map(hash, keys))) if a == b}


class DiskDict(MutableMapping[K, T]):
    """A dict whose keys are text, bytes, numbers or tuples of those. A long one is in SQLite."""

    def __init__(self, pairs: Iterable[tuple[K, T]] = ()) -> None:
        self._short: dict[K, T] = {}
        self._database: sqlite3.Connection | None = None
        for key, value in pairs:
            self[key] = value

    def __setitem__(self, key: K, value: T) -> None:
        if self._database:
            self._run(_UPSERT, repr(key), pickle.dumps((key, value)))
            return
        self._short[key] = value
        if len(self._short) == IN_MEMORY:
            self._spill()

    def __getitem__(self, key: K) -> T:
        if (value := self.get(key, self)) is self:
            raise KeyError(key)
        return value

    def get(self, key: K, default: Any = None) -> Any:
        if not self._database:
            return self._short.get(key, default)
        row = self._run("SELECT pair FROM items WHERE key = ?", repr(key)).fetchone()
        return pickle.loads(row[0])[1] if row else default

    def __contains__(self, key: Any) -> bool:
        return self.get(key, self) is not self

    def __delitem__(self, key: K) -> None:
        if not self._database:
            del self._short[key]
        elif not self._run("DELETE FROM items WHERE key = ?", repr(key)).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self.items())

    def items(self) -> Any:
        return self._stored_items() if self._database else self._short.items()

    def __len__(self) -> int:
        if not self._database:
            return len(self._short)
        return int(self._run("SELECT count(*) FROM items").fetchone()[0])

    def __bool__(self) -> bool:
        return next(iter(self.items()), None) is not None

    def _stored_items(self) -> Iterator[tuple[K, T]]:
        for (pair,) in self._run("SELECT pair FROM items ORDER BY rowid"):
            yield pickle.loads(pair)

    def _spill(self) -> None:
        # Without a name, SQLite makes a temporary file that goes away even after a kill.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE items (key TEXT PRIMARY KEY, pair BLOB)")
        short, self._short = self._short, {}
        self.update(short)

    def _run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        assert self._database
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise StorageError(f"cannot write {_PLACE}: {error}") from error
