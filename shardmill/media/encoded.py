"""Decoding the values of encoded columns, for loaders and the report."""

import io

import numpy as np

# The build has checked every file against its own --max-pixels and --max-samples.
_MAX_PIXELS = 1 << 31
_MAX_SAMPLES = 1 << 62


def decode_picture(data: np.ndarray, encoded: str) -> np.ndarray:
    """The pixels of an image or the ids of a mask, as a build with `--store pixels` gives them."""
    from shardmill.media.images import decode_image
    from shardmill.media.masks import decode_mask

    file = io.BytesIO(data.data)
    if encoded.endswith("mask"):
        return decode_mask(file, _MAX_PIXELS)
    if encoded == "gray image":
        return decode_image(file, color="gray", max_pixels=_MAX_PIXELS).pixels
    return decode_image(file, color="rgb", max_pixels=_MAX_PIXELS).pixels


def decode_sound(data: np.ndarray) -> tuple[np.ndarray, int]:
    """float32 (samples,) as a build gives them, and the file's rate, or 0 if it has no samples."""
    from shardmill.media.audio.decode import decode_audio

    rated = list(decode_audio(io.BytesIO(data.data), sample_rate=None, max_samples=_MAX_SAMPLES))
    blocks = [np.empty(0, np.float32), *(block for _, block in rated)]
    return np.concatenate(blocks), rated[0][0] if rated else 0
