"""Image files as arrays."""

import io
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import BinaryIO, Literal

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.media.images import EXTENSIONS, decode_image
from shardmill.rows import Rows
from shardmill.schema import ENCODED_IMAGE, Column, Schema, Values
from transforms import limits
from transforms.batch import Note, Remark
from transforms.decode.tfds_features import Declared
from transforms.decode.tfds_values import Record, stored_bytes
from transforms.inputs.input import Part
from transforms.inputs.listing import Listing
from transforms.inputs.sidecars import parse_patterns
from transforms.read.masks import BadMask, fit_mask, has_ids, mask_column
from transforms.read.reader import Reader
from transforms.read.sidecars import Sidecar, column_of, read_sidecars
from transforms.read.tfds import TfdsReader
from transforms.settings import check_at_least

MASKS_TRIED = 4  # before launch, to learn their dtype and channels


@dataclass(eq=False)
class ReadImages(TfdsReader):
    """Reads image files, upright and with any transparency composed on white.

    Gives one row for each file: `image` uint8 (None, None, 3), or (None, None) in gray. A sidecar
    that is an image is a mask, which must have the image's size. It gives its class ids as uint8 or
    uint16 (None, None), or as uint8 (None, None, 3) if the first one is in colour.

    Args:
        inputs: Files, folders, globs, archives or `tfds://` names, or a mapping from split to them.
        color: "rgb", or "gray" for `(R + G + B) // 3`.
        max_pixels: An image with more pixels is bad.

    Example:
        pipeline | T.ReadImages("photos/", color="gray") | T.ExtractPatches((32, 64))
    """

    extensions = EXTENSIONS
    kinds = ("Image",)
    algorithm_version = 2
    libraries = ("pillow", "pi-heif", "simplejpeg")

    _: KW_ONLY
    color: Literal["rgb", "gray"] = "rgb"
    max_pixels: int = limits.MAX_PIXELS
    _masks: Schema | None = field(default=None, repr=False)  # once settled

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, max_pixels=self.max_pixels)
        if self.color not in ("rgb", "gray"):
            raise UsageError(f"color is rgb or gray, not {self.color!r}")

    def columns(self) -> Schema:
        return {"image": Column("uint8", (None, None, 3) if self.color == "rgb" else (None, None))}

    def mask_sidecars(self) -> list[str]:
        """The columns of `sidecars` that are masks."""
        patterns = parse_patterns(self.sidecars)
        return [name for name, pattern in patterns.items() if column_of(pattern) == ENCODED_IMAGE]

    def with_sidecars(self, listing: Listing) -> Reader:
        reader = copy(super().with_sidecars(listing))
        assert isinstance(reader, ReadImages)
        masks = dict(self._masks or {})
        for name, column in (reader._sidecar_schema or {}).items():
            if column == ENCODED_IMAGE:
                having = (item for item in listing.inputs if name in dict(item.sidecars))
                files = [each[name].data for each in read_sidecars([*islice(having, MASKS_TRIED)])]
                if name in self.sidecars or all(has_ids(data, self.max_pixels) for data in files):
                    masks[name] = mask_column(files, self.max_pixels)
        reader._masks = masks
        return reader

    def full_schema(self) -> Schema | None:
        return {**(super().full_schema() or {}), **(self._masks or {})}

    def _decode(
        self, file: BinaryIO, part: Part, sidecars: dict[str, Sidecar]
    ) -> Iterator[Rows | Note]:
        try:
            yield from super()._decode(file, part, sidecars)
        except BadMask as error:
            if not (mask := sidecars.get(error.column)):
                raise
            raise BadInput(f"its {error.column} {mask.name} {error.problem}") from error

    def join_sidecars(self, rows: Rows, values: Mapping[str, Values]) -> Rows:
        files = {name: values[name][0].tobytes() for name in self._masks or () if name in values}
        return self._with_masks(rows.with_repeated(values), files)

    def _with_masks(self, rows: Rows, files: dict[str, bytes]) -> Rows:
        masks = self._decode_masks(files, rows.columns["image"][0].shape[:2])
        return rows.with_repeated({name: [ids] for name, ids in masks.items()})

    def _decode_masks(
        self, files: dict[str, bytes], size: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        columns = self._masks or {}
        return {
            n: fit_mask(n, data, columns[n], size, self.max_pixels) for n, data in files.items()
        }

    def decode_file(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        return self._image(part.input.name, file)

    def decode_feature(
        self, source: str, record: Record, feature: Declared
    ) -> Iterator[Rows | Note]:
        return self._image(source, io.BytesIO(stored_bytes(record, feature.key)))

    def _image(self, source: str, file: BinaryIO) -> Iterator[Rows | Note]:
        picture = decode_image(file, color=self.color, max_pixels=self.max_pixels)
        yield Rows.of(source, [0], image=[picture.pixels])
        if picture.has_more_frames:
            what = "images have several frames or pages, of which only the first is read"
            yield Remark(source, what, 1, is_warning=True)
