"""Whole images with their other fields, from files, Hugging Face Parquet or WebDataset."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any, BinaryIO, Literal

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.media.images import EXTENSIONS, upright_size
from shardmill.media.masks import encode_mask, encoded_column
from shardmill.rows import Rows
from shardmill.schema import ENCODED_IMAGE, Schema
from transforms.batch import Note
from transforms.inputs.input import Input, Part
from transforms.inputs.listing import Listing
from transforms.inputs.tables import column_name
from transforms.read import parquet_rows
from transforms.read.images import MASKS_TRIED, ReadImages
from transforms.read.masks import has_ids, mask_column
from transforms.read.parquet_rows import ParquetRows, file_bytes, is_parquet
from transforms.read.reader import Reader


@dataclass(eq=False)
class ReadImageDataset(ReadImages):
    """Reads what `ReadImages` does, and also Hugging Face Parquet and the fields of WebDataset.

    Gives one row for each image: `image` as in `ReadImages` or encoded, and a column for each other
    field. A class gives `label` and `label_name`. A row of a Parquet file is the source `path#N`.
    A field of lossless images with one channel is a mask, and other images stay encoded.

    Args:
        store: "pixels", or "encoded" for the file's own bytes, which are checked by decoding them.
        image_column: The Parquet column of images. By default `image`, or else the only one.
        label_column: The Parquet column of classes. By default `label`, or the only ClassLabel.

    Example:
        pipeline | T.ReadImageDataset("food101/data/") | T.ResizeImages(short_side=256, crop=224)
    """

    extensions = EXTENSIONS | {parquet_rows.EXTENSION}
    webdataset = True

    _: KW_ONLY
    store: Literal["pixels", "encoded"] = "pixels"
    image_column: str | None = None
    label_column: str | None = None
    _parquet: ParquetRows | None = field(default=None, repr=False)  # once settled

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.store not in ("pixels", "encoded"):
            raise UsageError(f"store is pixels or encoded, not {self.store!r}")
        if self.store == "encoded" and self.color != "rgb":
            raise UsageError("--store encoded keeps each file as it is, so --color needs a size")

    def settle(self, listing: Listing) -> Reader:
        tables = [item for item in listing.inputs if is_parquet(item) and not item.problem]
        if not tables:
            if name := self.image_column or self.label_column:
                raise UsageError(
                    f"no INPUT is a Parquet file or tfds://, which could have a column {name!r}. "
                    "For files, --label-from is `folder`, or a column of --metadata TABLE."
                )
            return super().settle(listing)
        if other := next((i for i in listing.inputs if not (is_parquet(i) or i.problem)), None):
            raise UsageError(
                f"INPUT has both Parquet files, such as {tables[0].name}, and others, such as "
                f"{other.name}. Give one kind, or --exclude the other."
            )
        reader = copy(self)
        reader._parquet = parquet_rows.find_rows(
            tables, "image", column=self.image_column, label=self.label_column, taken=["image"]
        )
        reader._masks = dict(reader._parquet_masks(tables[0]))
        return reader

    def _parquet_masks(self, first: Input) -> Iterator[tuple[str, Any]]:
        for each in self._parquet.fields if self._parquet else ():
            if self._parquet and each.column == ENCODED_IMAGE:
                with suppress(BadInput), parquet_rows.open_parquet(first) as file:
                    rows = islice(self._parquet.cells(file, [each.stored]), MASKS_TRIED)
                    files = [file_bytes("", r[each.stored]) for r in rows if r[each.stored]]
                    if files and all(has_ids(data, self.max_pixels) for data in files):
                        yield each.name, mask_column(files, self.max_pixels)

    def columns(self) -> Schema:
        own = {"image": ENCODED_IMAGE} if self.store == "encoded" else super().columns()
        return {**own, **(self._parquet.schema() if self._parquet else {})}

    def full_schema(self) -> Schema | None:
        schema = super().full_schema()
        if schema and self.store == "encoded":
            return {
                **schema,
                **{name: encoded_column(c) for name, c in (self._masks or {}).items()},
            }
        return schema

    def label_names(self) -> list[str]:
        return list(self._parquet.classes) if self._parquet else super().label_names()

    def holds_records(self, item: Input) -> bool:
        return is_parquet(item) or super().holds_records(item)

    def has_column(self, column: str) -> bool:
        return bool(self._parquet and column_name(column) in self._parquet.scalars())

    def source_values(self, item: Input, column: str | None) -> list[str] | None:
        if not self._parquet:
            return None
        return self._parquet.texts(item, column and self._parquet.scalars()[column_name(column)])

    def decode(self, file: BinaryIO, part: Part) -> Iterable[Rows | Note]:
        if not is_parquet(part.input):
            return super().decode(file, part)
        rows = self._parquet or ParquetRows("", (), None, ())  # without one, every file is bad
        return rows.read(file, part, self._row)

    def _row(self, source: str, file: BinaryIO, cells: dict[str, Any]) -> Iterator[Rows | Note]:
        fields = self._parquet.fields if self._parquet else ()
        masks = {
            f.name: file_bytes(f.stored, cells[f.stored])
            for f in fields
            if f.name in (self._masks or ())
        }
        for item in self._image(source, file):
            yield self._with_masks(item, masks) if isinstance(item, Rows) else item

    def _image(self, source: str, file: BinaryIO) -> Iterator[Rows | Note]:
        if self.store == "pixels":
            yield from super()._image(source, file)
            return
        data = file.read()
        for item in super()._image(source, io.BytesIO(data)):
            is_rows = isinstance(item, Rows)
            yield Rows.of(source, [0], image=[np.frombuffer(data, np.uint8)]) if is_rows else item

    def _with_masks(self, rows: Rows, files: dict[str, bytes]) -> Rows:
        if self.store == "pixels" or not files:
            return super()._with_masks(rows, files)
        size = upright_size(io.BytesIO(rows.columns["image"][0].data), self.max_pixels)
        masks = self._decode_masks(files, size)
        return rows.with_repeated({name: [encode_mask(ids)] for name, ids in masks.items()})
