"""Assigning the inputs to splits by their groups, before anything is read."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby, pairwise
from math import isclose
from operator import itemgetter

from shardmill.errors import UsageError
from transforms.engine.numbering import LABEL_NAME
from transforms.inputs.input import Input
from transforms.inputs.listing import Listing, check_split_name
from transforms.inputs.quotas import fill_quotas
from transforms.inputs.shares import Share, position
from transforms.read.reader import Reader
from transforms.spill import DiskDict, Spool, sort
from transforms.step import Step

UNSPLIT = "train"  # what the listing calls inputs that name no split
_SPLIT_GROUPS = "groups are in several splits, as an update moves no input (--overwrite joins them)"
_FOLDER, SOURCE = "folder", "source"
_EXAMPLE = "as in --split train=0.9,test=0.1"
_NEXT_GROUP = "\0"  # comes before each of the groups of a file's records


def parse_shares(given: str | Mapping[str, float]) -> dict[str, float]:
    """Each split's share as a float, or else each held-out split's number of groups as an int.

    They are in the order of their names, so that the order given plays no part.
    """
    pairs = (
        list(given.items())
        if isinstance(given, Mapping)
        else [part.partition("=")[::2] for part in given.split(",")]
    )
    texts = [(name.strip(), str(value).strip()) for name, value in pairs]
    are_counts = all(name != UNSPLIT and re.fullmatch(r"\d+(_\d+)*", text) for name, text in texts)
    shares: dict[str, float] = {}
    for name, text in texts:
        try:
            share = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
        except ValueError:
            raise UsageError(f"the split {name!r} needs a share, {_EXAMPLE}") from None
        check_split_name(name)
        if name in shares or not share > 0:
            raise UsageError(f"the split {name} needs one share above 0, {_EXAMPLE}")
        shares[name] = int(text) if are_counts else share
    if not (are_counts and shares) and not isclose(total := sum(shares.values()), 1, abs_tol=1e-6):
        raise UsageError(
            f"the splits' shares add up to {total:g}, not 1. Give every split its share, "
            f"{_EXAMPLE}. Or hold out numbers of groups, as in --split validation=500,test=500"
        )
    return dict(sorted(shares.items()))


def split_rank(split: str) -> int:
    """Of copies in several splits, the lowest rank is kept: test, other held-out splits, train."""
    return {"test": 0, "train": 2}.get(split.lower().replace("-", "_").split("_")[0], 1)


def record_groups(saved: str) -> list[str]:
    """The groups of a file's records, from its `Input.group`."""
    return saved.split(_NEXT_GROUP)[1:]


@dataclass
class _Groups:
    # For each input: its group, a list for its records, or None if only a worker can count those.
    of_inputs: Spool[str | list[str] | None] = field(default_factory=Spool)
    spellings: DiskDict[str, str] = field(default_factory=DiskDict)  # the name that is hashed
    labels: Spool[tuple[str, str]] = field(default_factory=Spool)  # (group, class), for quotas
    grouped_by: str | None = None


class Splitter:
    """Gives each group a split.

    With plain shares a hash of the group's name decides, so that adding files moves no other.
    With counts or `stratify`, the same hash orders the groups and quotas are filled in that order.

    Args:
        shares: As `parse_shares` gives them.
        group_by: As for `WriteShards`. None leaves it to the reader.
        seed: For the hash.
        stratify: Divides every class by the shares.
    """

    def __init__(
        self, shares: Mapping[str, float], group_by: str | None, seed: int, stratify: bool = False
    ) -> None:
        self._sizes = shares
        self._is_counted = all(isinstance(size, int) for size in shares.values())
        if self._is_counted:  # only what is not read is placed by these shares
            shares = dict(sorted({**dict.fromkeys(shares, 0.0), UNSPLIT: 1.0}.items()))
        edges = [0.0, *accumulate(shares.values())][:-1]
        ranges = pairwise([*edges, 1.0])
        self.shares = {name: Share(seed, *r) for name, r in zip(shares, ranges, strict=True)}
        self._group_by = group_by
        self._seed = seed
        self._stratify = stratify

    def assign(
        self,
        listing: Listing,
        reader: Reader,
        steps: Sequence[Step],
        old: Mapping[str, tuple[str, str]],
        warnings: Counter[str],
        unlisted: Mapping[str, str] = {},
    ) -> str | None:
        """Moves every input and entry to its split. Returns what they are grouped by, if anything.

        Args:
            listing: Is changed in place.
            reader: Settled, as are `steps`.
            old: The split and the group of each input that is published already. Those stay where
                they are, and so do their groups.
            warnings: Is added to.
            unlisted: The class of each of `old` that stays in the dataset even if it is not listed.
        """
        for item in listing.inputs:
            if item.split != UNSPLIT or reader.brings_splits(item):
                raise UsageError(f"--split cannot be used, as {item.name} has its split already")
        groups, group_of_name = self._find_groups(listing.inputs, reader, steps)
        old = DiskDict((name, was) for name, was in old.items() if was[0] in self.shares)
        fixed = self._fixed_splits(listing.inputs, groups, old, unlisted)

        def split_of(group: str, spelling: str = "") -> str:
            return fixed.get(group) or self._split_at(groups.spellings.get(group, spelling))

        def split_of_unread(name: str) -> str:
            """With its group where the name shows that, or the ledger would seem to leak."""
            return split_of(*group_of_name(name))

        def placed(item: Input, group: str | list[str] | None) -> Iterator[Input]:
            if item.problem or group == []:  # it is bad or empty, as its worker will report
                yield item._replace(split=split_of_unread(item.name))
            elif isinstance(group, str):
                split = was[0] if (was := old.get(item.name)) else split_of(group)
                if old:
                    used.append((group, split))
                yield item._replace(split=split, group="" if group == item.name else group)
            elif group:
                splits = {each: split_of(each) for each in sorted(set(group))}
                for split in sorted(set(splits.values())):
                    share = Share.of(splits[each] == split for each in group)
                    own = "".join(_NEXT_GROUP + each for each in splits if splits[each] == split)
                    yield item._replace(split=split, share=share, group=own)
            else:  # each record has its own split, and only a worker will see how many there are
                yield from (item._replace(split=s, share=share) for s, share in self.shares.items())

        used: Spool[tuple[str, str]] = Spool()  # groups and their splits
        listing.keep(chain.from_iterable(map(placed, listing.inputs, groups.of_inputs)))
        listing.sort()
        listing.unread = Spool(e._replace(split=split_of_unread(e.source)) for e in listing.unread)
        if count := sum(len(set(some)) > 1 for _, some in groupby(sort(used), itemgetter(0))):
            warnings[_SPLIT_GROUPS] += count
        return groups.grouped_by

    def _fixed_splits(
        self,
        inputs: Sequence[Input],
        groups: _Groups,
        old: Mapping[str, tuple[str, str]],
        unlisted: Mapping[str, str],
    ) -> Mapping[str, str]:
        """The split of each group that a hash does not decide: published ones, or by quotas."""
        fixed = DiskDict((group, split) for _, (split, group) in old.items() if group)
        listed: DiskDict[str, None] = DiskDict()
        for item, group in zip(inputs, groups.of_inputs, strict=True) if old else ():
            if isinstance(group, str) and (was := old.get(item.name)):
                fixed[group], listed[item.name] = was[0], None
        if self._is_counted or self._stratify:
            for name, label in unlisted.items():
                if (was := old.get(name)) and name not in listed:
                    fixed.setdefault(was[1] or name, was[0])
                    groups.labels.append((was[1] or name, label if self._stratify else ""))
            fixed.update(self._by_quotas(groups, fixed).items())
        return fixed

    def _find_groups(
        self, inputs: Sequence[Input], reader: Reader, steps: Sequence[Step]
    ) -> tuple[_Groups, Callable[[str], tuple[str, str]]]:
        """Also returns a function from any file's name to the group and spelling that it shows."""
        how = None if self._group_by == SOURCE else self._group_by
        if how == _FOLDER:
            _check_folders(inputs)
        cells = _table_column(steps, how) if how and how != _FOLDER else None
        column = None if self._group_by else reader.group_column  # of the reader's own
        if how and how != _FOLDER and not cells and reader.has_column(how):
            column, how = how, None
        by_name = _by_name(None if cells else how)
        has_formats = getattr(reader, "extensions", None) is not None
        label_of = _table_column(steps, LABEL_NAME) if self._stratify else None
        if self._stratify and not label_of and not reader.has_column(LABEL_NAME):
            raise UsageError("--stratify needs the classes before launch; add --label-from")
        is_exact = self._is_counted or self._stratify

        def group_of_name(name: str) -> tuple[str, str]:
            spelling = name if cells else by_name(name)
            if spelling is None or cells:
                return "", name
            if how:
                return _folded(spelling), spelling
            # x.wav and x.flac are one recording
            return posixpath.splitext(name)[0] if has_formats else name, name

        found = _Groups(grouped_by=how or (column if self._group_by else None))
        for item in inputs:
            if item.problem:
                found.of_inputs.append(None)
                continue
            in_records = not how and reader.holds_records(item)
            values = reader.source_values(item, column) if column else None
            if in_records and values is None and is_exact:
                values = reader.source_values(item, None)
            if in_records and values is None:
                if is_exact:
                    raise UsageError(
                        f"--stratify and numbers in --split cannot divide {item.name}, whose "
                        f"records are not known before launch. Give plain shares, {_EXAMPLE}"
                    )
                found.of_inputs.append(None)
                continue
            if cells:
                pairs = [(_folded(cell := cells(item)), cell)]
            elif in_records:
                sources = ((f"{item.name}#{n}", value) for n, value in enumerate(values or ()))
                pairs = [(_folded(v), v) if v else (source, source) for source, v in sources]
            elif values and values[0]:
                pairs = [(_folded(values[0]), values[0])]
            elif by_name(item.name) is None:
                raise UsageError(
                    f"--group-by {how} does not match {item.name}; fix it, or --exclude the file"
                )
            else:
                pairs = [group_of_name(item.name)]
            if values and any(values):
                found.grouped_by = column
            found.of_inputs.append([group for group, _ in pairs] if in_records else pairs[0][0])
            for group, spelling in pairs:
                if (known := found.spellings.get(group)) is None or spelling < known:
                    found.spellings[group] = spelling
            if is_exact and pairs:
                labels: Sequence[str] = [label_of(item) if label_of else ""] * len(pairs)
                if self._stratify and not label_of:
                    labels = reader.source_values(item, LABEL_NAME) or labels
                for n, label in enumerate(labels):  # a file that is one group may have many
                    found.labels.append((pairs[n if in_records else 0][0], label))
        return found, group_of_name

    def _by_quotas(self, groups: _Groups, old: Mapping[str, str]) -> Mapping[str, str]:
        """A group with several classes counts for its most frequent one."""
        by_group = groupby(sort(groups.labels), itemgetter(0))
        classes = DiskDict(Counter(pairs).most_common(1)[0][0] for _, pairs in by_group)
        fixed = DiskDict((group, split) for group, split in old.items() if group in classes)
        sizes = self._sizes
        if not self._is_counted:
            sizes = {split: share * len(classes) for split, share in sizes.items()}
        elif classes and sum(sizes.values()) >= len(classes):
            unit = f" by {groups.grouped_by}" if groups.grouped_by else ""
            raise UsageError(
                f"--split holds out {sum(sizes.values()):,} groups, and there are only "
                f"{len(classes):,}{unit}, so train would be empty. Hold out fewer"
                + (f", or count single examples with --group-by {SOURCE}." if unit else ".")
            )
        return fill_quotas(classes, fixed, sizes, self._seed)

    def _split_at(self, group: str) -> str:
        at = position(self._seed, group)
        return next(split for split, share in self.shares.items() if at < share.high)


def _table_column(steps: Sequence[Step], name: str) -> Callable[[Input], str] | None:
    return next(filter(None, (step.table_column(name) for step in steps)), None)


def _folded(spelling: str) -> str:
    """'Anna' and ' anna' are one speaker."""
    return "".join(unicodedata.normalize("NFKC", spelling).casefold().split()) or " "


def _by_name(how: str | None) -> Callable[[str], str | None]:
    """From an input's name to its group, or to None if a regular expression does not match it."""
    if not how:
        return str
    if how == _FOLDER:
        return posixpath.dirname
    try:
        pattern = re.compile(how)
    except re.error as error:
        raise UsageError(f"--group-by {how} is not a regular expression: {error}") from error
    if not pattern.groups:
        raise UsageError(
            "--group-by is source, folder, a column of --metadata, or a regular expression "
            f"with a group such as '^(\\d+)/'. {how!r} is none of these."
        )

    def matched(name: str) -> str | None:
        match = pattern.search(name)
        return "/".join(filter(None, match.groups())) if match else None

    return matched


def _check_folders(inputs: Sequence[Input]) -> None:
    """A file named outright, as by a shell's *, has a folder in its name only if it needs one."""
    remedy = "Give the folder above the groups' folders, or a glob in quotes."
    if len(inputs) > 1 and not any("/" in item.name or item.problem for item in inputs):
        raise UsageError(
            f"--group-by folder finds no folders: {inputs[0].name} and every other file are "
            f"directly in INPUT. {remedy}"
        )
    firsts: dict[str, str] = {}  # a name, by the folder that it really is in
    for item in inputs:
        if item.url.endswith(f"/{item.name}"):  # unlike a member's, or a link's
            other = firsts.setdefault(posixpath.dirname(item.url), item.name)
            if posixpath.dirname(other) != posixpath.dirname(item.name):
                raise UsageError(
                    f"--group-by folder would separate {other} from {item.name}, though both are "
                    f"in {posixpath.dirname(item.url)}. {remedy}"
                )
