"""The local runner rests on Beam's internals, so it must pass for an ordinary runner."""

import os
import sys
import threading
import time
from contextlib import nullcontext

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.runners.worker import statesampler
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.userstate import CombiningValueStateSpec

import transforms as T
from beam_jobs import runners
from beam_jobs.runners.local.pipeline import usable_cores
from beam_jobs.runners.local.pool import run_tasks
from shardmill import BuildError, Rows
from tests.support import write_files
from transforms.watchdog import stopping


@pytest.fixture(params=["threads", "processes"])
def fork(request):
    if request.param == "processes" and sys.platform != "linux":
        pytest.skip("workers are forked only on Linux")
    return request.param == "processes"


def test_side_inputs_groups_tags_state_and_file_io(tmp_path, fork):
    class Number(beam.DoFn):
        def process(self, _, count=beam.DoFn.StateParam(CombiningValueStateSpec("n", sum))):  # noqa: B008
            count.add(1)
            yield count.read()

    write_files(tmp_path, {f"in{n}": b"%d\n%d\n" % (2 * n, 2 * n + 1) for n in range(10)})
    with runners.local_pipeline(2, processes=fork) as p:
        numbers = p | beam.io.ReadFromText(f"{tmp_path}/in*") | beam.Map(int)
        total = beam.pvalue.AsSingleton(numbers | beam.CombineGlobally(sum))
        even, odd = numbers | beam.Partition(lambda n, _: n % 2, 2)
        keyed = odd | beam.Map(lambda n, total: (n % 4, total + n), total)
        assert_that(keyed | beam.CombinePerKey(max), equal_to([(1, 207), (3, 209)]), "side")
        assert_that(keyed | beam.ParDo(Number()), equal_to([1, 2, 3, 4, 5] * 2), "state")
        even | beam.io.WriteToText(f"{tmp_path}/out")
    written = [int(n) for path in tmp_path.glob("out*") for n in path.read_text().split()]
    assert sorted(written) == list(range(0, 20, 2))


def test_two_workers_run_at_once_and_metrics_and_teardown_work(tmp_path, fork):
    class Meet(beam.DoFn):
        def setup(self):
            self.mark = tmp_path / os.urandom(8).hex()
            self.mark.touch()

        def process(self, _):
            deadline = time.monotonic() + 30
            while len(os.listdir(tmp_path)) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            Metrics.counter("test", "seen").inc()

        def teardown(self):
            self.mark.write_text(str(os.getpid()))

    pipeline = runners.local_pipeline(2, processes=fork)
    pipeline | beam.Create(range(40)) | beam.ParDo(Meet())
    (counter,) = pipeline.run().metrics().query(MetricsFilter().with_name("seen"))["counters"]
    assert counter.result == 40
    pids = [int(mark.read_text()) for mark in tmp_path.iterdir()]
    assert [pid != os.getpid() for pid in pids] == [fork, fork]


def test_a_bundle_has_no_sampling_thread_to_wait_for(fork):
    def is_sampled(_):
        own = statesampler.get_current_tracker()
        threads = [t for t in threading.enumerate() if getattr(t, "_target", None) == own.run]
        for thread in threads:
            thread.join(5)
        return any(thread.is_alive() for thread in threads)

    with runners.local_pipeline(2, processes=fork) as p:
        assert_that(p | beam.Create([1, 2]) | beam.Map(is_sampled), equal_to([False, False]))


def test_the_first_failure_stops_the_other_workers(tmp_path, fork):
    def run(task):
        (tmp_path / str(task)).touch()
        time.sleep(0.01)
        return 1 / task

    with pytest.raises(ZeroDivisionError) as raised:
        run_tasks(lambda _: nullcontext(run), 1000, 2, fork=fork)
    assert "1 / task" in str(raised.value.__cause__)
    assert len(os.listdir(tmp_path)) < 1000


def test_a_thread_can_be_stopped_while_it_starts_others():
    """Beam starts one for each bundle."""

    def run(task):
        if task:
            time.sleep(0.001)
            raise LookupError
        while True:
            stopping.check()
            (thread := threading.Thread(target=int)).start()
            thread.join()

    for _ in range(100):
        with pytest.raises(LookupError):
            run_tasks(lambda _: nullcontext(run), 2, 2, fork=False)


def test_a_failure_stops_a_reader_in_the_middle_of_its_file(tmp_path, fork):
    class Endless(T.ReadBytes):
        version = "1"

        def decode(self, file, piece):
            while piece.input.name == "a":
                (tmp_path / "started").touch()
                yield Rows.of("a", [0], data=[np.zeros(1, np.uint8)])
                time.sleep(0.01)
            while not (tmp_path / "started").exists():
                time.sleep(0.01)
            raise LookupError("no good")

    files = write_files(tmp_path / "in", {"a": 1, "b": 1})
    reader = Endless({"train": files / "a", "test": files / "b"})
    pipeline = runners.local_pipeline(2, processes=fork)
    pipeline | T.BuildDataset(read=reader, steps=[], write=T.WriteShards(tmp_path / "out"))
    with pytest.raises(BuildError, match="no good"):
        pipeline.run()
    (tmp_path / "started").unlink()
    time.sleep(0.1)
    assert not (tmp_path / "started").exists()


def test_a_worker_that_exits_is_an_error(fork):
    run = os._exit if fork else sys.exit
    with pytest.raises(BuildError if fork else RuntimeError, match=r"code \d|SystemExit"):
        run_tasks(lambda _: nullcontext(run), 4, 2, fork=fork)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": b"50000 100000\n"}, True),
        ({"cpu.max": b"max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": b"100000\n", "cpu/cpu.cfs_period_us": b"100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": b"-1\n", "cpu/cpu.cfs_period_us": b"100000\n"}, False),
    ],
)
def test_a_containers_quota_limits_the_workers(tmp_path, files, limited):
    unlimited = usable_cores(tmp_path)
    assert usable_cores(write_files(tmp_path, files)) == (1 if limited else unlimited)
