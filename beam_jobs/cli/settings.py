"""How a job declares a setting, and the parsers of the usual kinds of value."""

import re
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any


def natural(text: str, least: int = 0) -> int:
    """Parses a whole number of at least `least`, such as 488_281."""
    if not text.replace("_", "").isdecimal() or int(text) < least:
        raise ValueError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    """Parses a whole number of at least 1."""
    return natural(text, least=1)


def height_by_width(text: str) -> tuple[int, int]:
    """Parses a size such as 32x64, or one number for both."""
    lengths = text.lower().replace("×", "x").split("x")
    if len(lengths) > 2:
        raise ValueError(f"{text!r} is not a size such as 32x64")
    return positive(lengths[0]), positive(lengths[-1])


def low_to_high(text: str) -> tuple[int, int]:
    """Parses a range such as -3:3."""
    match = re.fullmatch(r"([-+]?\d+):([-+]?\d+)", text.replace("−", "-"))
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f"{text!r} is not a range such as -3:3")
    return int(match[1]), int(match[2])


def setting(
    default: Any,
    help: str,
    *,
    parse: Callable[[str], Any] | None = None,
    metavar: str | None = None,
    choices: Sequence[str] | None = None,
    bare: str | float | None = None,
) -> Any:
    """Declares a field of a `Job` that is also a command-line option and a recipe's key.

    Args:
        default: The value when the option is absent. With True or False the option is a switch.
            With () it may be repeated, and the field holds all its values.
        help: The option's line in `--help`.
        parse: Turns the option's text into its value, or raises `ValueError`. Without it, an
            option whose default is a float or a text takes that type. Any other takes a whole
            number of at least 1, or of at least 0 if that is the default.
        metavar: Stands for the value in `--help`.
        choices: The only texts that are allowed. It replaces `parse` and `metavar`.
        bare: The value of an option with `choices`, or of a number, that is given without one.

    Example:
        >>> gain: float = setting(1.0, "multiply the samples by this")
    """
    if isinstance(default, float):
        parse, metavar = parse or float, metavar or "X"
    elif isinstance(default, str):
        parse, metavar = parse or str, metavar or "TEXT"
    else:
        parse, metavar = parse or (natural if default == 0 else positive), metavar or "N"
    if choices:
        parse, metavar = str, "|".join(choices)
    described = {
        "help": help,
        "parse": parse,
        "metavar": metavar,
        "choices": choices,
        "bare": True if isinstance(default, bool) else bare,
        "repeats": default == (),
    }
    return field(default=default, metadata=described)
