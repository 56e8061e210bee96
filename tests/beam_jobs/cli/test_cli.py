import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import shardmill
from beam_jobs.cli.job import JOBS
from beam_jobs.cli.main import main
from tests.support import SHARDMILL, cli, cli_json, published, write_files

linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


def test_build_inspect_verify(tmp_path):
    write_files(tmp_path, {"a/1": 5000, "a/2": 9, "a/.x": 9, "b": 2048})
    command = ["build", "text-chunks", "a", "-o", "out", "test=b"]
    done = cli(*command, cwd=tmp_path)
    assert "2 examples in 1 shard" in done.stdout
    assert "2 used, 1 too short, 1 ignored, 0 bad" in done.stdout
    assert 'shardmill.load("out", split="train")' in done.stdout
    assert all(line.startswith(("Reading", "Writing")) for line in done.stderr.splitlines())
    assert "up to date" in cli(*command, cwd=tmp_path).stdout
    assert "shard_size" in cli(*command, "--shard-size", 1, cwd=tmp_path, code=2).stderr

    out = tmp_path / "out"
    facts = cli_json("inspect", out)
    assert facts["schema"] == {"chunk": {"dtype": "uint8", "shape": [2048]}}
    assert {name: s["examples"] for name, s in facts["splits"].items()} == {"test": 1, "train": 2}
    assert "CutChunks(chunk_size=2048" in cli("inspect", out).stdout
    assert [e["source"] for e in cli_json("inspect", out, "--inputs")] == ["b", "1", "2", ".x"]
    assert "9 bytes short of a chunk" in cli("inspect", out, "--inputs").stdout
    assert "3 examples in 2 shards" in cli("verify", out).stdout
    shard = next((out / "data").glob("train*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert "record 1 has a wrong checksum" in cli("verify", out, code=1).stdout


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("biuld", "Did you mean build?"),
        ("images x -o out", "Run: shardmill build images x -o out"),
        ("build", "needs a job"),
        ("build audio-chunk x -o out", "Did you mean audio-chunks?"),
        ("build text-chunks x -o out --shard_sise 3", "Did you mean --shard-size?"),
        ("build text-chunks x", "-o"),
        ("build text-chunks -o out", "INPUT"),
        ("build text-chunks x -o out", "x does not exist"),
        ("build text-chunks x -o out --workers 0", "--workers"),
        ("build text-chunks x -o out --max-bad 101%", "--max-bad"),
        ("build text-chunks x -o out --compression zstd", "none, gzip"),
        ("build image-patches x -o out --patch-size 1x2x3", "such as 32x64"),
        ("build random-chunks x -o out", "unrecognized arguments: x"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, named):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert named in error
    assert len(error.splitlines()) <= 3
    assert not os.listdir()


def test_a_failed_job_exits_1_with_a_traceback_only_on_request(tmp_path):
    write_files(tmp_path, {"in/page.jpg": b"<!DOCTYPE html><html>"})
    command = ["build", "image-patches", tmp_path / "in", "-o", tmp_path / "out"]
    error = cli(*command, code=1).stderr
    assert "page.jpg: " in error
    assert "Traceback" not in error
    assert "while running" not in error
    assert "Traceback" in cli(*command, "--verbose", code=1).stderr
    assert "page.jpg" in cli_json(*command, code=1)["error"]


def test_demo_runs_every_job_and_spares_other_folders(demo_run, tmp_path):
    folder, printed = demo_run
    for name in JOBS:
        summary = printed.split(f"$ shardmill build {name} ")[1].split("\n\n")[0]
        assert f" {len(shardmill.load(folder / name)):,} examples in" in summary
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in cli("demo", tmp_path, code=2).stderr


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [*SHARDMILL, "build", "random-chunks", "-o", tmp_path, "--num-chunks", "9"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert "━" in shown.decode()


LONG = ["build", "random-chunks", "--num-chunks", "200000", "--workers", "2", "-o"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    cli(*LONG, out)
    return (out / "manifest.json").read_bytes()  # it holds the shards' checksums


@contextmanager
def midway(out):
    """A build with some finished tasks. Its workers are paused, so it cannot end by itself."""
    command = [*SHARDMILL, *LONG, out]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as build:
        try:
            while len(list(out.glob(".shardmill/work/tasks/*.json"))) < 4:
                assert build.poll() is None
                time.sleep(0.002)
            workers = build.children()
            assert len(workers) == 2
            for worker in workers:
                worker.suspend()
            yield build, workers
            _, alive = psutil.wait_procs(workers, timeout=5)
            assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(build.pid, signal.SIGKILL)


@linux
@pytest.mark.parametrize("harm", ["ctrl-c", "worker killed", "launcher killed"])
def test_a_disturbed_build_ends_quietly_and_resumes(tmp_path, undisturbed, harm):
    with midway(tmp_path) as (build, workers):
        assert not any(process.net_connections("inet") for process in (build, *workers))
        if harm == "ctrl-c":
            assert "another build is writing" in cli(*LONG, tmp_path, code=1).stderr
            os.killpg(build.pid, signal.SIGINT)
        elif harm == "worker killed":
            workers[0].kill()
        else:
            for worker in workers:
                worker.resume()
            build.kill()
        _, error = build.communicate(timeout=60)
    assert "Traceback" not in error
    assert build.returncode == {"ctrl-c": 130, "worker killed": 1, "launcher killed": -9}[harm]
    assert "run the same command to resume" in error or harm == "launcher killed"
    assert cli_json(*LONG, tmp_path)["units"]["resumed"] >= 4
    assert published(tmp_path)["manifest.json"] == undisturbed
