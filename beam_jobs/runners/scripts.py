"""The functions with which a script runs a Beam pipeline or a build of its own."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_jobs.cli import launch
from beam_jobs.cli.options import Parser
from beam_jobs.runners.choice import choose
from beam_jobs.runners.local.pipeline import CachedOptions, LocalPipeline
from shardmill.errors import UsageError
from transforms.engine.dataset import BuildDataset
from transforms.settings import check_at_least


def local_pipeline(
    workers: int | None = None,
    *,
    processes: bool | None = None,
    options: PipelineOptions | None = None,
) -> beam.Pipeline:
    """Makes a Beam pipeline that runs on this machine's cores, offline and without log noise.

    Args:
        workers: how many; by default, one for each core that this process may use.
        processes: True for processes, False for threads. By default, processes on Linux.
        options: Beam's options. `direct_num_workers` and `direct_running_mode` do the same as the
            two arguments above.

    Example:
        with runners.local_pipeline(4) as p:
            p | T.BuildDataset(read=T.ReadBytes("text/"), write=T.WriteShards("out/"))
    """
    check_at_least(1, workers=workers)
    return LocalPipeline(options or CachedOptions([]), workers, processes)


def pipeline(arguments: Sequence[str] | None = None) -> beam.Pipeline:
    """Makes a Beam pipeline for the runner that the command line names.

    Args:
        arguments: `--runner`, `--workers`, `--no-wait` and Beam's own options. By default they
            come from `sys.argv`.

    Example:
        with runners.pipeline(["--runner", "DaskRunner"]) as p:
            p | beam.Create(paths) | beam.Map(convert)
    """
    options = _parse(arguments)
    if options.dry_run:
        raise UsageError("--dry-run needs the whole build: hand it to runners.run")
    return choose(options, {})


def run(build: BuildDataset, arguments: Sequence[str] | None = None) -> dict[str, Any]:
    """Runs a build as `shardmill build` runs a job, with its progress and its summary.

    Args:
        build: the reader, the steps and the writer.
        arguments: as for `pipeline`, and also `--dry-run` and `--json`.

    Returns:
        What `--json` prints.

    Example:
        runners.run(T.BuildDataset(read=T.ReadBytes("text/"), write=T.WriteShards("out/")))
    """
    return launch.run(build, _parse(arguments), str(build.write.out))


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser("", "Builds a dataset.", "")
    parser.prog = sys.argv[0]
    parser.add_run_options()
    return parser.parse(sys.argv[1:] if arguments is None else arguments)
