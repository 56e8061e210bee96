"""shardmill build image-patches"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import transforms as T
from beam_jobs.cli.job import TfdsJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import height_by_width, setting
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class ImagePatches(TfdsJob):
    """Images to patches, row by row from the top left."""

    patch_size: tuple[int, int] = setting(
        (32, 64), "height and width of a patch", parse=height_by_width, metavar="HxW"
    )
    stride: tuple[int, int] | None = setting(
        None,
        "from one patch to the next; by default its size",
        parse=height_by_width,
        metavar="HxW",
    )
    color: Literal["gray", "rgb"] = setting(
        "gray", "gray is (R + G + B) // 3", choices=["gray", "rgb"]
    )
    max_pixels: int = setting(limits.MAX_PIXELS, "an image with more pixels is bad")

    def read(self) -> T.ReadImages:
        return T.ReadImages(**self.files, color=self.color, max_pixels=self.max_pixels)

    def steps(self) -> list[T.Step]:
        return [T.ExtractPatches(self.patch_size, self.stride, masks=self.read().mask_sidecars())]


if __name__ == "__main__":
    run_as_module("image-patches")
