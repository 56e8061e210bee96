"""Music as lists of notes, from MIDI files and from the polyphonic benchmark corpora."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import filterfalse
from math import isfinite
from typing import BinaryIO

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import IGNORED, NO_NOTES, Entry
from shardmill.rows import Rows
from shardmill.schema import Schema
from transforms import limits
from transforms.batch import Drop, Note
from transforms.decode import midi as midi_decoding
from transforms.decode import polyphonic as polyphonic_decoding
from transforms.decode.polyphonic import NotACorpus, Song, decode_corpus
from transforms.inputs.input import Input, Part, in_reading_order
from transforms.inputs.listing import Listing, names_splits
from transforms.inputs.opener import Opening, open_ahead
from transforms.read.reader import Reader, numbered_sources
from transforms.read.records import RecordReader
from transforms.settings import check_at_least
from transforms.steps.music.rolls import NOTES
from transforms.watchdog.guard import probing


@dataclass(eq=False)
class _NotesReader(RecordReader):
    def output_schema(self) -> Schema:
        return NOTES

    def holds_records(self, item: Input) -> bool:
        return False  # a corpus does, but --split never divides it

    def brings_splits(self, item: Input) -> bool:
        return _named_corpus(item) or super().brings_splits(item)

    def _whole(self, file: BinaryIO, item: Input) -> bytes:
        if item.size > self.max_record_bytes:
            raise BadInput(f"it has {item.size:,} bytes; raise --max-record-bytes")
        return file.read()


@dataclass(eq=False)
class ReadMidi(_NotesReader):
    """Reads MIDI files as notes on a grid of steps.

    Gives one row for each file: `notes` int64 (None, 4) of start step, stop step, pitch and
    velocity, and `length`, which is 0 so that a roll ends with its last note.

    Args:
        inputs: Files, folders, globs or archives, or a mapping from split to them.
        steps_per_beat: Steps in a quarter note; 4 by default.
        fps: Steps in a second, instead of `steps_per_beat`.
        drums: Keep the drum parts.
        sustain: Hold notes while the pedal is down.

    Example:
        pipeline | T.ReadMidi("midi/", fps=100, sustain=True) | T.UnsparsifyNotes()
    """

    extensions = midi_decoding.EXTENSIONS
    algorithm_version = 2

    _: KW_ONLY
    steps_per_beat: int | None = None
    fps: float | None = None
    drums: bool = False
    sustain: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, steps_per_beat=self.steps_per_beat)
        if self.fps is None:
            self.steps_per_beat = self.steps_per_beat or 4
        elif self.steps_per_beat:
            raise UsageError("--steps-per-beat and --fps exclude each other")
        elif not (isfinite(self.fps) and self.fps > 0):
            raise UsageError(f"--fps must be above 0, not {self.fps}")

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        name = part.input.name
        notes, drums = midi_decoding.decode_midi(
            self._whole(file, part.input),
            steps_per_beat=self.steps_per_beat or 4,
            fps=self.fps,
            drums=self.drums,
            sustain=self.sustain,
        )
        if len(notes):
            yield Rows.of(name, [0], notes=[notes], length=np.zeros(1, np.int64))
        if drums:
            yield Drop(name, "drum notes (--drums keeps them)", drums, NO_NOTES)
        elif not len(notes):
            yield Drop(name, "it has no notes, not even for --drums", 0, NO_NOTES)


@dataclass(eq=False)
class ReadPolyphonic(_NotesReader):
    """Reads the Boulanger-Lewandowski corpora, such as JSB Chorales, from pickle, JSON or MATLAB.

    Gives one row for each song: `notes` int64 (None, 4) as from `ReadMidi`, and `length` in steps.
    A corpus brings its own splits, and its songs are numbered through all of them.

    Args:
        inputs: Files, folders, globs, archives or URLs.
        max_nesting: A file that is nested more deeply is bad.

    Example:
        pipeline | T.ReadPolyphonic("JSB_Chorales.pickle") | T.UnsparsifyNotes()
    """

    libraries = ("scipy",)
    extensions = polyphonic_decoding.EXTENSIONS

    _: KW_ONLY
    max_nesting: int = limits.MAX_NESTING

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, max_nesting=self.max_nesting)

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input | Entry]:
        return self._arranged(inputs, is_alone=len(inputs) == 1)

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        def rows(source: str, song: Song) -> list[Rows]:
            return [Rows.of(source, [0], notes=[song.notes], length=np.array([song.length]))]

        first = 0
        for split, songs in self._corpus(file, part.input).items():
            if split == part.input.split:
                yield from numbered_sources(part.input.name, songs, rows, first)
            first += len(songs)

    def _corpus(self, file: BinaryIO, item: Input) -> dict[str, list[Song | BadInput]]:
        data = self._whole(file, item)
        return decode_corpus(data, max_nesting=self.max_nesting, max_bytes=self.max_record_bytes)

    def _arranged(self, inputs: Iterable[Input], *, is_alone: bool) -> Iterator[Input | Entry]:
        parts = [Part(item, 0, item.size) for item in in_reading_order(inputs)]
        for part, opening in open_ahead(parts):
            yield from self._by_split(part.input, opening, is_alone=is_alone)

    def _by_split(self, item: Input, opening: Opening, *, is_alone: bool) -> list[Input | Entry]:
        try:
            with opening as (file, _), probing(item.name, self.decode_timeout):
                splits = list(self._corpus(file, item))
        except BadInput as error:
            if isinstance(error, NotACorpus) and not is_alone:  # such as a folder's metadata
                return [Entry(item.split, item.name, IGNORED, 0, str(error))]
            return [item]  # its worker will find the same, and report it
        if item.split != "train" and names_splits(self.inputs):
            raise UsageError(f"{item.name} brings its own splits; leave out {item.split}=")
        return [item._replace(split=split) for split in splits or [item.split]]


@dataclass(eq=False)
class ReadMusic(ReadMidi, ReadPolyphonic):
    """Reads both MIDI files and polyphonic corpora, as `notes` int64 (None, 4) and `length`.

    Args:
        inputs, steps_per_beat, fps, drums, sustain: As for `ReadMidi`.
        max_nesting: As for `ReadPolyphonic`.

    Example:
        pipeline | T.ReadMusic(["midi/", "Nottingham.mat"]) | T.UnsparsifyNotes()
    """

    extensions = midi_decoding.EXTENSIONS | polyphonic_decoding.EXTENSIONS

    _: KW_ONLY
    _midi_options: tuple[str, ...] = field(default=(), repr=False)  # that the job was given

    def settle(self, listing: Listing) -> Reader:
        if self._midi_options and all(map(_named_corpus, listing.inputs)):
            raise UsageError(f"{self._midi_options[0]} is for MIDI files, and no input is one")
        return self

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input | Entry]:
        # MIDI files are not opened here: there may be a hundred thousand.
        yield from filter(_named_midi, inputs)
        yield from self._arranged(filterfalse(_named_midi, inputs), is_alone=len(inputs) == 1)

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        is_midi = _named_midi(part.input) or midi_decoding.is_midi(file.read(16))
        file.seek(0)
        return (ReadMidi if is_midi else ReadPolyphonic).decode(self, file, part)

    def _corpus(self, file: BinaryIO, item: Input) -> dict[str, list[Song | BadInput]]:
        is_midi = midi_decoding.is_midi(file.read(16))
        file.seek(0)
        if is_midi:
            raise BadInput("it is a MIDI file")  # so `_by_split` passes it on as it is
        return super()._corpus(file, item)


def _named_corpus(item: Input) -> bool:
    return item.name.lower().endswith(tuple(polyphonic_decoding.EXTENSIONS))


def _named_midi(item: Input) -> bool:
    return item.name.lower().endswith(tuple(midi_decoding.EXTENSIONS))
