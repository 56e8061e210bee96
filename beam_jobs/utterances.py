"""shardmill build utterances"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import transforms as T
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import setting
from beam_jobs.spectrograms import SpectrogramJob
from shardmill.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Utterances(SpectrogramJob):
    """Speech corpora to utterances with their transcripts."""

    store: Literal["waveform", "logmel", "encoded"] = setting(
        "waveform", "how the audio is stored", choices=["waveform", "logmel", "encoded"]
    )
    dtype: Literal["float32", "int16"] = setting(
        "float32", "of the waveform; int16 takes half the room", choices=["float32", "int16"]
    )
    min_seconds: float | None = setting(
        None, "leave out shorter utterances", parse=float, metavar="S"
    )
    max_seconds: float | None = setting(
        None, "leave out longer utterances", parse=float, metavar="S"
    )
    text_field: str | None = setting(
        None,
        "the field that holds the transcript; by default text, sentence or the like",
        parse=str,
        metavar="NAME",
    )
    feature: str | None = setting(
        None, "the audio column of Parquet files that have several", parse=str, metavar="NAME"
    )

    def read(self) -> T.ReadUtterances:
        spectral = ["n_fft", "hop_length", "n_mels", "scale"]
        unused = {"waveform": spectral, "logmel": ["dtype"]}.get(
            self.store, [*spectral, "dtype", "sample_rate"]
        )
        if options := self.changed(*unused):
            raise UsageError(f"{options[0]} does nothing with --store {self.store}")
        return T.ReadUtterances(
            **self.files,
            **self.named("sample_rate", "dtype", "min_seconds", "max_seconds", "max_samples"),
            **self.named("text_field", "feature", "encoding"),
            store="encoded" if self.store == "encoded" else "waveform",
            label_from=None if self._joins_labels else self.label_from,
        )

    def steps(self) -> list[T.Step]:
        return [self.spectrogram()] if self.store == "logmel" else []

    def label_steps(self) -> list[T.Step]:
        if not self._joins_labels:
            return []
        if self.metadata or self.metadata_key or self.metadata_columns:
            return super().label_steps()
        return [T.JoinLabels("folder")]  # --encoding is for the transcripts

    @property
    def _joins_labels(self) -> bool:
        """Otherwise --label-from names one of the corpus's own fields."""
        tables = self.metadata, self.metadata_key, self.metadata_columns
        return any(tables) or self.label_from == "folder"


if __name__ == "__main__":
    run_as_module("utterances")
