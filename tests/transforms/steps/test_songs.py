"""The music steps against plain loops."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import given
from hypothesis import strategies as st

import transforms as T
from shardmill import Rows
from transforms.batch import BATCH_BYTES, Remark
from transforms.steps.music import rolls
from transforms.steps.music.toy_songs import toy_song

songs = st.lists(st.lists(st.booleans(), max_size=14), min_size=1, max_size=3)
notes = st.lists(
    st.tuples(st.integers(0, 9), st.integers(1, 6), st.integers(15, 30), st.integers(1, 127)),
    max_size=12,
)


def batch_of(split="train", **columns):
    count = len(next(iter(columns.values())))
    sources = np.array([str(n) for n in range(count)], object)
    return T.Batch(columns, sources, np.zeros(count, np.int64), split)


def run(step, batch):
    """The examples and the notes that come out."""
    batches = list(step._process(batch))
    examples = [b.example(row) for b in batches for row in range(len(b))]
    return examples, [note for b in batches for note in b.notes]


def vectors(zeros):
    song = np.random.default_rng(len(zeros)).uniform(1, 2, (len(zeros), 3))
    return np.where(np.array(zeros, bool)[:, None], 1e-7, song).astype(np.float32)


@given(songs, st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_windows_equal_a_plain_loop(zeros, context, stride, remove):
    given_songs = list(map(vectors, zeros))
    expected = [
        (str(n), i, song[i : i + context].tolist(), song[i + context].tolist())
        for n, song in enumerate(given_songs)
        for i in range(0, len(song) - context, stride)
        if not (remove and any(np.linalg.norm(v) < 1e-6 for v in song[i : i + context]))
    ]
    got, _ = run(T.WindowSongs(context, stride, remove_zeros=remove), batch_of(song=given_songs))
    assert [
        (e["source"], e["offset"], e["inputs"].tolist(), e["targets"].tolist()) for e in got
    ] == expected


@given(songs, st.booleans())
def test_flattening_equals_a_plain_loop(zeros, remove):
    given_songs = list(map(vectors, zeros))
    got, dropped = run(T.FlattenSongs(remove_zeros=remove), batch_of(song=given_songs))
    assert [(e["source"], e["offset"], e["inputs"].tolist()) for e in got] == [
        (str(n), i, vector.tolist())
        for n, song in enumerate(given_songs)
        for i, vector in enumerate(song)
        if not (remove and zeros[n][i])
    ]
    assert len(got) + sum(drop.amount for drop in dropped) == sum(map(len, zeros))


def test_overlapping_windows_are_views_in_bounded_batches():
    song = np.zeros((5000, 512), np.float32)
    (rows,) = [r for r in T.WindowSongs(32).apply(batch_of(song=[song])) if isinstance(r, Rows)]
    assert np.shares_memory(rows.columns["inputs"], song)
    batches = list(T.WindowSongs(32)._process(batch_of(song=[song])))
    assert sum(map(len, batches)) == 5000 - 32
    assert max(batch.row_bytes().sum() for batch in batches) <= 3 * BATCH_BYTES


def test_padding_and_cutting():
    given_songs = [np.eye(3, dtype=bool)[[2] * steps] for steps in (2, 3, 4, 5)]
    got, counts = run(T.PadSongs(4, 3), batch_of(song=given_songs))
    assert [e["inputs"].argmax(axis=1).tolist() for e in got] == [[2, 2, 2, 0], [2] * 4, [2] * 4]
    assert [count.what for count in counts] == [
        "songs under 3 steps",
        "songs padded to 4 steps",
        "songs cut to 4 steps",
    ]


@pytest.mark.parametrize("at_once", [5, 1 << 21])
@given(notes, st.sampled_from(["drop", "clip", "error"]), st.booleans(), st.integers(0, 12))
def test_rolls_equal_a_plain_loop(at_once, played, outside, velocity, length):
    table = np.array([(at, at + n, pitch, v) for at, n, pitch, v in played], int).reshape(-1, 4)
    cells, strays = {}, 0
    for start, stop, pitch, loudness in table:
        strays += not 21 <= pitch < 27
        if 21 <= pitch < 27 or outside == "clip":
            for step in range(start, stop):
                cell = step, min(max(pitch - 21, 0), 5)
                cells[cell] = max(cells.get(cell, 0), loudness if velocity else 1)
    steps = max([length, *(step + 1 for step, _ in cells)])
    expected = [[cells.get((step, key), 0) for key in range(6)] for step in range(steps)]

    step = T.UnsparsifyNotes(21, 6, out_of_range=outside, velocity=velocity)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rolls, "_CELLS_AT_ONCE", at_once)
        got, told = run(step, batch_of(notes=[table], length=np.array([length])))
    kind = {"drop": T.Drop, "clip": Remark, "error": T.Failure}[outside]
    assert list(map(type, told)) == [kind] * bool(strays)
    if outside != "error" or not strays:
        assert [(e["roll"].tolist(), e["length"]) for e in got] == [(expected, steps)] * bool(steps)
        assert sum(note.amount for note in told) == strays


@pytest.mark.parametrize(("split", "shifts"), [("train", [0, 2, 3]), ("valid", [0])])
def test_only_train_gets_transposed_copies(split, shifts):
    got, _ = run(T.TransposeNotes(2, 3), batch_of(split, notes=[np.array([[0, 1, 60, 9]])]))
    expected = [(shift, [[0, 1, 60 + shift, 9]]) for shift in shifts]
    assert [(e["transpose"], e["notes"].tolist()) for e in got] == expected


def test_toy_songs_have_the_stated_distributions():
    rng = np.random.default_rng(0)
    points = toy_song(rng, 20_000, trajectory=False)
    high = points.sum(axis=1) > 0
    assert high.mean() == pytest.approx(0.8, abs=0.01)
    noise = points - np.where(high, 5, -5)[:, None]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)

    walks = np.array([toy_song(rng, 5, trajectory=True) for _ in range(3000)])
    assert np.abs(np.diff(walks, 2, axis=1)).max() < 1e-5
    assert (walks[:, 0, 0] > 0).mean() == pytest.approx(0.8, abs=0.03)
    assert (np.abs(walks[:, 0]) - 5).std() == pytest.approx(0.01, rel=0.05)
    assert (walks[:, 1] - walks[:, 0]).std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(("given", "expected"), [(6, 4), (180, 180), (6.0, 6.0), ("long", "long")])
def test_only_a_length_in_steps_becomes_the_windows(given, expected):
    with beam.Pipeline("FnApiRunner") as p:
        songs = p | beam.Create([{"song": np.ones((6, 2)), "length": given}])
        lengths = songs | T.WindowSongs(4) | beam.Map(lambda example: example["length"])
        assert_that(lengths, equal_to([expected] * 2))
