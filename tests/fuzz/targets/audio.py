"""Audio files: their framing alone, and all the way to samples."""

import io

import av
import numpy as np
import soundfile

from shardmill.errors import BadInput
from shardmill.media.audio.decode import decode_audio
from shardmill.media.audio.headers import find_parts
from tests.fuzz.samples import as_file, saved
from tests.fuzz.target import Mode

TONE = np.sin(np.arange(200, dtype=np.float32)) / 2


def written(*formats, samples=TONE[:8], **options):
    return [saved(soundfile.write, samples, 8000, format=kind, **options) for kind in formats]


def plain_files():
    files = written("WAV", "RF64", "W64", "AIFF", "AU", "NIST", "CAF", "OGG")
    streamed = files[0][:40] + b"\xff" * 4 + files[0][44:]
    return [*files, streamed, b"ID3\4\0\0\0\0\0\2ab" + files[0]]


def flacs():
    stereo = np.stack([TONE, TONE[::-1]], axis=1)
    subtypes = ("PCM_16", "PCM_24")
    return [
        f for s in subtypes for x in (TONE, stereo) for f in written("FLAC", samples=x, subtype=s)
    ]


def encoded(format, codec):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.tile(TONE, 8)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def ffmpeg_files():
    kinds = [("mp4", "aac"), ("adts", "aac"), ("mp3", "libmp3lame"), ("matroska", "flac")]
    return [encoded(*kind) for kind in kinds]


def framing(data):
    for window in find_parts(as_file(data)):
        with window:
            assert len(window.read()) == window.size


def samples(data):
    for rate, block in decode_audio(as_file(data), sample_rate=16_000, max_samples=1 << 20):
        assert (rate, block.dtype, block.ndim) == (16_000, np.float32, 1)


MODES = [
    Mode(framing, lambda: plain_files() + flacs() + ffmpeg_files(), BadInput),
    *(Mode(samples, seeds, BadInput) for seeds in (plain_files, flacs, ffmpeg_files)),
]
