import gzip
import io
import os
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
import transforms as T
from beam_jobs.cli.dataset_facts import overview
from beam_jobs.cli.main import main
from tests.support import build, cli, ledger, outcomes, published


def latents(steps, width=8, seed=0):
    return np.random.default_rng(seed).standard_normal((3, steps, width))


def write_records(tf, path, records):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else pickle.dumps(record))
    return path


def job(*arguments, code=0):
    assert main(["build", "song-windows", *map(str, arguments)]) == code


def column(out, name="inputs", split="train"):
    return np.array([example[name] for example in shardmill.load(out, split)])


@pytest.fixture
def encoded(tf, tmp_path):
    """A folder as Magenta's encoder leaves it, and the songs in it."""
    train, held_out = [latents(9 + n, seed=n) for n in range(12)], latents(7)
    train[0][0, 2] = 0
    hot = [np.eye(5, dtype=bool)[np.arange(steps) % 4 + 1] for steps in (895, 896, 1024, 1100)]
    for name, records in {
        "training_seqs.tfrecord-00000-of-00002": train[:11],
        "training_seqs.tfrecord-00001-of-00002": train[11:],
        "eval_seqs.tfrecord-00000-of-00001": [held_out],
        "decoded-train.tfrecord-00000-of-00001": hot,
        "decoded-eval.tfrecord-00000-of-00001": hot[2:3],
    }.items():
        write_records(tf, tmp_path / "in" / name, records)
    return tmp_path / "in", [song.astype(np.float32) for song in train], hot


def trainer(tf, out, split, shapes):
    """Reads as symbolic-music-diffusion does. A shape of None is a serialised tensor."""

    def parse(record):
        features = {}
        for name, shape in shapes.items():
            if shape is None:
                features[name] = tf.io.FixedLenFeature([], tf.string)
            else:
                features[name] = tf.io.FixedLenFeature([int(np.prod(shape))], tf.float32)
                features[f"{name[:-1]}_shape"] = tf.io.FixedLenFeature([len(shape)], tf.int64)
        parsed = tf.io.parse_single_example(record, features)
        return [
            tf.reshape(parsed[name], parsed[f"{name[:-1]}_shape"])
            if shape
            else tf.io.parse_tensor(parsed[name], tf.bool)
            for name, shape in shapes.items()
        ]

    files = sorted(tf.io.gfile.glob(f"{out}/data/{split}-*.tfrecord"))
    examples = tf.data.TFRecordDataset(files).map(parse).as_numpy_iterator()
    return [np.stack(values) for values in zip(*examples, strict=True)]


def test_flatten_with_the_old_flags(tf, encoded, tmp_path):
    folder, songs, _ = encoded
    out, everything = tmp_path / "out", np.concatenate([song[0] for song in songs])
    job(f"--encoded_data={folder}", f"--output_path={out}", "--output_format", "tfrecord")
    np.testing.assert_array_equal(
        trainer(tf, out, "train", {"inputs": (8,)})[0], np.delete(everything, 2, 0)
    )
    assert overview(str(out))["settings"]["write"]["shard_size"] == 2**17
    assert len(shardmill.load(out, "eval")) == 7
    assert shardmill.load(out)[-1].keys() == {"inputs", "source", "offset"}
    sources = [name for name, entry in ledger(out).items() if entry.split == "train"]
    assert sources[9:11] == [f"training_seqs.tfrecord-00000-of-00002#{n}" for n in (9, 10)]
    for flag in ("--noremove_zeros", "--no-remove-zeros", "--remove_zeros=False"):
        job(flag, folder, "-o", out, "--overwrite")
        np.testing.assert_array_equal(column(out), everything)


def test_sequences(tf, encoded, tmp_path):
    folder, songs, _ = encoded
    job(folder, "-o", tmp_path / "out", "--mode", "sequences", "--component", "mu", "--stride", 2)
    inputs, targets = trainer(tf, tmp_path / "out", "train", {"inputs": (4, 8), "targets": (8,)})
    starts = [(song[1], i) for song in songs for i in range(0, song.shape[1] - 4, 2)]
    np.testing.assert_array_equal(inputs, [song[i : i + 4] for song, i in starts])
    np.testing.assert_array_equal(targets, [song[i + 4] for song, i in starts])
    np.testing.assert_array_equal(column(tmp_path / "out"), inputs)


def test_decoded(tf, encoded, tmp_path):
    folder, _, hot = encoded
    out = tmp_path / "out"
    job("--encoded_data", folder, "-o", out, "--mode=decoded")
    expected = [np.concatenate([hot[1], np.eye(5, dtype=bool)[[0] * 128]]), hot[2], hot[3][:1024]]
    np.testing.assert_array_equal(trainer(tf, out, "train", {"inputs": None})[0], expected)
    np.testing.assert_array_equal(column(out), expected, strict=True)
    assert overview(str(out))["dropped"] == {"songs under 896 steps": 1}
    assert overview(str(out))["noted"] == {
        "songs cut to 1024 steps": 1,
        "songs padded to 1024 steps": 1,
    }


@pytest.mark.parametrize("mode", ["flatten", "sequences", "decoded"])
def test_pkl_shards_hold_what_tfrecords_hold(encoded, tmp_path, mode):
    job(encoded[0], "-o", tmp_path / "records", "--mode", mode)
    for n in "12":
        options = ["--output_format", "pkl", "--num-shards", 2, "--workers", n]
        job(encoded[0], "-o", tmp_path / n, "--mode", mode, *options)
    assert published(tmp_path / "1") == published(tmp_path / "2")
    shards = [
        pickle.loads(path.read_bytes()) for path in sorted(tmp_path.glob("1/data/train-*.pkl"))
    ]
    if mode == "sequences":
        targets = np.concatenate([shard[1] for shard in shards])
        np.testing.assert_array_equal(targets, column(tmp_path / "records", "targets"))
        shards = [shard[0] for shard in shards]
    np.testing.assert_array_equal(np.concatenate(shards), column(tmp_path / "records"), strict=True)
    np.testing.assert_equal(
        list(shardmill.load(tmp_path / "1")), list(shardmill.load(tmp_path / "records"))
    )
    assert main(["verify", str(tmp_path / "1")]) == 0


def test_a_song_that_overflows_a_shard_loses_nothing(tmp_path):
    np.save(tmp_path / "song.npy", latents(100))
    cli("build", "song-windows", tmp_path / "song.npy", "-o", tmp_path / "out", "--shard_size", 10)
    assert len(os.listdir(tmp_path / "out" / "data")) == 10
    np.testing.assert_array_equal(column(tmp_path / "out"), latents(100)[0].astype("f4"))


@settings(max_examples=12)
@given(
    st.lists(st.integers(0, 30), max_size=4),
    st.integers(1, 8),
    st.integers(1, 5),
    st.integers(1, 20),
)
def test_random_songs_equal_a_plain_loop(lengths, context, stride, shard_size):
    songs = [latents(steps, 2, n)[0] for n, steps in enumerate([*lengths, 9])]
    expected = [
        (f"songs.npz#{n}", i, song[i : i + context + 1].astype("f4").tolist())
        for n, song in enumerate(songs)
        for i in range(0, len(song) - context, stride)
    ]
    with tempfile.TemporaryDirectory() as folder:
        np.savez_compressed(f"{folder}/songs.npz", *songs)
        options = ["--context_length", context, "--stride", stride, "--shard_size", shard_size]
        job(f"{folder}/songs.npz", "-o", f"{folder}/out", "--mode", "sequences", *options)
        got = [
            (e["source"], e["offset"], [*e["inputs"].tolist(), e["targets"].tolist()])
            for e in shardmill.load(f"{folder}/out")
        ]
        assert got == expected
        assert len(os.listdir(f"{folder}/out/data")) == -(-len(expected) // shard_size)


@pytest.mark.parametrize(
    "options", [["--stride", 2], ["--context-length", 8], ["--component", "mu", "--mode=decoded"]]
)
def test_options_of_another_mode_are_refused(tmp_path, capsys, options):
    np.save(tmp_path / "song.npy", latents(9))
    job(tmp_path / "song.npy", "-o", tmp_path / "out", *options, code=2)
    assert options[0] in capsys.readouterr().err


def test_max_songs_and_toy_data(encoded, tmp_path):
    def toy(name, *options):
        job(*options, encoded[0], "-o", tmp_path / name, "--max_songs", 2)
        return column(tmp_path / name)

    points = toy("a", "--toy_data")
    assert points.shape == (9 + 10, 2)
    assert overview(str(tmp_path / "a"))["inputs"]["used"] == 2 + 1
    assert (toy("b", "--toy_data=True", "--workers=1") == points).all()
    assert (toy("c", "--toy_data", "--seed", 1) != points).all()
    assert np.abs(np.diff(toy("d", "--toy_data=trajectories")[:9], 2, axis=0)).max() < 1e-5


def test_each_bad_record_fails_alone_and_nothing_runs(tf, tmp_path):
    class Exploit:
        def __reduce__(self):
            return os.system, (f"touch {tmp_path}/ran",)

    odd = latents(5)
    odd[0, 0, :2] = np.nan, 1e300
    example = tf.train.Example(features={"feature": {"x": {"int64_list": {"value": [1]}}}})
    records = [
        latents(5, seed=1),
        Exploit(),
        latents(5, 9),
        example.SerializeToString(),
        [1],
        odd,
        latents(5),
    ]
    path = write_records(tf, tmp_path / "in" / "a.tfrecord", records)
    data = bytearray(path.read_bytes())
    data[-30] ^= 1
    path.write_bytes(data)
    path.with_name("cut.tfrecord").write_bytes(data[:-40])
    path.with_name("packed.tfrecord").write_bytes(gzip.compress(data))

    out = tmp_path / "out"
    job(tmp_path / "in", "-o", out, code=1)
    job(tmp_path / "in", "-o", out, "--max-bad", 11)
    assert not (tmp_path / "ran").exists()
    causes = {
        1: "system",
        2: "9 values, not 8",
        3: "tf.train.Example",
        4: "list",
        6: "record 6 has a wrong checksum",
    }
    for name in ("a.tfrecord", "packed.tfrecord"):
        for number in range(7):
            entry = ledger(out)[f"{name}#{number}"]
            assert entry.outcome == ("bad" if number in causes else "used")
            assert causes.get(number, "") in entry.reason
    assert ledger(out)["cut.tfrecord"].reason == "record 6 is cut short"
    assert len(shardmill.load(out)) == 20
    assert overview(str(out))["warnings"] == {"values are NaN or infinite": 4}


def test_sizes_past_the_limit_name_the_option(tf, tmp_path):
    write_records(tf, tmp_path / "in" / "big.tfrecord", [latents(50)])
    np.save(tmp_path / "in" / "big.npy", latents(50))
    np.save(tmp_path / "in" / "objects.npy", np.array([{}]))
    np.save(tmp_path / "in" / "small.npy", latents(2))
    job(tmp_path / "in", "-o", tmp_path / "out", "--max-record-bytes", 1000, "--max-bad", 3)
    reasons = {name: entry.reason for name, entry in ledger(tmp_path / "out").items()}
    assert "--max-record-bytes" in reasons["big.tfrecord"]
    assert "--max-record-bytes" in reasons["big.npy"]
    assert "object" in reasons["objects.npy"]


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_arrays_come_out_as_they_were_saved(tmp_path, format):
    arrays = [np.full((2, 3), 0.620390625), np.asfortranarray(np.arange(12.0).reshape(4, 3), ">f8")]
    for n, array in enumerate(arrays):
        np.save(tmp_path / f"{n}.npy", array)
    whole = io.BytesIO()
    np.save(whole, arrays[0])
    (tmp_path / "cut.npy").write_bytes(whole.getvalue()[:-1])
    out = build(T.ReadArrays(tmp_path), [], tmp_path / "out", format=format, max_bad=1)
    assert [e["array"].tolist() for e in shardmill.load(out)] == [a.tolist() for a in arrays]
    assert outcomes(out)["cut.npy"] == "bad"


def test_a_record_whose_length_looks_like_gzip(tf, tmp_path):
    path = write_records(tf, tmp_path / "x", [bytes(0x088B1F), b""])
    out = build(T.ReadTFRecords(path), [], tmp_path / "out")
    assert [len(e["record"]) for e in shardmill.load(out)] == [0x088B1F, 0]


def test_real_tfrecords_equal_tensorflows_reading(tf, corpora, tmp_path):
    paths = sorted((corpora / "tfrecord").iterdir())
    out = build(T.ReadTFRecords(corpora / "tfrecord"), [], tmp_path / "out")
    expected = [
        (f"{path.name}#{n}", record)
        for path in paths
        for n, record in enumerate(
            tf.data.TFRecordDataset(str(path), "GZIP" * (path.suffix == ".gz")).as_numpy_iterator()
        )
    ]
    assert [(e["source"], e["record"].tobytes()) for e in shardmill.load(out)] == expected
