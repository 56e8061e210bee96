"""Waveforms to spectrograms, with librosa's values."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from shardmill.spectra import Scale, count_frames, mel_filters, spectrogram
from transforms.batch import Batch, Failure, Note
from transforms.cuts import Cut
from transforms.settings import check_at_least
from transforms.step import Step
from transforms.steps.audio.sample_rate import (
    SAMPLE_RATE,
    WAVEFORM,
    check_rate_column,
    rates_of,
    to_rate,
    without_rate,
)


@dataclass(eq=False)
class ComputeSpectrogram(Step):
    """Turns each waveform into a spectrogram, with librosa's values.

    Takes `waveform` float (samples,) and, if it is there, `sample_rate`. Replaces both with
    `spectrogram` float32 (frames, n_mels). An empty waveform has no frames.

    Args:
        sample_rate: The rate at which the spectrogram is taken. A waveform at another rate is
            resampled, and one without a column `sample_rate` is taken to be at this rate.
        n_fft: The samples in each frame.
        hop_length: The samples from one frame to the next.
        n_mels: The number of mel bands. 0 or None keeps the FFT's own `n_fft // 2 + 1` bins.
        scale: "db", "power" or "magnitude".
        keep_waveform: Also keep `waveform`, at `sample_rate`.

    Example:
        pipeline | ReadAudio("speech/") | ComputeSpectrogram(n_mels=64)
    """

    libraries = ("numpy", "scipy", "soxr")

    sample_rate: int = 16_000
    n_fft: int = 400
    hop_length: int = 160
    n_mels: int | None = 80
    scale: Scale = "db"
    _: KW_ONLY
    keep_waveform: bool = False

    def __post_init__(self) -> None:
        check_at_least(1, sample_rate=self.sample_rate, hop_length=self.hop_length)
        check_at_least(2, n_fft=self.n_fft)
        check_at_least(0, n_mels=self.n_mels)
        self.n_mels = self.n_mels or None
        if self.scale not in ("db", "power", "magnitude"):
            raise UsageError(f"scale is db, power or magnitude, not {self.scale!r}")

    def input_columns(self) -> tuple[str, ...]:
        return (WAVEFORM, SAMPLE_RATE)

    def row_cut(self, earlier: Cut | None) -> Cut | None:
        if earlier is None:
            return None
        hops = {
            count_frames(samples, self.n_fft, self.hop_length): hop * self.hop_length
            for samples, hop in earlier.hops.items()
        }
        return replace(earlier, hops={**earlier.hops, **hops} if self.keep_waveform else hops)

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, WAVEFORM)
        if not given.dtype.startswith("float") or len(given.shape) != 1:
            raise UsageError(
                f"ComputeSpectrogram takes {WAVEFORM!r} as mono floats (samples,), and got {given}"
            )
        check_rate_column("ComputeSpectrogram", schema)
        frames = given.shape[0] and count_frames(given.shape[0], self.n_fft, self.hop_length)
        column = Column("float32", (frames, int(self.n_mels or self.n_fft // 2 + 1)))
        kept = without_rate(schema)
        if not self.keep_waveform:
            del kept[WAVEFORM]
        return {**kept, "spectrogram": column}

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        waveforms = batch.columns[WAVEFORM]
        rates = rates_of("ComputeSpectrogram", batch, self.sample_rate)
        if not (others := set(rates) - {self.sample_rate}):
            yield self._transform(batch)
            return
        if not isinstance(waveforms, list):  # resampling would change the shape that was declared
            raise UsageError(
                f"ComputeSpectrogram has sample_rate={self.sample_rate}, and got waveforms of one "
                f"fixed length at {min(others)} Hz; give it and the steps before it the same rate"
            )
        for row, rate in enumerate(rates):
            try:
                waveform = to_rate("ComputeSpectrogram", waveforms[row], rate, self.sample_rate)
            except BadInput as error:
                yield Failure(batch.source[row], str(error))
                continue
            resampled = [waveform.astype(waveforms[row].dtype, copy=False)]
            yield self._transform(batch.take(slice(row, row + 1)).with_columns(waveform=resampled))

    def _transform(self, rows: Rows) -> Rows:
        filters = mel_filters(self.sample_rate, self.n_fft, self.n_mels) if self.n_mels else None
        columns = without_rate(rows.columns)
        waveforms = columns[WAVEFORM] if self.keep_waveform else columns.pop(WAVEFORM)
        # Row by row: batches vary from run to run, and rounding must not.
        results = [
            spectrogram(w, self.n_fft, self.hop_length, filters, self.scale) for w in waveforms
        ]
        columns["spectrogram"] = results if isinstance(waveforms, list) else np.stack(results)
        return Rows(columns, rows.source, rows.offset)
