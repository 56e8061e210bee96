"""python -m benchmarks.plain_steps: four steps on dicts, against a hand-written `beam.FlatMap`.

Each hand-written function calls the NumPy functions that the step calls, and gives the same dicts.
Both run in Beam's in-memory runner. The elements are read from a TFRecord file, and the results
are counted. The step's own time for one element, without Beam, is shown too.
"""

import argparse
import gc
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions

import transforms as T
from transforms.steps.audio.raw_audio import shape_audio
from transforms.steps.images.patches import patch_grid
from transforms.steps.music.rolls import PITCH, START, STOP, unsparsify
from transforms.steps.music.songs import windows
from transforms.testing import equal_examples

Example = dict[str, Any]

_CODER = beam.coders.PickleCoder()


def patches(element: Example) -> Iterator[Example]:
    for patch in patch_grid(element["image"], (32, 64), (32, 64)).reshape(-1, 32, 64):
        yield {"patch": patch, "label": element["label"]}


def song_windows(element: Example) -> Iterator[Example]:
    spans = windows(element["song"], 5, 1)
    for inputs, targets in zip(spans[:, :4], spans[:, 4], strict=True):
        yield {"inputs": inputs, "targets": targets, "label": element["label"]}


def rolls(element: Example) -> Iterator[Example]:
    notes = element["notes"]
    notes = notes.compress((notes[:, PITCH] >= 21) & (notes[:, PITCH] <= 108), axis=0)
    if ((notes[:, START] < 0) | (notes[:, STOP] < notes[:, START])).any():
        raise ValueError("a note starts before step 0, or stops before it starts")
    steps = int(notes[:, STOP].max(initial=0))
    roll = unsparsify(notes, steps, 21, 88, velocity=False)
    yield {"roll": roll, "length": steps, "label": element["label"]}


def spectrograms(element: Example) -> Iterator[Example]:
    values = shape_audio(np.frombuffer(element["audio"], np.uint8), "float32", "spectrogram", 80)
    if np.count_nonzero(np.isfinite(values)) < values.size:
        beam.metrics.Metrics.counter("spectrograms", "not finite").inc()
    yield {"spectrogram": values, "has_audio": len(values) > 0, "label": element["label"]}


def _notes(rng: np.random.Generator) -> np.ndarray:
    starts = np.sort(rng.integers(0, 2000, 3000))
    stops = starts + rng.integers(1, 9, 3000)
    return np.column_stack([starts, stops, rng.integers(21, 109, 3000), np.full(3000, 80)])


class Case(NamedTuple):
    step: T.Step
    by_hand: Callable[[Example], Iterator[Example]]
    field: str
    make: Callable[[np.random.Generator], Any]
    elements: int


CASES = [
    Case(  # a grey ImageNet photo
        T.ExtractPatches((32, 64)),
        patches,
        "image",
        lambda rng: rng.integers(256, size=(375, 500), dtype=np.uint8),
        2000,
    ),
    Case(  # 100 of MusicVAE's latents
        T.WindowSongs(4), song_windows, "song", lambda rng: rng.random((100, 512), "f4"), 2000
    ),
    Case(T.UnsparsifyNotes(), rolls, "notes", _notes, 2000),  # a MIDI file
    Case(  # six seconds of log-mels
        T.DecodeSpectrogram(bins=80, column="audio"),
        spectrograms,
        "audio",
        lambda rng: (rng.random((600, 80), "f4") * -80 - 1).tobytes(),
        2000,
    ),
]


def _pipeline() -> beam.Pipeline:
    return beam.Pipeline("FnApiRunner", PipelineOptions([]))


def write_elements(path: str, case: Case, count: int) -> None:
    field, make = case.field, case.make
    with _pipeline() as pipeline:
        (
            pipeline
            | beam.Create(range(count))
            | beam.Map(lambda n: {field: make(np.random.default_rng(n)), "label": n})
            | beam.io.WriteToTFRecord(path, _CODER, shard_name_template="")
        )


def cpu_seconds(path: str, transform: beam.PTransform) -> float:
    """From building the pipeline to its end."""
    gc.collect()  # or one run pays for the garbage of another
    started = time.process_time()
    with _pipeline() as pipeline:
        results = pipeline | beam.io.ReadFromTFRecord(path, _CODER) | transform
        results | beam.combiners.Count.Globally()
    return time.process_time() - started


def microseconds(function: Callable[[Example], Any], element: Example) -> float:
    runs = timeit.repeat(lambda: list(function(element)), timer=time.process_time, number=200)
    return min(runs) / 200 * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    print("| Step | Elements | CPU seconds | By hand | Ratio | µs without Beam | By hand |")
    print("|---" * 7 + "|")
    for case in CASES:
        element = {case.field: case.make(np.random.default_rng(0)), "label": 0}
        do_fn = case.step._par_do().fn
        do_fn.start_bundle()
        equal_examples(case.by_hand(element))(do_fn.process(element))
        alone = [f"{microseconds(f, element):.0f}" for f in (do_fn.process, case.by_hand)]
        count = round(case.elements * options.scale)
        with tempfile.TemporaryDirectory() as folder:
            write_elements(path := f"{folder}/elements", case, count)
            runs = [
                [cpu_seconds(path, t) for t in (copy(case.step), beam.FlatMap(case.by_hand))]
                for _ in range(options.repeats)
            ]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        figures = [f"{count:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", *alone]
        print(f"| {case.step.default_label()} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
