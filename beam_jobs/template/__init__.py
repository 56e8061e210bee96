"""The Dataflow Flex Template. `python -m beam_jobs.template` prints its metadata.

Google's launcher passes its own options and the user's parameters alike as `--name=value`. It
expects the job's graph at `--template_location` once the program has ended, and submits that.
"""

import argparse
import difflib
import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from beam_jobs.cli import main as cli
from beam_jobs.cli.beam_options import beam_options
from beam_jobs.cli.job import JOBS
from beam_jobs.cli.options import job_parser, unknown
from beam_jobs.cli.tuning import tune_process
from shardmill.errors import ShardmillError, UsageError

IMAGE_VARIABLE = "SHARDMILL_IMAGE"  # the image's own address, which deploy/Dockerfile sets
# Dataflow decides these, or they would leave it without a job.
_NOT_OFFERED = {"help", "json", "runner", "workers", "dry_run", "no_wait"}
# To Dataflow, `update` means replacing a running job, and `labels` are those of the job.
_RENAMED = {"update": "update_dataset", "labels": "class_labels"}
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def parameters_of(job: str) -> dict[str, argparse.Action]:
    """The options of `shardmill build JOB` that a launch may set, with _ for -."""
    found = {}
    for action in job_parser(job)._actions:
        flags = [flag for flag in action.option_strings if flag.startswith("--")]
        name = flags[0][2:].replace("-", "_") if flags else action.dest
        if name not in _NOT_OFFERED:
            found[_RENAMED.get(name, name)] = action
    return found


def metadata() -> dict[str, Any]:
    """The template's metadata. It serves every job, so a parameter's help names its jobs."""
    uses: dict[str, dict[str, argparse.Action]] = defaultdict(dict)
    for job in JOBS:
        for name, action in parameters_of(job).items():
            uses[name][job] = action
    job_parameter = {
        "name": "job",
        "label": "Job",
        "helpText": f"One of {', '.join(JOBS)}.",
        "regexes": [f"^({'|'.join(JOBS)})$"],
    }
    return {
        "name": "Shardmill",
        "description": "Turns a raw corpus into sharded TFRecord or Parquet.",
        "parameters": [job_parameter, *(_described(*use) for use in uses.items())],
    }


def _described(name: str, actions: dict[str, argparse.Action]) -> dict[str, Any]:
    jobs_by_help = defaultdict(list)
    for job, action in actions.items():
        jobs_by_help[_help(action)].append(job)
    described = {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": " ".join(
            f"{text}." if len(jobs) == len(JOBS) else f"For {', '.join(jobs)}: {text}."
            for text, jobs in jobs_by_help.items()
        ),
        "isOptional": name != "out",
    }
    # Dataflow checks these at once; any other mistake shows only after a launcher has started.
    if name == "out":
        described["regexes"] = ["^[a-z0-9]+://.+$"]
    elif all(action.choices for action in actions.values()):
        choices = dict.fromkeys(str(c) for action in actions.values() for c in action.choices or ())
        described["regexes"] = [f"^({'|'.join(choices)})$"]
    return described


def _help(action: argparse.Action) -> str:
    text = (action.help or action.dest).partition("; --no-")[0]
    if not action.option_strings or action.default == ():
        return f"{text}. Put spaces between several"
    if action.nargs == 0 or action.metavar == "":
        return f"{text} [true|false]"
    form = str(action.metavar or "")
    if form and not form.startswith("["):
        form = f"[{form}]"
    return f"{text} {form}".rstrip()


def build_command(arguments: Sequence[str], image: str | None) -> list[str]:
    """The arguments of `shardmill` for those of Google's launcher."""
    given = [_split(argument) for argument in arguments]
    given = [(name, value) for name, value in given if value != ""]  # a field that was left blank
    values = dict(given)
    job = (values.get("job") or "").replace("_", "-")
    if job not in JOBS:
        problem = unknown("job", job, JOBS) if job else "the parameter job is missing"
        raise UsageError(f"{problem}\nThe jobs are {', '.join(JOBS)}.")
    if not values.get("template_location"):
        raise UsageError("--template_location is missing. Outside a template, use shardmill build")
    if image and "sdk_container_image" not in values:
        given.append(("sdk_container_image", image))

    command, ours = ["build", job], parameters_of(job)
    for name, value in given:
        if name in ours:
            command += _option(name, value, ours[name])
        elif name != "job":
            command += _other_option(name, value, job)
    return command


def _split(argument: str) -> tuple[str, str | None]:
    if not argument.startswith("--"):
        raise UsageError(f"{argument!r} is not of the form --name=value")
    name, equals, value = argument[2:].partition("=")
    return name.replace("-", "_"), value if equals else None


def _option(name: str, value: str | None, action: argparse.Action) -> list[str]:
    name = action.dest if name in _RENAMED.values() else name
    if action.option_strings and action.default != ():
        return _as_flag(name, value, takes_value=action.nargs != 0)
    prefix = f"--{name}=" if action.option_strings else ""  # a launch gives each name only once
    try:
        return [prefix + word for word in shlex.split(value or "")]
    except ValueError as error:
        raise UsageError(f"{name}: {error}. Quote each name as a shell would need it") from error


def _other_option(name: str, value: str | None, job: str) -> list[str]:
    if name in _NOT_OFFERED - {"runner"}:
        raise UsageError(f"{name} does not go with a template; use shardmill build")
    if theirs := beam_options(dask=False).get("--" + name.replace("_", "-")):
        return _as_flag(name, value, takes_value=theirs.takes_value)
    if others := [other for other in JOBS if name in parameters_of(other)]:
        raise UsageError(f"{name} is not a parameter of {job}, but of {', '.join(others)}")
    if difflib.get_close_matches(name, parameters_of(job), cutoff=0.8):
        raise UsageError(unknown("parameter", name, parameters_of(job)))
    # The launcher may learn options before Beam does, and no user could take them out.
    print(f"warning: ignoring --{name}, which neither Shardmill nor Beam knows", file=sys.stderr)
    return []


def _as_flag(name: str, value: str | None, *, takes_value: bool) -> list[str]:
    if value is None:
        return [f"--{name}"]
    if takes_value:
        return [f"--{name}={value}"]
    if value.lower() not in _BOOLEANS:
        raise UsageError(f"{name}: {value!r} is not true or false")
    return [f"--{name}"] if _BOOLEANS[value.lower()] else []


def launch(arguments: Sequence[str]) -> int:
    """Plans the build and writes its graph. Returns the exit code."""
    tune_process()
    try:
        command = build_command(arguments, os.environ.get(IMAGE_VARIABLE))
    except ShardmillError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    code = cli.main(command)
    if code == 0:
        _ensure_a_graph(job_parser(command[1]).parse(command[2:]))
    return code


def _ensure_a_graph(options: argparse.Namespace) -> None:
    """An up-to-date dataset needs no job, but Dataflow fails a launch that gives it none."""
    import apache_beam as beam

    from beam_jobs.runners.choice import choose
    from shardmill.storage import Folder

    location = dict(map(_split, options.beam))["template_location"]
    folder, _, name = str(location).rpartition("/")
    if Folder(folder).size(name) is None:
        with choose(options, {}) as pipeline:
            pipeline | "UpToDate" >> beam.Create([None])
