"""Leaving inputs out by name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import translate
from itertools import chain, groupby

from shardmill.errors import UsageError
from shardmill.ledger import FILTERED, Entry
from transforms.inputs.input import Input
from transforms.inputs.listing import Listing
from transforms.spill import Spool, sort

# It quotes no pattern, so that any way to name the same files gives the same dataset.
EXCLUDED = "left out by --exclude"

_File = Input | Entry  # both begin with a split and a name
_Test = Callable[[_File], object]


def as_patterns(exclude: str | Iterable[str]) -> tuple[str, ...]:
    """One pattern or several as a tuple. Raises `UsageError` for anything else."""
    given = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    patterns = tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in given)
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise UsageError(f"--exclude takes names or globs of sources, not {patterns!r}")
    return patterns


class Exclusions:
    """Applies `--exclude` patterns to one listing, and notes which have matched nothing."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._unmatched = dict.fromkeys(patterns)

    def sift(self, inputs: Sequence[Input]) -> tuple[Sequence[Input], Sequence[Entry]]:
        """The inputs that stay, and the ledger's entries for the others."""
        if not (tests := self._tests(inputs)):
            return inputs, []
        kept, out = Spool[Input](), Spool[Entry]()
        for item in inputs:
            if any(test(item) for test in tests):
                out.append(Entry(item.split, item.name, FILTERED, 0, EXCLUDED))
            else:
                kept.append(item)
        return kept, Spool(entry for entry, _ in groupby(sort(out)))

    def check(self, listing: Listing) -> None:
        """Refuses a pattern that matched nothing: a typo would let in what should stay out."""
        if self._unmatched:  # to name a file that is ignored anyway is no mistake
            self._tests(listing.unread)
        names = chain((i.name for i in listing.inputs), (e.source for e in listing.unread))
        if pattern := next(iter(self._unmatched), None):
            hint = " It takes whole files, not records." if re.search(r"#\d+$", pattern) else ""
            if listing.split_folders:
                splits = " or ".join(f"{s}/" for s in sorted({*listing.split_folders.values()}))
                hint += f" For the files of one split, start the name with {splits}."
            # The members of an archive that cannot be listed have no names.
            if bad := next((i for i in listing.inputs if i.problem and not i.member), None):
                hint += f" Note that {bad.name} is bad: {bad.problem}."
            raise UsageError(
                f"--exclude {pattern} matches no input.{hint} "
                f"Inputs are named as in the ledger, like {next(names, 'a.wav')}"
            )
        if not listing.inputs and any(entry.reason == EXCLUDED for entry in listing.unread):
            raise UsageError("--exclude leaves no input")

    def _tests(self, files: Sequence[_File]) -> list[_Test]:
        """For each pattern, the first way to read it by which it matches any of the files."""
        tests = []
        for pattern in self._patterns:
            if test := next((t for t in _readings(pattern) if any(map(t, files))), None):
                self._unmatched.pop(pattern, None)
                tests.append(test)
        return tests


def _readings(pattern: str) -> Iterator[_Test]:
    matches = _matcher(pattern)
    yield lambda file: file[1] == pattern  # a name that exists is meant literally: "take[1].wav"
    yield lambda file: matches(file[1])
    # A pattern that matches no name may start with a split, as in test/cat/1.jpg.
    yield lambda file: f"{file[0]}/{file[1]}" == pattern
    yield lambda file: matches(f"{file[0]}/{file[1]}")


def _matcher(pattern: str) -> Callable[[str], object]:
    """Takes the names that match, and those within a folder or an archive that does."""
    folder = pattern.rstrip("/")
    globs = [pattern, f"{folder}/*"]
    globs += [glob.replace("**/", "") for glob in globs if "**/" in glob]  # no folder at all
    return re.compile("|".join([re.escape(f"{folder}/"), *map(translate, globs)])).match
