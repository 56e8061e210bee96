"""Pipelines that run on this machine."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from beam_jobs.runners.base import BuildPipeline
from beam_jobs.runners.local.fresh_process import FreshProcessRunner
from beam_jobs.runners.local.runner import LocalRunner
from shardmill.errors import UsageError
from shardmill.storage import is_local
from shardmill.storage.buckets import in_bucket
from transforms.engine.write import launches
from transforms.steps.model import cuda

# These start threads that do not survive a fork.
FORK_UNSAFE = ("tensorflow", "torch", "jax")
# Each holds a copy of the model on the GPU. With two, one decodes while the other's model runs.
_GPU_WORKERS = 2
_USES_PROCESSES = {"multi_processing": True, "multi_threading": False}


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process's affinity and its container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no quota is "max" in cgroup v2, and -1 in v1
            quota, period = (int(n) for name in files for n in (cgroup / name).read_text().split())
            if quota > 0:
                return min(cores, -(-quota // period))
    return cores


class CachedOptions(PipelineOptions):
    """Keeps its views. Beam makes an argument parser for each, which costs a build 0.1 s."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


class LocalPipeline(BuildPipeline):
    """A pipeline on this machine. The arguments are those of `runners.local_pipeline`."""

    def __init__(
        self, options: PipelineOptions, workers: int | None, processes: bool | None = None
    ) -> None:
        given = options.get_all_options(drop_default=True, retain_unknown_options=True)
        # Beam's default is 1, so only the flags tell whether a 1 was asked for.
        has_flag = any(flag.startswith("--direct_num_workers") for flag in options._flags or ())
        count = given.pop("direct_num_workers", 1 if has_flag else None)
        mode = given.pop("direct_running_mode", None)
        if count is not None or mode:  # Beam must not start workers of its own
            options = CachedOptions([], **given)
        if count is not None:
            if count < 0:
                raise UsageError(f"--direct_num_workers is 1 or more, or 0 for all; not {count}")
            if workers not in (None, count):
                raise UsageError("--workers and --direct_num_workers mean the same: give one")
            workers = count
        if processes is None:
            processes = _USES_PROCESSES.get(mode)
        self._workers, self._processes = usable_cores() if workers == 0 else workers, processes
        super().__init__(LocalRunner(self._workers or usable_cores()), options)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Chooses between threads and processes, and returns once the pipeline has ended."""
        uses_gpu, cores = self.uses_gpu(), usable_cores()
        workers = self._workers or (min(cores, _GPU_WORKERS) if uses_gpu else cores)
        if not (self._can_fork() if self._processes is None else self._processes):
            self.runner = LocalRunner(workers, fork=False)
        elif any(name in sys.modules for name in FORK_UNSAFE) or cuda.is_initialized():
            self.runner = FreshProcessRunner(workers, only_builds=self.has_only_builds())
        else:
            self.runner = LocalRunner(workers, fork=True, always_fork=uses_gpu)
        return super().run(*args, **kwargs)

    def check_locations(self, locations: Mapping[str, str]) -> None:
        super().check_locations(locations)
        if any(location.startswith("memory://") for location in locations):
            if self._processes:
                raise UsageError("worker processes cannot share memory://; use threads")
            self._processes = False

    def _can_fork(self) -> bool:
        """Elsewhere, system libraries may crash in a forked child. So may other stores' clients."""
        outs = [launch.context.out.url for launch in launches(self)]
        return sys.platform == "linux" and all(is_local(url) or in_bucket(url) for url in outs)
