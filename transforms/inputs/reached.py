"""The files that each INPUT reaches, and which split gets a file that several of them reach."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, repeat
from typing import Any

from shardmill.errors import UsageError
from shardmill.ledger import IGNORED, Entry
from transforms.inputs.input import Input, Member
from transforms.inputs.roots import Root, candidates, name_prefixes, printable
from transforms.inputs.sidecars import Candidate, SidecarFinder, Sidecars
from transforms.inputs.split_folders import (
    TRAIN,
    SplitFolder,
    describes_corpus,
    find_split_folders,
)
from transforms.spill import DiskDict, Spool, repeated_hashes, sort

FileId = tuple[str, Member | None]  # the same by whichever way a file is reached
IS_SIDECAR = "it is a sidecar"
BESIDE_SPLITS = "it describes the corpus, and is in none of its splits"


@dataclass(eq=False)
class Reached:
    """The files that one INPUT, or one split folder within it, gives to one split."""

    split: str
    location: str
    is_named: bool  # the caller chose the split, as in test=INPUT
    prefix: str = ""  # of all its names
    is_stray: bool = False  # it is beside the split folders, and in none of them
    root: Root | None = None  # what `location` points to
    files: Spool[Input] = field(default_factory=Spool)
    links: Spool[Input] = field(default_factory=Spool)
    ignored: Spool[tuple[FileId | None, Entry]] = field(default_factory=Spool)

    def inputs(self) -> Iterator[Input]:
        """Its files, whether or not a link led to them."""
        return chain(self.files, self.links)


def reach(
    split: str,
    roots: Mapping[Root, tuple[str, bool]],
    extensions: frozenset[str] | None,
    max_expansion: int,
    out: str | None,
    finder: SidecarFinder | None,
) -> Iterator[Reached]:
    """Lists and names one split's INPUTs. `roots` gives each one's `location` and `is_named`."""
    prefixes = name_prefixes(list(roots))
    outright = {prefixes[r] + printable(r.url.split("/")[-1]) for r in roots if r.is_file}
    in_folders: set[str] = set()  # of those names
    for root in sorted(roots):  # folders first
        prefix = prefixes[root]
        found = Reached(split, *roots[root], prefix, root=root)
        files: Iterable[Candidate] = candidates(root, extensions, max_expansion, out)
        sidecars: Iterator[Sidecars] = repeat(())
        if finder:
            files = Spool(files)
            sidecars = finder.pair(root, files)
        for (file, member, reason), own in zip(files, sidecars, strict=False):
            name = prefix + printable(file.path)
            if root.is_file and name in in_folders:
                name = f"{printable(root.url.split('/')[-2])}/{name}"
            if reason:
                file_id = None if file.linked else (file.url, member)
                found.ignored.append((file_id, Entry(split, name, IGNORED, 0, reason)))
            else:
                stored = file.url, file.size, file.revision, member, file.problem
                item = Input(split, name, *stored, sidecars=own)
                (found.links if file.linked else found.files).append(item)
        if not found.files and not found.links:
            raise _nothing_found(found, extensions)
        if outright and not root.is_file:
            in_folders.update(i.name for i in found.inputs() if i.name in outright)
        yield found


def ignore_sidecars(group: Reached, finder: SidecarFinder) -> None:
    """Takes the sidecars out of a group's files, and says in the ledger what they are."""
    if not finder.has_found():
        return
    ignored: Spool[tuple[FileId | None, Entry]] = Spool(
        (where, entry._replace(reason=IS_SIDECAR) if where and finder.is_sidecar(*where) else entry)
        for where, entry in group.ignored
    )

    def others(items: Iterable[Input]) -> Iterator[Input]:
        for item in items:
            if finder.is_sidecar(*(where := (item.url, item.member))):
                ignored.append((where, Entry(item.split, item.name, IGNORED, 0, IS_SIDECAR)))
            else:
                yield item

    group.files, group.links = Spool(others(group.files)), Spool(others(group.links))
    group.ignored = ignored


def by_split_folder(groups: Sequence[Reached]) -> tuple[list[Reached], dict[str, SplitFolder]]:
    """Divides the INPUTs that name no split by the split folders in them, if there are any."""
    named = [group for group in groups if group.is_named]
    unnamed = [group for group in groups if not group.is_named]
    shared = _shared_files(groups) if named and unnamed else {}
    taken = set().union(*(shared.get(group, ()) for group in named))

    def items() -> Iterator[Input]:
        found = chain.from_iterable(group.inputs() for group in unnamed)
        return (item for item in found if (item.url, item.member) not in taken) if taken else found

    paths = Spool(item.name for item in items() if not item.problem)
    folders = find_split_folders(paths, {g.prefix for g in unnamed}, {g.split for g in named})
    if not folders:
        return list(groups), {}
    depth = next(iter(folders)).count("/") + 1
    splits = {folder.split for folder in folders.values()}
    stray_split = TRAIN if TRAIN in splits else min(splits)

    def place(name: str) -> tuple[str, str]:
        """The split folder that a file is in, or "", and its name there."""
        *above, below = name.split("/", depth)
        path = "/".join(above)
        return (path, folders[path].prefix + below) if path in folders else ("", name)

    # A stray needs a name of its own, or --exclude could not single it out.
    names = chain(
        (item.name for group in unnamed for item in group.inputs()),
        (entry.source for group in unnamed for _, entry in group.ignored),
    )
    strays = {name.partition("/")[0] for path, name in map(place, names) if not path}
    placed = map(place, (item.name for item in items() if strays))
    tops = strays.intersection(name.partition("/")[0] for path, name in placed if path)

    def divide(group: Reached) -> Iterator[Reached]:
        parts = {"": Reached(stray_split, group.location, False, is_stray=True)}

        def move(name: str) -> tuple[Reached, str]:
            path, name = place(name)
            if path not in parts:
                parts[path] = Reached(folders[path].split, f"{group.location} ({path})", False)
            is_taken = not path and name.partition("/")[0] in tops
            return parts[path], f"../{name}" if is_taken else name

        for is_link, some in enumerate((group.files, group.links)):
            for item in some:
                part, name = move(item.name)
                if part.is_stray and describes_corpus(name):
                    entry = Entry(part.split, name, IGNORED, 0, BESIDE_SPLITS)
                    part.ignored.append(((item.url, item.member), entry))
                else:
                    (part.links if is_link else part.files).append(
                        Input(part.split, name, *item[2:])
                    )
        for file_id, entry in group.ignored:
            part, name = move(entry.source)
            part.ignored.append((file_id, entry._replace(split=part.split, source=name)))
        return (parts[path] for path in sorted(parts))

    divided = [part for g in groups for part in ([g] if g.is_named else divide(g))]
    return divided, folders


@dataclass
class Assigned:
    """The result of `assign`: each file once, except those in `disputed`."""

    inputs: Spool[Input] = field(default_factory=Spool)
    ignored: Spool[Entry] = field(default_factory=Spool)
    strays: DiskDict[FileId, None] = field(default_factory=DiskDict)  # beside the split folders
    # The files that stay in two splits, as neither names them more closely.
    disputed: dict[FileId, tuple[Reached, Reached]] = field(default_factory=dict)


def assign(groups: Sequence[Reached]) -> Assigned:
    """Takes each file once: in the split that names it most closely, under its first name there."""
    if len(groups) == 1 and not groups[0].links and not groups[0].is_stray:
        # The usual case, in which no file can have been reached twice.
        return Assigned(groups[0].files, Spool(sort(entry for _, entry in groups[0].ignored)))
    result, shared = Assigned(), _shared_files(groups)
    lost = _losses(shared, result.disputed)
    first: dict[str, dict[FileId, Input]] = defaultdict(dict)  # of the shared files, by split
    again: set[Entry] = set()
    for group in sorted(groups, key=lambda group: group.is_stray):
        taken, others = first[group.split], lost.get(group, {})
        for is_link, items in enumerate((group.files, group.links)):
            for item in items:
                file_id, reason = (item.url, item.member), ""
                twin = taken.get(file_id)
                if file_id in others:
                    reason = f"the same file is in {others[file_id]}"
                elif not twin:
                    result.inputs.append(item)
                    if file_id in shared[group]:
                        taken[file_id] = item
                    if group.is_stray:
                        result.strays[file_id] = None
                elif twin.name != item.name:
                    reason = f"the same file as {twin.name}"
                if reason and (is_link or group.is_stray):
                    again.add(Entry(item.split, item.name, IGNORED, 0, reason))
    ignored: DiskDict[object, Entry] = DiskDict()
    for group in groups:
        for where, entry in group.ignored:
            if not any(where in taken for taken in first.values()):
                ignored.setdefault((entry.split, where or entry.source), entry)
    result.ignored = Spool(sort(chain(again, (entry for _, entry in ignored.items()))))
    return result


def _shared_files(groups: Sequence[Reached]) -> dict[Reached, set[Any]]:
    """Each group's files that are reached more than once. The group itself stands for the others.

    So the sets are small, and compare as those of all files would.
    """
    read = ((item.url, item.member) for group in groups for item in group.inputs())
    ignored = (where for group in groups for where, _ in group.ignored if where)
    repeated = repeated_hashes(chain(read, ignored))

    def files(group: Reached) -> set[Any]:
        ids = ((item.url, item.member) for item in group.inputs())
        return {file_id if hash(file_id) in repeated else group for file_id in ids}

    return {group: files(group) for group in groups}


def _losses(
    ids: Mapping[Reached, set[Any]], disputed: dict[FileId, tuple[Reached, Reached]]
) -> dict[Reached, dict[FileId, str]]:
    """For each group, the files that go to another split, with that split. Fills `disputed`."""
    splits = {group.split for group in ids}
    if len(splits) == 1:
        return {}
    of_split = {s: set().union(*(ids[g] for g in ids if g.split == s)) for s in splits}
    shared = {i for a in splits for b in splits if a < b for i in of_split[a] & of_split[b]}
    claims: dict[FileId, list[Reached]] = defaultdict(list)
    for group in ids:
        for file_id in ids[group] & shared:
            claims[file_id].append(group)

    @cache
    def split_is_within(a: str, b: str) -> bool:
        return of_split[a] < of_split[b]

    @cache
    def is_closer(a: Reached, b: Reached) -> bool:
        """An INPUT is closer than another if it takes only some of the other's files."""
        if a.is_stray or b.is_stray:
            return not a.is_stray
        if ids[a] != ids[b]:
            return ids[a] < ids[b]
        if a.is_named != b.is_named:
            return a.is_named
        return split_is_within(a.split, b.split)

    lost: dict[Reached, dict[FileId, str]] = defaultdict(dict)
    for file_id, rivals in claims.items():
        for best in rivals:
            others = [group for group in rivals if group.split != best.split]
            if all(is_closer(best, group) for group in others):
                for group in others:
                    lost[group][file_id] = best.split
                break
        else:
            disputed[file_id] = others[0], best
    return lost


def _nothing_found(found: Reached, extensions: frozenset[str] | None) -> UsageError:
    reasons = Counter(entry.reason for _, entry in found.ignored)
    if not reasons:
        return UsageError(f"no files are found at {found.location}")
    wanted = f"\nThis job takes {' '.join(sorted(extensions))}" if extensions else ""
    return UsageError(
        f"all {reasons.total():,} files at {found.location} are ignored ("
        + "; ".join(f"{count:,}: {reason}" for reason, count in reasons.most_common(3))
        + f").{wanted}\nA file named outright, or by a glob like *.dat, is always read."
    )
