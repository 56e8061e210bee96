"""`RunModel`, `--append` and the jobs' other modes give a local run's bytes on both clusters."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import cli, cli_json, published, write_files

pytestmark = pytest.mark.extras

MODEL_JOB = """
from dataclasses import dataclass
from functools import partial

import network
import transforms as T
from beam_jobs import FileJob, setting


def load(path):
    import fsspec

    with fsspec.open(path) as file:
        return network.read(file)


@dataclass(frozen=True, kw_only=True)
class Embed(FileJob):
    weights: str = setting("", "the matrix", parse=str)

    def read(self):
        return T.ReadBytes(**self.files)

    def steps(self):
        model = partial(load, self.weights)
        return [T.CutChunks(256), T.RunModel(model, "chunk", batch_size=7, weights=[self.weights])]
"""
NETWORK = """
import numpy as np


def read(file):
    matrix = np.load(file)
    return lambda chunks: chunks.astype(np.float32) @ matrix
"""
HANDLER_SCRIPT = """
import sys

import numpy as np
import torch
from apache_beam.ml.inference.pytorch_inference import PytorchModelHandlerTensor

import transforms as T
from beam_jobs import runners

dataset, weights, out, *options = sys.argv[1:]
sizes = {"in_features": 2048, "out_features": 8}
handler = PytorchModelHandlerTensor(weights, torch.nn.Linear, sizes)
model = T.RunModel(handler.with_preprocess_fn(lambda chunk: chunk / np.float32(255)), "chunk")
read, write = T.ReadDataset(dataset), T.WriteShards(out)
runners.run(T.BuildDataset(read=read, steps=[model], write=write), options)
"""


class Dask:
    """A cluster that shares this disk."""

    def __init__(self, cluster, folder):
        self.options, self.env, self.out = cluster.options, os.environ, folder / "out"

    def share(self, folder):
        return folder

    def published(self):
        return published(self.out)


class Dataflow:
    def __init__(self, service, folder):
        self.options, self.env, self.out = (
            service.options,
            service.env,
            f"gs://bucket/{folder.name}",
        )
        self._service, self._name = service, folder.name

    def share(self, folder):
        return self._service.upload(folder, f"{self._name}-{folder.name}")

    def published(self):
        return self._service.published(self.out)


@pytest.fixture(params=["dask", "dataflow"])
def cluster(request, tmp_path):
    if request.param == "dask":
        return Dask(request.getfixturevalue("dask_cluster"), tmp_path)
    return Dataflow(request.getfixturevalue("dataflow"), tmp_path)


def build_on_both(cluster, local, *arguments):
    cli("build", *arguments, "-o", local, env=cluster.env)
    facts = cli_json("build", *arguments, "-o", cluster.out, *cluster.options, env=cluster.env)
    assert facts["status"] == "built"
    assert cluster.published() == published(local)
    return facts


def test_a_users_job_appends_with_a_model(cluster, tmp_path):
    code = write_files(tmp_path, {"embed.py": MODEL_JOB.encode(), "network.py": NETWORK.encode()})
    (model := tmp_path / "model").mkdir()
    np.save(model / "w.npy", np.random.default_rng(0).standard_normal((256, 5), np.float32))
    job = [code / "embed.py", f"--weights={cluster.share(model)}/w.npy", "--append"]
    first = cluster.share(write_files(tmp_path / "first", {"a": 2560, "b": 5120}))
    cli("build", *job, first, "-o", tmp_path / "local", env=cluster.env)
    cluster.out = cluster.share(shutil.copytree(tmp_path / "local", tmp_path / "out"))
    second = write_files(tmp_path / "second", {"a": 2560, "c": 300_032, "d": 300_032})
    facts = build_on_both(cluster, tmp_path / "local", *job, cluster.share(second))
    assert facts["examples"] == 30 + 2 * 1172


@pytest.mark.slow
def test_beams_handler_adds_a_column(cluster, demo, tmp_path):
    torch = pytest.importorskip("torch")
    (model := tmp_path / "model").mkdir()
    torch.save(torch.nn.Linear(2048, 8).state_dict(), model / "w.pt")
    (tmp_path / "script.py").write_text(HANDLER_SCRIPT)
    inputs = [cluster.share(demo / "text-chunks"), f"{cluster.share(model)}/w.pt"]
    for rest in ([tmp_path / "local"], [cluster.out, *cluster.options]):
        command = [sys.executable, tmp_path / "script.py", *inputs, *rest]
        subprocess.run(command, env=cluster.env, check=True, timeout=240)
    assert cluster.published() == published(tmp_path / "local")


@pytest.mark.slow
def test_appends_find_copies_of_old_documents(cluster, tmp_path):
    def text(number):
        return " ".join(f"w{number}-{n}" for n in range(80))

    weeks = {"one": map(text, range(20)), "two": [text(3), text(4) + " more", text(20), text(21)]}
    for week, texts in weeks.items():
        lines = "\n".join(json.dumps({"text": each}) for each in texts)
        corpus = cluster.share(write_files(tmp_path / week, {f"{week}.jsonl": lines.encode()}))
        options = ["--append", "--near-dedup", "--split=train=0.7,test=0.3", "--shuffle"]
        facts = build_on_both(cluster, tmp_path / "local", "documents", corpus, *options)
    assert facts["examples"] == 22


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "utterances {}/vowels --store logmel --format parquet",
        "images {}/shapes --store encoded --label-from folder --stratify "
        "--split train=0.7,test=0.3 --sidecar mask=masks/{{stem}}.png",
        "tokens {0}/documents --tokenizer {0}/tokenizer --length 64 --pack fit --dedup "
        "--decontaminate {0}/text/test.txt.gz",
    ],
    ids=lambda command: command.split()[0],
)
def test_other_modes_of_the_jobs(cluster, demo, tmp_path, command):
    corpus = cluster.share(shutil.copytree(demo / "corpus", tmp_path / "corpus"))
    assert build_on_both(cluster, tmp_path / "local", *command.format(corpus).split())["examples"]
