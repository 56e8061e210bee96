"""The count, range, mean and standard deviation of a block of numbers, in a mergeable form.

Integer sums are exact. Float sums use only NumPy's own loops, because BLAS and SIMD libraries
add in an order that depends on the CPU and the number of threads.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numkong
import numpy as np

from shardmill.statistics import Features, Statistics

_ROW_LENGTH = 1024  # NumPy reduces along axis 0 fastest when rows are about this long


class Sums(NamedTuple):
    """Exact statistics of integers, which can be merged in any order.

    Args:
        size: The number of values.
        low: The smallest value, or 0 if there is none.
        high: The largest value, or 0 if there is none.
        total: The sum of the values.
        squares: The sum of their squares.

    Example:
        >>> Sums.merge([Sums.of(np.array([1, 2])), Sums.of(np.array([6]))]).statistics().mean
        3.0
    """

    size: int = 0
    low: int = 0
    high: int = 0
    total: int = 0
    squares: int = 0

    @staticmethod
    def of(values: np.ndarray) -> "Sums":
        """The sums of a non-empty, one-dimensional array of integers or booleans."""
        size, low, high = len(values), int(values.min()), int(values.max())
        total: float
        squares: float
        if values.dtype == bool:
            total = squares = int(np.count_nonzero(values))
        elif values.dtype in (np.uint8, np.uint16):
            total, squares = numkong.moments(values)  # one pass, many times as fast as NumPy
        elif size * max(-low, high) ** 2 < 2**63:
            wide = values.astype(np.int64, copy=False)
            total, squares = np.einsum("i->", wide), np.einsum("i,i->", wide, wide)
        else:
            numbers = values.tolist()  # Python's integers cannot overflow
            total, squares = sum(numbers), sum(map(operator.mul, numbers, numbers))
        return Sums(size, low, high, int(total), int(squares))

    @staticmethod
    def merge(parts: Sequence["Sums"]) -> "Sums":
        if not (parts := [part for part in parts if part.size]):
            return Sums()
        size, low, high, total, squares = zip(*parts, strict=True)
        return Sums(sum(size), min(low), max(high), sum(total), sum(squares))

    def statistics(self) -> Statistics:
        if not self.size:
            return Statistics(0)
        variance = (self.size * self.squares - self.total**2) / self.size**2
        mean = self.total / self.size
        return Statistics(self.size, self.low, self.high, mean, math.sqrt(variance))


class Moments(NamedTuple):
    """Statistics of finite floats by feature. Merging rounds, so it must keep a fixed order.

    Every field has the shape (features,).

    Args:
        size: The number of finite values.
        low: The smallest, or +inf if there is none.
        high: The largest, or -inf if there is none.
        mean: Their mean, or 0 if there is none.
        std: Their population standard deviation, or 0 if there is none.

    Example:
        >>> Moments.of(np.array([[1.0, 10.0], [3.0, np.nan]])).features().mean
        (2.0, 10.0)
    """

    size: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @staticmethod
    def empty(features: int) -> "Moments":
        return Moments(*(np.full(features, value) for value in (0, np.inf, -np.inf, 0.0, 0.0)))

    @staticmethod
    def of(values: np.ndarray) -> "Moments":
        """The moments of a non-empty (rows, features) array, without NaN and infinities."""
        if values.dtype == np.float16:  # NumPy's float16 arithmetic is slow
            values = values.astype(np.float32)
        rows, features = values.shape
        group = math.gcd(rows, rows_per_group(features))

        def grouped(array: np.ndarray) -> np.ndarray:
            return array.reshape(-1, group * features)

        def reduce(how: np.ufunc, array: np.ndarray) -> np.ndarray:
            reduced: np.ndarray = how.reduce(how.reduce(grouped(array)).reshape(group, features))
            return reduced

        size, finite = np.full(features, rows), None
        low, high = reduce(np.minimum, values), reduce(np.maximum, values)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            finite = np.isfinite(values)
            size = reduce(np.add, finite)
            low = reduce(np.minimum, np.where(finite, values, np.inf))
            high = reduce(np.maximum, np.where(finite, values, -np.inf))
        low, high = low.astype(np.float64), high.astype(np.float64)

        # Squares lose precision where the values are far from 0 compared with their range, so
        # such a feature is measured from its minimum.
        is_far = (size > 0) & ((low > high / 2) | (high < low / 2))
        origin = np.where(is_far, low, 0)
        wide = values.astype(np.float64) if finite is None else np.where(finite, values, origin)
        wide, scale = grouped(wide), np.ones(features)
        if values.dtype == np.float64:  # the square of any narrower float fits in float64
            scale = _scale(low, high)
            wide /= np.tile(scale, group)
            origin /= scale
        if is_far.any():
            wide -= np.tile(origin, group)
        squares = np.einsum("ij,ij->j", wide, wide).reshape(group, features).sum(0)
        mean = reduce(np.add, wide) / np.maximum(size, 1)
        variance = squares / np.maximum(size, 1) - mean * mean
        return _unscaled(size, low, high, origin + mean, variance, scale)

    @staticmethod
    def merge(parts: Sequence["Moments"]) -> "Moments":
        return _pooled(*map(np.stack, zip(*parts, strict=True)))

    def statistics(self) -> Statistics:
        """The statistics of all features together."""
        whole = _pooled(*(array[:, None] for array in self)).features()
        return Statistics(whole.count[0], whole.min[0], whole.max[0], whole.mean[0], whole.std[0])

    def features(self) -> Features:
        """The statistics of each feature."""

        def plain(array: np.ndarray) -> tuple[float | None, ...]:
            # Adding 0 drops the sign of -0.0, which depends on the order of comparing.
            pairs = zip((array + 0.0).tolist(), self.size, strict=True)
            return tuple(value if size else None for value, size in pairs)

        return Features(tuple(self.size.tolist()), *map(plain, self[1:]))


def rows_per_group(features: int) -> int:
    """How many rows `Moments.of` joins into one long row. It is fastest on a multiple of them."""
    return int(2 ** max(math.floor(math.log2(_ROW_LENGTH / features)), 0))


def _pooled(
    sizes: np.ndarray, lows: np.ndarray, highs: np.ndarray, means: np.ndarray, stds: np.ndarray
) -> Moments:
    """Merges along the first axis of arrays of shape (parts, features)."""
    size, low, high = sizes.sum(0), lows.min(0), highs.max(0)
    scale, weights = _scale(low, high), sizes / np.maximum(size, 1)
    means, stds = means / scale, stds / scale
    origin = means[sizes.argmax(0), np.arange(len(size))]
    distances = means - origin
    shift = (weights * distances).sum(0)
    variance = (weights * (stds * stds + np.square(distances - shift))).sum(0)
    return _unscaled(size, low, high, origin + shift, variance, scale)


def _scale(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A power of two near the largest value: divided by it, no value's square overflows."""
    scale: np.ndarray = np.ldexp(0.5, np.frexp(_magnitude(low, high))[1])
    return scale


def _magnitude(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    magnitude: np.ndarray = np.maximum(np.maximum(-low, high), 0)
    return magnitude


def _unscaled(
    size: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    scale: np.ndarray,
) -> Moments:
    # Rounding must not carry a result past the largest value, which may be the largest float.
    magnitude = _magnitude(low, high) / scale
    std = np.minimum(np.sqrt(np.maximum(variance, 0)), magnitude)
    return Moments(size, low, high, np.clip(mean, -magnitude, magnitude) * scale, std * scale)
