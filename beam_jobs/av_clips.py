"""shardmill build av-clips"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import transforms as T
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import height_by_width, setting
from beam_jobs.spectrograms import SpectrogramJob
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class AvClips(SpectrogramJob):
    """Videos or FakeAVCeleb records to frames, a waveform and its spectrogram."""

    num_frames: int = setting(10, "frames to take, evenly from the first to the last")
    frame_size: tuple[int, int] = setting(
        (256, 256), "stretch the frames to this size", parse=height_by_width, metavar="HxW"
    )
    audio_seconds: float | None = setting(
        None, "cut the audio or pad it with zeros, for one shape", parse=float, metavar="S"
    )
    audio_dtype: Literal["float32", "float64"] = setting(
        "float32", "records: the type of the stored audio", choices=["float32", "float64"]
    )
    audio_kind: Literal["spectrogram", "waveform"] = setting(
        "spectrogram", "records: what the stored audio is", choices=["spectrogram", "waveform"]
    )
    bins: int | None = setting(None, "records: values in each frame of a stored spectrogram")
    stored_rate: int = setting(44_100, "records: the sample rate of a stored waveform")
    stored_size: tuple[int, int] | None = setting(
        None,
        "records: the size of the stored frames; by default --frame-size",
        parse=height_by_width,
        metavar="HxW",
    )
    max_pixels: int = setting(limits.MAX_PIXELS, "a video with more pixels in a frame is bad")
    max_record_bytes: int = setting(limits.MAX_RECORD_BYTES, "a larger record is bad")

    def read(self) -> T.ReadVideo:
        from transforms.read.clips import ReadClips

        shapes = self.named("num_frames", "frame_size", "sample_rate", "audio_seconds")
        bounds = self.named("max_pixels", "max_samples", "max_record_bytes")
        stored = self.changed("audio_dtype", "audio_kind", "bins", "stored_rate", "stored_size")
        of_waveforms = ("stored_rate", "sample_rate", "n_fft", "hop_length", "n_mels", "scale")
        unused = self.changed(*(["bins"] if self.audio_kind == "waveform" else of_waveforms))
        return ReadClips(
            **self.files, **shapes, **bounds, _not_for_videos=stored, _not_for_records=unused
        )

    def steps(self) -> list[T.Step]:
        from transforms.read.clips import IfColumn

        frames = T.DecodeFrames(**self.named("num_frames", "frame_size", "stored_size"))
        audio = T.DecodeSpectrogram(
            **self.named("audio_dtype", "audio_kind", "bins", "stored_rate"),
            **self.named("sample_rate", "audio_seconds", "max_samples"),
        )
        return [
            IfColumn(frames.column, frames),
            IfColumn(audio.column, audio),
            IfColumn("waveform", self.spectrogram(keep_waveform=True)),
        ]


if __name__ == "__main__":
    run_as_module("av-clips")
