"""Running one build to its end, as the command line does."""

import argparse
import json
import sys
import time
from typing import Any

from beam_jobs.cli import changes, dataset_facts, progress, summary
from beam_jobs.runners.choice import choose
from transforms.engine.dataset import BuildDataset
from transforms.engine.write import launches


def run(build: BuildDataset, options: argparse.Namespace, out: str) -> dict[str, Any]:
    """Builds, prints the summary and returns its facts. `out` is OUT as the user spelt it."""
    facts = finish(build, options, out)
    print(json.dumps(facts, indent=2) if options.json else summary.of_build(facts))
    return facts


def finish(build: BuildDataset, options: argparse.Namespace, out: str) -> dict[str, Any]:
    """As `run`, but prints only progress."""
    started = time.monotonic()
    pipeline = choose(options, build.locations())
    if options.dry_run:
        from beam_jobs.cli import dry_run

        return dry_run.facts(build, out)
    pipeline | build
    if not launches(pipeline):
        return {"status": "up to date", **dataset_facts.overview(out)}
    (launch,) = launches(pipeline)
    if launch.update:
        print(changes.of_update(launch.update), file=sys.stderr, flush=True)
    with progress.shown(launch, pipeline.watcher(launch)):
        pipeline.run()
    more: dict[str, Any] = {}
    if job := pipeline.job():
        more["job"] = job
    if launch.update:
        more["update"] = launch.update
    if not options.wait or more.get("job", {}).get("detached"):
        return {"status": "submitted", "out": out, **more}
    return {
        "status": "built",
        **dataset_facts.overview(out),
        "seconds": round(time.monotonic() - started, 2),
        "units": {"total": len(launch.weights), "resumed": launch.resumed},
        **more,
    }
