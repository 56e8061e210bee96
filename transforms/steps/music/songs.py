"""Songs, or any other sequences of shape (T, ...), to examples of one shape."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from shardmill.errors import UsageError
from shardmill.ledger import FILTERED
from shardmill.rows import Rows, runs
from shardmill.schema import Column, Schema, show
from transforms.batch import Batch, Drop, Note, Remark
from transforms.cuts import Cut, windows_cut
from transforms.settings import check_at_least
from transforms.step import Step, replace_column

ZERO_NORM = 1e-6
COMPONENTS = ("z", "mu", "sigma")  # of MusicVAE's (3, T, D)


def is_zero(song: np.ndarray) -> np.ndarray:
    """(T, ...) -> bool (T,): whether each step's norm is below `ZERO_NORM`."""
    flat = song.reshape(len(song), prod(song.shape[1:]))
    # The first value alone rules out nearly every step of a real song.
    zero = (np.square(flat[:, :1], dtype=np.float64) < ZERO_NORM**2).all(axis=1)
    if len(candidates := flat[zero]):
        zero[zero] = np.einsum("td,td->t", candidates, candidates, dtype=np.float64) < ZERO_NORM**2
    return zero


def windows(song: np.ndarray, length: int, stride: int) -> np.ndarray:
    """(T, ...) -> (windows, length, ...), as a view: every whole window from the start."""
    count = max(0, (len(song) - length) // stride + 1)
    shape, strides = (count, length, *song.shape[1:]), (song.strides[0] * stride, *song.strides)
    return as_strided(song, shape, strides, writeable=False)


def pad_song(song: np.ndarray, length: int) -> np.ndarray:
    """One-hot (T, V) -> (length, V): cut, or padded with steps whose column 0 is set."""
    padded = np.zeros((length, *song.shape[1:]), song.dtype)
    padded[: len(song)] = song[:length]
    padded[len(song) :, 0] = 1
    return padded


@dataclass(eq=False, kw_only=True)
class _SongStep(Step):
    """Reads `column`, by default the only one that has a shape, and replaces it with `into`."""

    column: str | None = None
    into: str = "inputs"
    component: Literal["z", "mu", "sigma"] | None = None

    def __post_init__(self) -> None:
        if self.component not in (None, *COMPONENTS):
            raise UsageError(f"component is z, mu or sigma, not {self.component!r}")

    def input_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ("song", "roll")

    def _song_column(self, schema: Schema) -> tuple[str, Column]:
        """The column's name, and what it holds once the component is chosen."""
        names = [self.column] if self.column else [name for name, c in schema.items() if c.shape]
        if len(names) != 1 or not self._column(schema, names[0]).shape:
            raise UsageError(
                f"{self.default_label()} takes songs of (T, ...) in `song`, or in the column "
                f"that column= names, and got {show(schema) or 'neither'}"
            )
        given = schema[names[0]]
        if self.component and len(given.shape) == 3:
            return names[0], Column(given.dtype, given.shape[1:])
        return names[0], given

    def _songs(self, batch: Batch) -> Iterator[tuple[int, str, np.ndarray]]:
        name = self.column or _shaped_column(batch)
        for row, stored in enumerate(batch.columns[name]):
            yield row, name, self._song(name, stored)

    def _song(self, name: str, stored: np.ndarray) -> np.ndarray:
        is_stacked = stored.ndim == 3 and len(stored) == len(COMPONENTS)
        if self.component and is_stacked:
            return stored[COMPONENTS.index(self.component)]
        if self.component and (self.component, stored.ndim) != ("z", 2):
            takes = f"(3, T, D) with component={self.component!r}"
        elif is_stacked or (stored.ndim == 3 and len(stored) == 1):
            takes = 'one song of (T, D), or Magenta\'s (3, T, D) with component="z"'
        else:
            return stored
        raise UsageError(f"{self.default_label()} takes {takes}, and {name!r} is {stored.shape}")


def _shaped_column(batch: Batch) -> str:
    for name, values in batch.columns.items():
        if isinstance(values, list) or values.ndim > 1:
            return name
    raise UsageError("no column holds songs")


def _kept(
    batch: Batch,
    row: int,
    name: str,
    offsets: np.ndarray,
    keep: np.ndarray | None,
    new: Mapping[str, Any],
) -> Iterable[Rows]:
    """The examples with these offsets, in runs, so that they stay views.

    `keep` is a mask, or None for all.
    """
    if keep is None:
        return [batch.expand_row(row, offsets, replace=name, **new)] if len(offsets) else []
    parts = (slice(start, stop) for start, stop in runs(keep) if keep[start])
    return (
        batch.expand_row(row, offsets[part], replace=name, **{k: v[part] for k, v in new.items()})
        for part in parts
    )


@dataclass(eq=False)
class WindowSongs(_SongStep):
    """Cuts each song into windows, each with the step that follows it.

    Replaces a song of (T, ...) with `inputs` (context_length, ...) and `targets` (...). A window's
    offset is its first step. A column `length` that holds the song's steps, as that of
    `UnsparsifyNotes` does, becomes the window's length.

    Args:
        context_length: The steps in a window.
        stride: From one window to the next.
        targets: The column for the step after each window, or None for no such column.
        remove_zeros: Leave out windows that hold a vector whose norm is below 1e-6.
        component: "z", "mu" or "sigma": which part of Magenta's (3, T, D) is the song.
        column: The column of songs. By default it is `song` or `roll` in a dict, and the only
            column with a shape in a `Batch`.
        into: The column of windows.

    Example:
        beam.Create([{"song": latents}]) | T.WindowSongs(4, component="z")
    """

    context_length: int = 4
    stride: int = 1
    _: KW_ONLY
    targets: str | None = "targets"
    remove_zeros: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, context_length=self.context_length, stride=self.stride)

    def input_columns(self) -> tuple[str, ...]:
        return (*super().input_columns(), "length")

    def row_cut(self, earlier: Cut | None) -> Cut:
        return windows_cut(self.default_label(), earlier, self.context_length, self.stride)

    def output_schema(self, schema: Schema) -> Schema:
        name, song = self._song_column(schema)
        new = {self.into: Column(song.dtype, (int(self.context_length), *song.shape[1:]))}
        if self.targets:
            new[self.targets] = Column(song.dtype, song.shape[1:])
        return replace_column(schema, name, **new)

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        context, span = self.context_length, self.context_length + bool(self.targets)
        lengths = batch.columns.get("length")
        if isinstance(lengths, np.ndarray) and lengths.ndim == 1 and lengths.dtype.kind in "iu":
            lengths = lengths.copy()
            lengths[lengths == [len(song) for *_, song in self._songs(batch)]] = context
            batch = batch.with_columns(length=lengths)
        for row, name, song in self._songs(batch):
            spans = windows(song, span, self.stride)
            count = len(spans)
            offsets = self._offsets(batch, row, len(song), count, self.stride)
            new = {self.into: spans[:, :context]}
            if self.targets:
                new[self.targets] = spans[:, context]
            keep = None
            if self.remove_zeros and (zero := is_zero(song)).any():
                zeros_before = np.concatenate([[0], zero.cumsum()])
                at = np.arange(count) * self.stride
                keep = zeros_before[at + context] == zeros_before[at]
            yield from _kept(batch, row, name, offsets, keep, new)
            if keep is not None and (removed := len(keep) - int(keep.sum())):
                yield Drop(batch.source[row], "windows with a zero vector", removed, FILTERED)
            if left := len(song) - ((count - 1) * self.stride + span if count else 0):
                yield Drop(batch.source[row], "steps short of a window", left)


@dataclass(eq=False)
class FlattenSongs(_SongStep):
    """Gives one example for each step of a song, with the step's number as its offset.

    Replaces a song of (T, ...) with `inputs` (...).

    Args:
        remove_zeros: Leave out vectors whose norm is below 1e-6.
        component, column, into: As for `WindowSongs`.

    Example:
        beam.Create([{"song": latents}]) | T.FlattenSongs(component="mu")
    """

    _: KW_ONLY
    remove_zeros: bool = False

    def row_cut(self, earlier: Cut | None) -> Cut:
        return Cut(self.default_label())

    def output_schema(self, schema: Schema) -> Schema:
        name, song = self._song_column(schema)
        return replace_column(schema, name, **{self.into: Column(song.dtype, song.shape[1:])})

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        for row, name, song in self._songs(batch):
            offsets = self._offsets(batch, row, len(song), len(song), 1)
            keep = ~is_zero(song) if self.remove_zeros else None
            yield from _kept(batch, row, name, offsets, keep, {self.into: song})
            if keep is not None and (removed := len(keep) - int(keep.sum())):
                yield Drop(batch.source[row], "zero vectors", removed, FILTERED)


@dataclass(eq=False)
class PadSongs(_SongStep):
    """Cuts or pads one-hot songs to one length. A step of padding has its column 0 set.

    Replaces a song of (T, V) with `inputs` (length, V).

    Args:
        length: The steps in every result.
        min_length: Shorter songs are left out, and counted.
        column, into: As for `WindowSongs`.

    Example:
        T.ReadSongs("decoded/", decoded=True) | T.PadSongs(1024, 896)
    """

    length: int = 1024
    min_length: int = 896

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, length=self.length)
        check_at_least(0, min_length=self.min_length)

    def output_schema(self, schema: Schema) -> Schema:
        name, song = self._song_column(schema)
        if len(song.shape) != 2:
            raise UsageError(f"PadSongs takes songs of (T, V), and {name!r} is {song}")
        padded = Column(song.dtype, (int(self.length), song.shape[1]))
        return replace_column(schema, name, **{self.into: padded})

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        for row, name, song in self._songs(batch):
            source = batch.source[row]
            if len(song) < self.min_length:
                yield Drop(source, f"songs under {self.min_length} steps", 1)
                continue
            padded = {self.into: pad_song(song, self.length)[None]}
            yield batch.expand_row(row, batch.offset[[row]], replace=name, **padded)
            if len(song) != self.length:
                done = "cut" if len(song) > self.length else "padded"
                yield Remark(source, f"songs {done} to {self.length} steps", 1)
