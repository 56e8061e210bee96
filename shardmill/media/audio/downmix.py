"""Turn decoded channels into mono float32, and refuse audio whose signal that would destroy."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.errors import BadInput

BLOCK = 1 << 20  # the most samples in a block

# A sample rate and some samples. The rate can change where files were joined.
RatedBlock = tuple[int, np.ndarray]

# The left and right 16-bit samples that begin each frame of a compressed stream stored as PCM.
_SYNC_WORDS = {
    (0xF872, 0x4E1F): "an S/PDIF bitstream such as AC-3",
    (0x1FFF, 0xE800): "a DTS bitstream",
    (0x7FFE, 0x8001): "a DTS bitstream",
}
_SYNC_SEARCH = 1 << 15  # samples at the start of each block


def downmix(blocks: Iterable[RatedBlock]) -> Iterator[RatedBlock]:
    """One file's blocks of (channels, samples), of any sample type, to the mean of the channels.

    Integers are scaled to [-1, 1). `BadInput` may come after the last block.
    """
    phase, width = _PhaseCheck(), _WidthCheck()
    for rate, stored in blocks:
        width.add(stored)
        channels = _to_float(stored)
        mono = channels[0] if len(channels) == 1 else _mean(channels)
        if stored.dtype.kind == "f":
            check_finite(mono)
        if len(channels) > 1:
            _check_not_a_bitstream(channels[0, :_SYNC_SEARCH], channels[1, :_SYNC_SEARCH])
            phase.add(channels, mono)
        for block in split(mono):
            yield rate, block
    phase.finish()
    width.finish()


def split(samples: np.ndarray, size: int = BLOCK) -> list[np.ndarray]:
    """Views of up to `size` samples each."""
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def check_finite(samples: np.ndarray) -> np.ndarray:
    """Return the samples, or raise `BadInput` if any is NaN or infinite."""
    if not np.isfinite(samples).all():
        raise BadInput("the audio holds NaN or infinite samples")
    return samples


def _to_float(stored: np.ndarray) -> np.ndarray:
    """Scales as libsndfile does. Only 8-bit samples are ever unsigned."""
    if stored.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return stored.astype(np.float32, copy=False)
    values = stored.astype(np.float32)
    if stored.dtype.kind == "u":
        values -= 128
    values *= 2.0 ** (1 - 8 * stored.itemsize)
    return values


def _mean(channels: np.ndarray) -> np.ndarray:
    """Adding rows is far faster than mean() when the channels are interleaved."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = channels[0] + channels[1]
        for channel in channels[2:]:
            total += channel
        total /= len(channels)
    return total


def _check_not_a_bitstream(left: np.ndarray, right: np.ndarray) -> None:
    for words, name in _SYNC_WORDS.items():
        first, second = np.array(words, np.uint16).view(np.int16) / np.float32(32768)
        found = np.flatnonzero(left == first)
        gaps = np.diff(found[right[found] == second])
        if len(gaps) >= 2 and gaps.min() == gaps.max() >= 256:
            raise BadInput(
                f"its samples are {name}, which would be read as loud noise; "
                "convert it first, as with `ffmpeg -i FILE decoded.flac`"
            )


class _PhaseCheck:
    """Compares the energy of the channels' sum with the sum of their energies.

    The ratio is 2 for two equal channels, 1 for unrelated ones, and 0 if one is the other inverted.
    """

    _SILENCE = 1e-8  # a mean square of three 16-bit steps

    def __init__(self) -> None:
        self._apart = self._together = 0.0
        self._count = 0

    def add(self, channels: np.ndarray, mono: np.ndarray) -> None:
        self._apart += _energy(channels)
        self._together += _energy(mono) * len(channels) ** 2
        self._count += channels.size
        self._require(0.001)  # at once, since the caller may not read to the end

    def finish(self) -> None:
        self._require(0.05)

    def _require(self, ratio: float) -> None:
        if self._apart > self._SILENCE * self._count and self._together < ratio * self._apart:
            raise BadInput(
                "its channels are out of phase, and would cancel in mono; keep one of them, "
                "as with `ffmpeg -i FILE -af 'pan=mono|c0=c0' left.flac`"
            )


def _energy(samples: np.ndarray) -> float:
    flat = samples.ravel("K")
    return float(np.einsum("i,i", flat, flat))  # np.dot would start BLAS's threads


class _WidthCheck:
    """Finds 16-bit values that were saved unscaled as 32-bit or 64-bit samples."""

    def __init__(self) -> None:
        self._is_audible = self._uses_low_bits = False

    def add(self, stored: np.ndarray) -> None:
        if self._is_audible or stored.dtype.kind != "i" or stored.itemsize < 4:
            return
        peak = max(-int(stored.min(initial=0)), int(stored.max(initial=0)))
        self._is_audible = peak > 2 ** (8 * stored.itemsize - 16)
        # Silence recorded with 24 bits is as faint, but leaves the lowest byte empty.
        self._uses_low_bits |= bool((stored & 0xFF).any())

    def finish(self) -> None:
        if self._uses_low_bits and not self._is_audible:
            raise BadInput(
                "its samples use only the low bits of their width, and would be read as silence; "
                "save them in their true type, such as int16"
            )
