"""Encoded columns: decoded on load, and by other readers."""

import io

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

import shardmill
import transforms as T
from shardmill import Column, DatasetError, UsageError
from shardmill.media.encoded import decode_sound
from tests.beam_jobs.test_images import pixels, saved
from tests.support import build, write_files

IMAGES = [pixels(5 + n, 8, 3, seed=n) for n in range(3)]
MASKS = [pixels(5 + n, 8, high=900, dtype=np.uint16) for n in range(3)]
SOUNDS = [pixels(length, high=30_000, dtype=np.int16) for length in (300, 100, 200)]


def flac(samples):
    soundfile.write(file := io.BytesIO(), samples, 8000, format="FLAC")
    return file.getvalue()


def encoded_dataset(folder, format):
    for n in range(3):
        files = {"png": saved(IMAGES[n]), "m.png": saved(MASKS[n]), "flac": flac(SOUNDS[n])}
        write_files(folder / "in", {f"{n}.{end}": data for end, data in files.items()})
    read = T.ReadImageDataset(
        folder / "in", store="encoded", sidecars=["mask=.m.png", "audio=.flac"]
    )
    return build(read, [], folder / "out", 1, format=format)


@pytest.fixture(scope="module", params=["tfrecord", "parquet"])
def out(request, tmp_path_factory):
    return encoded_dataset(tmp_path_factory.mktemp("encoded"), request.param)


def assert_decoded(example, n):
    np.testing.assert_array_equal(example["image"], IMAGES[n], strict=True)
    np.testing.assert_array_equal(example["mask"], MASKS[n], strict=True)
    np.testing.assert_array_equal(example["audio"], SOUNDS[n] / np.float32(32768), strict=True)
    assert example["audio_sample_rate"] == 8000


def test_bytes_by_default_and_arrays_when_asked(out):
    stored, decoded = shardmill.load(out), shardmill.load(out, decode=True)
    assert stored[1]["image"].tobytes() == saved(IMAGES[1])
    assert str(stored.schema["mask"]) == "encoded 16-bit mask"
    assert decoded.schema["image"] == Column("uint8", (None, None, 3))
    for n, example in enumerate(decoded):
        assert_decoded(example, n)
    assert_decoded(decoded[2], 2)
    with pytest.raises(UsageError, match="cannot normalize"):
        shardmill.load(out, normalize="image")


def test_batches_are_padded_transformed_and_measured_after_decoding(out):
    dataset = shardmill.load(out, decode=True)
    (batch,) = dataset.batches(3, pad=True, shuffle=True)
    assert (batch["image"].shape, batch["audio"].shape) == ((3, 7, 8, 3), (3, 300))
    (batch,) = dataset.batches(3, transform=lambda example, rng: example["image"][:2, :2])
    np.testing.assert_array_equal(batch, [image[:2, :2] for image in IMAGES])
    batches = dataset.batches(max_batch_length=400, bucket_by="audio", pad=True)
    assert sorted(batch["audio"].shape for batch in batches) == [(1, 300), (2, 200)]


def test_a_file_that_does_not_decode_is_named(tmp_path):
    write_files(tmp_path / "in", {"a.bin": b"x", "a.wav": b"not audio"})
    out = build(T.ReadBytes(tmp_path / "in", sidecars=["sound=.wav"]), [], tmp_path / "out", 1)
    with pytest.raises(DatasetError, match=r"'sound' of 'a\.bin'"):
        shardmill.load(out, decode=True)[0]


@pytest.mark.parametrize("kind", ["chained Ogg", "WAV from a pipe", "FLAC without a length"])
def test_audio_whose_header_gives_a_wrong_length_is_decoded_whole(kind):
    def written(format):
        soundfile.write(file := io.BytesIO(), SOUNDS[0], 8000, format=format)
        return file.getvalue()

    data, length = {
        "chained Ogg": (written("OGG") * 2, 600),
        "WAV from a pipe": (written("WAV")[:40] + bytes(4) + written("WAV")[44:], 300),
        "FLAC without a length": (written("FLAC")[:22] + bytes(4) + written("FLAC")[26:], 300),
    }[kind]
    samples, rate = decode_sound(np.frombuffer(data, np.uint8))
    assert (len(samples), rate) == (length, 8000)


def test_audio_that_libsndfile_does_not_know():
    with av.open(file := io.BytesIO(), "w", format="ipod") as container:
        stream = container.add_stream("alac", 8000, layout="mono", format="s16p")
        frame = av.AudioFrame.from_ndarray(SOUNDS[0][None], "s16p", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    samples, rate = decode_sound(np.frombuffer(file.getvalue(), np.uint8))
    np.testing.assert_array_equal(samples, SOUNDS[0] / 32768)
    assert rate == 8000


def test_to_tf(out, tf):
    dataset = shardmill.load(out, decode=True)
    for n, example in enumerate(dataset.to_tf().as_numpy_iterator()):
        assert_decoded(example, n)
    assert next(iter(dataset.to_tf(3, pad=True)))["image"].shape == (3, 7, 8, 3)


@pytest.mark.extras
def test_other_readers_see_images_and_audio(out, tmp_path):
    if shards := list(map(str, out.glob("data/*.parquet"))):
        import datasets

        for how in ({"path": str(out)}, {"path": "parquet", "data_files": shards}):
            found = datasets.load_dataset(**how, split="train", cache_dir=str(tmp_path))
            assert isinstance(found.features["audio"], datasets.Audio)
            example = found.cast_column("audio", datasets.Audio(decode=False))[1]
            assert isinstance(example["image"], Image.Image)
            assert example["audio"]["bytes"] == flac(SOUNDS[1])
    else:
        import tensorflow_datasets as tfds

        builder = tfds.builder_from_directory(out)
        assert isinstance(builder.info.features["audio"], tfds.features.Audio)
        found = builder.as_dataset(split="train", decoders={"audio": tfds.decode.SkipDecoding()})
        example = list(found.as_numpy_iterator())[1]
        assert example["audio"] == flac(SOUNDS[1])
    np.testing.assert_array_equal(example["image"], IMAGES[1])
    np.testing.assert_array_equal(np.squeeze(example["mask"]), MASKS[1])
