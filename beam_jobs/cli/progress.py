"""Live progress, read from the work folder: Beam's metrics are closed while a pipeline runs."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from beam_jobs.runners.local.pool import NO_FORK
from shardmill.errors import StorageError
from transforms.engine.context import COMPARED, KEPT_TASKS, REWRITE_COUNT, REWRITTEN, TASKS
from transforms.engine.result import result_path
from transforms.engine.write import Launch

_BAR_SECONDS = 0.2
_LINE_SECONDS = 5.0


class State(NamedTuple):
    stage: str
    fraction: float
    detail: str


class Watcher:
    """Reads the first line of each task's result, once."""

    def __init__(self, launch: Launch) -> None:
        self._context = launch.context
        self._weights, self._waiting = launch.weights, dict(launch.weights)
        self._total = sum(self._waiting.values())
        self._examples = self._shards = 0
        self._has_compared = False  # it stays true while the commit removes the work files

    def look(self) -> State:
        """The stage that the build is in, and how far that has come."""
        out, run = self._context.out, self._context.run
        if total := int(run.read(REWRITE_COUNT) or 0):
            staged = sum("." not in name for name in (run / REWRITTEN).names())
            begun = self._shards = min(max(staged, self._shards), total)  # the commit moves them
            return State("Writing", max(begun - 0.5, 0) / total, f"shard {begun:,} of {total:,}")
        self._has_compared = self._has_compared or run.size(KEPT_TASKS) is not None
        if not self._has_compared and (compared := (run / COMPARED).names()):
            weight = sum(self._weights.get(task, 0) for task in compared)
            return State("Comparing", weight / self._total, "")
        names = (out / TASKS).names()
        done = list(self._waiting.keys() & {name.removesuffix(".json") for name in names})
        for task, examples in zip(done, out.map(self._examples_of, done), strict=True):
            self._examples += examples
            del self._waiting[task]
        fraction = 1 - sum(self._waiting.values()) / (self._total or 1)
        return State("Reading", fraction, f"{self._examples:,} examples")

    def _examples_of(self, task: str) -> int:
        line = self._context.out.read_range(result_path(task), 0, 20).partition(b"\n")[0]
        return int(line) if line.isdigit() else 0


@contextmanager
def shown(launch: Launch, watcher: Watcher | None) -> Iterator[None]:
    """A bar on a terminal, or else a plain line now and then, on stderr."""
    if launch.resumed:
        print(
            f"Resuming: {launch.resumed:,} of {len(launch.weights):,} tasks are done.",
            file=sys.stderr,
        )
    if watcher is None:
        yield
        return
    stop = threading.Event()
    seconds = _BAR_SECONDS if sys.stderr.isatty() else _LINE_SECONDS

    def follow(show: Callable[[State], None]) -> None:
        pause = seconds
        while not stop.wait(pause):
            started = time.monotonic()
            with NO_FORK, suppress(StorageError):  # the build reports its own faults
                if launch.context.run.names():  # or else it has been committed
                    show(watcher.look())
            pause = max(seconds, 20 * (time.monotonic() - started))

    with display() as show:
        show(watcher.look())
        thread = threading.Thread(target=follow, args=[show], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def display() -> AbstractContextManager[Callable[[State], None]]:
    return _bar() if sys.stderr.isatty() else _lines()


@contextmanager
def _lines() -> Iterator[Callable[[State], None]]:
    def show(state: State) -> None:
        line = f"{state.stage} {state.fraction:4.0%}  {state.detail}"
        print(line.rstrip(), file=sys.stderr, flush=True)

    yield show


@contextmanager
def _bar() -> Iterator[Callable[[State], None]]:
    from rich import console, progress

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.fields[detail]}",
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,  # Rich's own thread would not take the lock NO_FORK
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def show(state: State) -> None:
        if state.stage not in tasks:
            for task in tasks.values():
                bar.remove_task(task)
            tasks.clear()  # Reading comes again after Comparing
            tasks[state.stage] = bar.add_task(state.stage, total=1, detail="")
        bar.update(tasks[state.stage], completed=state.fraction, detail=state.detail, refresh=True)

    with bar:
        yield show
