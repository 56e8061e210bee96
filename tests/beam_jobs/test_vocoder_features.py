import numpy as np
import pytest

import shardmill
import transforms as T
from beam_jobs.cli.dataset_facts import overview
from beam_jobs.cli.main import main
from tests.support import cli_json
from transforms.inputs.input import Part, Task


def job(*arguments, code=0):
    assert main(["build", "vocoder-features", *map(str, arguments)]) == code


def features(out):
    return np.array([example["features"] for example in shardmill.load(out)])


@pytest.fixture
def frames(tmp_path):
    values = np.random.default_rng(0).standard_normal((40_000, 36), np.float32)
    values[30_000, [3, 30]] = np.nan
    values.tofile(tmp_path / "a.f32")
    return values


def test_real_features_equal_a_reshape(corpora, tmp_path):
    path = corpora / "vocoder" / "librispeech_shared_36.f32"
    job(path, "-o", tmp_path)
    expected = np.fromfile(path, "<f4").reshape(-1, 36)[: 14 * 256, :20].reshape(14, 256, 20)
    np.testing.assert_array_equal(features(tmp_path), expected, strict=True)


def test_an_old_lpcnet_file_is_refused_with_its_width(corpora, tmp_path, capsys):
    job(corpora / "vocoder" / "birch_targ.f32", "-o", tmp_path, code=1)
    assert ", 55, " in capsys.readouterr().err


def test_one_file_is_shared_out_without_a_seam(frames, tmp_path):
    summary = cli_json("build", "vocoder-features", tmp_path / "a.f32", "-o", tmp_path / "out")
    assert summary["units"]["total"] > 4
    np.testing.assert_array_equal(
        features(tmp_path / "out"), frames[:39_936, :20].reshape(-1, 256, 20)
    )
    assert [e["offset"] for e in shardmill.load(tmp_path / "out")] == list(range(0, 39_936, 256))
    assert summary["dropped"] == {"frames short of a sequence": 64}
    assert summary["warnings"] == {"values are NaN or infinite": 1}


def test_a_range_is_read_in_blocks_without_a_seam(frames, tmp_path, monkeypatch):
    monkeypatch.setattr("transforms.read.frames._BLOCK_BYTES", 100_000)
    reader = T.ReadFloatFrames(tmp_path / "a.f32", block_multiple=256)
    (item,) = reader.listing().inputs
    items = reader.read(Task("", (Part(item, 512 * 144, item.size),)))
    blocks = [rows for rows in items if isinstance(rows, shardmill.Rows)]
    assert [rows.offset[0] for rows in blocks] == list(range(512, 40_000, 768))
    values = np.concatenate([rows.columns["features"][0] for rows in blocks])
    np.testing.assert_array_equal(values, frames[512:, :20])


def test_rate_targets_are_uniform_seeded_and_new_each_epoch(frames, tmp_path):
    job(tmp_path / "a.f32", "-o", tmp_path / "out", "--sequence-length", 8, "--rates", "--seed", 5)
    dataset = shardmill.load(tmp_path / "out")
    view = shardmill.views.RateTargets(dataset)
    ((_, rate_lambda, q_ids),) = view.batches(5000)
    assert (rate_lambda.dtype, q_ids.dtype, q_ids.shape) == (np.float32, np.int64, (5000, 4))
    assert (q_ids == q_ids[:, :1]).all()
    assert np.bincount(q_ids[:, 0]) == pytest.approx([5000 / 16] * 16, rel=0.2)
    np.testing.assert_allclose(rate_lambda, np.geomspace(0.0002, 0.0135, 16)[q_ids], rtol=1e-6)
    (stored,) = dataset.batches(5000)
    np.testing.assert_array_equal(stored["q_ids"], q_ids)
    np.testing.assert_array_equal(stored["rate_lambda"], rate_lambda)
    np.testing.assert_equal(view[7], (frames[56:64, :20], rate_lambda[7], q_ids[7]))

    other_seed = shardmill.views.RateTargets(dataset, seed=6).batches(5000)
    other_epoch = view.batches(5000)
    other_epoch.set_epoch(1)
    for ((_, _, other),) in (other_epoch, other_seed):
        assert (other == q_ids).mean() < 0.1


def test_the_loader_takes_the_builds_settings(frames, tmp_path):
    job(tmp_path / "a.f32", "-o", tmp_path / "out", "--quant-levels", 2, "--enc-stride", 4)
    assert list(overview(str(tmp_path / "out"))["schema"]) == ["features"]
    drawn = np.array([q for *_, q in shardmill.views.RateTargets(shardmill.load(tmp_path / "out"))])
    assert (drawn.shape, set(drawn.flat)) == ((156, 64), {0, 1})


@pytest.mark.parametrize(
    "option", ["--enc-stride 3", "--quant-levels 1", "--lambda-min 1", "--num-used-features 37"]
)
def test_settings_that_cannot_work_are_refused_before_launch(frames, tmp_path, capsys, option):
    job(tmp_path / "a.f32", "-o", tmp_path / "out", *option.split(), code=2)
    assert option.split()[0] in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
