"""A split as a sequence of examples, and the hooks by which a view changes them."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from shardmill.errors import UsageError
from shardmill.loading.collate import collate
from shardmill.loading.options import PadValue, Transform
from shardmill.loading.padding import Padding, choose_padding
from shardmill.loading.split_reader import SplitReader
from shardmill.rows import Rows, regroup
from shardmill.schema import ORIGIN, Schema

_DECODED_AT_ONCE = 4


def example_rng(seed: int | str, epoch: int, source: str, offset: int) -> np.random.Generator:
    """One example's random numbers, the same in whichever batch, worker or rank it is."""
    key = f"{seed}/{epoch}/{offset}/{source}".encode()
    return np.random.default_rng(xxhash.xxh3_128_intdigest(key))


class Examples:
    """Gives `len`, indexing, slicing and iteration."""

    schema: Schema  # of the rows that `_prepare` returns
    _reader: SplitReader
    _is_random = False  # whether `_prepare` depends on the epoch
    _always_pads = False

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, position: int | slice) -> Any:
        """One example, or a list of them for a slice."""
        if isinstance(position, str):
            raise TypeError(
                f"a dataset takes a position. For a column, write [e[{position!r}] for e in ds]"
            )
        if isinstance(position, slice):
            return self.__getitems__(range(len(self))[position])
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Iterable[int]) -> list[Any]:
        """The examples at these positions, much faster than one by one."""
        return self._fetch(self._check_positions(positions), 0)

    def __iter__(self) -> Iterator[Any]:
        first = 0
        for rows in map(self._reader.converted, self._scan()):
            yield from self._examples(self._prepare(rows, first + np.arange(len(rows)), 0))
            first += len(rows)

    def _scan(self) -> Iterator[Rows]:
        """Few rows at a time if they are to be decoded, which can make them 100 times as large."""
        batches = self._reader.scan()
        return regroup(batches, _DECODED_AT_ONCE) if self._reader.decodes else batches

    def _check_positions(self, positions: Iterable[int]) -> np.ndarray:
        chosen, count = list(map(operator.index, positions)), len(self)
        for position in chosen:
            if not -count <= position < count:
                raise IndexError(f"example {position} is outside a split of {count:,}")
        return np.array(chosen, np.int64) % count

    def _fetch(
        self, positions: np.ndarray, epoch: int, transform: Transform | None = None, seed: int = 0
    ) -> list[Any]:
        if not len(positions):
            return []
        rows, indices = self._reader.gather(positions)
        rows = self._prepare(self._reader.converted(rows.take(indices)), positions, epoch)
        if transform is None:
            return list(self._examples(rows))
        return self._transformed(rows, epoch, transform, seed)

    def _examples(self, rows: Rows) -> Iterator[Any]:
        return (self._structure(rows.example(row)) for row in range(len(rows)))

    def _transformed(self, rows: Rows, epoch: int, transform: Transform, seed: int) -> list[Any]:
        results = []
        origins = zip(rows.source, rows.offset.tolist(), strict=True)
        for example, (source, offset) in zip(self._examples(rows), origins, strict=True):
            # The prefix keeps these numbers apart from those of a view with the same seed.
            rng = example_rng(f"transform {seed}", epoch, source, offset)
            try:
                results.append(transform(example, rng))
            except Exception as error:
                error.add_note(f"In the transform of {source!r} at offset {offset}")
                raise
            if results[-1] is None:
                raise UsageError(f"transform returned None for {source!r}; return the example")
        return results

    def _padding(self, pad: int, pad_value: PadValue, *, transformed: bool = False) -> Padding:
        multiple = pad or int(self._always_pads)
        return choose_padding(
            self._reader, self.schema, multiple, pad_value, transformed=transformed
        )

    # A view overrides the methods from here on.

    def _view(self) -> str | None:
        """The view's name and settings, which a saved state must match."""
        return None

    def _prepare(self, rows: Rows, positions: np.ndarray, epoch: int) -> Rows:
        """Turns stored rows into rows of `schema`."""
        return rows

    def _structure(self, columns: Mapping[str, Any]) -> Any:
        """Arranges one item for each column as an example has them: here, as a dict."""
        return columns

    def _batch(self, rows: Rows, padding: Padding) -> Any:
        columns = rows.as_dict()
        for name, column in self.schema.items():
            if padding and column.ragged:
                columns |= padding.apply(name, column, columns[name])
        return self._structure(columns)

    def _batch_columns(self, padding: Padding) -> Any:
        """The structure of a batch, with the `Column` of each array in its place."""
        return self._structure({**padding.schema(self.schema), **ORIGIN})

    def _collate(self, examples: Sequence[Any], padding: Padding) -> Any:
        """As `_batch`, from single examples."""
        return collate(examples, self.schema, padding)
