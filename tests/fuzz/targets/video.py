"""Video files, from their containers to frames and sound."""

import io

import av
import numpy as np

from shardmill.errors import BadInput
from tests.fuzz.samples import as_file
from tests.fuzz.target import Mode
from transforms.decode.video import decode_frames
from transforms.decode.video_sound import decode_sound

KINDS = [
    ("mp4", "libx264", "aac"),
    ("matroska", "libx264", "flac"),
    ("mpegts", "mpeg2video", "mp2"),
    ("avi", "mpeg4", "mp2"),
    ("asf", "wmv2", "wmav2"),
]


def video(format, codec, audio_codec):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        pictures = container.add_stream(codec, 25, width=16, height=16)
        pictures.set_display_rotation(90)
        sound = container.add_stream(audio_codec, 16_000, layout="mono", bit_rate=32_000)
        for number in range(4):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 60 * number, np.uint8))
            container.mux(pictures.encode(frame))
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2000), np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = 16_000, 0
        container.mux([*pictures.encode(None), *sound.encode(frame), *sound.encode(None)])
    return file.getvalue()


def clip(data):
    frames = decode_frames(as_file(data), num_frames=2, size=(4, 6), max_pixels=1 << 16)
    assert frames.pixels.shape == (2, 4, 6, 3)
    decode_sound(as_file(data), start=frames.start, sample_rate=8000, max_samples=1 << 20)


MODES = [Mode(clip, lambda: [video(*kind) for kind in KINDS], BadInput)]
