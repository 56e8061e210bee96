"""The jobs as whole-array NumPy code, for the fast peers and the floor.

They use soundfile and Pillow, or on request Shardmill's decoders for the same files. For MIDI,
video and mels they always use Shardmill's code, which is faster than the usual libraries.
"""

import io
import os
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers.tasks import CHUNK, Task

_NO_LIMIT = 1 << 40

# The offsets of some examples of one source, and for each column an array with a row for each.
Block = tuple[Any, dict[str, np.ndarray]]


class Kernel(NamedTuple):
    """One job.

    Args:
        blocks: Gives the examples of a path, between a start and a stop if the file is split.
        columns: The dtype and shape of each column.
        has_records: Whether each block is a source of its own, named `path#N`.
        with_our_decoder: Replaces `blocks`, where that uses another decoder than Shardmill's.
    """

    blocks: Callable[[str, int, int], Iterator[Block]]
    columns: dict[str, tuple[str, tuple[int | None, ...]]]
    has_records: bool = False
    with_our_decoder: Callable[[str, int, int], Iterator[Block]] | None = None


def _chunks(data: np.ndarray, first: int = 0) -> Block:
    count = len(data) // CHUNK
    return first + np.arange(count) * CHUNK, {"chunk": data[: count * CHUNK].reshape(-1, CHUNK)}


def _text(path: str, start: int, stop: int) -> Iterator[Block]:
    yield _chunks(np.fromfile(path, np.uint8, stop - start, offset=start), start)


def _audio(path: str, start: int, stop: int) -> Iterator[Block]:
    import soundfile

    samples, _ = soundfile.read(path, dtype="int16")
    yield _chunks(((samples >> 8) + 128).astype(np.uint8))


def _our_waveform(path: str) -> np.ndarray:
    from shardmill.media.audio.decode import decode_audio

    rated = decode_audio(_in_memory(path), sample_rate=16_000, max_samples=_NO_LIMIT)
    parts = [block for _, block in rated]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _our_audio(path: str, start: int, stop: int) -> Iterator[Block]:
    samples = _our_waveform(path)
    samples *= 128
    samples += 128  # exact, and below 256, for 16-bit samples
    yield _chunks(samples.astype(np.uint8))


def _in_memory(path: str) -> io.BytesIO:
    with open(path, "rb", buffering=0) as file:
        return io.BytesIO(file.read())


def _grid(gray: np.ndarray) -> Block:
    down, across = gray.shape[0] // 32, gray.shape[1] // 64
    grid = gray[: down * 32, : across * 64].reshape(down, 32, across, 64).swapaxes(1, 2)
    return np.arange(down * across), {"patch": grid.reshape(-1, 32, 64)}


def _patches(path: str, start: int, stop: int) -> Iterator[Block]:
    from PIL import Image

    yield _grid(np.asarray(Image.open(path).convert("L", (1 / 3, 1 / 3, 1 / 3, -1 / 3))))


def _our_patches(path: str, start: int, stop: int) -> Iterator[Block]:
    from shardmill.media.images import decode_image

    yield _grid(decode_image(_in_memory(path), color="gray", max_pixels=_NO_LIMIT).pixels)


def _random(path: str, start: int, stop: int) -> Iterator[Block]:
    words = np.random.Philox(key=0, counter=start // 32).random_raw((stop - start) // 8)
    offsets, columns = _chunks(np.asarray(words).view(np.uint8), start)
    yield offsets // CHUNK, columns


def _windows(path: str, start: int, stop: int) -> Iterator[Block]:
    with open(path, "rb") as file:
        while header := file.read(12):
            song = pickle.loads(file.read(struct.unpack_from("<Q", header)[0]))[0].astype("f4")
            file.seek(4, os.SEEK_CUR)
            rows = np.arange(len(song) - 4)[:, None] + np.arange(4)
            rows = rows[(np.linalg.norm(song, axis=1) >= 1e-6)[rows].all(axis=1)]
            yield rows[:, 0], {"inputs": song[rows], "targets": song[rows[:, 0] + 4]}


def _rolls(path: str, start: int, stop: int) -> Iterator[Block]:
    from transforms.decode.midi import decode_midi

    with open(path, "rb") as file:
        notes, _ = decode_midi(file.read(), steps_per_beat=4, fps=None, drums=False, sustain=False)
    first, last, pitch, _ = notes[(notes[:, 2] >= 21) & (notes[:, 2] <= 108)].T
    if len(pitch):
        lengths = last - first
        steps = np.arange(lengths.sum()) + (last - lengths.cumsum()).repeat(lengths)
        roll = np.zeros((last.max(), 88), np.uint8)
        roll[steps, pitch.repeat(lengths) - 21] = 1
        yield [0], {"roll": roll[None], "length": np.array([len(roll)])}


def _log_mels(waveform: np.ndarray) -> np.ndarray:
    from shardmill.spectra import mel_filters, spectrogram

    return spectrogram(waveform, 400, 160, mel_filters(16_000, 400, 80), "db")[None]


def _spectrograms(path: str, start: int, stop: int) -> Iterator[Block]:
    import soundfile

    yield [0], {"spectrogram": _log_mels(soundfile.read(path, dtype="float32")[0])}


def _our_spectrograms(path: str, start: int, stop: int) -> Iterator[Block]:
    yield [0], {"spectrogram": _log_mels(_our_waveform(path))}


def _clips(path: str, start: int, stop: int) -> Iterator[Block]:
    from transforms.decode.video import decode_frames
    from transforms.decode.video_sound import decode_sound

    with open(path, "rb") as file:
        frames, begins = decode_frames(file, num_frames=10, size=(256, 256), max_pixels=_NO_LIMIT)
        sound = decode_sound(file, start=begins, sample_rate=16_000, max_samples=_NO_LIMIT)
    heard = {"waveform": sound[None], "has_audio": np.array([len(sound) > 0])}
    yield [0], {"frames": frames[None], "spectrogram": _log_mels(sound), **heard}


def _features(path: str, start: int, stop: int) -> Iterator[Block]:
    frames = np.fromfile(path, "<f4", (stop - start) // 4, offset=start).reshape(-1, 36)
    count = len(frames) // 256
    sequences = np.ascontiguousarray(frames[: count * 256, :20]).reshape(count, 256, 20)
    yield start // 144 + np.arange(count) * 256, {"features": sequences}


_CHUNKS: Any = {"chunk": ("uint8", (CHUNK,))}
_MELS: Any = {"spectrogram": ("float32", (None, 80))}
_SOUND: Any = {"waveform": ("float32", (None,)), "has_audio": ("bool", ()), **_MELS}

KERNELS = {
    "text-chunks": Kernel(_text, _CHUNKS),
    "audio-chunks": Kernel(_audio, _CHUNKS, with_our_decoder=_our_audio),
    "image-patches": Kernel(
        _patches, {"patch": ("uint8", (32, 64))}, with_our_decoder=_our_patches
    ),
    "random-chunks": Kernel(_random, _CHUNKS),
    "song-windows": Kernel(
        _windows, {"inputs": ("float32", (4, 512)), "targets": ("float32", (512,))}, True
    ),
    "piano-rolls": Kernel(_rolls, {"roll": ("uint8", (None, 88)), "length": ("int64", ())}),
    "spectrograms": Kernel(_spectrograms, _MELS, with_our_decoder=_our_spectrograms),
    "av-clips": Kernel(_clips, {"frames": ("uint8", (10, 256, 256, 3)), **_SOUND}),
    "vocoder-features": Kernel(_features, {"features": ("float32", (256, 20))}),
}


def blocks(
    job: str, task: Task, our_decoder: bool = False
) -> Iterator[tuple[str, Any, dict[str, np.ndarray]]]:
    """Yields (source, offsets, columns) for each block of a task that has examples."""
    path, name, start, stop = task
    kernel = KERNELS[job]
    read = (kernel.with_our_decoder if our_decoder else None) or kernel.blocks
    for number, (offsets, columns) in enumerate(read(path, start, stop)):
        if len(offsets):
            yield f"{name}#{number}" if kernel.has_records else name, offsets, columns
