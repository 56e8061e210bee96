"""shardmill status and shardmill cancel. OUT's lock says which job they are about."""

import json
from contextlib import suppress
from typing import Any

from beam_jobs.cli import dataset_facts, summary
from beam_jobs.cli.options import Parser
from shardmill.errors import BuildError, UsageError
from shardmill.manifest import MANIFEST, PRIVATE
from shardmill.storage import Folder, absolute

Report = tuple[dict[str, Any], str]  # for --json, and as text


def status(arguments: list[str]) -> int:
    """Runs `shardmill status`, and returns its exit code."""
    parser = Parser("status", "Shows how far the Dataflow job that builds OUT has come.", "OUT")
    parser.add_argument("out", metavar="OUT")
    parser.add_argument("--wait", action="store_true", help="follow the job until it ends")
    options = parser.parse(arguments)
    facts, text = _of_job(options.out, wait=options.wait) or _of_folder(options.out)
    print(json.dumps(facts, indent=2) if options.json else text)
    return 0


def cancel(arguments: list[str]) -> int:
    """Runs `shardmill cancel`, and returns its exit code."""
    parser = Parser("cancel", "Stops the Dataflow job that builds OUT.", "OUT")
    parser.add_argument("out", metavar="OUT")
    options = parser.parse(arguments)

    from beam_jobs.runners.dataflow import monitor
    from transforms.engine import lock
    from transforms.engine.dataflow_job import ENDED, Service

    if not (job := lock.owning_job(Folder(absolute(options.out)))):
        raise UsageError(f"no Dataflow job is building {options.out}")
    service = Service(job)
    if not (state := service.state()):
        raise BuildError(f"{job} has not been submitted, so there is nothing to cancel")
    if state in ENDED:
        text = f"{job} has ended already: {state}."
    else:
        service.cancel()
        state = "cancelling"
        text = (
            f"Cancelling {job}. Finished work is kept: once it has stopped, the build can resume."
        )
    facts = {"status": state, "out": options.out, "job": monitor.facts(job)}
    print(json.dumps(facts, indent=2) if options.json else text)
    return 0


def _of_job(location: str, *, wait: bool) -> Report | None:
    """None if there is no job, or if it is done. One that failed is an error."""
    from beam_jobs.runners.dataflow import monitor
    from transforms.engine import lock
    from transforms.engine.dataflow_job import ENDED, Service

    if not (job := lock.owning_job(Folder(absolute(location)))):
        return None
    service = Service(job)
    state = service.state()
    if state and wait:
        try:
            state = monitor.follow(service)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"{job} goes on.") from None
    if state == "done":
        return None
    if state in ENDED:
        raise monitor.failure(service, state)
    facts = {"status": state or "not submitted", "out": location, "job": monitor.facts(job)}
    lines = [f"{job} is {facts['status']}."]
    if state == "running":
        with suppress(BuildError):  # a job has no metrics at first
            facts["counts"] = counts = service.counts()
            now = monitor.stage(job, state, counts)
            lines.append(f"{now.stage} {now.fraction:.0%}  {now.detail}")
    return facts, "\n".join([*lines, job.console])


def _of_folder(location: str) -> Report:
    from transforms.engine.context import WORK
    from transforms.engine.lock import LOCK

    out = Folder(absolute(location))
    if (out / WORK).names() or out.size(LOCK) is not None:
        raise BuildError(
            f"{location} holds an unfinished build, and no Dataflow job is at work on it. "
            "Unless it is running elsewhere, run the build again to resume."
        )
    if out.size(MANIFEST) is None:
        what = "no finished build" if PRIVATE in out.names() else "no build"
        raise UsageError(f"{location} holds {what}, and no Dataflow job is at work on it")
    facts = dataset_facts.overview(location)
    return {"status": "built", **facts}, f"Built {summary.of_dataset(facts)}"
