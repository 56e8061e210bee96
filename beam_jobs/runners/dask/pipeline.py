"""Pipelines that run on a Dask cluster.

Stages run one after another, and what crosses a GroupByKey comes back to the launcher, as in a
local run. Left on the workers it would die with one, and Dask would redo finished stages, even
after the commit has cleared away their work files.
"""

import pickle
import queue
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import fields
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from beam_jobs.runners.base import BuildPipeline
from beam_jobs.runners.local.pool import WorkerTraceback
from beam_jobs.runners.own_modules import pickled_by_value
from shardmill.errors import BuildError, UsageError, install_hint
from transforms.watchdog.monitor import RESUME, interrupt_message

try:
    import cloudpickle
    from distributed import Client, Future, KilledWorker
except ImportError as error:
    raise UsageError(f"--runner DaskRunner needs Dask. {install_hint('dask')}") from error

from apache_beam.runners.dask.dask_runner import DaskOptions

from beam_jobs.runners.dask import probes
from beam_jobs.runners.dask.cluster import Cluster
from beam_jobs.runners.dask.stages import Shuffled, Stage, cut_stages
from beam_jobs.runners.dask.tasks import Failed, Program, run_bundle

_MAX_BUNDLES = 2048  # of a stage, unless the cluster could use more
_MEMORY = "If memory ran out, give each worker more."
_REPORT_SECONDS = 10  # for Dask to restart a dead worker, which then sends the report


class DaskPipeline(BuildPipeline):
    """A pipeline on a Dask cluster. `arguments` are Beam's options, with its `--dask_*` ones."""

    def __init__(self, arguments: Sequence[str]) -> None:
        options = PipelineOptions(list(arguments))
        dask = options.view_as(DaskOptions)
        if dask.npartitions or dask.partition_size not in (None, 1):
            raise UsageError(
                "leave out --dask_npartitions and --dask_partition_size: the plan cuts the work"
            )
        if dask.address and dask.scheduler_file:
            raise UsageError("--dask_client_address and --dask_scheduler_file exclude each other")
        if dask.timeout is not None and not (isinstance(dask.timeout, int) and dask.timeout > 0):
            raise UsageError("--dask_connection_timeout is a whole number of seconds, 1 or more")
        given = {field.name: getattr(dask, field.name) for field in fields(Cluster)}
        self._cluster = Cluster(**{name: value for name, value in given.items() if value})
        super().__init__(_Runner(self._cluster), options)

    def check_locations(self, locations: Mapping[str, str]) -> None:
        super().check_locations(locations)
        self._cluster.check(locations)
        self.runner.is_checked = True


class _Finished(PipelineResult):
    def wait_until_finish(self, duration: int | None = None) -> str:
        return str(self.state)


class _Runner(PipelineRunner):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.is_checked = False

    def is_fnapi_compatible(self) -> bool:
        return True  # or Beam rebuilds the graph from its portable form, where Create is gone

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        if stages := cut_stages(pipeline):
            code = dumps_all([(stage.label, stage.consumers) for stage in stages])
            if not self.is_checked:
                self._cluster.check({})
            with self._cluster.connected() as client:
                run = _Run(client, self._cluster.timeout)
                try:
                    run.run_stages(stages, code)
                except KeyboardInterrupt as stop:
                    with suppress(Exception):  # the scheduler may have gone
                        stop.args = (interrupt_message(run.unfinished()),)
                    raise
        return _Finished(PipelineState.DONE)


def dumps_all(values: list[tuple[str, Any]]) -> list[bytes]:
    """Pickles values for the workers. Each comes with the label of its stage, for the error."""
    pickles = []
    with pickled_by_value(cloudpickle):
        for label, value in values:
            try:
                pickles.append(cloudpickle.dumps(value))
            except Exception as error:
                raise UsageError(
                    f"the steps after {label} cannot be sent to Dask's workers: {error}. Make that "
                    "object inside the function that uses it, or install its module as a package "
                    "everywhere."
                ) from error
    return pickles


class _Run:
    def __init__(self, client: Client, timeout: int) -> None:
        self._client = client
        self._timeout = timeout
        self._name = f"shardmill-{uuid.uuid4().hex}"
        self._pending: dict[Future, int] = {}
        self._reports_checked_at = time.monotonic()

    def run_stages(self, stages: Sequence[Stage], code: Sequence[bytes]) -> None:
        shuffled: Shuffled = {}
        try:
            program = Program(self._name, code, probes.environment())
            self._client.register_plugin(program, self._name)
            for number, stage in enumerate(stages):
                self._submit(number, stage, shuffled.pop(stage.label, {}))
                for _, result in sorted(self._results(), key=lambda pair: pair[0]):
                    for label, groups in result.items():
                        for key, pairs in groups.items():
                            shuffled.setdefault(label, {}).setdefault(key, []).extend(pairs)
        finally:
            if self._client.status == "running":
                with suppress(Exception):  # a worker that is dying must not hide the outcome
                    self._client.cancel(list(self._pending))
                    self._client.unregister_worker_plugin(self._name)

    def unfinished(self) -> list[str]:
        """What the workers were doing when `run_stages` stopped them."""
        return [status for _, status in self._client.get_events(f"{self._name}-stopped")]

    def _submit(self, number: int, stage: Stage, groups: Mapping[bytes, list[bytes]]) -> None:
        grouped = stage.values is None
        elements = list(groups.values() if stage.values is None else stage.values)
        most = max(_MAX_BUNDLES, 8 * sum(self._client.nthreads().values()))
        size = -(-len(elements) // most) or 1
        slices = [elements[at : at + size] for at in range(0, len(elements), size)]
        bundles = (
            map(pickle.dumps, slices) if grouped else dumps_all([(stage.label, s) for s in slices])
        )
        # Dask's dashboard and its estimates of time go by the part before the hyphen.
        steps = [c.label.rpartition("/")[2] for c in stage.consumers if not isinstance(c, str)]
        prefix = f"{steps[0] if steps else 'Shuffle'}-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # all results go to one task
            for index, bundle in enumerate(bundles):
                future = self._client.submit(
                    run_bundle,
                    *(self._name, number, bundle, grouped),
                    key=(prefix, index),
                    priority=-index,  # in order, so that a limit on examples can skip the rest
                )
                self._pending[future] = index

    def _results(self) -> Iterator[tuple[int, Shuffled]]:
        """Results with their indexes, as they finish. The first failure is raised at once."""
        done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        for future in self._pending:
            future.add_done_callback(done.put)
        while self._pending:
            future, result = self._next(done)
            if isinstance(result, Failed):
                raise result.error() from WorkerTraceback(result.traceback)
            yield self._pending.pop(future), result
            future.release()

    def _crash_reports(self) -> list[dict[str, Any]]:
        """The watchdog's reports on dead workers, as sent by their replacements."""
        return [report for _, report in self._client.get_events(self._name)]

    def _check_crash_reports(self) -> None:
        """Stops the build on a hang, or on a second crash at one file."""
        if time.monotonic() - self._reports_checked_at > 1:
            self._reports_checked_at = time.monotonic()
            suspects: set[str] = set()
            for report in self._crash_reports():
                if report["is_hang"]:
                    raise BuildError(f"{report['message']}\n{RESUME}")
                if suspects.intersection(report["files"]):
                    raise BuildError(
                        f"on a second try too, {report['message']}\n{_MEMORY} {RESUME}"
                    )
                suspects.update(report["files"])

    def _next(self, done: queue.SimpleQueue[Future]) -> tuple[Future, Any]:
        had_workers_at = time.monotonic()
        try:
            while self._client.status == "running":
                self._check_crash_reports()
                with suppress(queue.Empty):
                    future = done.get(timeout=1)
                    return future, future.result()
                if self._client.nthreads():
                    had_workers_at = time.monotonic()
                elif time.monotonic() - had_workers_at > self._timeout:
                    raise BuildError(
                        f"the Dask cluster has had no worker for {self._timeout} s. {RESUME}"
                    )
            raise ConnectionError
        except KilledWorker as error:
            deadline = time.monotonic() + _REPORT_SECONDS
            while not (reports := self._crash_reports()) and time.monotonic() < deadline:
                time.sleep(0.2)
            last = f"\n{reports[-1]['message']}\n" if reports else " "
            raise BuildError(
                f"one task has killed {error.allowed_failures + 1} workers, the last at "
                f"{error.last_worker.address}.{last}{_MEMORY} {RESUME}"
            ) from error
        except (OSError, CancelledError) as error:
            raise BuildError(
                f"the Dask scheduler has gone, or dropped the work. {RESUME}"
            ) from error
