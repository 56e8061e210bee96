"""Command-line parsers, made from the jobs' declared settings."""

import argparse
import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field, fields
from functools import partial
from typing import Any, NoReturn

from beam_jobs.cli.beam_options import beam_options
from beam_jobs.cli.job import Job
from beam_jobs.cli.job_file import find_job
from beam_jobs.cli.settings import positive
from shardmill.errors import UsageError

_NUMBER = re.compile(r"[\d.]*\d%?")


class Parser(argparse.ArgumentParser):
    """Takes - or _ in options, suggests what was meant, and raises `UsageError`."""

    def __init__(self, command: str, description: str | None, usage: str) -> None:
        super().__init__(
            f"shardmill {command}",
            f"%(prog)s {usage} [options]",
            description,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
        )
        self.aliases: dict[str, str] = {}
        self.switches: dict[str, Sequence[str]] = {}  # with the values that may follow each
        self.numbers: set[str] = set()  # the switches that a number may follow
        self.beam: list[str] | None = None  # Beam's options so far; None if it takes none
        self.add_argument("--json", action="store_true", help="print the result as JSON")
        self.add_argument("--verbose", action="store_true", help="show the traceback of an error")

    def add_workers(self) -> None:
        self.add_argument(
            "--workers",
            type=_with_message(positive),
            metavar="N",
            help="default: the cores that this process may use",
        )

    def add_run_options(self) -> None:
        """Adds the options that say where and how a build runs."""
        self.add_workers()
        self.add_argument(
            "--runner",
            default="DirectRunner",
            metavar="NAME",
            help="DirectRunner (default), DataflowRunner, DaskRunner or any other of Beam's. "
            "It takes those of Beam's options that apply to it, such as Dataflow's --project",
        )
        self.add_argument(
            "--dry-run",
            action="store_true",
            help="show the plan, try a sample of the inputs and estimate the rest; write nothing",
        )
        self.add_argument(
            "--no-wait",
            dest="wait",
            action="store_false",
            help="Dataflow: return once the job is submitted",
        )
        self.add_beam_options()

    def add_beam_options(self) -> None:
        """Accepts Beam's options, and collects them in `beam`. Ours win if a name is shared."""
        self.beam = []
        self.set_defaults(beam=self.beam)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parses options and positional arguments in any order."""
        waiting, plain = list(arguments), []
        while waiting and waiting[0] != "--":
            argument = waiting.pop(0)
            if argument[:2] != "--":
                plain.append(argument)
            elif option := self._plain(argument, waiting):
                plain.append(option)
        return self.parse_intermixed_args(plain + waiting)

    def _plain(self, argument: str, following: list[str]) -> str | None:
        """An option as argparse will understand it, or None for one of Beam's.

        It may take its value from `following`.
        """
        name, equals, value = argument.partition("=")
        name = name.replace("_", "-")
        name = self.aliases.get(name, name)
        if (negated := re.sub("^--no-?", "--", name)) != name and negated in self.switches:
            return f"{negated}=false"
        # Dataflow's labels are name=value pairs or JSON, and ours are class names.
        is_beams = name == "--labels" and re.search("[={]", value or "".join(following[:1]))
        if is_beams or name not in self._option_string_actions:
            self._pass_on(name, equals + value, following)
            return None
        if equals:
            return f"{name}={value}"
        if name in self.switches:  # left bare, it would swallow an INPUT that follows
            word = following[0] if following else ""
            is_number = name in self.numbers and _NUMBER.fullmatch(word)
            chosen = is_number or (following and word in self.switches[name])
            return f"{name}={following.pop(0) if chosen else 'true'}"
        if following and re.fullmatch(r"-\d[\d.:+-]*", following[0]):  # as in --transpose -3:3
            return f"{name}={following.pop(0)}"
        return name

    def _pass_on(self, name: str, value: str, following: list[str]) -> None:
        if name in ("--input", "--inputs") and "INPUT" in (self.usage or ""):
            self.error(f"there is no option {name}. Leave it out, as in: {self.prog} INPUT -o OUT")
        theirs = {} if self.beam is None else beam_options(dask=name.startswith("--dask"))
        if self.beam is None or name not in theirs:
            ours = self._option_string_actions
            is_close = difflib.get_close_matches(name, ours, cutoff=0.8)
            self.error(unknown("option", name, ours if is_close else [*ours, *theirs]))
        if theirs[name].takes_value and not value:
            if not following or following[0].startswith("--"):
                self.error(f"{name} needs a value")
            value = f"={following.pop(0)}"
        self.beam.append(theirs[name].spelling + value)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee: {self.prog} --help")


class _Repeat(argparse.Action):
    """Gathers an option's values in a tuple, which a frozen job can hold."""

    def __call__(self, parser: Any, namespace: Any, value: Any, name: Any = None) -> None:
        setattr(namespace, self.dest, (*getattr(namespace, self.dest), value))


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for an unknown command, job or option, with the closest known one."""
    cutoff = 0.7 if kind == "option" else 0.5  # all options begin alike
    close = difflib.get_close_matches(name, list(known), 1, cutoff)
    return f"there is no {kind} {name}" + (f". Did you mean {close[0]}?" if close else "")


def settings_of(job: type[Job]) -> list[Field[Any]]:
    """The job's fields that are also options."""
    return [setting for setting in fields(job) if setting.metadata]


def flag(setting: Field[Any]) -> str:
    return "--" + setting.name.replace("_", "-")


def shown_flag(setting: Field[Any]) -> str:
    """The flag as the reference page shows it."""
    return f"--[no]{flag(setting)[2:]}" if setting.default is True else flag(setting)


def shown_default(setting: Field[Any]) -> str:
    """The default as help shows it, or an empty string if there is none to show."""
    if setting.default is None or setting.default is False:
        return ""
    if setting.default is True:
        return "on"
    if isinstance(setting.default, tuple):
        return "x".join(map(str, setting.default))
    return str(setting.default)


def job_parser(name: str) -> Parser:
    """The parser of `shardmill build NAME`, for a stock job or a job's file."""
    job = find_job(name)
    usage = "INPUT... -o OUT" if job.takes_inputs else "-o OUT"
    parser = Parser(f"build {name}", job.__doc__, usage)
    parser.aliases.update(job.aliases)
    if job.takes_inputs:
        parser.add_argument(
            "inputs",
            nargs="*",
            metavar="INPUT",
            help="a file, folder, glob or zip; a gs://, s3:// or https:// URL; tfds://NAME/SPLIT "
            "or corpus:NAME. "
            "SPLIT=INPUT names its split (default: train)",
        )
    parser.add_argument("-o", "--out", "--output", required=True, help="the dataset's folder")
    parser.add_run_options()
    own, common = map(parser.add_argument_group, (f"options of {name}", "options of every job"))
    for setting in settings_of(job):
        group = common if setting.name in Job.__annotations__ else own
        meta, default = setting.metadata, shown_default(setting)
        help = meta["help"] + (f" (default: {default})" if default else "")
        how: dict[str, Any]
        if meta["bare"]:
            parser.switches[flag(setting)] = meta["choices"] or ()
            if isinstance(meta["bare"], float):
                parser.numbers.add(flag(setting))
            metavar = "" if meta["bare"] is True else f"[{meta['metavar']}]"
            how = {"type": _with_message(partial(_switch, setting)), "metavar": metavar}
        else:
            how = {
                "type": _with_message(meta["parse"]),
                "metavar": meta["metavar"],
                "choices": meta["choices"],
            }
        if meta["repeats"]:
            how["action"] = _Repeat
        if setting.default is True:
            help += f"; --no{flag(setting)[1:]} turns it off"
        group.add_argument(
            flag(setting), default=setting.default, help=help.replace("%", "%%"), **how
        )
    return parser


def job_from(name: str, options: argparse.Namespace) -> Job:
    """The job with the settings that `job_parser(name)` has parsed."""
    job = find_job(name)
    return job(**{f.name: getattr(options, f.name) for f in fields(job) if f.name in options})


def _switch(setting: Field[Any], text: str) -> Any:
    if text in (setting.metadata["choices"] or ()):
        return text
    if isinstance(setting.metadata["bare"], float) and text.lower() not in ("true", "false"):
        return setting.metadata["parse"](text)
    if text.lower() in ("true", "1", "yes"):
        return setting.metadata["bare"]
    if text.lower() in ("false", "0", "no"):
        return False if setting.metadata["bare"] is True else None
    raise ValueError(
        f"{text!r} is not {' or '.join(setting.metadata['choices'] or ['true', 'false'])}"
    )


def _with_message(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse shows the text of an ArgumentTypeError, but not of a ValueError."""

    def parsed(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parsed
