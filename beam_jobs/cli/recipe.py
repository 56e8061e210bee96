"""Recipes: a build's options in a YAML file.

Each key becomes the flag of its name, so a recipe takes whatever the job's parser takes.
"""

import argparse
import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, permutations
from typing import NamedTuple

from yaml import MappingNode, Node, SequenceNode

from beam_jobs.cli.beam_options import beam_options
from beam_jobs.cli.job import JOBS
from beam_jobs.cli.job_file import find_job, is_job_file
from beam_jobs.cli.options import job_parser, unknown
from beam_jobs.cli.recipe_file import (
    RecipeError,
    error_at,
    is_null,
    items,
    pairs,
    read_nodes,
    text_of,
)
from shardmill.errors import UsageError

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_FLAGS_ONLY = ("--help", "--json", "--verbose")
# Either of a pair, on the command line, replaces the other in the recipe.
_EXCLUSIVE = [
    *permutations(["--overwrite", "--update", "--append"], 2),
    *permutations(["--num-shards", "--shard-size"]),
]


class _Setting(NamedTuple):
    key: Node
    action: argparse.Action
    arguments: list[str]


class Recipe:
    """A recipe file. Every line is checked at once, even one that a flag will override.

    Args:
        path: A local YAML file.
        encoding: The file's encoding, as `encoding_in` finds it on the command line.

    Example:
        >>> recipe = Recipe("baroque.yaml")
        >>> job = job_from(recipe.job, recipe.parse(["-o", "trial"]))
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self._path, self._encoding = path, encoding
        nodes = read_nodes(path, encoding)
        found = {name: (key, value) for name, key, value in pairs(nodes, fold=True)}
        self.job = self._job_in(found)
        self._parser = job_parser(self.job)
        if "--encoding" not in self._parser._option_string_actions:  # the recipe itself takes it
            self._parser.add_argument("--encoding", default=argparse.SUPPRESS)
        self._inputs: list[tuple[str, Node]] = []  # each as an INPUT argument
        self._settings: dict[str, _Setting] = {}  # by flag
        for name, (key, value) in found.items():
            if name == "inputs":
                self._add_inputs(key, value)
            elif name != "job":
                self._add_setting(f"--{name}", key, value)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """The recipe's options, overridden by the command line's `arguments`."""
        end = arguments.index("--") if "--" in arguments else len(arguments)
        flags = [argument for argument in arguments[:end] if self._override(argument)]
        own = [argument for setting in self._settings.values() for argument in setting.arguments]
        options = self._parser.parse([*own, *flags, *arguments[end:]])
        for given, rival in _EXCLUSIVE:
            is_flag = given not in self._settings and getattr(options, _dest(given))
            if is_flag and self._settings.pop(rival, None):
                setattr(options, _dest(rival), self._parser.get_default(_dest(rival)))
        if self._encoding and not getattr(options, "metadata", None):
            options.encoding = None  # it was for the recipe alone
        if getattr(options, "inputs", None):
            self._inputs = []
        else:
            options.inputs = [argument for argument, _ in self._inputs]
        return options

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds the recipe's line to an error that the job raises about one of its settings."""
        try:
            yield
        except UsageError as error:
            if located := self._located(str(error)):
                raise located from error
            raise

    def _located(self, message: str) -> RecipeError | None:
        for _, node in self._inputs:
            location = re.sub(r"^[\w-]+=", "", node.value)
            if message.startswith((f"{location} does not exist", f"nothing matches {location}:")):
                if not os.path.isabs(os.path.expanduser(location)) and "://" not in location:
                    message += f"\nPaths are relative to the working directory, {os.getcwd()}."
                return error_at(node, message)
        subject = "--" + message.partition(" ")[0].removeprefix("--").replace("_", "-")
        return error_at(self._settings[subject].key, message) if subject in self._settings else None

    def _job_in(self, found: dict[str, tuple[Node, Node]]) -> str:
        jobs = f"The jobs are {', '.join(JOBS)}."
        if "job" not in found:
            for name, (key, _) in found.items():
                if _closest(name, ["job"], 0.6):
                    raise error_at(key, f"there is no key {_shown(key)}. Did you mean job?")
            raise RecipeError(f"{self._path} needs a line such as job: text-chunks\n{jobs}")
        node = found["job"][1]
        if is_job_file(file := text_of(node, "job")):
            return file
        if (name := text_of(node, "job").replace("_", "-")) not in JOBS:
            raise error_at(node, f"{unknown('job', name, JOBS)}\n{jobs}")
        return name

    def _add_inputs(self, key: Node, value: Node) -> None:
        if not find_job(self.job).takes_inputs:
            raise error_at(key, f"{self.job} takes no inputs")
        for item in [] if is_null(value) else items(value):
            if not isinstance(item, MappingNode):
                self._inputs.append((text_of(item, "an input"), item))
                continue
            from shardmill.manifest import SPLIT_NAME

            for split, name, locations in pairs(item):
                if not SPLIT_NAME.fullmatch(split):
                    raise error_at(
                        name, f"{split!r} cannot name a split; use letters, digits, _, -"
                    )
                if not items(locations):
                    raise error_at(name, f"the split {split} needs an input")
                for node in items(locations):
                    self._inputs.append((f"{split}={text_of(node, f'the input of {split}')}", node))

    def _add_setting(self, flag: str, key: Node, value: Node) -> None:
        flag = self._parser.aliases.get(flag, flag)
        if flag in _FLAGS_ONLY:
            raise error_at(key, f"{flag} belongs on the command line, not in a recipe")
        action = self._action(flag)
        if flag == "--labels" and any(map(_is_pair, items(value))):
            action = beam_options(dask=False)[flag].action
        if not action:
            raise error_at(key, self._unknown_key(key, flag[2:]))
        for twin in self._settings.values():
            if twin.action is action:
                line = twin.key.start_mark.line + 1
                raise error_at(
                    key, f"{key.value} repeats {twin.key.value} on line {line}; keep one"
                )
        arguments = [] if is_null(value) else list(self._arguments(flag, action, key.value, value))
        self._settings[flag] = _Setting(key, action, arguments)

    def _action(self, flag: str) -> argparse.Action | None:
        """Ours or Beam's, which is imported only for a flag that is not ours."""
        if ours := self._parser._option_string_actions.get(flag):
            return ours
        theirs = beam_options(dask=flag.startswith("--dask")).get(flag)
        return theirs.action if theirs else None

    def _arguments(self, flag: str, action: argparse.Action, key: str, node: Node) -> Iterator[str]:
        if action.nargs == 0:
            if (text := text_of(node, key)).lower() not in _TRUE + _FALSE:
                raise error_at(node, f"{key}: {text!r} is not true or false")
            if text.lower() in _TRUE:
                yield flag
            return
        for text, place in _values(action, key, node):
            if flag in self._parser.switches:
                text = {"on": "true", "off": "false"}.get(text.lower(), text)
            if problem := _problem(action, text):
                raise error_at(place, f"{key}: {problem}")
            yield f"{flag}={text}"

    def _unknown_key(self, key: Node, name: str) -> str:
        if takers := [j for j in JOBS if f"--{name}" in job_parser(j)._option_string_actions]:
            return f"{self.job} has no {key.value}; that is a key of {', '.join(takers)}"
        flags = [flag for flag in self._parser._option_string_actions if flag not in _FLAGS_ONLY]
        ours = ["job", "inputs", *(flag[2:] for flag in flags if flag.startswith("--"))]
        theirs = [flag[2:] for flag in beam_options(dask=name.startswith("dask"))]
        close = _closest(name, ours, 0.8) or _closest(name, [*ours, *theirs], 0.7)
        hint = f"Did you mean {close}?" if close else f"See: shardmill build {self.job} --help"
        return f"there is no key {_shown(key)}. {hint}"

    def _override(self, argument: str) -> bool:
        """Forgets the setting that an argument replaces. Returns False if that is all it does."""
        flag, _, value = argument.partition("=")
        flag = "--out" if flag.startswith("-o") else flag.replace("_", "-")
        flag = self._parser.aliases.get(flag, flag)
        if not flag.startswith("--"):
            return True
        opposite = re.sub("^--no-?", "--", flag) if flag[:4] == "--no" else f"--no-{flag[2:]}"
        undone = self._settings.pop(opposite, None)
        if undone and opposite in self._parser._option_string_actions:
            return opposite in self._parser.switches  # off, which may not be a switch's default
        if not (action := self._action(flag)):
            return not undone
        replaced = [name for name, s in self._settings.items() if s.action.dest == action.dest]
        for name in replaced:
            del self._settings[name]
        return not (replaced and action.nargs == 0 and value.lower() in _FALSE)


def encoding_in(arguments: Sequence[str]) -> str | None:
    """The value of `--encoding`, which is needed before the recipe can name its job."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return next((b for a, b in reversed(list(pairwise(words))) if a == "--encoding"), None)


def _is_pair(node: Node) -> bool:
    """Dataflow's labels are name=value pairs, and ours are class names."""
    return isinstance(node, MappingNode) or "=" in str(node.value)


def _dest(flag: str) -> str:
    return flag[2:].replace("-", "_")


def _values(action: argparse.Action, key: str, node: Node) -> list[tuple[str, Node]]:
    """The text of each use of a flag, with the node that it came from."""
    repeats = not isinstance(action, argparse._StoreAction)  # the other kinds gather their values
    form = str(action.metavar or "")
    if isinstance(node, MappingNode) and "=" in form + (action.help or ""):
        parts = [(f"{name}={text_of(value, name)}", value) for name, _, value in pairs(node)]
    elif isinstance(node, SequenceNode) and (repeats or "," in form):
        parts = [(text_of(item, f"an item of {key}"), item) for item in items(node)]
    else:
        return [(text_of(node, f"{key} ({form})" if form else key), node)]
    return parts if repeats or not parts else [(",".join(text for text, _ in parts), node)]


def _problem(action: argparse.Action, text: str) -> str | None:
    try:
        value = action.type(text) if callable(action.type) else text
    except (argparse.ArgumentTypeError, ValueError) as error:
        return str(error)
    if action.choices and value not in action.choices:
        choices = list(map(str, action.choices))
        close = difflib.get_close_matches(text.lower(), choices, 1)
        hint = f". Did you mean {close[0]}?" if close else ""
        return f"{text!r} is not one of {', '.join(choices)}{hint}"
    return None


def _closest(name: str, known: Sequence[str], cutoff: float) -> str | None:
    close = difflib.get_close_matches(name.lower().lstrip("-"), known, 1, cutoff)
    return close[0].replace("-", "_") if close else None


def _shown(key: Node) -> str:
    """In quotes if it holds something that cannot be seen, such as a no-break space."""
    return str(key.value) if re.fullmatch(r"[!-~]+", key.value) else ascii(key.value)
