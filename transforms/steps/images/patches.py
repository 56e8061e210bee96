"""Images to patches."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from shardmill.errors import UsageError
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from transforms.batch import BATCH_BYTES, Batch, Drop, Failure
from transforms.cuts import Cut
from transforms.settings import as_pair
from transforms.step import Step, replace_column

Pair = tuple[int, int]

_USUAL_CHANNELS = 4  # at most


def patch_grid(image: np.ndarray, size: Pair, stride: Pair) -> np.ndarray:
    """(H, W, ...) -> (down, across, h, w, ...), as a view: every whole patch from the top left."""
    counts = [max(0, (image.shape[axis] - size[axis]) // stride[axis] + 1) for axis in (0, 1)]
    jumps = [image.strides[axis] * stride[axis] for axis in (0, 1)]
    shape = (*counts, *size, *image.shape[2:])
    return as_strided(image, shape, (*jumps, *image.strides), writeable=False)


def pixels_outside(image: np.ndarray, grid: np.ndarray, stride: Pair) -> int:
    """How many pixels of the image are in no patch of the grid."""
    covered = 1
    for count, size, step in zip(grid.shape[:2], grid.shape[2:4], stride, strict=True):
        covered *= size + (count - 1) * min(size, step) if count else 0
    return int(image.shape[0] * image.shape[1] - covered)


@dataclass(eq=False)
class ExtractPatches(Step):
    """Cuts each image into patches, row by row from the top left.

    Replaces `image` (H, W) or (H, W, channels), of any dtype, with `patch` (h, w) or
    (h, w, channels). A patch's offset is its number, plus the image's own offset times the
    patches in the image. If the image was cut from a sequence, it is the position of the patch's
    top plus its number from the left, where those are distinct. Pixels outside every patch are
    counted.

    Args:
        patch_size: (height, width), or one number for both.
        stride: From one patch to the next, in the same form. By default patches just touch.
        column: The column of images.
        into: The column of patches.
        masks: Columns of the image's height and width, which are cut into the same patches.

    Example:
        beam.Create([{"image": image, "label": 3}]) | T.ExtractPatches((32, 64))
    """

    patch_size: Pair = (32, 64)
    stride: Pair | int | None = None
    _: KW_ONLY
    column: str = "image"
    into: str = "patch"
    masks: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.masks = [self.masks] if isinstance(self.masks, str) else self.masks
        self.patch_size = as_pair("patch_size", self.patch_size)
        self.stride = self._stride = as_pair(
            "stride", self.patch_size if self.stride is None else self.stride
        )

    def input_columns(self) -> tuple[str, ...]:
        return (self.column, *self.masks)

    def row_cut(self, earlier: Cut | None) -> Cut:
        return Cut(self.default_label())

    def output_schema(self, schema: Schema) -> Schema:
        given = self._column(schema, self.column)
        if len(given.shape) not in (2, 3):
            advice = "Decode it first" if len(given.shape) < 2 else "Give one at a time"
            raise self._wrong_shape(given, advice)
        patch = Column(given.dtype, (*self.patch_size, *given.shape[2:]))
        masks = {name: self._column(schema, name) for name in self.masks}
        cut = {n: Column(c.dtype, (*self.patch_size, *c.shape[2:])) for n, c in masks.items()}
        return replace_column({**schema, **cut}, self.column, **{self.into: patch})

    def apply(self, batch: Batch) -> Iterator[Rows | Drop | Failure]:
        for row, image in enumerate(batch.columns[self.column]):
            if image.ndim != 2 and not _is_channel_last(image.shape, self.patch_size):
                advice = "If its channels come first, give np.moveaxis(image, 0, -1)"
                raise self._wrong_shape(image.shape, advice)
            grid = patch_grid(image, self.patch_size, self._stride)
            offsets = self._patch_offsets(batch.offset.item(row), len(image), *grid.shape[:2])
            masks = {name: batch.columns[name][row] for name in self.masks}
            if any(mask.shape[:2] != image.shape[:2] for mask in masks.values()):
                yield Failure(batch.source[row], "its mask and its image differ in size")
                continue
            grids = {
                n: patch_grid(mask, self.patch_size, self._stride) for n, mask in masks.items()
            }
            for first, patches in _copies(grid):
                numbers = np.arange(first, first + len(patches))
                rows = batch.expand_row(
                    row, offsets[numbers], replace=self.column, **{self.into: patches}
                )
                if grids:
                    places = np.divmod(numbers, grid.shape[1] or 1)
                    rows = rows.with_columns(**{name: cut[places] for name, cut in grids.items()})
                yield rows
            if outside := pixels_outside(image, grid, self._stride):
                yield Drop(batch.source[row], "pixels outside every patch", outside)

    def _patch_offsets(self, offset: int, height: int, down: int, across: int) -> np.ndarray:
        if cut := self._earlier_cut:
            tops = cut.positions(height, np.arange(down) * self._stride[0])
            if tops is not None:
                positions = np.add.outer(tops, np.arange(across)).ravel()
                if cut.are_distinct(positions):
                    return offset + positions
        return np.arange(offset * down * across, (offset + 1) * down * across)

    def _wrong_shape(self, given: object, advice: str) -> UsageError:
        return UsageError(
            f"ExtractPatches takes one image of (H, W) or (H, W, channels), and {self.column!r} "
            f"is {given}. {advice}."
        )


def _is_channel_last(shape: tuple[int, ...], patch_size: Pair) -> bool:
    """Many channels are allowed, unless the first axis is more likely to count them."""
    if len(shape) != 3:
        return False
    height, width, channels = shape
    if channels <= _USUAL_CHANNELS:
        return True
    is_thin = height <= _USUAL_CHANNELS or height < min(patch_size[0], channels)
    return not is_thin and not (height != width == channels)


def _contiguous(grid: np.ndarray) -> np.ndarray:
    """NumPy copies a patch's line far faster as one item than as single pixels."""
    if grid.ndim == 4 and grid.size and grid.strides[3] == grid.itemsize and grid.dtype != object:
        return grid.view(f"V{grid.shape[3] * grid.itemsize}").copy().view(grid.dtype)
    return grid


def _copies(grid: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The first patch's number and some patches. A small stride gives too many for one copy."""
    if grid.nbytes <= BATCH_BYTES:
        yield 0, _contiguous(grid).reshape(-1, *grid.shape[2:])
    else:
        yield from ((down * len(line), line) for down, line in enumerate(grid))
