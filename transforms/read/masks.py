"""The columns of an image that are masks, and their checks against the image."""

import io
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.masks import decode_mask
from shardmill.media.pillow_files import open_image
from shardmill.schema import Column

MASK = Column("uint8", (None, None))


class BadMask(BadInput):
    """The mask in a column cannot be used. The `problem` continues the words "its mask"."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(f"its {column} {problem}")
        self.column, self.problem = column, problem


def mask_column(files: Iterable[bytes], max_pixels: int) -> Column:
    """The column of the first of these masks that can be decoded."""
    for data in files:
        with suppress(BadInput):
            ids = decode_mask(io.BytesIO(data), max_pixels)
            return Column(ids.dtype.name, (None, None, *ids.shape[2:]))
    return MASK


def has_ids(data: bytes, max_pixels: int) -> bool:
    """Whether a field that nobody has called a mask is one: lossless, with one channel."""
    with suppress(BadInput):
        image = open_image(io.BytesIO(data), max_pixels)
        return image.format != "JPEG" and len(image.getbands()) == 1 and image.mode != "F"
    return False


def fit_mask(
    name: str, data: bytes, column: Column, size: tuple[int, ...], max_pixels: int
) -> np.ndarray:
    """Decodes a mask for its column. Raises `BadMask` unless it has the image's `size`."""
    try:
        ids = decode_mask(io.BytesIO(data), max_pixels)
    except BadInput as error:
        raise BadMask(name, f"is bad: {error}") from error
    if ids.shape[:2] != size:
        raise BadMask(name, f"is {ids.shape[0]}x{ids.shape[1]}, and the image {size[0]}x{size[1]}")
    if ids.ndim > len(column.shape) and (ids == ids[..., :1]).all():  # gray that was saved as RGB
        ids = ids[..., 0]
    if ids.ndim != len(column.shape) or ids.max() > np.iinfo(column.dtype).max:
        raise BadMask(
            name,
            f"is {ids.dtype} {ids.shape}, and the first input's is {column}; "
            "save all of them in one way",
        )
    return ids.astype(column.dtype, copy=False)
