"""RunModel, with models of a few lines of NumPy."""

import os
from contextlib import nullcontext

import apache_beam as beam
import numpy as np
import pytest
import threadpoolctl
from apache_beam.ml.inference.base import ModelHandler, PredictionResult
from apache_beam.testing.util import assert_that, equal_to

import shardmill
import transforms as T
from beam_jobs import runners
from shardmill import BadInput, Column, Rows, UsageError
from tests.support import build_text, plain_chunks, published, write_files
from tests.transforms.test_adapter import in_one_window, pipeline, timed
from transforms.code_hash import code_hash
from transforms.steps.model import cuda
from transforms.testing import equal_examples


def batch(source, values, notes=(), **others):
    rows = Rows.of(source, range(len(values)), x=values, **others)
    return T.Batch(rows.columns, rows.source, rows.offset, "train", notes)


def stream(model, *batches, **options):
    step = T.RunModel(lambda: model, **{"column": "x", "into": "y", "batch_size": 4} | options)
    results = list(step.stream(batches))
    return Rows.concat([b for b in results if len(b)]), [n for b in results for n in b.notes]


def test_calls_are_filled_across_batches():
    calls, buffer = [], np.zeros(4, np.int64)

    def model(x):
        calls.append(x.tolist())
        x *= 2
        buffer[:] = x
        return buffer

    drop = T.Drop("b", "things", 1)
    parts = [batch("a", np.arange(3)), batch("b", np.arange(0), (drop,)), batch("c", np.arange(7))]
    rows, notes = stream(model, *parts)
    assert calls == [[0, 1, 2, 0], [1, 2, 3, 4], [5, 6, 6, 6]]
    assert rows.columns["x"].tolist() == [*range(3), *range(7)]
    assert rows.columns["y"].tolist() == (2 * rows.columns["x"]).tolist()
    assert (list(rows.source), notes) == (["a"] * 3 + ["c"] * 7, [drop])


def test_dicts_in_and_out():
    def model(columns):
        return {"size": columns["x"] + [len(t) for t in columns["text"]], "name": ["n"] * 4}

    given = batch("a", np.arange(2), text=np.array(["ab", "c"], object))
    rows, _ = stream(model, given, column=["x", "text"], keep_input=False)
    assert {n: v.tolist() for n, v in rows.columns.items()} == {"size": [2, 2], "name": ["n", "n"]}


def test_a_bad_source_fails_alone_and_nan_is_reported():
    def model(x):
        if (x < 0).any():
            raise BadInput("it is negative")
        return np.where(x > 1, np.nan, x)

    rows, notes = stream(
        model, *(batch(s, np.array([x])) for s, x in [("a", 1), ("b", -1), ("c", 2)])
    )
    assert list(rows.source) == ["a", "c"]
    assert [note[:2] for note in notes] == [
        ("b", "it is negative"),
        ("c", "values are NaN or infinite"),
    ]


@pytest.mark.parametrize(
    ("model", "values", "options", "message"),
    [
        (np.sum, np.ones(2), {}, r"gave the model 4 rows, and got 'y' as float64 \(\)"),
        (lambda x: (x, x), np.ones(2), {}, "returned a tuple"),
        (abs, [np.ones(2), np.ones(3)], {}, r"one shape, and got \(2,\) from a and \(3,\)"),
        (abs, np.ones(2), {"output": Column("float32")}, "declares y: float32, and got y: float64"),
        (abs, np.ones(2), {"into": "z"}, "'z', and there is one already"),
        (abs, np.ones(2), {"column": "w"}, "RunModel needs a column 'w'"),
        (abs, np.ones(2), {"weights": ["missing.npy"]}, "finds no weights at .*missing.npy"),
        (None, np.ones(2), {}, "must return a callable"),
    ],
)
def test_mistakes_are_named(model, values, options, message):
    with pytest.raises(UsageError, match=message):
        stream(model, batch("a", values, z=np.ones(2)), **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_model_has_a_fixed_number_of_threads(threads):
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    before = counts()
    rows, _ = stream(lambda x: np.full(4, max(counts())), batch("a", np.ones(1)), threads=threads)
    assert (rows.columns["y"].tolist(), counts()) == ([threads], before)


def test_builds_load_once_give_the_same_bytes_and_notice_new_weights(tmp_path):
    corpus = write_files(tmp_path / "in", {f"{n}.txt": 40_000 + n for n in range(12)})
    weights, log = tmp_path / "model" / "w.npy", tmp_path / "loads"
    weights.parent.mkdir()
    np.save(weights, matrix := np.random.default_rng(0).standard_normal((1000, 3)))

    def load():
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        loaded = np.load(weights)
        return lambda x: x @ loaded

    def build(name, step=None, **options):
        output = Column("float64", (3,))
        step = step or T.RunModel(
            load, "chunk", batch_size=7, weights=[weights.parent], output=output
        )
        return build_text(corpus, tmp_path / name, step, size=1000, **options)

    assert published(build("one", workers=1)) == published(build("three", workers=3))
    loads = log.read_text().split()
    assert len(set(loads)) == len(loads) <= 4
    chunks = np.array([np.frombuffer(data, np.uint8) for *_, data in plain_chunks(corpus, 1000)])
    found = [example["embedding"] for example in shardmill.load(tmp_path / "one")]
    np.testing.assert_allclose(found, chunks @ matrix)
    build("one")
    assert log.read_text().split() == loads
    old = T.RunModel(load, "chunk", weights=[weights])
    np.save(weights, -matrix)
    with pytest.raises(UsageError, match="weights of RunModel was"):
        build("one")
    with pytest.raises(UsageError, match="not those that this RunModel was made with"):
        build("other", old)


def test_an_edit_of_a_module_that_load_imports_is_noticed(tmp_path, monkeypatch):
    def load():
        from my_network import forward

        return forward

    monkeypatch.syspath_prepend(write_files(tmp_path, {"my_network.py": b"forward = abs"}))
    before = code_hash(T.RunModel(load))
    assert code_hash(T.RunModel(load)) == before
    (tmp_path / "my_network.py").write_text("forward = max")
    assert code_hash(T.RunModel(load)) != before


def test_plain_elements_share_calls_and_keep_their_times():
    def model(x):
        assert x.shape == (3, 2)
        return {"sum": x.sum(axis=1), "in_call": np.full(3, len(np.unique(x, axis=0)))}

    step = T.RunModel(lambda: model, "x", batch_size=3, keep_input=False)
    with pipeline() as p:
        found = timed(p, [{"x": [n, 1], "note": None} for n in range(4)]) | step
        seen = in_one_window(found)
        sizes = seen | beam.Map(lambda example: int(example["in_call"]))
        assert_that(sizes, equal_to([3, 3, 3, 1]), label="sizes")
        rest = seen | beam.Map(lambda e: {n: v for n, v in e.items() if n != "in_call"})
        times = [
            {"sum": n + 1, "note": None, "time": 10 * n + 1, "start": 10 * n} for n in range(4)
        ]
        assert_that(rest, equal_examples(times))


def test_only_the_elements_that_fail_are_dead_letters():
    def model(x):
        if x.ndim > 1 or (x == 2).any():
            raise ValueError("no")
        return -x

    step = T.RunModel(lambda: model, "x", "x", batch_size=3)
    with pipeline() as p:
        elements = p | beam.Create([("k", x) for x in (1, 2, None, 3, [5, 5], 4, 2)])
        good, bad = elements | step.with_exception_handling()
        assert_that(good, equal_examples([("k", {"x": -x}) for x in (1, 3, 4)]), label="good")
        assert_that(bad | beam.Map(lambda b: b[0][1]), equal_to([2, None, [5, 5], 2]), label="bad")


class Scale(ModelHandler):
    def __init__(self, device="cpu"):
        self._device = device

    def load_model(self):
        self._device = "cpu"
        return 10

    def run_inference(self, batch, model, inference_args=None):
        return [PredictionResult(x, x * model) for x in batch]


def test_a_model_handler():
    handler = Scale().with_preprocess_fn(lambda x: x + 1)
    [result] = T.RunModel(handler, "x").stream([batch("a", np.arange(2))])
    assert result.columns["embedding"].tolist() == [10, 20]
    step = T.RunModel(Scale("cuda"), "x")
    assert step.device == "cuda"
    with pytest.raises(UsageError, match="cannot use cuda, and took cpu"):
        list(step.stream([batch("a", np.arange(2))]))


def test_a_handler_on_another_device_is_refused():
    assert T.RunModel(Scale("GPU"), device="cuda").device == "cuda"
    with pytest.raises(UsageError, match="device='cuda', and its handler uses cpu"):
        T.RunModel(Scale(), device="cuda")


@pytest.mark.parametrize(
    ("device", "moved_in", "message"),
    [
        ("cuda", "load", None),
        ("cuda", None, "has put nothing on a GPU"),
        ("cpu", "load", "its model uses a GPU"),
        ("cpu", "call", "its model uses a GPU"),
    ],
)
def test_the_model_is_on_the_device_that_is_named(monkeypatch, device, moved_in, message):
    stages = []
    monkeypatch.setattr(cuda, "is_in_use", lambda: moved_in in stages)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")

    def load():
        stages.append("load")
        return lambda x: stages.append("call") or x

    with pytest.raises(UsageError, match=message) if message else nullcontext():
        [result] = T.RunModel(load, "x", device=device).stream([batch("a", np.arange(2))])
        assert result.columns["embedding"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("device", "given", "used"), [("cpu", None, 8), ("cuda", None, 2), ("cuda", 5, 5)]
)
def test_a_gpu_gets_few_workers_by_default(monkeypatch, device, given, used):
    monkeypatch.setattr("beam_jobs.runners.local.pipeline.usable_cores", lambda: 8)
    monkeypatch.setattr("beam_jobs.runners.base.BuildPipeline.run", lambda _: None)
    p = runners.local_pipeline(given)
    p | beam.Create([1]) | T.RunModel(abs, device=device).with_exception_handling()
    p.run()
    assert p.runner.workers == used


@pytest.mark.extras
def test_pytorch_is_deterministic_on_a_gpu_and_may_give_bfloat16():
    torch = pytest.importorskip("torch")

    def model(x):
        assert torch.are_deterministic_algorithms_enabled()
        return torch.from_numpy(x).bfloat16()

    rows, _ = stream(model, batch("a", np.array([1.5, 257.0])), device="mps")
    assert (rows.columns["y"].dtype, rows.columns["y"].tolist()) == (np.float32, [1.5, 256])
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.extras
def test_beams_handler_for_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from apache_beam.ml.inference.pytorch_inference import PytorchModelHandlerTensor

    sizes = {"in_features": 3, "out_features": 2}
    torch.save((linear := torch.nn.Linear(**sizes)).state_dict(), path := str(tmp_path / "w.pt"))
    step = T.RunModel(PytorchModelHandlerTensor(path, torch.nn.Linear, sizes), "x")
    assert step.weights == T.RunModel(abs, weights=[path]).weights
    [result] = step.stream([batch("a", x := np.eye(3, dtype=np.float32))])
    np.testing.assert_allclose(result.columns["embedding"], linear(torch.tensor(x)).detach(), 1e-5)
