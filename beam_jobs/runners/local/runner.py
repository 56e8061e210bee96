"""Beam's FnApiRunner on every core. It builds on Beam's private names.

Beam's own parallel modes talk gRPC on all interfaces, import Beam again in each process, assign
the work only once, and hang when a worker dies. Here each stage's input is cut into bundles, which
workers forked for that stage take one by one and run in Beam's in-memory harness.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

from apache_beam.metrics import monitoring_infos
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.worker.statesampler import StateSampler

from beam_jobs.runners.local.pool import run_tasks
from transforms.watchdog.guard import ANNOTATION

_MAX_BLOCKS = 4096
_HEAVY = 64 << 10  # bytes of input
_PARDO = common_urns.primitives.PAR_DO.urn

Bundle = dict[str, list[bytes]]  # encoded elements, by the transform that reads them


class LocalRunner(fn_runner.FnApiRunner):
    """Runs each stage on a pool of workers.

    Args:
        workers: the size of the pool.
        fork: whether they are processes, and not threads.
        always_fork: whether even a small stage runs in a worker. Then no user code can start
            threads in this process, which would make the next fork unsafe.
    """

    def __init__(self, workers: int, *, fork: bool = False, always_fork: bool = False) -> None:
        super().__init__()
        self.workers, self.fork, self.always_fork = workers, fork, always_fork

    def run_stages(self, stage_context: Any, stages: Any) -> Any:
        self._num_workers = self.workers
        with _without_state_sampling():
            return super().run_stages(stage_context, stages)

    def _get_bundle_manager(self, stage: Any) -> Any:
        needs_pool = self.workers > 1 or self.always_fork or _reads(stage)
        if stage.stage.is_stateful() or not needs_pool:
            return super()._get_bundle_manager(stage)
        return _PooledBundles(stage, self.fork, self.always_fork)


@contextmanager
def _without_state_sampling() -> Iterator[None]:
    """Turns off the thread with which Beam times each step.

    A bundle ends only once that thread wakes, which leaves a worker idle for a tenth of its time.
    """
    sample = getattr(StateSampler, "run", None)  # only a compiled Beam has the thread
    StateSampler.run = lambda _: None
    try:
        yield
    finally:
        StateSampler.run = sample


def _reads(stage: Any) -> bool:
    """Such a stage never runs in the launcher's own thread, which has to outlive a decoder."""
    return any(ANNOTATION in step.annotations for step in stage.stage.transforms)


class _PooledBundles:
    def __init__(self, stage: Any, fork: bool, always_fork: bool) -> None:
        self._stage, self._fork, self._always_fork = stage, fork, always_fork

    def process_bundle(
        self, inputs: Any, outputs: Any, timers: Any, timer_outputs: Any, dry_run: bool = False
    ) -> tuple[Any, list[Any]]:
        stage = self._stage
        if has_code := any(step.spec.urn == _PARDO for step in stage.stage.transforms):
            bundles = _bundles(inputs, stage.num_workers)
        else:  # a stage that only moves elements is not worth a fork
            bundles = [inputs]
        handlers = stage.worker_handlers
        tokens = fn_runner.FnApiRunner.get_cache_token_generator(static=False)

        def run(handler: Any, bundle: Bundle) -> tuple[bytes, Any]:
            view = _WorkerView(stage, handler)
            manager = fn_runner.BundleManager(view, cache_token_generator=tokens)
            response, _ = manager.process_bundle(bundle, outputs, timers, timer_outputs, dry_run)
            return response.SerializeToString(), view.buffers

        @contextmanager
        def worker(number: int) -> Iterator[Callable[[int], tuple[bytes, Any]]]:
            yield lambda task: run(handlers[number], bundles[task])
            if self._fork:
                # Tears down this stage's DoFns. Those of other stages belong to the parent.
                cached = handlers[number].bundle_processor_cache.cached_bundle_processors
                for processor in cached[stage.process_bundle_descriptor.id]:
                    processor.shutdown()

        # Python keeps memory that it has once used, and every later worker would inherit it.
        is_heavy = self._fork and has_code and sum(map(len, chain(*bundles[0].values()))) > _HEAVY
        if len(bundles) == 1 and not (
            is_heavy or _reads(stage) or (self._always_fork and has_code)
        ):
            results = [run(handlers[0], bundles[0])]
        else:
            results = run_tasks(worker, len(bundles), stage.num_workers, fork=self._fork)

        merged = beam_fn_api_pb2.InstructionResponse()
        for response, buffers in results:
            merged.MergeFromString(response)
            for destination, blocks in buffers.items():
                for block in blocks:
                    stage.get_buffer(*destination).append(block)
        metrics = list(monitoring_infos.consolidate(merged.process_bundle.monitoring_infos))
        merged.process_bundle.ClearField("monitoring_infos")
        merged.process_bundle.monitoring_infos.extend(metrics)
        return merged, []


class _WorkerView:
    """A stage as one worker sees it: with its own harness, and with outputs that it keeps."""

    def __init__(self, stage: Any, handler: Any) -> None:
        self._stage = stage
        self.worker_handlers = [handler]
        self.buffers: defaultdict[tuple[bytes, str], list[bytes]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)

    def get_buffer(self, buffer_id: bytes, transform_id: str) -> list[bytes]:
        return self.buffers[buffer_id, transform_id]


def _bundles(inputs: Mapping[str, Any], workers: int) -> list[Bundle]:
    """Groups Beam's blocks of elements into bundles, in order if there are up to `_MAX_BLOCKS`.

    The first bundles hold one block, so that a limit on examples is reached with little waste. So
    do the last, so that all workers finish together.
    """
    blocks = [
        (name, block)
        for name, buffer in inputs.items()
        for block in (buffer.partition(_MAX_BLOCKS) if buffer else ())
        if any(block)
    ]
    bundles: list[Bundle] = []
    total = len(blocks)
    while blocks or not bundles:
        size = min(len(blocks), total - len(blocks)) // (16 * workers) + 1
        bundles.append({name: [] for name in inputs})
        for name, block in blocks[:size]:
            bundles[-1][name] += block
        del blocks[:size]
    return bundles
