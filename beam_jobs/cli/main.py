"""The `shardmill` command. Each command imports what it needs once its options are valid."""

import argparse
import json
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import shardmill
from beam_jobs.cli.job import JOBS, job_class
from beam_jobs.cli.job_file import is_job_file
from beam_jobs.cli.options import Parser, job_from, job_parser, unknown
from beam_jobs.cli.settings import positive
from beam_jobs.cli.tuning import import_beam_for_local_run, tune_process
from beam_jobs.report.words import escaped
from shardmill.errors import ShardmillError, UsageError

_HELP = """\
Turns raw corpora into sharded TFRecord or Parquet.

usage:
  shardmill build JOB [INPUT...] -o OUT   build a dataset, or resume an unfinished build
  shardmill build RECIPE.yaml [INPUT...]  the same, with the options in a file
  shardmill build FILE.py[:JOB] ...       the same, with a job of your own
  shardmill inspect OUT [--inputs]        show its schema, splits and counts
  shardmill inspect OUT --head N          show its first examples
  shardmill report OUT [-o FILE]          write a web page with its examples and statistics
  shardmill verify OUT                    check every shard and record
  shardmill status OUT                    show how far its Dataflow job has come
  shardmill cancel OUT                    stop its Dataflow job
  shardmill demo [DIR]                    make a small corpus and run every job on it

jobs:
{jobs}

Add --help to a command or a job for its options."""


def run(prefix: Sequence[str] = ()) -> NoReturn:
    """The entry point. It owns the process, so it may tune what a library must leave alone."""
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main([*prefix, *sys.argv[1:]])
    try:
        sys.stdout.flush()
    finally:
        os._exit(code)  # a normal exit spends 0.2 s on freeing Beam's modules


def run_as_module(job: str) -> NoReturn:
    """The entry point of `python -m beam_jobs.JOB`."""
    run(["build", job])


def main(arguments: Sequence[str]) -> int:
    """Runs a command and returns its exit code."""
    try:
        return _dispatch(list(arguments))
    except SystemExit as stop:  # from argparse, after --help
        return int(stop.code or 0)
    except BrokenPipeError:  # as in `shardmill inspect OUT --inputs | head`
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt as stop:
        message = "Stopped."
        if arguments[0] == "build":
            message += " Finished work is kept: run the same command to resume."
        print(f"\n{str(stop) or message}", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if "--verbose" in arguments:
            traceback.print_exc()
        message = str(error)
        if not isinstance(error, ShardmillError):
            message = "".join(traceback.format_exception_only(error))
            message += "" if "--verbose" in arguments else "Add --verbose for the traceback."
        print(f"error: {escaped(message)}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"status": "failed", "error": message}))
        return 2 if isinstance(error, UsageError) else 1


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] in ([], ["-h"], ["--help"], ["help"]):
        print(_help())
        return 0 if arguments else 2
    if arguments[0] == "--version":
        print(f"shardmill {shardmill.__version__}")
        return 0
    if arguments[0] in JOBS:
        raise UsageError(f"{arguments[0]} is a job. Run: shardmill build {shlex.join(arguments)}")
    if arguments[0] not in _COMMANDS:
        raise UsageError(f"{unknown('command', arguments[0], _COMMANDS)}\nSee: shardmill --help")
    return _COMMANDS[arguments[0]](arguments[1:])


def _help() -> str:
    return _HELP.format(jobs="\n".join(f"  {n:<18}{job_class(n).__doc__}" for n in JOBS))


def _build(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_help())
        return 0
    if arguments and arguments[0].lower().endswith((".yaml", ".yml")):
        from beam_jobs.cli.recipe import Recipe, encoding_in

        recipe = Recipe(arguments[0], encoding_in(arguments[1:]))
        options = recipe.parse(arguments[1:])
        with recipe.locating_errors():
            return _launch(recipe.job, options)
    if arguments and is_job_file(arguments[0]):
        return _launch(arguments[0], job_parser(arguments[0]).parse(arguments[1:]))
    name = arguments[0].replace("_", "-") if arguments else "-"
    if name not in JOBS:
        problem = "build needs a job first" if name[:1] == "-" else unknown("job", name, JOBS)
        if arguments and os.path.isfile(f"{arguments[0]}.py"):
            problem = f"there is no job {arguments[0]}. Did you mean {arguments[0]}.py?"
        raise UsageError(f"{problem}\nThe jobs are {', '.join(JOBS)}; or name a .yaml or .py file.")
    return _launch(name, job_parser(name).parse(arguments[1:]))


def _launch(name: str, options: argparse.Namespace) -> int:
    if options.runner == "DirectRunner" and name in JOBS:  # a user's job may use Beam's connectors
        import_beam_for_local_run()
    from beam_jobs.cli import launch

    launch.run(job_from(name, options).build(), options, options.out)
    return 0


def _inspect(arguments: list[str]) -> int:
    parser = Parser("inspect", "Shows a dataset's schema, splits and counts.", "OUT")
    parser.add_argument("out", metavar="OUT")
    parser.add_argument("--inputs", action="store_true", help="list each input's outcome instead")
    parser.add_argument("--head", type=positive, metavar="N", help="show the first N examples")
    parser.add_argument("--split", metavar="NAME", help="for --inputs and --head: this split")
    listing = parser.add_argument_group("options of --inputs")
    listing.add_argument("--csv", action="store_true", help="print the list as CSV")
    listing.add_argument("--outcome", metavar="NAME", help="only those that are, say, bad or used")
    options = parser.parse(arguments)
    for name in ("csv", "outcome"):
        if getattr(options, name) and not options.inputs:
            parser.error(f"--{name} needs --inputs")
    if options.split and not (options.inputs or options.head):
        parser.error("--split needs --inputs or --head")
    if options.head and options.inputs:
        parser.error("choose one of --head and --inputs")
    if options.csv and options.json:
        parser.error("choose one of --csv and --json")

    from beam_jobs.cli import dataset_facts, head, input_list, summary

    if options.head:
        examples = head.first_examples(options.out, options.split, options.head)
        print(json.dumps(head.as_json(examples)) if options.json else head.as_text(examples))
    elif options.inputs:
        form = "csv" if options.csv else "json" if options.json else "table"
        entries = shardmill.inputs(options.out, options.split, outcome=options.outcome)
        input_list.WRITERS[form](entries, sys.stdout)
    else:
        facts = {
            **dataset_facts.overview(options.out),
            "statistics": dataset_facts.statistics_of(options.out),
        }
        print(json.dumps(facts, indent=2) if options.json else summary.of_dataset(facts))
    return 0


def _report(arguments: list[str]) -> int:
    parser = Parser("report", "Writes one offline web page about a dataset.", "OUT")
    parser.add_argument("out", metavar="OUT")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME-report.html in the current folder"
    )
    options = parser.parse(arguments)

    from beam_jobs.report.page import write_report

    file = write_report(options.out, options.output)
    result = {"out": options.out, "report": file}
    print(json.dumps(result, indent=2) if options.json else f"Wrote {file}. Open it in a browser.")
    return 0


def _verify(arguments: list[str]) -> int:
    parser = Parser("verify", "Checks every shard and record against its checksum.", "OUT")
    parser.add_argument("out", metavar="OUT")
    options = parser.parse(arguments)

    from beam_jobs.cli import dataset_facts, summary

    result = dataset_facts.verification(options.out)
    print(json.dumps(result, indent=2) if options.json else summary.of_verification(result))
    return 0 if result["ok"] else 1


def _demo(arguments: list[str]) -> int:
    parser = Parser("demo", "Makes a small corpus and runs every job on it.", "[DIR]")
    parser.add_argument("dir", metavar="DIR", nargs="?", default="demo", help="default: demo")
    parser.add_workers()
    options = parser.parse(arguments)

    import_beam_for_local_run()
    from beam_jobs.demo import run as demo

    demo.run(options.dir, options.workers, as_json=options.json)
    return 0


def _on_dataflow(command: str, arguments: list[str]) -> int:
    from beam_jobs.runners.dataflow import commands

    code: int = getattr(commands, command)(arguments)
    return code


_COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "build": _build,
    "inspect": _inspect,
    "report": _report,
    "verify": _verify,
    "status": partial(_on_dataflow, "status"),
    "cancel": partial(_on_dataflow, "cancel"),
    "demo": _demo,
}
