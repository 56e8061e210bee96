"""shardmill build piano-rolls"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import transforms as T
from beam_jobs.cli.job import RecordJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import low_to_high, natural, setting
from shardmill.errors import UsageError
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class PianoRolls(RecordJob):
    """MIDI files and the polyphonic corpora to piano rolls."""

    min_note: int = setting(21, "the pitch of the roll's first column", parse=natural)
    note_range: int = setting(88, "the number of columns")
    out_of_range: Literal["drop", "clip", "error"] = setting(
        "drop",
        "what becomes of other pitches; error makes the song bad",
        choices=["drop", "clip", "error"],
    )
    steps_per_beat: int | None = setting(None, "MIDI: steps in a quarter note; 4 by default")
    fps: float | None = setting(None, "MIDI: steps in a second instead", parse=float)
    drums: bool = setting(False, "MIDI: keep the drum parts")
    sustain: bool = setting(False, "MIDI: hold notes while the pedal is down")
    velocity: bool = setting(False, "MIDI: store the loudest velocity instead of 1")
    transpose: tuple[int, int] | None = setting(
        None,
        "add shifted copies to the train split, as in -3:3",
        parse=low_to_high,
        metavar="LOW:HIGH",
    )
    window: int | None = setting(None, "windows of N steps instead of whole songs")
    hop: int | None = setting(None, "from one window to the next; by default its length")
    max_steps: int = setting(limits.MAX_STEPS, "a song with a longer roll is bad")

    def read(self) -> T.ReadMusic:
        midi = self.named("steps_per_beat", "fps", "drums", "sustain")
        return T.ReadMusic(**self.files, **midi, _midi_options=self.changed(*midi, "velocity"))

    def steps(self) -> list[T.Step]:
        steps: list[T.Step] = [T.TransposeNotes(*self.transpose)] if self.transpose else []
        roll = self.named("min_note", "note_range", "out_of_range", "velocity", "max_steps")
        steps.append(T.UnsparsifyNotes(**roll))
        if self.window:
            steps.append(
                T.WindowSongs(self.window, self.hop or self.window, into="roll", targets=None)
            )
        elif self.hop:
            raise UsageError("--hop needs --window")
        return steps


if __name__ == "__main__":
    run_as_module("piano-rolls")
