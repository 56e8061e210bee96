"""`beam_jobs.build`: what `shardmill build` does, as one Python call."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import shardmill
from beam_jobs.cli import launch
from beam_jobs.cli.job import JOBS, Job
from beam_jobs.cli.job_file import checked_job, find_job, is_job_file
from beam_jobs.cli.options import Parser, settings_of, unknown
from shardmill.errors import UsageError
from transforms.engine.dataset import BuildDataset
from transforms.engine.write import WriteShards
from transforms.inputs.listing import Inputs
from transforms.read.reader import Reader
from transforms.step import Step


def build(
    job: str | os.PathLike[str] | type[Job] | None = None,
    *inputs: Inputs,
    out: str | os.PathLike[str],
    read: Reader | None = None,
    steps: Sequence[Step] = (),
    workers: int | None = None,
    runner: str = "DirectRunner",
    beam_args: Sequence[str] = (),
    **settings: Any,
) -> shardmill.Dataset:
    """Builds a dataset, or resumes its build, and opens it.

    Progress goes to stderr. Each warning of the command line's summary becomes a `UserWarning`.

    Args:
        job: a stock job's name, `"my.py"`, `"my.py:Name"` or a `Job` class. Or give `read`.
        inputs: the job's INPUTs. Each is a path, glob or URL, a list of them, or a dict by split.
        out: the dataset's folder or URL.
        read: a reader, in place of a job.
        steps: the steps that follow `read`.
        workers: by default, one for each core, or two if a step uses a GPU.
        runner: as `--runner`.
        beam_args: Beam's options for that runner, as on the command line.
        **settings: the job's options, with `_` for `-`. With `read`, those of `WriteShards`.

    Returns:
        The only split, or else `train`. Without a `train`, the first split that has examples.

    Example:
        mels = beam_jobs.build("spectrograms", "speech/", out="mels/", n_mels=64)
        text = beam_jobs.build(read=T.ReadBytes("text/"), steps=[T.CutChunks(512)], out="chunks/")
    """
    out = os.fspath(out)
    if job is None and read is not None:
        _check_names(settings, [f.name for f in fields(WriteShards)], "WriteShards")
        transform = BuildDataset(read=read, steps=steps, write=WriteShards(out, **settings))
    elif isinstance(job, str | os.PathLike | type) and read is None and not steps:
        transform = _make_job(_job_class(job), inputs, out, settings).build()
    else:
        raise UsageError("build takes either a job and its inputs, or read= and steps=")

    parser = Parser("build", None, "")
    parser.add_run_options()
    flags = [f"--runner={runner}", *([] if workers is None else [f"--workers={workers}"])]
    options = parser.parse([*flags, *beam_args])
    if options.dry_run or not options.wait:
        raise UsageError("build returns the dataset; for --dry-run and --no-wait, use runners.run")
    facts = launch.finish(transform, options, out)
    if facts["status"] == "submitted":
        raise UsageError(f"the job was submitted but not awaited. See: shardmill status {out}")
    for message in _warnings(facts):
        warnings.warn(message, stacklevel=2)
    splits = facts["splits"]
    split = min(splits, key=lambda name: (name != "train", not splits[name]["examples"]))
    return shardmill.load(out, split)


def _job_class(job: str | os.PathLike[str] | type[Job]) -> type[Job]:
    if isinstance(job, type):
        if not issubclass(job, Job):
            raise UsageError(f"{job.__name__} is not a subclass of beam_jobs.Job")
        return checked_job(job)
    if is_job_file(name := os.fspath(job)):
        return find_job(name)
    if (name := name.replace("_", "-")) not in JOBS:
        raise UsageError(f"{unknown('job', name, JOBS)}\nThe jobs are {', '.join(JOBS)}.")
    return find_job(name)


def _make_job(job: type[Job], inputs: Sequence[Any], out: str, given: Mapping[str, Any]) -> Job:
    aliases = {old[2:].replace("-", "_"): new[2:].replace("-", "_") for old, new in job.aliases}
    settings = {aliases.get(name, name): value for name, value in given.items()}
    _check_names(settings, [f.name for f in fields(job)], job.__name__)
    for setting in settings_of(job):
        if setting.name in settings:
            settings[setting.name] = _parsed(setting.name, settings[setting.name], setting.metadata)
    if job.takes_inputs:
        settings["inputs"] = list(_input_arguments([*inputs, settings.get("inputs", ())]))
    elif inputs:
        raise UsageError(f"{job.__name__} takes no inputs")
    return job(out=out, **settings)


def _check_names(settings: Mapping[str, Any], known: Sequence[str], owner: str) -> None:
    for name in settings:
        if name not in known:
            raise UsageError(f"{owner}: {unknown('option', name, known)}")


def _parsed(name: str, value: Any, about: Mapping[str, Any]) -> Any:
    """Text means what it does on the command line, so "32x64" is a size. Other values are kept."""
    if about["repeats"]:
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(_parsed(name, each, {**about, "repeats": False}) for each in values)
    if value is True and about["bare"]:
        return about["bare"]
    if not isinstance(value, str | os.PathLike):
        return value
    if about["bare"] is True:
        raise UsageError(f"{name} is True or False, not {value!r}")
    if about["choices"] and value not in about["choices"]:
        raise UsageError(f"{name} is one of {', '.join(about['choices'])}; not {value!r}")
    try:
        return about["parse"](os.fspath(value))
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from error


def _input_arguments(inputs: Any) -> Iterator[Any]:
    """Flattens lists, and turns a dict by split into the command line's SPLIT=INPUT."""
    if isinstance(inputs, str | os.PathLike):
        yield inputs
    elif isinstance(inputs, Mapping):
        for split, locations in inputs.items():
            yield from (f"{split}={location}" for location in _input_arguments(locations))
    else:
        for each in inputs:
            yield from _input_arguments(each)


def _warnings(facts: Mapping[str, Any]) -> Iterator[str]:
    for what, count in facts["warnings"].items():
        yield f"{count:,} {what}"
    for split, reason in facts["empty"].items():
        yield f"the split {split} is empty: {reason}"
    if bad := facts["bad"]:
        first = f"{bad[0]['source']!r}: {bad[0]['reason']}"
        yield f"bad inputs were left out: {len(bad):,}. The first is {first}"
