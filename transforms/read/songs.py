"""Songs as sequences of vectors: MusicVAE's latents, or its decoded one-hot steps."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, BinaryIO, Literal

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import IGNORED, Entry
from shardmill.pickles import load_pickle
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms import limits
from transforms.batch import Note, non_finite
from transforms.inputs.input import Input, Part, Task
from transforms.inputs.listing import Listing, names_splits
from transforms.read import arrays, records
from transforms.read.reader import numbered_sources
from transforms.settings import check_at_least
from transforms.spill import sort
from transforms.steps.music.songs import COMPONENTS

# How the files that Magenta's encoder writes begin, by whether they are decoded.
_NAMED_SPLITS = {
    False: {"training_seqs.tfrecord": "train", "eval_seqs.tfrecord": "eval"},
    True: {"decoded-train.tfrecord": "train", "decoded-eval.tfrecord": "eval"},
}


def as_song(stored: Any, component: str, decoded: bool) -> np.ndarray:
    """(3, T, D) or (T, D) -> float32 (T, D); or if `decoded`, one-hot (T, V) -> bool (T, V)."""
    if not isinstance(stored, np.ndarray):
        raise BadInput(f"it holds a {type(stored).__name__}, not an array")
    found = f"it holds {stored.dtype.name} {stored.shape}"
    if decoded:
        if stored.ndim != 2 or not stored.shape[1] or (stored != stored.astype(bool)).any():
            raise BadInput(f"{found}, not one-hot steps (T, V)")
        return stored.astype(bool, copy=False)
    if stored.dtype.kind not in "fiu":
        raise BadInput(f"{found}, not latents; one-hot steps need --mode decoded")
    if stored.ndim == 3 and len(stored) == len(COMPONENTS):
        stored = stored[COMPONENTS.index(component)]
    elif stored.ndim == 2 and component != "z":
        raise BadInput(f"{found}, which has no {component}")
    if stored.ndim != 2 or not stored.shape[1]:
        raise BadInput(f"{found}, not (3, T, D) or (T, D)")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(stored, np.float32)


@dataclass(eq=False)
class ReadSongs(records.RecordReader):
    """Reads songs from TFRecords of pickled arrays, .npy and .npz files.

    Gives one row for each array: `song` float32 (None, D), or bool (None, V) if `decoded`.

    Args:
        inputs: Files, folders, globs or archives, or a mapping from split to them.
        component: Which part of a (3, T, D) array is the song.
        decoded: The songs are one-hot steps instead of latents.
        width: A song whose vectors have another length is bad. By default, the first song's.
        max_nesting: A pickle that is nested more deeply is bad.

    Example:
        pipeline | T.ReadSongs("encoded/") | T.WindowSongs(4)
    """

    extensions = records.EXTENSIONS | arrays.EXTENSIONS

    _: KW_ONLY
    component: Literal["z", "mu", "sigma"] = "z"
    decoded: bool = False
    width: int | None = None
    max_nesting: int = limits.MAX_NESTING

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, width=self.width, max_nesting=self.max_nesting)
        if self.component not in COMPONENTS:
            raise UsageError(f"component is z, mu or sigma, not {self.component!r}")

    def output_schema(self) -> Schema | None:
        dtype = "bool" if self.decoded else "float32"
        return {"song": Column(dtype, (None, self.width))} if self.width else None

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input | Entry]:
        """Magenta's file names give the splits, and the rest of their folder is ignored."""
        if names_splits(self.inputs):
            yield from inputs
            return
        starts = _NAMED_SPLITS[self.decoded]

        def split_of(item: Input) -> str | None:
            name = posixpath.basename(item.name)
            return next((split for start, split in starts.items() if name.startswith(start)), None)

        folders = {posixpath.dirname(item.name) for item in inputs if split_of(item)}
        for item in inputs:
            if (split := split_of(item)) or posixpath.dirname(item.name) not in folders:
                yield item._replace(split=split or item.split)
            else:
                yield Entry(item.split, item.name, IGNORED, 0, f"not {'* or '.join(starts)}*")

    def settle(self, listing: Listing) -> "ReadSongs":
        if self.width:
            return self
        for item in sort(listing.inputs, lambda item: item.split != "train"):
            for rows in self.read(Task("", (Part(item, 0, item.size),))):
                if isinstance(rows, Rows):
                    return replace(self, width=rows.columns["song"][0].shape[1])
        return self

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        name, head = part.input.name, file.read(8)
        file.seek(0)
        if arrays.is_numpy(head):
            return arrays.array_sources(file, name, self._song, **self._limits(part))
        pickles = records.read_records(file, **self._limits(part))
        return numbered_sources(name, pickles, self._pickled_song, share=part.input.share)

    def _pickled_song(self, source: str, record: np.ndarray) -> Iterator[Rows | Note]:
        if record[:1].tobytes() == b"\n":
            raise BadInput("it is a tf.train.Example, not a pickled array")
        bounds = {"max_nesting": self.max_nesting, "max_bytes": self.max_record_bytes}
        return self._song(source, load_pickle(record.data, **bounds))

    def _song(self, source: str, stored: Any) -> Iterator[Rows | Note]:
        song = as_song(stored, self.component, self.decoded)
        if self.width and song.shape[1] != self.width:
            raise BadInput(
                f"its vectors have {song.shape[1]} values, not {self.width}; see --width"
            )
        yield from non_finite(source, song)
        yield Rows.of(source, [0], song=[song])
