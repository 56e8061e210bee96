"""Finding each input's companion files: those that `--sidecar` names, and WebDataset's fields."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, repeat

from shardmill.errors import UsageError
from shardmill.ledger import FILTERED, Entry
from transforms.inputs import archives, walk
from transforms.inputs.archive_names import is_archive_name
from transforms.inputs.input import IN_TAR, Input, Member
from transforms.inputs.roots import Root, printable
from transforms.inputs.walk import Found
from transforms.spill import DiskDict, Spool

Patterns = Mapping[str, str] | Sequence[str] | str
Sidecars = tuple[tuple[str, Input], ...]
Candidate = tuple[Found, Member | None, str]  # as `roots.candidates` gives it

_WITHOUT = "without the sidecar "

_PLACEHOLDER = re.compile(r"\{(stem|name|parent)\}")
_EXAMPLE = "as in caption=.txt or mask=masks/{stem}.png"


def parse_patterns(given: Patterns) -> dict[str, str]:
    """Each column's pattern, from a mapping or from texts of the form NAME=PATTERN."""
    if isinstance(given, Mapping):
        pairs = [(name, os.fspath(pattern)) for name, pattern in given.items()]
    else:
        pairs = [text.partition("=")[::2] for text in ([given] if type(given) is str else given)]
    patterns = {}
    for name, pattern in pairs:
        if not name or not pattern or name in patterns:
            raise UsageError(f"each --sidecar is NAME=PATTERN with a name of its own, {_EXAMPLE}")
        if re.search(r"[{}*]", _PLACEHOLDER.sub("", pattern)):
            raise UsageError(
                f"--sidecar {name}={pattern} may hold {{stem}}, {{name}} and {{parent}}, "
                f"and no other wildcard, {_EXAMPLE}"
            )
        if _PLACEHOLDER.search(posixpath.splitext(pattern)[1]) or pattern.endswith("{name}"):
            raise UsageError(f"--sidecar {name}={pattern} must end in its extension, {_EXAMPLE}")
        is_extension = pattern.startswith(".") and not re.search("[/{]", pattern)
        patterns[name] = "{stem}" + pattern if is_extension else pattern
    return dict(sorted(patterns.items()))


class SidecarFinder:
    """Gives the inputs of one listing their sidecars.

    A pattern is relative to the input's folder. If it names a folder that is not there, the
    folders above are tried in turn, up to the one that holds INPUT.

    Args:
        patterns: As `parse_patterns` gives them.
        webdataset: Whether the members of a tar that share an input's key are sidecars too.
        max_expansion: For archives of sidecars outside INPUT.
    """

    def __init__(self, patterns: Mapping[str, str], webdataset: bool, max_expansion: int) -> None:
        self._patterns = patterns
        self._webdataset = webdataset
        self._max_expansion = max_expansion
        self._required = set(patterns)
        self._files: DiskDict[tuple[str, str], Input] = DiskDict()  # by folder and name
        self._has_files: dict[str, bool] = {}  # by the folder's URL
        self._listed: list[str] = []  # the URLs below which every file is in `_files`
        self._found: DiskDict[tuple[str, Member | None], None] = DiskDict()
        self._missing: dict[str, str] = {}  # one path where each sidecar was not found

    def pair(self, root: Root, candidates: Sequence[Candidate]) -> Iterator[Sidecars]:
        """The sidecars of each of a root's candidates."""
        base = posixpath.dirname(root.url) if root.is_file else root.url
        if self._patterns and not (root.is_file or root.pattern):
            self._listed.append(f"{base}/")
        for file, member, _ in candidates if self._patterns else ():
            if member or not (root.is_file or root.pattern):
                self._add(f"{base}/{file.path}", file, member)
        named = Spool(
            {} if reason or file.problem else self._named(f"{base}/{file.path}", base)
            for file, _, reason in (candidates if self._patterns else ())
        )
        fields = DiskDict(self._fields(candidates) if self._webdataset else ())
        if not (named or fields):
            yield from repeat((), len(candidates))
            return
        for (file, _, _), own in zip(candidates, named or repeat({}), strict=False):
            yield tuple(sorted({**fields.get(file.path, {}), **own}.items()))

    def has_found(self) -> bool:
        return bool(self._found)

    def is_sidecar(self, url: str, member: Member | None) -> bool:
        return (url, member) in self._found

    def sift(self, inputs: Sequence[Input]) -> tuple[Sequence[Input], Sequence[Entry]]:
        """The inputs that have all their sidecars, and the ledger's entries for the others."""
        if not self._required:
            return inputs, []
        kept, entries = Spool[Input](), Spool[Entry]()
        owners: DiskDict[tuple[str, Member | None], Input] = DiskDict()
        for item in inputs:
            missing = self._required.difference(name for name, _ in item.sidecars)
            if missing and not item.problem:
                entries.append(Entry(item.split, item.name, FILTERED, 0, _WITHOUT + min(missing)))
                continue
            kept.append(item)
            for name, sidecar in item.sidecars:
                if _PLACEHOLDER.search(self._patterns.get(name, "")):
                    _check_own(item, owners.setdefault((sidecar.url, sidecar.member), item), name)
        if entries and all(item.problem for item in kept):
            name = entries[0].reason.removeprefix(_WITHOUT)
            raise UsageError(
                f"no input has all its sidecars. For {name}, there is no "
                f"{self._missing.get(name, 'such file')}"
            )
        return kept, entries

    def _named(self, url: str, base: str) -> dict[str, Input]:
        folder, name = posixpath.split(url)
        parts = {
            "name": name,
            "stem": posixpath.splitext(name)[0],
            "parent": posixpath.basename(folder),
        }
        found = {}
        for column, pattern in self._patterns.items():
            path = _PLACEHOLDER.sub(lambda match: parts[match[1]], pattern)
            where, wanted = self._place(path, folder, posixpath.dirname(base))
            if sidecar := self._holds_files(where) and self._files.get((where, wanted)):
                found[column] = sidecar
                self._found[sidecar.url, sidecar.member] = None
            else:
                self._missing.setdefault(column, printable(f"{where}/{wanted}"))
        return found

    def _place(self, path: str, folder: str, top: str) -> tuple[str, str]:
        """The folder that should hold a sidecar, and its name."""
        below, name = posixpath.split(path)
        if not below or below.startswith("/") or "://" in below:
            return below or folder, name
        nearest = where = _join(folder, below)
        while not self._holds_files(where):
            folder = posixpath.dirname(folder)
            if below.startswith(".") or len(folder) < len(top) or folder.endswith((":", "/")):
                return nearest, name
            where = _join(folder, below)
        return where, name

    def _add(self, url: str, file: Found, member: Member | None) -> None:
        folder, name = posixpath.split(url)
        if not file.ignored:
            self._files[folder, name], self._has_files[folder] = _as_input(file, member), True

    def _holds_files(self, folder: str) -> bool:
        """Whether any are directly in it. One outside INPUT is listed when it is first needed."""
        if folder not in self._has_files and not f"{folder}/".startswith(tuple(self._listed)):
            if archive := _archive_above(folder):
                self._listed.append(f"{archive}/")
                above, name = posixpath.split(archive)
                packed = walk.look_at(archive, name)
                for file, member in archives.members(packed, self._max_expansion):
                    if file.problem and not member:
                        raise UsageError(f"cannot read the sidecars in {archive}: {file.problem}")
                    self._add(f"{above}/{file.path}", file, member)
            elif walk.is_folder(folder):
                for file in walk.walk(folder, lambda path: False, None):
                    self._add(f"{folder}/{file.path}", file, None)
            self._has_files.setdefault(folder, False)
        return self._has_files.get(folder, False)

    def _fields(self, candidates: Iterable[Candidate]) -> Iterator[tuple[str, dict[str, Input]]]:
        """WebDataset's fields by the path of their input: 01.txt and 01.seg.png for 01.jpg."""
        in_tars = (each for each in candidates if each[1] and each[1].method == IN_TAR)
        for _, members in groupby(in_tars, lambda each: each[0].url):
            visible = [
                (file, member, reason)
                for file, member, reason in members
                if not (file.ignored or walk.is_hidden(file.path.rpartition("/")[2]))
                and not self.is_sidecar(file.url, member)
            ]
            for path, fields in _samples(visible, self._required):
                self._found.update(((each.url, each.member), None) for each in fields.values())
                yield path, fields


def _samples(
    members: Sequence[Candidate], required: set[str]
) -> Iterator[tuple[str, dict[str, Input]]]:
    """Each input of one tar with its fields. Adds the fields that are media to `required`."""
    mains: list[tuple[str, str]] = []
    others: dict[str, dict[str, Candidate]] = defaultdict(dict)
    for file, member, reason in members:
        folder, _, name = file.path.rpartition("/")
        stem, _, field = name.partition(".")
        if not reason and "." not in field:
            mains.append((file.path, f"{folder}/{stem}"))
        elif field:
            others[f"{folder}/{stem}"][printable(field).replace(".", "_")] = file, member, reason
    # A file such as 01.seg.png could be an input itself, unless every sample has one.
    media = Counter(name for _, key in mains for name, c in others[key].items() if not c[2])
    inputs = {name for name, count in media.items() if count < len(mains)}
    required.update(media.keys() - inputs)
    for path, key in mains:
        yield path, {n: _as_input(*c[:2]) for n, c in others[key].items() if n not in inputs}


def _as_input(file: Found, member: Member | None) -> Input:
    name = printable(posixpath.basename(file.path))
    return Input("", name, file.url, file.size, file.revision, member, file.problem)


def _join(folder: str, path: str) -> str:
    scheme, separator, rest = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(f"{rest}/{path}")


def _archive_above(folder: str) -> str | None:
    parts = folder.split("/")
    paths = ("/".join(parts[: n + 1]) for n, part in enumerate(parts) if is_archive_name(part))
    return next((path for path in paths if walk.exists(path) and not walk.is_folder(path)), None)


def _check_own(item: Input, owner: Input, name: str) -> None:
    """x.jpg and x.png may share x.txt, but a/x.jpg and b/x.jpg cannot both have masks/x.png."""
    first, second = (f"{each.split}/{each.name}" for each in (owner, item))
    if posixpath.dirname(first) != posixpath.dirname(second):
        raise UsageError(
            f"{first} and {second} would get the same file as their {name}. Tell them apart "
            "with {parent} in the pattern of --sidecar, or --exclude one."
        )
