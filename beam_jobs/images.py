"""shardmill build images"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import transforms as T
from beam_jobs.cli.job import TfdsJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import height_by_width, setting
from shardmill.errors import UsageError
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class Images(TfdsJob):
    """Whole images, resized or kept encoded, from files, Hugging Face Parquet or WebDataset."""

    short_side: int | None = setting(None, "scale the shorter side to N, keeping the proportions")
    size: tuple[int, int] | None = setting(
        None, "scale to exactly this height and width", parse=height_by_width, metavar="HxW"
    )
    crop: tuple[int, int] | None = setting(
        None, "then keep this much of the centre", parse=height_by_width, metavar="N|HxW"
    )
    store: Literal["pixels", "encoded"] = setting(
        "pixels",
        "encoded keeps each file's own bytes, or a JPEG if the size changes",
        choices=["pixels", "encoded"],
    )
    quality: int = setting(90, "of such a JPEG")
    color: Literal["rgb", "gray"] = setting(
        "rgb", "gray is (R + G + B) // 3", choices=["rgb", "gray"]
    )
    max_pixels: int = setting(limits.MAX_PIXELS, "an image with more pixels is bad")

    @property
    def _resizes(self) -> bool:
        return bool(self.short_side or self.size or self.crop)

    @property
    def _label_column(self) -> str | None:
        """A --label-from that is neither the folder nor a table's column is a Parquet column."""
        is_other = self.label_from == "folder" or self._has_table_options or self.reads_tfds
        return None if is_other else self.label_from

    def read(self) -> T.ReadImageDataset:
        options: dict[str, Any] = self.files | self.named("color", "max_pixels")
        if not self.reads_tfds:
            options |= {"image_column": options.pop("feature"), "label_column": self._label_column}
        return T.ReadImageDataset(**options, store="pixels" if self._resizes else self.store)

    def steps(self) -> list[T.Step]:
        encodes = self._resizes and self.store == "encoded"
        if self.changed("quality") and not encodes:
            raise UsageError("--quality needs --store encoded, and --short-side, --size or --crop")
        if not self._resizes:
            return []
        resize = T.ResizeImages(**self.named("size", "short_side", "crop"))
        return [resize, T.EncodeImages(self.quality)] if encodes else [resize]

    def label_steps(self) -> list[T.Step]:
        return [] if self._label_column else super().label_steps()


if __name__ == "__main__":
    run_as_module("images")
