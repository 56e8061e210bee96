"""Audio files as waveforms."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

import numpy as np

from shardmill.errors import UsageError
from shardmill.media.audio.decode import EXTENSIONS, decode_audio
from shardmill.media.audio.downmix import RatedBlock
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms import limits
from transforms.decode.tfds_features import Declared
from transforms.decode.tfds_values import Record, stored_audio
from transforms.inputs.input import Part
from transforms.read.reader import Reader, SequenceReader, sequence_rows
from transforms.read.tfds import TfdsReader
from transforms.settings import check_at_least
from transforms.steps.audio.sample_rate import (
    RATE_COLUMN,
    SAMPLE_RATE,
    WAVEFORM,
    SamplesAtRate,
    rate_values,
)
from transforms.watchdog import guard

# Untouched pages cost nothing, and an array of this size has its own, so it grows without a copy.
_RESERVED_SAMPLES = 1 << 24


@dataclass(eq=False)
class ReadAudio(TfdsReader, SequenceReader):
    """Reads audio files, or a TFDS `Audio` feature, as one mono waveform each.

    Gives `waveform` float32 (None,), the mean of the channels with full scale at ±1, and
    `sample_rate` int64. Samples that TFDS stored without a rate have no `sample_rate`.

    Args:
        inputs: A file, folder, glob, archive or `tfds://NAME/SPLIT`; a list of them; or a dict of
            them by split.
        sample_rate: Resample to this rate. By default each file keeps its own.
        max_samples: A file that decodes to more samples is bad.
        block_multiple: Give a long file as several rows, cut at multiples of so many samples.
            `BuildDataset` sets it when the steps allow it.

    Example:
        pipeline | ReadAudio("speech/", sample_rate=16_000) | ComputeSpectrogram()
    """

    extensions = EXTENSIONS
    kinds = ("Audio",)
    libraries = ("av", "miniaudio", "soundfile", "soxr")

    _: KW_ONLY
    sample_rate: int | None = None
    max_samples: int = limits.MAX_SAMPLES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, sample_rate=self.sample_rate, max_samples=self.max_samples)
        self._knows_rate = all(_has_rate(split.feature) for split in self._splits)

    def columns(self) -> Schema:
        return {WAVEFORM: Column("float32", (None,)), **(RATE_COLUMN if self._knows_rate else {})}

    def in_blocks(self, multiple: int | None) -> Reader:
        if isinstance(multiple, SamplesAtRate) and self.sample_rate != multiple.sample_rate:
            if self.sample_rate:  # the step resamples a second time, and needs whole files for that
                return self
            if self._knows_rate:
                return replace(self, sample_rate=multiple.sample_rate).in_blocks(multiple)
        return super().in_blocks(multiple and int(multiple))

    def decode_file(self, file: BinaryIO, part: Part) -> Iterator[Rows]:
        blocks = decode_audio(file, sample_rate=self.sample_rate, max_samples=self.max_samples)
        return self._waveform_rows(part.input.name, blocks)

    def check_feature(self, feature: Declared, url: str) -> None:
        if self.sample_rate and not _has_rate(feature):
            raise UsageError(
                f"{url} does not record the sample rate of {feature.key!r}, so it cannot be "
                'resampled. Add the true rate to that feature in features.json: "sampleRate": N'
            )

    def decode_feature(self, source: str, record: Record, feature: Declared) -> Iterator[Rows]:
        blocks = stored_audio(
            record, feature, sample_rate=self.sample_rate, max_samples=self.max_samples
        )
        return self._waveform_rows(source, blocks)

    def _waveform_rows(self, source: str, rated: Iterator[RatedBlock]) -> Iterator[Rows]:
        for sample_rate, run in groupby(rated, key=itemgetter(0)):  # one run, unless it is empty
            yield from self._rows_at(source, sample_rate, map(itemgetter(1), run))

    def _rows_at(self, source: str, hertz: int, blocks: Iterator[np.ndarray]) -> Iterator[Rows]:
        rate = {SAMPLE_RATE: rate_values(hertz)} if self._knows_rate else {}
        if self.block_multiple:
            for rows in sequence_rows(source, WAVEFORM, blocks, self.block_multiple):
                yield Rows({**rows.columns, **rate}, rows.source, rows.offset)
        else:
            yield Rows.of(source, [0], waveform=[_join(blocks)], **rate)


def _has_rate(feature: Declared) -> bool:
    return bool(feature.sample_rate or feature.is_file)


def _join(blocks: Iterator[np.ndarray]) -> np.ndarray:
    """Grows one buffer, since np.concatenate would hold a long recording twice."""
    joined = next(blocks)
    length = len(joined)
    for number, block in enumerate(blocks):
        guard.progress()
        if not number:
            first, joined = joined, np.empty(_RESERVED_SAMPLES, np.float32)
            joined[:length] = first
        if length + len(block) > len(joined):
            joined.resize(length + len(block), refcheck=False)
        joined[length : length + len(block)] = block
        length += len(block)
    if length < len(joined):
        joined.resize(length, refcheck=False)
    return joined
