"""Builds on a real Dask scheduler with two worker processes."""

import contextlib
import importlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import psutil
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.userstate import CombiningValueStateSpec

import transforms as T
from beam_jobs import runners
from beam_jobs.cli.job import JOBS
from beam_jobs.cli.main import main
from shardmill import BuildError, UsageError
from tests.dask_cluster import RECIPE, scheduler
from tests.servers import free_port
from tests.support import SHARDMILL, build_text, chunks, plain_chunks, published, write_files

pytestmark = pytest.mark.extras
dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")


def text_build(inputs, out, *steps, size=16, **write):
    steps = [T.CutChunks(size), *steps]
    return T.BuildDataset(read=T.ReadBytes(inputs), steps=steps, write=T.WriteShards(out, **write))


def until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def corpus(tmp_path):
    return write_files(tmp_path / "corpus", {f"{n}.txt": 200 for n in range(5)})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough for several units and several packing tasks, and what a local run makes of it."""
    folder = tmp_path_factory.mktemp("large")
    write_files(folder / "corpus", {f"{n}.txt": 12 << 20 for n in range(6)})
    build_text(folder / "corpus", folder / "out", size=4096, num_shards=8)
    yield folder / "corpus", published(folder / "out")
    shutil.rmtree(folder)


def test_every_job_gives_the_bytes_and_the_summary_of_a_local_run(
    dask_cluster, demo_run, tmp_path, capsys
):
    def timeless(summary):
        return re.sub(r" in [\d.]+ s", "", summary).strip()

    folder, demo = demo_run
    demo = demo.replace(str(folder), str(shutil.copytree(folder, tmp_path / "demo")))
    runs = re.findall(r"^\$ shardmill (.*)\n((?:.+\n)+)", demo, re.M)
    assert {command.split()[1] for command, _ in runs} == set(JOBS)
    for command, summary in runs:
        out = tmp_path / "demo" / command.split()[1]
        local = published(out)
        shutil.rmtree(out)
        dask_cluster.writers("commit")
        assert main([*shlex.split(command), *dask_cluster.options]) == 0
        printed = capsys.readouterr()
        assert published(out) == local, command
        assert timeless(printed.out) == timeless(summary)
        assert printed.err.startswith("Reading   0%")
        assert dask_cluster.writers("commit")


def test_both_stages_use_both_workers(dask_cluster, large, tmp_path):
    dask_cluster.wait_for_workers()
    dask_cluster.writers("read"), dask_cluster.writers("pack")
    runners.run(text_build(large[0], tmp_path, size=4096, num_shards=8), dask_cluster.options)
    assert len(dask_cluster.writers("read")) == len(dask_cluster.writers("pack")) == 2
    assert published(tmp_path) == large[1]


def test_batches_do_not_pile_up(dask_cluster, tmp_path):
    alive = []

    def tally(batch):
        alive.append(weakref.ref(batch.columns["chunk"]))
        with open(tmp_path / "alive", "a") as file:
            print(sum(chunk() is not None for chunk in alive), file=file)
        return batch

    class Repeat(T.Step):
        def apply(self, batch):
            return (batch.take(slice(None)) for _ in range(40))

    write_files(tmp_path, {"a.txt": 4 << 20})
    with runners.pipeline(dask_cluster.options) as p:
        batches = p | T.ReadBytes(tmp_path / "a.txt") | T.CutChunks(4096) | Repeat()
        batches | beam.Map(tally) | beam.Map(len)
    counts = list(map(int, (tmp_path / "alive").read_text().split()))
    assert len(counts) >= 15 and max(counts) <= 3


def test_a_cluster_without_the_package_is_named(dask_cluster, corpus, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "only_here.py").write_text("def differences(_): return []")
    probe = importlib.import_module("only_here").differences
    monkeypatch.setattr("beam_jobs.runners.dask.probes.differences", probe)
    dask_cluster.wait_for_workers()
    with pytest.raises(UsageError, match=r"(?s)1 more: .* not installed.*scheduler: .* not inst"):
        runners.run(text_build(corpus, tmp_path / "out"), dask_cluster.options)


def test_a_users_module_reaches_the_workers_and_so_does_an_edit(
    dask_cluster, corpus, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_step.py").write_text(
        "import own_mask\ndef flip(columns): return {'chunk': own_mask.apply(columns['chunk'])}"
    )
    for mask in (1, 255):
        (tmp_path / "own_mask.py").write_text(f"def apply(values): return values ^ {mask}")
        step = T.MapColumns(importlib.import_module("own_step").flip)
        runners.run(text_build(corpus, tmp_path / str(mask), step), dask_cluster.options)
        del sys.modules["own_step"], sys.modules["own_mask"]
        assert [data for *_, data in chunks(tmp_path / str(mask))] == [
            bytes(byte ^ mask for byte in data) for *_, data in plain_chunks(corpus)
        ]


def test_other_versions_and_unseen_paths_are_refused_in_one_message(
    dask_cluster, corpus, tmp_path, monkeypatch, capsys
):
    from beam_jobs.runners.dask import probes

    other = probes.environment() | {"numpy": "1.0", "shardmill": "source 0"}
    monkeypatch.setattr(probes, "environment", lambda: other)
    monkeypatch.chdir(tmp_path)
    here = "/proc/self/cwd"  # another folder in each process, as a laptop's disk would be
    command = ["build", "text-chunks", f"{here}/corpus", "-o", f"{here}/out"]
    assert main([*command, *dask_cluster.options]) == 2
    message = capsys.readouterr().err
    for part in (f"INPUT {here}/corpus", f"OUT {here}/out", "numpy is", "the scheduler: shardmill"):
        assert message.count(part) == 1, message
    assert os.listdir(tmp_path) == ["corpus"]


def test_a_workers_error_gives_exit_1_and_its_message(dask_cluster, tmp_path):
    write_files(tmp_path, {"in/torn.wav": b"RIFF"})
    done = dask_cluster.cli("build", "audio-chunks", tmp_path / "in", "-o", tmp_path / "o", code=1)
    assert "error: 1 of 1 inputs is bad" in done.stderr and "torn.wav" in done.stderr
    assert "Traceback" not in done.stderr and "while running" not in done.stderr


def test_a_bug_keeps_its_message_and_its_traceback(dask_cluster, corpus, tmp_path):
    class Odd(Exception):
        pass

    def fail(_):
        raise Odd("no such luck")

    with pytest.raises(RuntimeError, match="Odd: no such luck") as raised:
        runners.run(text_build(corpus, tmp_path / "o", T.MapColumns(fail)), dask_cluster.options)
    assert "in fail" in str(raised.value.__cause__)


def test_a_module_that_the_workers_lack_is_named_with_advice(dask_cluster, corpus, tmp_path):
    def load():
        import only_on_the_launcher

        return only_on_the_launcher.model

    build = text_build(corpus, tmp_path / "o", T.RunModel(load, "chunk"))
    with pytest.raises(BuildError, match=r"(?s)'only_on_the_launcher'.*at the top of your file"):
        runners.run(build, dask_cluster.options)


def test_a_step_that_cannot_be_pickled_is_named(dask_cluster, corpus, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_file.py").write_text("SOME = (n for n in [1])\ndef f(x): return SOME and x")
    step = T.MapColumns(importlib.import_module("own_file").f)
    with pytest.raises(UsageError, match=r"cannot be sent to Dask's workers.*generator"):
        runners.run(text_build(corpus, tmp_path / "o", step), dask_cluster.options)


def test_groups_combines_and_several_leaves_run(dask_cluster, tmp_path):
    with runners.pipeline(dask_cluster.options) as p:
        pairs = p | beam.Create(range(10)) | beam.Reshuffle() | beam.Map(lambda n: (n % 2, n))
        sums = (pairs, pairs) | beam.Flatten() | beam.CombinePerKey(sum)
        sums | beam.MapTuple(lambda key, total: (tmp_path / f"sum-{key}-{total}").touch())
        pairs | beam.Values() | beam.Map(lambda n: (tmp_path / str(n)).touch())
        assert_that(sums, equal_to([(0, 40), (1, 50)]))
    assert sorted(os.listdir(tmp_path)) == [*"0123456789", "sum-0-40", "sum-1-50"]


class Count(beam.DoFn):
    def process(self, _, count=beam.DoFn.StateParam(CombiningValueStateSpec("n", sum))):  # noqa: B008
        yield count.read()


@pytest.mark.parametrize(
    ("reason", "extend"),
    [
        ("side input", lambda x: x | "Odd" >> beam.Map(max, beam.pvalue.AsList(x))),
        ("tagged outputs", lambda x: list(x | "Odd" >> beam.Partition(lambda *_: 0, 2))),
        ("windows", lambda x: x | "Odd" >> beam.WindowInto(beam.window.FixedWindows(1))),
        ("state", lambda x: x | "Odd" >> beam.ParDo(Count())),
        ("a source", lambda x: x.pipeline | "Odd" >> beam.io.ReadFromText(__file__)),
    ],
)
def test_a_graph_that_dask_would_run_wrongly_is_refused(reason, extend):
    pipeline = runners.pipeline(["--runner=DaskRunner"])
    extend(pipeline | beam.Create([(1, 2)]))
    with pytest.raises(UsageError, match=f"Odd.* {reason}"):
        pipeline.run()


def test_ctrl_c_stops_the_workers_and_frees_out(dask_cluster, tmp_path):
    out = tmp_path / "out"
    endless = ["build", "random-chunks", "--num-chunks", "5000000", "-o", out]
    dask_cluster.writers("read")
    command = [*SHARDMILL, *endless, *dask_cluster.options]
    # A shell has its background jobs ignore Ctrl-C, and a handler is not inherited.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        signal.signal(signal.SIGINT, before)
        try:
            until(lambda: dask_cluster.writers("read") or launcher.poll() is not None)
            launcher.send_signal(signal.SIGINT)
            assert "Stopped. Finished work is kept" in launcher.communicate(timeout=100)[1]
        finally:
            launcher.kill()
    assert launcher.returncode == 130
    dask_cluster.writers("read")
    with dask_cluster.client() as client:
        until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
        )
        assert "shardmill" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))
    assert not dask_cluster.writers("read")
    assert not (out / "manifest.json").exists() and not (out / ".shardmill/lock").exists()
    shutil.rmtree(out)


@pytest.mark.parametrize("stage", ["read", "pack", "commit"])
def test_a_killed_worker_changes_no_byte(dask_cluster, large, tmp_path, stage):
    with dask_cluster.killing(stage):
        runners.run(text_build(large[0], tmp_path, size=4096, num_shards=8), dask_cluster.options)
    assert published(tmp_path) == large[1]
    assert main(["verify", str(tmp_path)]) == 0
    dask_cluster.wait_for_workers()


def test_without_an_address_a_cluster_comes_and_goes_on_loopback(corpus, tmp_path):
    (tmp_path / "script.py").write_text(  # with no guard for __main__
        "import transforms as T\nfrom beam_jobs import runners\n"
        "read, write = T.ReadBytes('corpus'), T.WriteShards('out')\n"
        "runners.run(T.BuildDataset(read=read, steps=[T.CutChunks(16)], write=write))"
    )
    command = [sys.executable, "script.py", "--runner=DaskRunner", "--json"]
    family, hosts = set(), set()
    with psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as launcher:
        while launcher.poll() is None:
            time.sleep(0.2)
            with contextlib.suppress(psutil.Error):
                family |= {launcher, *launcher.children(recursive=True)}
                for process in filter(psutil.Process.is_running, family):
                    hosts |= {link.laddr.ip for link in process.net_connections("tcp")}
        assert json.load(launcher.stdout)["status"] == "built"
    assert hosts == {"127.0.0.1"} and len(family) > 2
    until(lambda: not any(map(is_alive, family)))
    assert chunks(tmp_path / "out") == plain_chunks(corpus)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_missing_scheduler_or_worker_is_named(corpus, tmp_path):
    def run(address):
        options = [f"--dask_client_address={address}", "--dask_connection_timeout=2"]
        runners.run(text_build(corpus, tmp_path / "out"), ["--runner=DaskRunner", *options])

    with pytest.raises(BuildError, match="no Dask scheduler answered"):
        run(f"tcp://127.0.0.1:{free_port()}")
    with scheduler() as (address, _), pytest.raises(BuildError, match="got no worker"):
        run(address)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("lost", "message"), [("workers", "has had no worker"), ("scheduler", "scheduler has gone")]
)
def test_losing_the_cluster_midway_is_an_error_and_no_hang(tmp_path, lost, message):
    def forever(_):
        while True:
            (tmp_path / "begun").touch()
            time.sleep(0.02)
            yield

    def work(address):
        options = [f"--dask_client_address={address}", "--dask_connection_timeout=3"]
        with runners.pipeline(["--runner=DaskRunner", *options]) as p:
            p | beam.Create([0]) | beam.FlatMap(forever)

    anywhere = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        ThreadPoolExecutor(1) as pool,
        distributed.LocalCluster(n_workers=1, processes=False, **anywhere) as cluster,
    ):
        outcome = pool.submit(work, cluster.scheduler_address)
        until(lambda: (tmp_path / "begun").exists() or outcome.done())
        cluster.sync((cluster.workers[0] if lost == "workers" else cluster.scheduler).close)
        with pytest.raises(BuildError, match=message):
            outcome.result(100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runner=DaskRunner", "--dask_npartitions=4"], "the plan cuts the work"),
        (["--runner=DaskRunner", "--dask_connection_timeout=soon"], "number of seconds"),
        (["--runner=DaskRunner", "--dask_scheduler_file=/no/such.json"], "does not exist"),
        (["--runner=DaskRunner", "--dask_client_address=tcp://127.0.0.1:x"], "is no address"),
        (["--runner=DaskRunner", "--workers=2"], "its cluster decides"),
        (["--runner=DaskRunner", "-o", "memory://out"], "launcher's memory"),
        (["--runner=NoSuchRunner"], "--runner NoSuchRunner"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, capsys, options, message):
    assert main(["build", "random-chunks", "-o", str(tmp_path / "out"), *options]) == 2
    assert message in capsys.readouterr().err


def test_other_beam_runners_pass_through(corpus, tmp_path):
    name = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    options = ["--runner", name, "--job_name", "mine"]
    pipeline = runners.pipeline(options)
    assert type(pipeline.runner).__name__ == "FnApiRunner"
    assert pipeline.options.get_all_options()["job_name"] == "mine"
    runners.run(text_build(corpus, tmp_path / "out"), options)
    assert published(tmp_path / "out") == published(build_text(corpus, tmp_path / "local"))


def test_the_recipe_explains_itself_and_passes_shellcheck():
    done = subprocess.run([RECIPE, "workers"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("usage:")
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    subprocess.run(["shellcheck", RECIPE], check=True)
