"""From INPUT arguments to a sorted list of named inputs."""

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise
from operator import attrgetter

import xxhash

from shardmill.errors import UsageError
from shardmill.ledger import IGNORED, NOT_READ, Entry, encode_entry
from shardmill.manifest import SPLIT_NAME
from shardmill.storage import Location
from transforms.inputs.input import Input
from transforms.inputs.reached import (
    BESIDE_SPLITS,
    Assigned,
    FileId,
    Reached,
    assign,
    by_split_folder,
    ignore_sidecars,
    reach,
)
from transforms.inputs.roots import Root, resolve
from transforms.inputs.sidecars import SidecarFinder
from transforms.inputs.split_folders import TRAIN, describes_corpus, splits_in_names
from transforms.inputs.unpacked_copies import check_no_unpacked_copies
from transforms.spill import DiskDict, Spool, sort

Inputs = Location | Sequence[Location] | Mapping[str, Location | Sequence[Location]]


@dataclass
class Listing:
    """The files that a reader will take, and those that it will not.

    Args:
        inputs: The files to read, by split and then by name.
        unread: A ledger entry for each file that is ignored, excluded or past `max_files`.
        split_folders: The split of each split folder, by the folder's path below INPUT, as in
            `{"val": "validation"}`. Where file names such as wiki.test.txt give the splits, it
            has the first file of each. Empty if the paths gave no splits.
        warnings: Counts for the summary, by a phrase that can follow the number.
    """

    inputs: Sequence[Input] = ()
    unread: Spool[Entry] = field(default_factory=Spool)
    split_folders: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, int] = field(default_factory=dict)

    def splits(self) -> list[str]:
        """Those that have inputs."""
        splits, at = [], 0
        while at < len(self.inputs):
            splits.append(self.inputs[at].split)
            at = bisect_right(self.inputs, splits[-1], at, key=attrgetter("split"))
        return splits

    def unread_id(self) -> str:
        """Hash of `unread`."""
        digest = xxhash.xxh3_128()
        for entry in self.unread:
            digest.update(encode_entry(entry))
        return digest.hexdigest()

    def keep(self, items: Iterable[Input | Entry]) -> None:
        """Replaces the inputs with those among the items. The entries are added to `unread`."""
        inputs: Spool[Input] = Spool()
        for item in items:
            if isinstance(item, Entry):
                self.unread.append(item)
            else:
                inputs.append(item)
        self.inputs = inputs

    def sort(self) -> None:
        key = attrgetter("split", "name")
        if not (isinstance(self.inputs, Spool) and self.inputs.is_sorted(key)):
            self.inputs = Spool(sort(self.inputs, key))

    def set_aside(self, entries: Sequence[Entry]) -> None:
        """Replaces inputs with the entries that say why they are not read."""
        if entries:
            names = DiskDict((entry[:2], None) for entry in entries)
            self.keep(item for item in self.inputs if item[:2] not in names)
            self.unread.extend(entries)

    def limit(self, max_files: int | None) -> None:
        """Keeps the first `max_files` inputs of each split."""
        if max_files:
            self.keep(
                item if n < max_files else Entry(split, item.name, NOT_READ, 0, "past --max-files")
                for split, items in groupby(self.inputs, attrgetter("split"))
                for n, item in enumerate(items)
            )


def check_split_name(split: str) -> None:
    """Raises `UsageError` unless the name can be part of a shard's file name."""
    if not SPLIT_NAME.fullmatch(split):
        raise UsageError(f"{split!r} cannot name a split; use letters, digits, _ and -")


def by_split(inputs: Inputs) -> dict[str, list[str]]:
    """The locations of each split. Those that name no split are under `train`."""
    splits: dict[str, list[str]] = defaultdict(list)
    for split, location in parse_inputs(inputs):
        splits[split or TRAIN].append(location)
    return dict(sorted(splits.items()))


def names_splits(inputs: Inputs) -> bool:
    """Whether the caller has said which split any input is."""
    return any(split for split, _ in parse_inputs(inputs))


def parse_inputs(inputs: Inputs) -> list[tuple[str | None, str]]:
    """Each location after the split that it names, if any. A path that exists names none."""
    pairs: list[tuple[str | None, str]] = []
    if isinstance(inputs, Mapping):
        for split, locations in inputs.items():
            check_split_name(split)
            pairs += [(split, location) for location in _strings(locations) or [""]]
    else:
        for argument in _strings(inputs):
            split, equals, location = argument.partition("=")
            is_named = equals and SPLIT_NAME.fullmatch(split)
            is_path = not is_named or os.path.lexists(argument.split("/")[0])
            pairs.append((None, argument) if is_path else (split, location))
    if not pairs or not all(location for _, location in pairs):
        raise UsageError("an INPUT is missing: name a file, a folder or a glob")
    return pairs


def list_inputs(
    inputs: Inputs,
    extensions: frozenset[str] | None,
    *,
    max_files: int | None,
    max_expansion: int,
    out: str | None = None,
    arrange: Callable[[Sequence[Input]], Iterable[Input | Entry]] = iter,
    split_folders: bool = True,
    combine: Callable[[list[Reached]], list[Reached]] = list,
    finder: SidecarFinder | None = None,
) -> Listing:
    """Lists the files of every split, each once.

    Args:
        inputs: Files, folders, globs, archives or URLs, each perhaps as `SPLIT=INPUT`.
        extensions: Picks the candidates in folders and archives. None picks all files.
        max_files: The most inputs in each split.
        max_expansion: An archive that unpacks to more than so many times its size is bad.
        out: A folder that is never read.
        arrange: Gets all inputs, and may move them to other splits or replace them with entries.
        split_folders: Whether an INPUT that names no split takes its splits from its own paths,
            such as train/ and test/. Otherwise all of it is `train`.
        combine: Gets the files of every INPUT under their whole paths, before anything else.
        finder: Gives the inputs their sidecars. An input that lacks one is left out.

    Example:
        >>> found = list_inputs("pets", frozenset({".jpg"}), max_files=None, max_expansion=200)
        >>> [(item.split, item.name) for item in found.inputs]
        [('test', 'cat/2.jpg'), ('train', 'cat/1.jpg')]
    """
    roots = dict(_roots(inputs, out))
    groups = [g for s in roots for g in reach(s, roots[s], extensions, max_expansion, out, finder)]
    if finder:
        for group in groups:
            ignore_sidecars(group, finder)
        if not any(group.files or group.links for group in groups):
            raise UsageError("--sidecar leaves no input: every file is a sidecar, if only its own")
    groups = combine(groups)
    listing = Listing()
    if split_folders:
        groups, folders = by_split_folder(groups)
        listing.split_folders = {path: folders[path].split for path in sorted(folders)}
    assigned = assign(groups)
    listing.unread = assigned.ignored
    listing.keep(arrange(assigned.inputs))
    # After `arrange`, so that --exclude is a remedy.
    if finder:
        listing.inputs, lacking = finder.sift(listing.inputs)
        listing.unread.extend(lacking)
        listing.warnings |= Counter(f"files left out, {entry.reason}" for entry in lacking)
    check_no_unpacked_copies(listing.inputs)
    _check_assigned(listing, assigned)
    if split_folders and not listing.split_folders and not all(g.is_named for g in groups):
        named = DiskDict(
            ((i.url, i.member), None) for g in groups if g.is_named for i in g.inputs()
        )
        _split_by_names(listing, {root.url for root in roots[TRAIN] if root.is_file}, named)
    listing.sort()
    for a, b in pairwise(listing.inputs):
        if a.name == b.name and a.split == b.split:
            raise UsageError(f"{a.url} and {b.url} would both be called {a.name}; rename one")
    listing.limit(max_files)
    return listing


def _strings(locations: Location | Sequence[Location]) -> list[str]:
    many = [locations] if isinstance(locations, str | os.PathLike) else locations
    return [os.fspath(location) for location in many]


def _roots(inputs: Inputs, out: str | None) -> Iterator[tuple[str, dict[Root, tuple[str, bool]]]]:
    """Each split's roots, each with its location and whether the caller named the split."""
    pairs = sorted(parse_inputs(inputs), key=lambda pair: (pair[0] or TRAIN, bool(pair[0])))
    for split, given in groupby(pairs, lambda pair: pair[0] or TRAIN):
        roots = {resolve(location): (location, bool(named)) for named, location in given}
        # A shell's * takes in OUT as well, once an earlier run has made it.
        kept = {r: how for r, how in roots.items() if not f"{r.url}/".startswith(f"{out}/")}
        if not kept:
            raise UsageError(f"{min(roots.values())[0]} is inside OUT, which is never read")
        yield split, kept


def _check_assigned(listing: Listing, assigned: Assigned) -> None:
    """Refuses a file that is in two splits, or beside the split folders."""
    if not assigned.disputed and not assigned.strays:
        return
    splits_of: dict[object, set[str]] = defaultdict(set)
    for item in listing.inputs:
        if rivals := assigned.disputed.get(file_id := (item.url, item.member)):
            splits_of[file_id].add(item.split)
            if len(splits_of[file_id]) > 1:
                a, b = rivals
                raise UsageError(
                    f"{item.name} would be in two splits: in {a.split} through {a.location}, and "
                    f"in {b.split} through {b.location}. Narrow one of them, or --exclude the file."
                )
    strays = (i for i in listing.inputs if (i.url, i.member) in assigned.strays and not i.problem)
    _refuse_strays(Spool(item.name for item in strays), listing.split_folders)


def _split_by_names(listing: Listing, outright: Collection[str], named: Collection[FileId]) -> None:
    """Takes the splits from names like wiki.train.txt, unless the reader has found its own.

    The files in `named` stay in the splits that the caller gave them.
    """
    items = listing.inputs
    if named:
        items = Spool(item for item in items if (item.url, item.member) not in named)
    if any(item.split != TRAIN for item in items):
        return
    # A shell turns corpus/*/*.wav into files, whose names lack their folders.
    by_url = all(item.url in outright and not item.member for item in items)
    splits = splits_in_names(Spool(item.url if by_url else item.name for item in items))
    if not splits:
        return
    inputs = Spool(item for item in listing.inputs if named and (item.url, item.member) in named)
    strays = Spool[str]()
    for item, split in zip(items, splits, strict=True):
        if split and split not in listing.split_folders.values():
            listing.split_folders[item.name] = split
        if split or item.problem:
            inputs.append(item._replace(split=split or TRAIN))
        elif describes_corpus(item.name):
            listing.unread.append(Entry(TRAIN, item.name, IGNORED, 0, BESIDE_SPLITS))
        else:
            strays.append(item.name)
    listing.inputs = inputs
    _refuse_strays(strays, listing.split_folders)


def _refuse_strays(names: Sequence[str], split_folders: Iterable[str]) -> None:
    if names:
        found = ", ".join(islice(split_folders, 6))
        more = f" and {len(names) - 1:,} more files are" if len(names) > 1 else " is"
        raise UsageError(
            f"INPUT has its own splits ({found}), but {min(names)}{more} in none of them.\n"
            "Leave out the rest with --exclude, name each split as in train=FOLDER test=FOLDER, "
            "or give train=INPUT to put everything in train."
        )
