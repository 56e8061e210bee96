"""Long sequences to fixed-size chunks."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import Batch, Drop, Failure, Note
from transforms.cuts import Cut, windows_cut
from transforms.inputs.speech.transcripts import TEXT_NAMES
from transforms.settings import check_at_least
from transforms.step import Step, replace_column
from transforms.steps.audio.sample_rate import (
    SAMPLE_RATE,
    WAVEFORM,
    SamplesAtRate,
    check_rate_column,
    rate_values,
    rates_of,
    to_rate,
    without_rate,
)

_MAX_CHANNELS = 64  # a longer second axis of a waveform is time


def cut_chunks(values: np.ndarray, size: int) -> np.ndarray:
    """(T, ...) -> (T // size, size, ...), as a view. The remainder is left out."""
    count = len(values) // size
    return values[: count * size].reshape(count, size, *values.shape[1:])


@dataclass(eq=False)
class CutChunks(Step):
    """Cuts each sequence into consecutive chunks, and counts the remainder as dropped.

    Takes `column` of any type and shape (T, ...). Gives a row for each chunk, with `into` of shape
    (chunk_size, ...) and the other columns repeated. The offset is the chunk's first position.

    Args:
        chunk_size: The length of a chunk along the first axis.
        column: The column to cut.
        into: The column that replaces it. `sample_rate` stays only with a column `waveform`.
        unit: What the summary calls the positions that were dropped.

    Example:
        pipeline | ReadBytes("books/") | CutChunks(2048)
    """

    chunk_size: int = 2048
    _: KW_ONLY
    column: str = "data"
    into: str = "chunk"
    unit: str = "bytes"

    _chunk_name = "chunk"

    def __post_init__(self) -> None:
        check_at_least(1, chunk_size=self.chunk_size)

    def input_columns(self) -> tuple[str, ...]:
        return (WAVEFORM, SAMPLE_RATE) if self.column == WAVEFORM else (self.column,)

    def row_cut(self, earlier: Cut | None) -> Cut:
        return windows_cut(self.default_label(), earlier, self.chunk_size, self.chunk_size)

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, self.column)
        if not given.shape:
            raise UsageError(
                f"{self.default_label()} takes {self.column!r} as an array (length, ...) or as "
                f"bytes, and got {given}"
            )
        if self.column == WAVEFORM and any(not n or n > _MAX_CHANNELS for n in given.shape[1:]):
            raise UsageError(
                f"{self.default_label()} takes {WAVEFORM!r} as (samples,) or (samples, channels), "
                f"and got {given}; transpose it"
            )
        texts = [name for name in TEXT_NAMES if schema.get(name) == Column("string")]
        if self.column in (WAVEFORM, "spectrogram") and texts:
            raise UsageError(
                f"cutting the audio would give each part the whole text of the column {texts[0]}. "
                "For speech with transcripts, use the job utterances, with --max-seconds. If the "
                "text holds for every part, give its column another name, such as caption."
            )
        chunk = Column(given.dtype, (int(self.chunk_size), *given.shape[1:]))
        kept = without_rate(schema) if self._removes_waveform() else schema
        return replace_column(kept, self.column, **{self.into: chunk})

    def block_multiple(self, downstream: int | None) -> int:
        return self.chunk_size

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        if self._removes_waveform():
            batch = replace(batch, columns=without_rate(batch.columns))
        for row, values in enumerate(batch.columns[self.column]):
            yield from self._cut(batch, row, values)

    def _cut(self, batch: Batch, row: int, values: np.ndarray) -> Iterator[Rows | Note]:
        chunks = cut_chunks(values, self.chunk_size)
        offset = self._offsets(batch, row, len(values), len(chunks), self.chunk_size)
        yield batch.expand_row(row, offset, replace=self.column, **{self.into: chunks})
        if remainder := len(values) % self.chunk_size:
            yield Drop(batch.source[row], f"{self.unit} short of a {self._chunk_name}", remainder)

    def _removes_waveform(self) -> bool:
        return self.column == WAVEFORM and self.into != WAVEFORM


class SegmentAudio(CutChunks):
    """Cuts each waveform into consecutive segments, and counts the remainder as dropped.

    Takes `waveform` (samples,) and, if it is there, `sample_rate`. Gives a row for each segment,
    with `waveform` (seconds * sample_rate,). The offset is the segment's first sample.

    Args:
        seconds: The length of a segment.
        sample_rate: The rate of the segments. A waveform at another rate is resampled, and one
            without a column `sample_rate` is taken to be at this rate.

    Example:
        pipeline | ReadAudio("talks/") | SegmentAudio(30) | ComputeSpectrogram()
    """

    libraries = ("soxr",)

    _chunk_name = "segment"

    def __init__(self, seconds: float, sample_rate: int = 16_000) -> None:
        check_at_least(1, sample_rate=sample_rate)
        if not 0.5 < seconds * sample_rate < float("inf"):
            raise UsageError(f"a segment of {seconds} seconds at {sample_rate} Hz cannot be cut")
        samples = round(seconds * sample_rate)
        super().__init__(samples, column=WAVEFORM, into=WAVEFORM, unit="samples")
        self._rate = sample_rate

    def output_schema(self, schema: Schema) -> Schema:
        check_rate_column("SegmentAudio", schema)
        return super().output_schema(schema)

    def block_multiple(self, downstream: int | None) -> int:
        return SamplesAtRate.of(self.chunk_size, self._rate)

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        rates = rates_of("SegmentAudio", batch, self._rate)
        if rates.count(self._rate) < len(rates):
            batch = batch.with_columns(**{SAMPLE_RATE: rate_values(self._rate, len(batch))})
        for row, (waveform, rate) in enumerate(zip(batch.columns[WAVEFORM], rates, strict=True)):
            if rate != self._rate and batch.offset[row]:  # resampling the parts would leave seams
                raise UsageError(
                    f"SegmentAudio has sample_rate={self._rate}, and got part of a recording at "
                    f"{rate} Hz; give the reader sample_rate={self._rate}"
                )
            try:
                yield from self._cut(
                    batch, row, to_rate("SegmentAudio", waveform, rate, self._rate)
                )
            except BadInput as error:
                yield Failure(batch.source[row], str(error))


class SliceSequences(CutChunks):
    """Cuts each run of frames into consecutive sequences, and counts the remainder as dropped.

    Takes `column` of shape (frames, ...). Gives a row for each sequence, with `column` of shape
    (sequence_length, ...). The offset is the sequence's first frame.

    Args:
        sequence_length: The frames in a sequence.
        column: The column to cut.

    Example:
        pipeline | ReadFloatFrames("features.f32") | SliceSequences(256)
    """

    _chunk_name = "sequence"

    def __init__(self, sequence_length: int = 256, *, column: str = "features") -> None:
        check_at_least(1, sequence_length=sequence_length)
        super().__init__(sequence_length, column=column, into=column, unit="frames")
