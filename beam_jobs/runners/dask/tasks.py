"""A pipeline as a Dask worker holds it. The scheduler imports this too, so Beam stays out."""

import asyncio
import json
import os
import pickle
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Reschedule, WorkerPlugin, get_worker

from beam_jobs.runners.dask.probes import differences
from shardmill.errors import BuildError
from transforms.watchdog import guard

_STOP_SECONDS = 20  # for the running bundles to reach their next element
_MISSING_MODULE = (
    "Install it on the workers. If it is a module of your own, import it at the top of your file "
    "instead of inside a function: it is then sent with the run."
)


class Failed(NamedTuple):
    """An error as data, since neither the scheduler nor the launcher may know its class."""

    pickled: bytes
    message: str
    traceback: str

    def error(self) -> Exception:
        with suppress(Exception):
            if isinstance(error := pickle.loads(self.pickled), Exception):
                return error
        return RuntimeError(self.message)


class Program(WorkerPlugin):
    """The pickled stages. As a plugin they are sent once, and reach workers that join later."""

    def __init__(self, run: str, stages: Sequence[bytes], environment: Mapping[str, str]) -> None:
        self._run = run
        self._stages = stages
        self._environment = environment
        self._idle: defaultdict[int, list[Any]] = defaultdict(list)  # set-up DoFns, by stage
        self._running: set[str] = set()
        self._is_stopped = False

    def setup(self, worker: Any) -> None:
        """A worker that replaces a dead one sends the watchdog's report on it to the launcher."""
        taken = Path(worker.local_directory, "crashes")
        with suppress(OSError, ValueError):
            for line in self._log_path(worker).rename(taken).read_text().splitlines():
                worker.log_event(self._run, json.loads(line))

    def _log_path(self, worker: Any) -> Path:
        return Path(worker.local_directory).with_name(f"{self._run}.crashes")

    def run(self, stage: int, bundle: bytes, grouped: bool) -> Any:
        worker = get_worker()
        key = worker.get_current_task()
        is_abandoned = False

        def check() -> None:
            nonlocal is_abandoned
            # The scheduler cancels the tasks of a launcher that was killed.
            task = worker.state.tasks.get(key)
            if is_abandoned := self._is_stopped or not task or task.state == "cancelled":
                raise BuildError("the run was stopped")

        table = guard.status_table()
        table.log_path = os.fsencode(self._log_path(worker))
        self._running.add(str(key))
        try:
            check()
            if found := differences(self._environment):
                raise BuildError(f"the worker {worker.address} differs: {'; '.join(found)}")
            fused = self._idle_or_new(stage)
            shuffled = fused.run(pickle.loads(bundle), grouped, check)
            self._idle[stage].append(fused)
            return shuffled
        except BaseException as error:  # a step's SystemExit must not end the worker
            if is_abandoned:
                raise Reschedule from None
            if isinstance(error, ModuleNotFoundError):
                error = BuildError(f"on {worker.address}: {error}\n{_MISSING_MODULE}")
            pickled = b""
            with suppress(Exception):
                pickled = pickle.dumps(error)
            trace = f"on {worker.address}\n{traceback.format_exc()}"
            return Failed(pickled, f"{type(error).__name__}: {error}", trace)
        finally:
            table.clear(threading.get_ident())
            self._running.discard(str(key))

    def _idle_or_new(self, stage: int) -> Any:
        from beam_jobs.runners.dask.stages import Fused

        with suppress(IndexError):
            return self._idle[stage].pop()
        return Fused(pickle.loads(self._stages[stage]))

    async def teardown(self, worker: Any) -> None:
        """The launcher frees OUT next, so nothing should be writing to it any more."""
        self._is_stopped = True
        for status in guard.status_table().active() if self._running else ():
            worker.log_event(f"{self._run}-stopped", str(status))
        deadline = time.monotonic() + _STOP_SECONDS
        while self._running and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for fused in [fused for idle in self._idle.values() for fused in idle]:
            await asyncio.to_thread(fused.close)


def run_bundle(program: str, stage: int, bundle: bytes, grouped: bool) -> Any:
    """What the bundle hands to GroupByKeys, or `Failed`."""
    plugin: Any = get_worker().plugins[program]
    return plugin.run(stage, bundle, grouped)
