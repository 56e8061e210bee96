"""Counts, sizes and names as the commands and the report spell them."""

import re

# Control characters, and those that reverse the direction of the text after them.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def size(amount: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale:
            return f"{amount / scale:.1f} {unit}"
    return f"{amount} B"


def escaped(message: str) -> str:
    """A message of several lines, in which nothing can make the terminal obey a command."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], message)


def printable(text: str) -> str:
    """A file's name may hold a newline, or an escape sequence that the terminal would obey."""
    return text if text.isprintable() else repr(text)
