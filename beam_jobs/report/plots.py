"""Heat maps and curves. Their axes are HTML, so that the text keeps its size on any screen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_jobs.report import media
from beam_jobs.report.markup import Html, number, tag

# Colours from low to high, as RGBA.
HEAT = ("0b0a24ff", "3a1670ff", "8a2680ff", "dc4a62ff", "fb9a5aff", "fdf3b4ff")
SIGNED = ("17428cff", "6aa5d8ff", "f4f2eeff", "ec9468ff", "a51c2cff")
NOTES = ("14a39a50", "14a39aff")

_MOST_CELLS = 512, 1024
_MOST_POINTS = 400
_SHARP_COLUMNS = 256


class Axis(NamedTuple):
    title: str
    ticks: Sequence[tuple[float, str]]  # from 0 at the left or bottom to 1


def axis(title: str, low: float, high: float, *, cells: bool = False) -> Axis:
    """Round numbers from `low` to `high`; or whole ones, in the middle of cells `low:high`."""
    span = high - low
    if not 1e-300 < span < math.inf:
        return Axis(title, [(0.5, f"{low:.3g}")])
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * k for k in (1, 2, 5, 10) if span / (power * k) <= 5)
    step, shift = (max(step, 1), 0.5) if cells else (step, 0)
    values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    ticks = [((value + shift - low) / span, f"{value:,.6g}") for value in values]
    return Axis(title, [tick for tick in ticks if tick[0] <= 1])


def finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def heat_map(
    values: np.ndarray,
    x: Axis,
    y: Axis,
    colours: Sequence[str],
    limits: tuple[float, float],
    *,
    unit: str | None = "",
    height: int = 150,
) -> Html:
    """Draws `values` (y, x) with row 0 at the bottom.

    Values that are not finite are transparent. With `unit=None` there is no legend.
    """
    down, across = (-(-n // most) for n, most in zip(values.shape, _MOST_CELLS, strict=True))
    values = values[::down, ::across][::-1].astype(float)
    levels = 1 + np.rint(254 * np.nan_to_num(_shares(values, *limits)))
    indexes = np.where(np.isfinite(values), levels, 0).astype(np.uint8)
    # Drawn as sharp cells, a map wider than its box would lose columns. So that one is smoothed,
    # and its rows are repeated to keep them apart.
    coarse = indexes.shape[1] <= _SHARP_COLUMNS
    indexes = indexes if coarse else indexes.repeat(max(1, 2 * height // len(indexes)), axis=0)
    stops = np.array([list(bytes.fromhex(colour)) for colour in colours])
    at = np.linspace(0, len(stops) - 1, 255)
    ramp = np.stack([np.interp(at, range(len(stops)), channel) for channel in stops.T], axis=1)
    url = media.palette_url(indexes, np.vstack([np.zeros(4), ramp]).astype(np.uint8))
    legend = None
    if unit is not None:
        bar = tag("i", style=f"background:linear-gradient(90deg,#{',#'.join(colours)})")
        legend = tag("span.legend", f"{limits[0]:.3g}", bar, f"{limits[1]:.3g} {unit}")
    image = tag("img.coarse" if coarse else "img", src=url, alt=f"{y.title} against {x.title}")
    return _frame(image, x, y, height, legend)


def curve(
    values: np.ndarray,
    x: Axis,
    title: str,
    *,
    spread: np.ndarray | None = None,
    centre: float | None = None,
    height: int = 100,
) -> Html:
    """(points,), in a band of ± `spread`. Many points are drawn as their envelope."""
    values = values.astype(float)
    lows, highs = (values, values) if spread is None else (values - spread, values + spread)
    low, high = finite_range(np.concatenate([lows, highs]))
    if centre is not None:
        reach = max(high - centre, centre - low)
        low, high = centre - reach, centre + reach
    dense = len(values) > 2 * _MOST_POINTS
    starts = np.arange(0, len(values), -(-len(values) // _MOST_POINTS) if dense else 1)

    def points(ys: np.ndarray) -> list[str]:
        places = zip((starts + 0.5) / len(values), _shares(ys, low, high), strict=True)
        return [f"{1000 * a:.1f},{200 * (1 - b):.0f}" for a, b in places if not np.isnan(b)]

    shapes = []
    if dense or spread is not None:
        top, bottom = np.fmax.reduceat(highs, starts), np.fmin.reduceat(lows, starts)
        kind = "polygon.envelope" if spread is None else "polygon.band"
        shapes.append(tag(kind, points=" ".join(points(top) + points(bottom)[::-1])))
    if not dense or spread is not None:
        shapes.append(tag("polyline", points=" ".join(points(values[starts]))))
    label = f"{title} against {x.title}, from {number(low)} to {number(high)}"
    drawing = tag(
        "svg",
        shapes,
        viewBox="0 0 1000 200",
        preserveAspectRatio="none",
        role="img",
        aria_label=label,
    )
    return _frame(drawing, x, axis(title, low, high), height, None)


def _shares(values: np.ndarray, low: float, high: float) -> np.ndarray:
    values, low, high = values / 2, low / 2, high / 2  # their differences must not overflow
    with np.errstate(all="ignore"):
        return ((values - low) / (high - low) if high > low else values * 0 + 0.5).clip(0, 1)


def _frame(content: Html, x: Axis, y: Axis, height: int, legend: Html | None) -> Html:
    def ticks(name: str, side: str, of: Axis) -> Html:
        return tag(name, (tag("span", text, style=f"{side}:{at:.1%}") for at, text in of.ticks))

    digits = max([4, *(len(text) for _, text in y.ticks)])
    return tag(
        "div.plot",
        tag("div.y-title", y.title),
        ticks("div.y", "bottom", y),
        tag("div.area", content, style=f"height:{height}px"),
        ticks("div.x", "left", x),
        tag("div.x-title", tag("span", x.title), legend),
        style=f"--digits:{digits}ch",
    )
