import numpy as np
import pytest
import soxr

import shardmill
import transforms as T
from beam_jobs.cli.dataset_facts import overview
from beam_jobs.cli.main import main
from beam_jobs.demo import clips as demo_clips
from shardmill import Column
from tests.support import build, ledger, published

RNG = np.random.default_rng(0)
FRAMES = RNG.integers(0, 256, (10, 256, 256, 3), np.uint8)
FRAMES[0, 0, 0] = 200
WAVEFORM = 0.5 * np.sin(np.arange(22_050) * 0.0627)
SPECTROGRAM = RNG.normal(-40, 15, (33, 128)).astype(np.float32)
AS_WAVEFORM = ["--audio-dtype", "float64", "--audio-kind", "waveform"]


def job(inputs, out, *options, code=0):
    assert main(["build", "av-clips", *map(str, [inputs, "-o", out, *options])]) == code
    return None if code else list(shardmill.load(out))


def features(tf, values):
    def feature(value):
        if isinstance(value, bytes):
            return {"bytes_list": {"value": [value]}}
        return {"float_list" if isinstance(value[0], float) else "int64_list": {"value": value}}

    return tf.train.Features(feature={name: feature(value) for name, value in values.items()})


def clip(tf, audio, frames=FRAMES, label="real", index=None, sequence=False):
    values = {
        "video_path": f"{label}/é.mp4".encode(),
        "clip/label/text": label.encode(),
        "image/encoded": frames.tobytes(),
        "WAVEFORM/feature/floats": audio.tobytes(),
    }
    stored = features(tf, values if index is None else values | {"clip/label/index": [index]})
    return (
        tf.train.SequenceExample(context=stored) if sequence else tf.train.Example(features=stored)
    )


def write(tf, path, *records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else record.SerializeToString())
    return path


@pytest.fixture
def videos(tmp_path):
    demo_clips.write(tmp_path / "in", np.random.default_rng(0))
    return tmp_path / "in"


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_videos(videos, tmp_path, format):
    examples = job(videos, tmp_path / "1", "--workers", 1, "--format", format)
    job(videos, tmp_path / "2", "--workers", 2, "--format", format)
    assert published(tmp_path / "1") == published(tmp_path / "2")
    assert [e["has_audio"] for e in examples] == [True, True, False]
    assert {e["frames"].shape for e in examples} == {(10, 256, 256, 3)}
    assert examples[0]["spectrogram"].shape == (len(examples[0]["waveform"]) // 160 + 1, 80)
    assert (examples[2]["waveform"].shape, examples[2]["spectrogram"].shape) == ((0,), (0, 80))


@pytest.mark.parametrize("seconds", [0.5, 2])
def test_fixed_shapes_and_labels(videos, tmp_path, seconds):
    options = ["--audio-seconds", seconds, "--num-frames", 3, "--frame-size", "20x30"]
    examples = job(videos, tmp_path / "out", *options, "--label-from", "folder")
    shapes = {
        tuple(e[name].shape for name in ("frames", "waveform", "spectrogram")) for e in examples
    }
    assert shapes == {((3, 20, 30, 3), (16_000 * seconds,), (100 * seconds + 1, 80))}
    assert [e["label"] for e in examples] == [0, 1, 1]
    assert not examples[2]["has_audio"] and not examples[2]["waveform"].any()


def test_records_with_a_float32_spectrogram(tf, tmp_path):
    odd = SPECTROGRAM.copy()
    odd[3, :2] = np.nan
    records = [clip(tf, SPECTROGRAM, index=0), clip(tf, odd, FRAMES[:4], "fake", sequence=True)]
    path = write(tf, tmp_path / "any-name", *records, compression="GZIP")
    first, second = job(path, tmp_path / "out", "--bins", 128)
    np.testing.assert_array_equal(first["frames"], FRAMES, strict=True)
    np.testing.assert_array_equal(first["spectrogram"], SPECTROGRAM, strict=True)
    np.testing.assert_array_equal(second["frames"], FRAMES[[0, 0, 0, 1, 1, 1, 2, 2, 2, 3]])
    np.testing.assert_array_equal(second["spectrogram"], odd)
    assert (first["video_path"], first["label_name"], first["label"]) == ("real/é.mp4", "real", 0)
    assert overview(str(tmp_path / "out"))["warnings"]["values are NaN or infinite"] == 2
    job(path, tmp_path / "cut", "--bins", 128, "--audio-seconds", 1, code=2)


def test_records_with_a_float64_waveform(tf, tmp_path):
    path = write(tf, tmp_path / "a.tfrecord", clip(tf, WAVEFORM), clip(tf, WAVEFORM[:0]))
    first, silent = job(path, tmp_path / "same", *AS_WAVEFORM, "--sample-rate", 44_100)
    np.testing.assert_array_equal(first["waveform"], WAVEFORM.astype("f4"), strict=True)
    assert first["frames"][0, 0, 0, 0] == 200
    assert first["has_audio"] and not silent["has_audio"]
    options = ["--audio-seconds", 1, "--stored-size", 256, "--frame-size", "8x16"]
    first, _ = job(path, tmp_path / "small", *AS_WAVEFORM, *options)
    expected = np.pad(soxr.resample(WAVEFORM, 44_100, 16_000), (0, 8000))
    np.testing.assert_allclose(first["waveform"], expected, atol=1e-5)
    assert (first["frames"].shape, first["spectrogram"].shape) == ((10, 8, 16, 3), (101, 80))


def test_misdeclared_records_name_the_options(tf, tmp_path, capsys):
    job(write(tf, tmp_path / "a.tfrecord", clip(tf, WAVEFORM)), tmp_path / "a", code=1)
    assert " ".join(AS_WAVEFORM) in capsys.readouterr().err
    path = write(tf, tmp_path / "b.tfrecord", clip(tf, SPECTROGRAM))
    job(path, tmp_path / "b", *AS_WAVEFORM, code=1)
    assert "--audio-dtype float32 --audio-kind spectrogram --bins" in capsys.readouterr().err


def test_options_that_would_do_nothing_are_refused(videos, tmp_path, capsys):
    (tmp_path / "a.tfrecord").touch()
    for inputs, options in [
        (videos, ["--stored-size", 64]),
        (tmp_path / "a.tfrecord", ["--n-mels", 40, "--bins", 128]),
        (tmp_path / "a.tfrecord", ["--bins", 128, *AS_WAVEFORM]),
    ]:
        job(inputs, tmp_path / "out", *options, code=2)
        assert options[0] in capsys.readouterr().err


def test_shards_without_an_extension_that_a_glob_matches(tf, tmp_path):
    for name in ("clips_a", "clips-00001-of-00002"):
        write(tf, tmp_path / name, clip(tf, SPECTROGRAM))
    assert len(job(tmp_path / "clips*", tmp_path / "out", "--bins", 128)) == 2


def test_a_mix_is_refused(tf, videos, tmp_path, capsys):
    write(tf, videos / "a.tfrecord", clip(tf, WAVEFORM))
    job(videos, tmp_path / "out", code=2)
    assert "mix videos" in capsys.readouterr().err


def test_a_record_of_another_schema_fails_alone(tf, tmp_path):
    good = {"x": [1.0, 2.0, 3.0, 4.0], "n": [-7], "exact": np.float64(0.620390625).tobytes()}
    causes = {
        "no feature 'x'": {"n": [1]},
        "an Int64List, not a FloatList": good | {"x": [1, 2]},
        "3 values": good | {"x": [1.0, 2.0, 3.0]},
        "3 bytes": good | {"exact": b"abc"},
    }
    records = [tf.train.Example(features=features(tf, v)) for v in [*causes.values(), good]]
    path = write(tf, tmp_path / "a.tfrecord", *records, b"\x80\x04junk")
    schema = {"x": Column("float32", (None, 2)), "n": Column("int64"), "exact": Column("float64")}
    out = build(T.ReadExamples(path, schema), [], tmp_path / "out", max_bad=5)
    (example,) = shardmill.load(out)
    assert example["x"].tolist() == [[1, 2], [3, 4]]
    assert (example["n"], example["exact"]) == (-7, 0.620390625)
    for number, cause in [*enumerate(causes), (5, "not a tf.train.Example")]:
        assert cause in ledger(out)[f"a.tfrecord#{number}"].reason
