"""After two steps that cut rows, an offset is still a position in the source."""

import apache_beam as beam
import numpy as np
import pytest

import transforms as T
from shardmill import Rows, UsageError
from tests.transforms.test_adapter import pipeline
from transforms.step import link

RAMP = np.arange(100, dtype=np.float32)


def chain(*steps, **column):
    rows = Rows.of("a", [0], **{name: [values] for name, values in column.items()})
    batches = [T.Batch(rows.columns, rows.source, rows.offset, "train")]
    link(steps)
    for step in steps:
        batches = step.stream(batches)
    return Rows.concat(list(batches))


@pytest.mark.parametrize(
    "steps",
    [
        [T.CutChunks(25, column="waveform"), T.CutChunks(4, column="chunk", into="inputs")],
        [T.SegmentAudio(25, sample_rate=1), T.CutChunks(4, column="waveform", into="inputs")],
        [T.CutChunks(25, column="waveform"), T.WindowSongs(4, 3, targets=None)],
        [T.WindowSongs(5, 7, targets=None), T.FlattenSongs()],
        [T.WindowSongs(8, 4, targets=None), T.WindowSongs(6, 2, targets=None)],
        [
            T.CutChunks(50, column="waveform"),
            T.CutChunks(12, column="chunk"),
            T.WindowSongs(3, 2, targets=None),
        ],
        [
            T.CutChunks(20, column="waveform"),
            T.MapColumns(lambda c: {"x": c["chunk"][:, ::2]}),
            T.CutChunks(2, column="x", into="inputs"),
        ],
        [
            T.SegmentAudio(20, sample_rate=1),
            T.RunModel(lambda: lambda x: x[:, ::4, None], "waveform", keep_input=False),
            T.FlattenSongs(),
        ],
    ],
)
def test_offsets_are_positions(steps):
    rows = chain(*steps, waveform=RAMP)
    assert len(set(rows.offset)) == len(rows) > 20
    assert rows.columns["inputs"].reshape(len(rows), -1)[:, 0].tolist() == rows.offset.tolist()


def segment_spectrograms(**options):
    return T.SegmentAudio(1, 1600), T.ComputeSpectrogram(1600, 64, 16, 8, **options)


@pytest.mark.parametrize("sizes", [[25], [50, 25]])
@pytest.mark.parametrize("click", [400, 1600 + 800, 3200 + 1200])
def test_chunks_of_a_segments_spectrogram_start_at_their_sample(sizes, click):
    waveform = (np.arange(4800) == click).astype(np.float32)
    cuts = [T.SliceSequences(size, column="spectrogram") for size in sizes]
    rows = chain(*segment_spectrograms(), *cuts, waveform=waveform)
    assert rows.offset.tolist() == list(range(0, 4800, 400))
    first_frames = rows.columns["spectrogram"][:, 0].sum(axis=1)
    assert rows.offset[first_frames.argmax()] == click


def test_a_segments_last_frame_stays_within_it():
    rows = chain(*segment_spectrograms(), T.FlattenSongs(), waveform=np.ones(3200, np.float32))
    assert rows.offset[99:103].tolist() == [1584, 1599, 1600, 1616]


@pytest.mark.parametrize(("column", "size"), [("waveform", 800), ("spectrogram", 50)])
def test_either_of_two_columns_can_be_cut(column, size):
    steps = *segment_spectrograms(keep_waveform=True), T.CutChunks(size, column=column)
    assert chain(*steps, waveform=np.ones(3200, np.float32)).offset.tolist() == [0, 800, 1600, 2400]


def test_patches_of_a_segments_spectrogram_lie_at_their_samples():
    steps = *segment_spectrograms(), T.ExtractPatches((50, 4), column="spectrogram")
    rows = chain(*steps, waveform=np.ones(3200, np.float32))
    assert rows.offset.tolist() == [0, 1, 800, 801, 1600, 1601, 2400, 2401]


def test_patches_of_patches_are_numbered_through():
    image = np.arange(64).reshape(8, 8)
    rows = chain(T.ExtractPatches(4), T.ExtractPatches(2, column="patch"), image=image)
    assert rows.offset.tolist() == list(range(16))
    for offset, patch in zip(rows.offset, rows.columns["patch"], strict=True):
        large, small = divmod(offset, 4)
        assert patch[0, 0] == image[large // 2 * 4 + small // 2 * 2, large % 2 * 4 + small % 2 * 2]


@pytest.mark.parametrize(
    "steps",
    [
        [T.WindowSongs(4, targets=None), T.FlattenSongs()],
        [T.FlattenSongs(), T.CutChunks(2, column="inputs")],
        [T.ExtractPatches(4, column="x"), T.CutChunks(2, column="patch")],
        [
            T.CutChunks(10, column="x"),
            T.MapColumns(lambda c: {"x": c["chunk"].repeat(2, axis=1)}),
            T.CutChunks(2, column="x"),
        ],
    ],
)
def test_other_chains_are_refused(steps):
    with pytest.raises(UsageError, match=f"cannot cut the rows that {steps[0].default_label()}"):
        chain(*steps, x=np.ones((20, 4)))


def test_a_plain_pipeline_refuses_them_only_where_there_are_offsets():
    def run(element):
        with pipeline() as p:
            windows, _ = p | beam.Create([element]) | T.WindowSongs(2).with_exception_handling()
            windows | T.FlattenSongs(column="inputs")

    run({"song": np.ones((4, 2))})
    with pytest.raises(UsageError, match="FlattenSongs cannot cut the rows that WindowSongs"):
        run({"song": np.ones((4, 2)), "source": "a"})
