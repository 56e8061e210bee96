"""shardmill build song-windows"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import transforms as T
from beam_jobs.cli.job import RecordJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting
from shardmill.errors import UsageError

_SHAPES = {"inputs": "input_shape", "targets": "target_shape"}


@dataclass(frozen=True, kw_only=True)
class SongWindows(RecordJob):
    """MusicVAE latents to vectors, windows or padded songs."""

    aliases = (("--output-path", "--out"), ("--output-format", "--format"))

    encoded_data: str | None = setting(
        None, "an INPUT, with 131072 as the default --shard-size", parse=str, metavar="DIR"
    )
    mode: str = setting(
        "flatten", "what an example is", choices=["flatten", "sequences", "decoded"]
    )
    component: Literal["z", "mu", "sigma"] = setting(
        "z", "which part of a (3, T, D) array is the song", choices=["z", "mu", "sigma"]
    )
    remove_zeros: bool = setting(True, "leave out zero vectors, and windows that hold one")
    context_length: int = setting(4, "vectors in each window")
    stride: int = setting(1, "from one window to the next")
    max_songs: int | None = setting(None, "only the first N songs of each split")
    width: int | None = setting(
        None, "a song whose vectors have another length is bad; by default the first song's"
    )
    toy_data: str | None = setting(
        None,
        "replace each song with 2-D toy data",
        choices=["points", "trajectories"],
        bare="points",
    )

    def read(self) -> T.ReadSongs:
        inputs = [*self.inputs, *filter(None, [self.encoded_data])]
        settings: dict[str, Any] = self.files | self.named("component", "width")
        settings["inputs"] = inputs
        return T.ReadSongs(**settings, decoded=self.mode == "decoded")

    def steps(self) -> list[T.Step]:
        if self.mode != "sequences" and (unused := self.changed("context_length", "stride")):
            raise UsageError(f"{unused[0]} needs --mode sequences")
        if self.mode == "decoded":
            if unused := self.changed("toy_data", "component"):
                raise UsageError(f"{unused[0]} does not go with --mode decoded")
            return [T.PadSongs()]
        step: T.Step = T.FlattenSongs(remove_zeros=self.remove_zeros)
        if self.mode == "sequences":
            step = T.WindowSongs(self.context_length, self.stride, remove_zeros=self.remove_zeros)
        if not self.toy_data:
            return [step]
        from transforms.steps.music.toy_songs import ToySongs

        return [ToySongs(trajectories=self.toy_data == "trajectories", seed=self.seed), step]

    def write(self, **more: Any) -> T.WriteShards:
        if self.encoded_data and not (self.shard_size or self.num_shards):
            more["shard_size"] = 2**17
        if self.format in ("tfrecord", "arrayrecord"):  # as symbolic-music-diffusion reads them
            more["shape_features"] = (
                _SHAPES if self.mode == "sequences" else {"inputs": "input_shape"}
            )
            more["tensor_features"] = ["inputs"] if self.mode == "decoded" else None
        return super().write(max_sources=self.max_songs, **more)


if __name__ == "__main__":
    run_as_module("song-windows")
