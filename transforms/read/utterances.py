"""Speech with its transcripts."""

import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, Literal

import numpy as np
import xxhash

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import FILTERED, TOO_SHORT
from shardmill.media.audio.decode import EXTENSIONS, decode_audio
from shardmill.rows import Rows
from shardmill.schema import ENCODED_AUDIO, ORIGIN, Column, Schema, Values
from transforms import limits
from transforms.batch import Drop, Failure, Note, Opened, Remark
from transforms.decode.segments import cut_segments, encode_flac, to_int16
from transforms.engine.numbering import LABEL, LABEL_NAME
from transforms.inputs.exclusions import Exclusions
from transforms.inputs.input import Input, Part
from transforms.inputs.listing import Listing, list_inputs
from transforms.inputs.speech.corpus import TEXT_EXTENSIONS, SpeechCorpus, Utterance, utterances_of
from transforms.inputs.speech.transcripts import Roles
from transforms.inputs.tables import column_name
from transforms.read import parquet_rows
from transforms.read.parquet_rows import ParquetRows, as_text, is_parquet
from transforms.read.reader import FileReader
from transforms.settings import check_at_least
from transforms.steps.audio.sample_rate import RATE_COLUMN, SAMPLE_RATE, WAVEFORM, rate_values
from transforms.watchdog import guard

_OWN = ("text", "id", "speaker")
_TAKEN = (*_OWN, *ORIGIN, WAVEFORM, SAMPLE_RATE, "audio", "spectrogram", LABEL_NAME)
_DTYPES = {str: "string", int: "int64", float: "float64"}
_ROUNDING = 0.1  # seconds by which a manifest's duration may differ from the recording's


@dataclass(eq=False)
class ReadUtterances(FileReader):
    """Reads a speech corpus as one row for each utterance.

    It takes LibriSpeech, LJSpeech, text files beside audio, Common Voice, NeMo manifests, Hugging
    Face Parquet and WebDataset, and the arguments of `FileReader` too.

    Gives `waveform` float32 (None,) and `sample_rate`, or else the encoded `audio`; the strings
    `text`, `id` and `speaker` (empty if unknown); and the corpus's other fields. A segment of a
    recording is the source `path#N`, and its offset is its first sample.

    Args:
        inputs: Folders, archives, tables or Parquet files, each perhaps as `SPLIT=INPUT`.
        store: "waveform", or "encoded" for a file's own bytes, and FLAC for a part of a file.
        sample_rate: Of the waveforms. None keeps each file's own.
        dtype: Of the waveforms: "float32" in ±1, or "int16".
        min_seconds: Shorter utterances are left out.
        max_seconds: Longer utterances are left out.
        text_field: The field that holds the text. By default text, sentence or the like.
        feature: The audio column of Parquet files that have several.
        label_from: A field, such as "speaker", whose values are the classes.
        encoding: Of the transcripts, if it is neither UTF-8 nor shown by a byte order mark.
        max_samples: A file that decodes to more samples is bad.

    Example:
        >>> pipeline | ReadUtterances("dev-clean.tar.gz", max_seconds=20) | ComputeSpectrogram()
    """

    extensions = EXTENSIONS | TEXT_EXTENSIONS | {parquet_rows.EXTENSION}
    libraries = ("av", "miniaudio", "soundfile", "soxr")
    group_column = "speaker"

    _: KW_ONLY
    store: Literal["waveform", "encoded"] = "waveform"
    sample_rate: int | None = 16_000
    dtype: Literal["float32", "int16"] = "float32"
    min_seconds: float | None = None
    max_seconds: float | None = None
    text_field: str | None = None
    feature: str | None = None
    label_from: str | None = None
    encoding: str | None = None
    max_samples: int = limits.MAX_SAMPLES
    # Once settled: the other fields of files with transcripts, or else the Parquet files' layout.
    _fields: Schema = field(default_factory=dict, repr=False)
    _parquet: tuple[ParquetRows, Roles] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, sample_rate=self.sample_rate, max_samples=self.max_samples)
        if self.store not in ("waveform", "encoded"):
            raise UsageError(f"store is waveform or encoded, not {self.store!r}")
        if self.dtype not in ("float32", "int16"):
            raise UsageError(f"dtype is float32 or int16, not {self.dtype!r}")
        if self.store == "encoded":
            if self.sample_rate not in (None, ReadUtterances.sample_rate) or self.dtype == "int16":
                raise UsageError("--store encoded keeps each file's own sample rate and dtype")
            self.sample_rate = None
        longest = math.inf if self.max_seconds is None else self.max_seconds
        if not (0 <= (self.min_seconds or 0) <= longest and longest > 0):
            raise UsageError("--min-seconds is at least 0, and --max-seconds is above it")

    def output_schema(self) -> Schema:
        audio: Schema = {WAVEFORM: Column(self.dtype, (None,)), **RATE_COLUMN}
        audio = {"audio": ENCODED_AUDIO} if self.store == "encoded" else audio
        others = self._parquet[0].schema() if self._parquet else self._fields
        label = {LABEL_NAME: Column("string")} if self.label_from else {}
        return {**audio, **dict.fromkeys(_OWN, Column("string")), **others, **label}

    def _listing(self, out: str | None, exclusions: Exclusions) -> Listing:
        finder = self._sidecar_finder()
        corpus = SpeechCorpus(
            EXTENSIONS,
            [parquet_rows.EXTENSION],
            [*_TAKEN, *([LABEL] if self.label_from else [])],
            exclusions,
            finder,
            text_field=self.text_field,
            encoding=self.encoding,
        )
        listing = list_inputs(
            self.inputs,
            self.extensions,
            max_files=self.max_files,
            max_expansion=self.max_expansion,
            out=out,
            combine=corpus.combine,
            arrange=corpus.arrange,
            split_folders=self._split_folders,
            finder=finder,
        )
        listing.split_folders |= corpus.split_tables
        listing.warnings |= corpus.warnings
        return listing

    def settle(self, listing: Listing) -> "ReadUtterances":
        reader = copy(self)
        described = next((item for item in listing.inputs if item.facts), None)
        rows = parquet_rows.find_rows(listing.inputs, "audio", column=self.feature, taken=_TAKEN)
        if rows and described:
            raise UsageError(
                f"INPUT has Parquet files, and recordings such as {described.name}. Build them "
                "separately, or --exclude one kind."
            )
        if rows:
            reader._parquet = self._parquet_layout(rows)
        elif described:
            if self.feature:
                raise UsageError("--feature is for Parquet files, and no INPUT is one")
            cells = utterances_of(described)[0].cells
            reader._fields = {
                n: Column(_DTYPES[type(v)]) for n, v in cells.items() if n not in _OWN
            }
        if self.label_from and (rows or described) and not reader.has_column(self.label_from):
            fields = ", ".join(reader._stored_names())
            raise UsageError(f"--label-from takes `folder`, or one of the fields {fields}")
        return reader

    def _parquet_layout(self, rows: ParquetRows) -> tuple[ParquetRows, Roles]:
        stored = [*(each.stored for each in rows.fields), *filter(None, [rows.label])]
        roles = Roles.among(stored, self.text_field)
        if not roles.text:
            raise UsageError(
                f"the Parquet files have no column of text, only {', '.join(stored)}. Name it with "
                "--text-field."
            )
        if self.label_from and rows.label and not self._is_stored_label(rows):
            raise UsageError(f"the Parquet files have their classes already, in {rows.label}")
        others = tuple(each for each in rows.fields if each.stored not in roles)
        return rows._replace(fields=others), roles

    def _is_stored_label(self, rows: ParquetRows) -> bool:
        return column_name(self.label_from or "") == column_name(rows.label or "?")

    def label_names(self) -> Sequence[str]:
        return list(self._parquet[0].classes) if self._parquet else []

    def holds_records(self, item: Input) -> bool:
        return is_parquet(item) if not item.facts else _are_segments(utterances_of(item))

    def has_column(self, column: str) -> bool:
        return column_name(column) in self._stored_names()

    def _stored_names(self) -> dict[str, str | None]:
        """For each field that can group or label utterances, its name among a row's cells."""
        names: dict[str, str | None] = {name: name for name in (*_OWN, *self._fields)}
        if self._parquet:
            rows, roles = self._parquet
            own = {column_name(name): name for name in filter(None, roles)}
            names = {**rows.scalars(), **own, **roles._asdict()}
        if self.label_from:
            label = column_name(self.label_from)
            names[LABEL_NAME] = names.get(label, names.get(f"metadata_{label}"))
            names[label] = names[LABEL_NAME]
            if not names[label]:
                del names[label]
        return names

    def source_values(self, item: Input, column: str | None) -> Sequence[str]:
        name = self._stored_names()[column_name(column)] if column else None
        if item.facts or not self._parquet:
            return [as_text(each.cells.get(name or "")) for each in utterances_of(item)]
        return self._parquet[0].texts(item, name)

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        item = part.input
        if item.facts:
            return self._recording(file, item)
        if not self._parquet:  # no footer could be read; this raises the reason
            next(ParquetRows("", (), None, ()).cells(file), None)
            raise BadInput("the Parquet file is damaged")
        rows, roles = self._parquet
        return rows.read(file, part, partial(self._parquet_row, rows.media, roles))

    def _parquet_row(
        self, media: str, roles: Roles, source: str, file: BinaryIO, cells: dict[str, Any]
    ) -> Iterator[Rows | Note]:
        text, id, speaker = (cells[name] if name else None for name in roles)
        if text is None:
            yield Drop(source, "recordings without a transcript", 1, FILTERED)
            return
        path = isinstance(cells[media], dict) and cells[media].get("path")
        id = as_text(id) or (posixpath.splitext(posixpath.basename(path))[0] if path else source)
        own = {"text": str(text), "id": id, "speaker": as_text(speaker)}
        label = cells[self._stored_names()[LABEL_NAME] or ""] if self.label_from else None
        yield from self._whole(source, file, Utterance(own, 0, None), "", label)

    def _recording(self, file: BinaryIO, item: Input) -> Iterator[Rows | Note]:
        utterances = utterances_of(item)
        lines = item.cited_at.split("\n")
        label = self._stored_names()[LABEL_NAME] if self.label_from else None
        if not _are_segments(utterances):
            [only] = utterances
            yield from self._whole(item.name, file, only, lines[0], only.cells.get(label or ""))
            return
        own = [
            n
            for n in range(len(utterances))
            if not item.share or item.share.holds(f"{item.name}#{n}")
        ]
        rate, blocks = self._decoded(file)
        ranges = [_samples_of(utterances[n], rate) for n in own]
        for n, (start, stop), samples in zip(
            own, ranges, cut_segments(blocks, ranges), strict=True
        ):
            source, cells = f"{item.name}#{n}", utterances[n].cells
            digest = 0, samples.nbytes, xxhash.xxh3_128_hexdigest(samples.data)
            yield Opened(source, item.name, digest if len(samples) else None)
            lacking = 0 if stop is None else (stop - start - len(samples)) / rate
            if lacking > _ROUNDING or (not len(samples) and stop != start):
                yield Failure(source, _past_the_end(lines[n], utterances[n]))
            else:
                yield from self._example(
                    source, start, samples, rate, cells, cells.get(label or "")
                )

    def _whole(
        self, source: str, file: BinaryIO, utterance: Utterance, line: str, label: Any
    ) -> Iterator[Rows | Note]:
        """An utterance that starts where its file does."""
        rate, blocks = self._decoded(file)
        [samples] = cut_segments(blocks, [(0, None)])
        data = None
        excess = len(samples) / rate - utterance.duration if utterance.duration else 0
        if excess < -_ROUNDING:
            raise BadInput(f"{_past_the_end(line, utterance)}, at {len(samples) / rate:.2f} s")
        if excess > _ROUNDING:
            samples = samples[: _samples_of(utterance, rate)[1]].copy()
        elif self.store == "encoded":
            file.seek(0)
            data = file.read()
        return self._example(source, 0, samples, rate, utterance.cells, label, data)

    def _decoded(self, file: BinaryIO) -> tuple[int, Iterator[np.ndarray]]:
        rated = decode_audio(file, sample_rate=self.sample_rate, max_samples=self.max_samples)
        first = next(rated, (self.sample_rate or 1, np.empty(0, np.float32)))

        def blocks() -> Iterator[np.ndarray]:
            for _, block in chain([first], rated):
                guard.progress()
                yield block

        return first[0], blocks()

    def _example(
        self,
        source: str,
        start: int,
        samples: np.ndarray,
        rate: int,
        cells: Mapping[str, Any],
        label: Any,
        data: bytes | None = None,
    ) -> Iterator[Rows | Note]:
        seconds = len(samples) / rate
        if not seconds or seconds < (self.min_seconds or 0):
            what = "utterances under --min-seconds" if seconds else "utterances without samples"
            yield Drop(source, what, 1, TOO_SHORT)
            return
        if self.max_seconds and seconds > self.max_seconds:
            yield Drop(source, "utterances over --max-seconds", 1, FILTERED)
            return
        columns: dict[str, Values]
        if self.store == "encoded":
            columns = {"audio": [np.frombuffer(data or encode_flac(samples, rate), np.uint8)]}
        else:
            samples = to_int16(samples) if self.dtype == "int16" else samples
            columns = {WAVEFORM: [samples], SAMPLE_RATE: rate_values(rate)}
        for name, value in cells.items():
            columns[name] = np.array([value], object if isinstance(value, str) else None)
        if self.label_from:
            columns[LABEL_NAME] = np.array([as_text(label)], object)
        if not cells["text"]:
            yield Remark(source, "utterances have an empty transcript", 1, is_warning=True)
        yield Rows.of(source, [start], **columns)


def _are_segments(utterances: Sequence[Utterance]) -> bool:
    return len(utterances) > 1 or bool(utterances[0].start)


def _samples_of(utterance: Utterance, rate: int) -> tuple[int, int | None]:
    _, start, duration = utterance
    return round(start * rate), round((start + duration) * rate) if duration else None


def _past_the_end(line: str, utterance: Utterance) -> str:
    _, start, duration = utterance
    span = f"from {start:g} s" + (f" to {start + duration:g} s" if duration else "")
    return f"{line} has a segment {span}, past the end of the recording"
