"""Image files, as pictures and as masks."""

import io
from functools import partial

import numpy as np
from PIL import ExifTags, Image

from shardmill.errors import BadInput
from shardmill.media.images import decode_image, upright_size
from shardmill.media.masks import decode_mask
from tests.fuzz.samples import saved, with_png_checksums
from tests.fuzz.target import Mode

MAX_PIXELS = 1 << 16


def image(mode, format, **options):
    pixels = np.arange(9 * 7 * 3, dtype=np.uint8).reshape(9, 7, 3)
    if mode == "I;16":
        return saved(Image.fromarray(pixels[..., 0] * np.uint16(257)).save, format, **options)
    return saved(Image.fromarray(pixels).convert(mode).save, format, **options)


def rotated():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def jpegs():
    options = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"exif": rotated()}]
    return [
        *(image("RGB", "JPEG", **o) for o in options),
        image("L", "JPEG"),
        image("CMYK", "JPEG"),
    ]


def pngs():
    plain = [image(mode, "PNG") for mode in ("1", "P", "LA", "RGBA", "I;16")]
    return [*plain, image("L", "PNG", transparency=3), image("RGB", "PNG", exif=rotated())]


def tiffs():
    plain = [image(mode, "TIFF") for mode in ("L", "RGBA", "I;16", "I")]
    return [*plain, image("RGB", "TIFF", compression="tiff_lzw", exif=rotated())]


def others():
    formats = ("GIF", "BMP", "PPM", "WEBP", "JPEG2000", "AVIF")
    return [*(image("RGB", format) for format in formats), image("F", "TIFF")]


def picture(data, color="rgb"):
    pixels = decode_image(io.BytesIO(data), color=color, max_pixels=MAX_PIXELS).pixels
    assert pixels.dtype == np.uint8 and pixels.size
    assert pixels.shape[2:] == ((3,) if color == "rgb" else ())
    upright_size(io.BytesIO(data), MAX_PIXELS)


def mask(data):
    ids = decode_mask(io.BytesIO(data), MAX_PIXELS)
    assert ids.dtype in (np.uint8, np.uint16) and ids.shape[2:] in ((), (3,))


MODES = [
    Mode(picture, jpegs, BadInput),
    Mode(partial(picture, color="gray"), lambda: jpegs() + others(), BadInput),
    Mode(lambda data: picture(with_png_checksums(data)), pngs, BadInput),
    Mode(picture, tiffs, BadInput),
    Mode(lambda data: mask(with_png_checksums(data)), lambda: pngs() + tiffs(), BadInput),
]
