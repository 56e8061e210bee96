"""Ways to show one value. Each shows a bounded part of it, and says so."""

import io
from collections.abc import Sequence

import numpy as np

from beam_jobs.report import media, plots
from beam_jobs.report.markup import Html, join, preformatted, tag
from shardmill.errors import BadInput
from shardmill.statistics import Features

ASSUMED_RATE = 16_000
SPEECH_SAMPLES = 30 * ASSUMED_RATE  # enough to hear all of a transcript
_SAMPLES, _STEPS, _ROLL_STEPS, _FRAMES, _CHARACTERS, _HEX_BYTES = 160_000, 1024, 256, 10, 2048, 96
_PLAYABLE_RATES = range(3_000, 384_001)  # browsers refuse others


def text(value: str) -> Html:
    return join(preformatted(value[:_CHARACTERS]), _part(_CHARACTERS, len(value), "characters"))


def transcript(value: str) -> Html:
    if not value:
        return _note("The transcript is empty.")
    shown = tag("p.transcript", value[:_CHARACTERS], dir="auto")
    return join(shown, _part(_CHARACTERS, len(value), "characters"))


def raw_bytes(value: np.ndarray) -> Html:
    """As text if it is nearly all UTF-8, and otherwise as hex."""
    data = value[:_CHARACTERS].tobytes()
    decoded = data.decode(errors="replace")
    odd = sum(c == "\ufffd" or not (c.isprintable() or c.isspace()) for c in decoded)
    if odd <= len(decoded) / 10:
        shown = preformatted(decoded.replace("\r\n", "\n"))
        return join(shown, _part(_CHARACTERS, len(value), "bytes"))
    lines = (f"{at:04x}  {data[at : at + 12].hex(' ')}" for at in range(0, len(data), 12))
    dump = preformatted("\n".join(list(lines)[: _HEX_BYTES // 12]))
    return join(dump, _part(_HEX_BYTES, len(value), "bytes"))


def sound(samples: np.ndarray, rate: int | None, limit: int = _SAMPLES) -> Html:
    shown = samples[:limit]
    x = plots.axis("seconds", 0, len(shown) / rate) if rate else plots.axis("sample", 0, len(shown))
    played = rate if rate and rate in _PLAYABLE_RATES else ASSUMED_RATE
    known = f"The sample rate is {rate:,} Hz" if rate else "The sample rate is not known"
    return join(
        plots.curve(shown, x, "value", centre=128 if shown.dtype == np.uint8 else 0),
        tag("audio", controls="", src=media.sound_url(shown, played)),
        None if played == rate else _note(f"{known}; played at {played:,} Hz."),
        _part(limit, len(samples), "samples"),
    )


def encoded_sound(data: np.ndarray) -> Html:
    """The bytes of an audio file, in any format that a build reads."""
    from shardmill.media.audio.decode import decode_audio  # slow to import

    file, blocks = io.BytesIO(data.tobytes()), list[np.ndarray]()
    try:
        for _, block in decode_audio(file, sample_rate=ASSUMED_RATE, max_samples=1 << 62):
            blocks.append(block)
            if sum(map(len, blocks)) > SPEECH_SAMPLES:
                break
    except BadInput as error:
        return _note(f"It cannot be played: {error}.")
    samples = np.concatenate([np.zeros(0), *blocks])
    cut = _note(f"The first {SPEECH_SAMPLES // ASSUMED_RATE} seconds.")
    shown = sound(samples[:SPEECH_SAMPLES], ASSUMED_RATE, SPEECH_SAMPLES)
    return join(shown, cut if len(samples) > SPEECH_SAMPLES else None)


def spectrogram(values: np.ndarray, seconds: float | None, bands: str, scale: str | None) -> Html:
    """(frames, bins), with `seconds` from one frame to the next."""
    shown = values[:_STEPS].astype(float)
    if scale in ("power", "magnitude"):
        shown = (10 if scale == "power" else 20) * np.log10(np.maximum(shown, 1e-10))
    low, high = plots.finite_range(shown)
    x = plots.axis("seconds" if seconds else "frame", 0, len(shown) * (seconds or 1))
    y = plots.axis(bands, 0, shown.shape[1], cells=True)
    limits = max(low, high - 80) if scale else low, high
    return join(
        plots.heat_map(shown.T, x, y, plots.HEAT, limits, unit="dB" if scale else ""),
        _note(f"Stored as {scale}, shown in dB.") if scale in ("power", "magnitude") else None,
        _part(_STEPS, len(values), "frames"),
    )


def piano_roll(roll: np.ndarray, min_note: int | None) -> Html:
    """(steps, pitches), cut to the pitches in use. With no `min_note` they are just numbered."""
    shown = roll[:_ROLL_STEPS].astype(float)
    shown = np.pad(shown, [(0, max(0, 16 - len(shown))), (0, 0)])  # or a note fills the plot
    used = np.flatnonzero(shown.any(axis=0))
    low, high = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, roll.shape[1])
    margin = max(2, (26 - high + low) // 2)
    low, high = max(0, low - margin), min(roll.shape[1], high + margin)
    y = plots.axis("column", low, high, cells=True)
    if min_note is not None:
        cs = [column for column in range(low, high) if (column + min_note) % 12 == 0]
        ticks = [((c + 0.5 - low) / (high - low), f"C{(c + min_note) // 12 - 1}") for c in cs]
        y = plots.Axis("pitch", ticks)
    notes = np.where(shown == 0, np.nan, shown)[:, low:high].T
    x = plots.axis("step", 0, len(shown))
    limits = 0, plots.finite_range(notes)[1]
    plot = plots.heat_map(notes, x, y, plots.NOTES, limits, unit=None, height=170)
    return join(plot, _part(_ROLL_STEPS, len(roll), "steps"))


def picture(pixels: np.ndarray) -> Html:
    height, width = pixels.shape[:2]
    style = f"width:{min(max(4 * width, 96), 360 * width // height + 1)}px"
    image = tag("img", src=media.picture_url(pixels), alt=f"{height} × {width} pixels")
    return tag("div.picture.coarse" if width < 128 else "div.picture", image, style=style)


def scaled_picture(values: np.ndarray) -> Html:
    """(H, W, 3) of any numbers."""
    step = max(1, max(values.shape) // 768)
    shown = values[::step, ::step].astype(float)
    low, high = plots.finite_range(shown)
    pixels = np.nan_to_num((shown - low) / (high - low)).clip(0, 1) * 255
    return join(picture(pixels.astype(np.uint8)), _note(f"Black is {low:.3g}, white {high:.3g}."))


def patches(run: Sequence[np.ndarray], *, touching: bool) -> Html:
    """Consecutive patches of one image, as a grid."""
    if len(run) == 1:
        return picture(run[0])
    stack = np.stack(run)
    across = patches_across(stack) if touching else min(len(run), 6)
    down = len(run) // across
    grid = stack[: down * across].reshape(down, across, *stack.shape[1:]).swapaxes(1, 2)
    pixels = grid.reshape(down * stack.shape[1], across * stack.shape[2], *stack.shape[3:])
    image = tag("img", src=media.picture_url(pixels), alt=f"{down} × {across} patches")
    style = f"--across:{across};--down:{down};width:{400 * pixels.shape[1] // len(pixels) + 1}px"
    how = "width guessed from their edges" if touching else "not the image's own layout"
    note = _note(f"{down} × {across} patches; {how}.")
    return join(tag("div.picture.grid", image, style=style), note)


def patches_across(stack: np.ndarray) -> int:
    """(patches, h, w, ...) -> the row length at which bottom edges best meet top edges.

    The shards do not record an image's width.
    """
    tops, bottoms = stack[:, 0].astype(float), stack[:, -1].astype(float)
    lengths = range(1, len(stack) // 2 + 1)
    return min(lengths, key=lambda n: np.abs(bottoms[:-n] - tops[n:]).mean())


def frames(video: np.ndarray) -> Html:
    picks = np.linspace(0, len(video) - 1, min(len(video), _FRAMES)).round().astype(int)
    images = (tag("img", src=media.picture_url(video[i], 160), alt=f"frame {i}") for i in picks)
    note = _note(f"{_FRAMES} of {len(video):,} frames.") if len(video) > _FRAMES else None
    return join(tag("div.frames", images), note)


def features(values: np.ndarray, of_split: Features) -> Html:
    """(frames, features), each by its own mean and deviation, or the largest would hide all."""
    mean, std = np.array(of_split.mean, float), np.array(of_split.std, float)
    shown = (values[:_STEPS] - mean) / np.where(std > 0, std, 1)
    x, y = plots.axis("frame", 0, len(shown)), plots.axis("feature", 0, len(mean), cells=True)
    plot = plots.heat_map(shown.T, x, y, plots.SIGNED, (-3, 3), unit="std from the mean")
    return join(plot, _part(_STEPS, len(values), "frames"))


def array(values: np.ndarray, names: Sequence[str] = ("axis 0", "axis 1")) -> Html:
    """Any numbers: in figures, as a curve, or as a heat map of the last two axes."""
    if values.size <= 16:
        return preformatted(np.array2string(values, precision=4, max_line_width=44))
    if values.ndim > 2:
        note = _note(f"Only [{', '.join('0' * (values.ndim - 2))}] is shown.")
        return join(array(values[(0,) * (values.ndim - 2)], ("row", "column")), note)
    if values.ndim == 1:
        shown = values[:_SAMPLES]
        plot = plots.curve(shown, plots.axis(names[-1], 0, len(shown), cells=True), "value")
        return join(plot, _part(_SAMPLES, len(values), "values"))
    shown = values[:_STEPS, :_STEPS]
    y, x = (plots.axis(n, 0, size, cells=True) for n, size in zip(names, shown.shape, strict=True))
    low, high = plots.finite_range(shown)
    reach = max(-low, high)
    scale = (plots.SIGNED, (-reach, reach)) if low < 0 < high else (plots.HEAT, (low, high))
    if len(shown) > shown.shape[1]:  # the longer axis goes across
        shown, x, y = shown.T, y, x
    cut = _note(f"The first {_STEPS:,} of each axis.") if shown.size < values.size else None
    return join(plots.heat_map(shown, x, y, *scale, height=min(150, 60 + 8 * len(shown))), cut)


def _part(shown: int, whole: int, unit: str) -> Html | None:
    return _note(f"The first {shown:,} of {whole:,} {unit}.") if whole > shown else None


def _note(words: str) -> Html:
    return tag("p.note", words)
