"""Chooses the pipeline class for `--runner`. Each runner's libraries load only if it is chosen."""

import argparse
from collections.abc import Mapping

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_jobs.runners.base import BuildPipeline
from beam_jobs.runners.local.pipeline import CachedOptions, LocalPipeline
from beam_jobs.runners.unused_options import refuse_unused
from shardmill.errors import UsageError


def choose(options: argparse.Namespace, locations: Mapping[str, str]) -> BuildPipeline:
    """Makes the pipeline for a command line.

    Args:
        options: parsed by a `Parser` that has the run options.
        locations: as in `BuildPipeline.check_locations`, if the pipeline is to hold just one build.
            Empty for a user's own pipeline, whose transforms may use any of Beam's options.
    """
    name = options.runner.lower().rpartition(".")[2].removesuffix("runner")
    if locations:
        refuse_unused(options.beam, name)
    if name == "dataflow":
        from beam_jobs.runners.dataflow.pipeline import DataflowPipeline

        return DataflowPipeline(options.beam, options.workers, locations, wait=options.wait)
    if not options.wait:
        raise UsageError("--no-wait needs --runner DataflowRunner")
    if name == "direct":
        return LocalPipeline(CachedOptions(options.beam), options.workers)
    if options.workers:
        raise UsageError(f"--workers does not go with {options.runner}; its cluster decides that")
    if name == "dask":
        from beam_jobs.runners.dask.pipeline import DaskPipeline

        return DaskPipeline(options.beam)
    try:
        runner = beam.runners.create_runner(options.runner)
    except (ValueError, ImportError) as error:
        raise UsageError(f"--runner {options.runner}: {error}") from error
    return BuildPipeline(runner, PipelineOptions([f"--runner={options.runner}", *options.beam]))
