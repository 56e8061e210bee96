"""A job's progress and its failure, in the words of a local build."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from beam_jobs.cli import progress
from shardmill.errors import BuildError
from transforms.engine import counters
from transforms.engine.dataflow_job import ENDED, DataflowJob, Service

_TRACEBACK = "Traceback (most recent call last):"
_LONGEST_PAUSE = 15.0
_LATE_MESSAGE_SECONDS = 50  # as long as Beam waits; by its account, 30 is usual


def follow(service: Service) -> str:
    """Shows progress until the job has ended, and returns how it did."""
    started, shown = time.monotonic(), None
    counts: Counter[str] = Counter()
    with progress.display() as show:
        while (state := service.state() or "unknown") not in ENDED:
            with suppress(BuildError):  # a job has no metrics at first
                counts = service.counts()
            if (now := stage(service.job, state, counts)) != shown:
                show(shown := now)
            time.sleep(min(0.5 + (time.monotonic() - started) / 20, _LONGEST_PAUSE))
    return state


def stage(job: DataflowJob, state: str, counts: Counter[str]) -> progress.State:
    if state != "running":
        return progress.State(state.capitalize(), 0, "")
    if planned := counts[counters.SHARDS_PLANNED]:
        written = min(counts[counters.SHARDS_WRITTEN], planned)
        return progress.State("Writing", written / planned, f"{written:,} of {planned:,} shards")
    if not counts:
        return progress.State("Starting", 0, "waiting for workers")
    fraction = min(counts[counters.TASKS_DONE] / job.units, 1) if job.units else 0
    return progress.State("Reading", fraction, f"{counts[counters.EXAMPLES_READ]:,} examples")


def facts(job: DataflowJob) -> dict[str, Any]:
    names = ("id", "name", "project", "region", "console", "template")
    return {name: value for name in names if (value := getattr(job, name))}


def failure(service: Service, state: str) -> BuildError:
    """The error for a job that ended otherwise than done. Its cause is the worker's traceback."""
    job = service.job
    remedy = f"Its logs: {job.console}\nFinished work is kept: run the build again to resume."
    if state != "failed":
        return BuildError(f"{job} was {state}.\n{remedy}")
    deadline = time.monotonic() + _LATE_MESSAGE_SECONDS  # messages can arrive after the state
    while not (errors := service.errors()) and time.monotonic() < deadline:
        time.sleep(2)
    error = BuildError(f"{job} failed: {reason(errors)}\n{remedy}")
    error.__cause__ = RuntimeError("\n".join(dict.fromkeys(errors)))
    return error


def reason(errors: Sequence[str]) -> str:
    """The last exception that a worker raised, or else all that the service said."""
    traced = [text for text in errors if _TRACEBACK in text]
    if not traced:
        return "\n".join(dict.fromkeys(errors)) or "Dataflow gave no reason"
    if "Root cause" in errors[-1] and _TRACEBACK not in errors[-1]:
        return errors[-1]  # workers were lost; the exceptions before that were overcome by retries
    # The service's closing message quotes the workers' among other matter.
    text = ([text for text in traced if not text.startswith("Workflow failed")] or traced)[-1]
    exception = re.sub(r"\A(\n([ \t].*)?(?=\n))*", "", text.rpartition(_TRACEBACK)[2]).strip()
    exception = re.sub(r" \[while running '.*", "", exception, flags=re.DOTALL)
    return re.sub(r"^(RuntimeError: )?shardmill\.errors\.\w+: ", "", exception)
