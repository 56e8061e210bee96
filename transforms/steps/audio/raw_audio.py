"""Raw floats to a spectrogram or a waveform."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.media.audio.resampling import resample_whole
from shardmill.schema import Column, Schema, Values
from transforms import limits
from transforms.batch import Remark, non_finite
from transforms.settings import check_at_least
from transforms.steps.audio.sample_rate import RATE_COLUMN, SAMPLE_RATE, rate_values
from transforms.steps.payloads import AUDIO_KEY, PayloadStep, count_samples, waveform_column

Dtype = Literal["float32", "float64"]
Kind = Literal["spectrogram", "waveform"]

_SAMPLE = 1 << 16  # values enough to judge a payload by
_QUICK_SAMPLE = 256  # values enough for the usual case


def shape_audio(payload: np.ndarray, dtype: Dtype, kind: Kind, bins: int | None) -> np.ndarray:
    """uint8 (bytes,) -> float32 (samples,) for a waveform, or (frames, bins)."""
    if len(payload) % 4:
        raise BadInput(f"its audio has {len(payload):,} bytes, so is neither float32 nor float64")
    payload = np.ascontiguousarray(payload)
    if (dtype, kind) == ("float32", "spectrogram") and _is_float32_spectrogram(payload):
        values = payload.view(np.float32)
    else:
        values = _checked_values(payload, dtype, kind)
    if kind == "waveform":
        return values
    if len(values) and (not bins or len(values) % bins):
        cause = f"are no whole frames of {bins} bins" if bins else "do not say how wide they are"
        raise BadInput(
            f"its spectrogram's {len(values):,} values {cause}; give {_bins_that_fit(len(values))}"
        )
    return values.reshape(-1, bins or 1)


def _is_float32_spectrogram(payload: np.ndarray) -> bool:
    """A quick test that the usual case passes, and that spares it `_checked_values`.

    Halves of float64 values are mostly zero, tiny or huge, and a waveform has both signs within ±2.
    """
    values = payload.view(np.float32)
    if len(values) < _QUICK_SAMPLE:
        return False
    values = values[:: len(values) // _QUICK_SAMPLE | 1]  # odd, so as to meet both halves
    sizes = np.abs(values)
    largest = sizes.max()
    return bool(sizes.min() > 1e-18 and largest < 1e9 and (largest > 2 or values.min() > 0))


def _checked_values(payload: np.ndarray, dtype: Dtype, kind: Kind) -> np.ndarray:
    """float32 (values,). Raises `BadInput` if they look like another type or kind."""
    with np.errstate(all="ignore"):
        seen_dtype = _seen_dtype(payload) or dtype
        values = payload.view(seen_dtype).astype(np.float32)
        usual: Kind = "waveform" if seen_dtype == "float64" else "spectrogram"
        seen_kind = _seen_kind(values) or (kind if seen_dtype == dtype else usual)
    if (seen_dtype, seen_kind) != (dtype, kind):
        more = f" {_bins_that_fit(len(values))}" if seen_kind == "spectrogram" else ""
        raise BadInput(
            f"its audio looks like a {seen_dtype} {seen_kind}, not a {dtype} {kind}; "
            f"give --audio-dtype {seen_dtype} --audio-kind {seen_kind}{more}"
        )
    return values


def _bins_that_fit(count: int) -> str:
    usual = (40, 64, 80, 96, 128, 129, 201, 256, 257, 512, 513, 1025)
    fitting = [n for n in usual if count % n == 0] or [n for n in range(2, 513) if count % n == 0]
    return "--bins N" + (f" ({', '.join(map(str, fitting[-8:]))} would fit)" if fitting else "")


def _seen_dtype(payload: np.ndarray) -> Dtype | None:
    """In float64 every other word is the end of a mantissa; in float32 all words are alike."""
    if len(payload) % 8:
        return "float32"
    doubles = payload.view("<f8")
    doubles = doubles[np.isfinite(doubles) & (doubles != 0)]
    if not len(doubles):
        return None
    doubles = doubles[:: len(doubles) // _SAMPLE | 1].copy()
    words = doubles.view("<u4").reshape(-1, 2)
    sizes = np.abs(words.view("<f4"))
    is_wild = np.isfinite(sizes) & ((sizes > 1e15) | ((sizes > 0) & (sizes < 1e-20)))
    low_wild, high_wild = is_wild.mean(axis=0)
    # Samples widened from 16 bits or from float32 leave that end empty, and show no NaN at all.
    low_used, high_used = (words & 0x1FFFFFFF).any(axis=0)
    if not 1e-30 < np.median(np.abs(doubles)) < 1e10:
        return "float32"
    if low_wild > 0.1 + 10 * high_wild or (high_used and not low_used):
        return "float64"
    return "float32" if low_wild < 0.02 and len(np.unique(words[:, 0])) >= 16 else None


def _seen_kind(values: np.ndarray) -> Kind | None:
    """A waveform varies smoothly about zero, within ±1. Energies and decibels are one-sided."""
    values = values[np.isfinite(values)]
    if len(values) < 64:
        return None
    mean, deviation = abs(values.mean(dtype=float)), values.std(dtype=float)
    if np.abs(values).max() > 2:
        return "spectrogram" if values.min() >= 0 or mean > 0.5 * deviation else None
    is_smooth = np.diff(values).std(dtype=float) < deviation
    return "waveform" if is_smooth and mean < 0.05 * deviation else None


@dataclass(eq=False)
class DecodeSpectrogram(PayloadStep):
    """Decodes the raw floats in which a FakeAVCeleb record holds its audio.

    Takes `column` as bytes, or uint8 (None,). Replaces it with `has_audio` bool, and either
    `spectrogram` float32 (None, bins), or `waveform` float32 (None,) and its `sample_rate`.
    Bytes that look like another type or kind make their source bad.

    Args:
        audio_dtype: The type of the stored values, "float32" or "float64".
        audio_kind: What they are, "spectrogram" or "waveform".
        bins: The values in each frame of a spectrogram.
        stored_rate: The rate of a stored waveform.
        sample_rate: Resample a waveform to this rate. NaN and infinity then become silence.
        audio_seconds: Cut a waveform to this length, or pad it with zeros.
        max_samples: A longer waveform is bad.
        column: The column of bytes.

    Example:
        records | DecodeSpectrogram(bins=80, column="audio")
    """

    libraries = ("soxr",)

    audio_dtype: Dtype = "float32"
    audio_kind: Kind = "spectrogram"
    bins: int | None = None
    _: KW_ONLY
    stored_rate: int = 44_100
    sample_rate: int = 16_000
    audio_seconds: float | None = None
    max_samples: int = limits.MAX_SAMPLES
    column: str = AUDIO_KEY

    def __post_init__(self) -> None:
        check_at_least(1, bins=self.bins, max_samples=self.max_samples)
        check_at_least(1, stored_rate=self.stored_rate, sample_rate=self.sample_rate)
        count_samples(self.audio_seconds, self.sample_rate)
        if self.audio_dtype not in ("float32", "float64"):
            raise UsageError(f"audio_dtype is float32 or float64, not {self.audio_dtype!r}")
        if self.audio_kind not in ("spectrogram", "waveform"):
            raise UsageError(f"audio_kind is spectrogram or waveform, not {self.audio_kind!r}")

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, self.column)
        if given.dtype != "uint8" or len(given.shape) != 1:
            raise UsageError(
                f"DecodeSpectrogram takes {self.column!r} as the raw bytes of {self.audio_dtype} "
                f"values (bytes, or a flat uint8 array), and got {given}"
            )
        return super().output_schema(schema)

    def _decoded_schema(self) -> Schema:
        samples = count_samples(self.audio_seconds, self.sample_rate)
        if samples and self.audio_kind == "spectrogram":
            raise UsageError(
                "--audio-seconds cannot cut a stored spectrogram, whose frame rate is unknown; "
                "leave it out, or give --audio-kind waveform if the records hold one"
            )
        if self.audio_kind == "spectrogram":
            audio = {"spectrogram": Column("float32", (None, self.bins))}
        else:
            audio = {"waveform": Column("float32", (samples,)), **RATE_COLUMN}
        return {**audio, "has_audio": Column("bool")}

    def _decode(self, source: str, payload: np.ndarray) -> tuple[dict[str, Values], list[Remark]]:
        values = shape_audio(payload, self.audio_dtype, self.audio_kind, self.bins)
        remarks = list(non_finite(source, values))
        has_audio = np.array([len(values) > 0], bool)
        if self.audio_kind == "spectrogram":
            return {"spectrogram": [values], "has_audio": has_audio}, remarks
        audio = {"waveform": self._waveform(values), SAMPLE_RATE: rate_values(self.sample_rate)}
        return {**audio, "has_audio": has_audio}, remarks

    def _waveform(self, values: np.ndarray) -> Values:
        if len(values) * max(self.sample_rate / self.stored_rate, 1) > self.max_samples:
            raise BadInput(f"more than {self.max_samples:,} samples; raise --max-samples")
        if self.stored_rate != self.sample_rate:
            finite = np.nan_to_num(values, posinf=0, neginf=0)
            values = resample_whole(finite, self.stored_rate, self.sample_rate)
        return waveform_column(values, count_samples(self.audio_seconds, self.sample_rate))
