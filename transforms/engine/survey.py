"""All that can be known of a build without writing anything: its inputs, settings and tasks."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardmill.errors import UsageError
from shardmill.manifest import fingerprint
from shardmill.schema import Schema, check_names, show
from transforms.code_hash import code_hash
from transforms.engine.numbering import KnownLabels, sort_names
from transforms.engine.previous import Previous
from transforms.engine.result import facts_id
from transforms.inputs.input import Input, Task, plan_tasks, task_bytes
from transforms.inputs.listing import Listing
from transforms.inputs.split_column import move_to_splits, split_cells
from transforms.inputs.splits import UNSPLIT, Splitter, record_groups
from transforms.read.reader import FileReader, Reader
from transforms.settings import describe, library_versions
from transforms.spill import DiskDict
from transforms.step import Settled, Step, link

# Where the inputs are, which are left out and how long one may take say nothing about any rows.
_PLACES = ("inputs", "data_dir", "exclude", "decode_timeout")
_FOLDERS_IGNORED = (
    "INPUT has folders or files named as splits, which stay in one split as in the first build "
    "(--overwrite makes them splits)"
)
_COLUMN_IGNORED = (
    "table has a column split, whose files stay in one split as in the first build "
    "(--overwrite makes them splits)"
)
_COLUMN_OVERRULED = "table has a column split, and --split divides its files anew"


@dataclass
class Survey:
    listing: Listing
    settled: Sequence[Settled]
    recipe: Mapping[str, Any]  # the reader's and the steps' settings, as in the manifest
    schema: Schema | None
    reader: Reader  # as the workers get it
    steps: Sequence[Step]  # likewise
    work: str  # hash of the settings and library versions that affect the rows
    code: str  # hash of the user's own code, and of the values that it uses
    learnt: Collection[tuple[str, str]]  # the (step, setting) pairs that come from the inputs
    labels: KnownLabels
    assigned: Sequence[str]  # the splits of --split
    grouped_by: str | None  # None if each source is its own group
    has_table_splits: bool  # whether a table's column has moved the inputs out of train
    previous: Previous | None
    ignores_split_folders: bool
    own_warnings: Counter[str]

    @property
    def splits(self) -> list[str]:
        return sorted({*self.assigned, *self.listing.splits()})

    @property
    def moves_copies(self) -> bool:
        """Whether a source that --split has parted from its copy can join it, once it is read."""
        is_held = self.grouped_by or any(step.depends_on_split for step in self.steps)
        return bool(self.assigned) and not is_held

    def warnings(self) -> dict[str, Counter[str]]:
        """By split."""
        found: dict[str, Counter[str]] = {}
        for split, counts in (item for step in self.settled for item in step.warnings.items()):
            if self.assigned or self.has_table_splits:
                split = split if split in self.splits else self.splits[0]
            found.setdefault(split, Counter()).update(counts)
        if self.own_warnings:
            split = UNSPLIT if UNSPLIT in self.splits else self.splits[0]
            found.setdefault(split, Counter()).update(self.own_warnings)
        return found

    def facts(self, item: Input) -> list[Any] | None:
        """What each step knows of the input, unless none knows anything."""
        if not self._has_facts:
            return None
        if self.assigned or self.has_table_splits:
            item = item._replace(split=UNSPLIT)  # as the steps saw it
        learnt = [each.step.depends_on(item) for each in self.settled]
        return learnt if any(fact is not None for fact in learnt) else None

    def facts_id(self, item: Input) -> str:
        return facts_id(item, self.facts(item))

    def tasks(self, inputs: Sequence[Input], salt: str = "") -> Iterator[Task]:
        """Tasks with another `salt` have other ids."""
        for task in plan_tasks(inputs, self.cut_at, self.work + self.code + salt):
            parts = task.parts if self._has_facts else ()
            facts = {part.input.name: f for part in parts if (f := self.facts(part.input))}
            yield Task(fingerprint([task.id, facts]), task.parts, facts) if facts else task

    @cached_property
    def cut_at(self) -> Callable[[Input], int | None]:
        # Duplicates are known by the digests of their ranges, and an archive's member is never cut.
        large = 2 * task_bytes(0)
        whole = {item.size for item in self.listing.inputs if item.member and item.size > large}
        return lambda item: None if item.size in whole else self.reader.cut_at(item)

    @cached_property
    def _has_facts(self) -> bool:
        return any(type(each.step).depends_on is not Step.depends_on for each in self.settled)


def survey(
    reader: Reader,
    steps: Sequence[Step],
    out: str,
    splitter: Splitter | None,
    labels: Sequence[str] | None,
    previous: Previous | None,
) -> Survey:
    """Lists the inputs, shows them to the steps and assigns their splits."""
    read, given = describe(reader, without=_PLACES), [describe(step) for step in steps]
    code = code_hash(reader, *steps, without=_PLACES)
    warnings: Counter[str] = Counter()
    # The steps see all inputs, so that `max_files` changes nothing that they learn.
    listing, ignores_folders = _list(reader, out, splitter, previous, warnings)
    settled: list[Settled] = []
    for step in steps:
        settled.append(step.settle(listing.inputs))
        listing.set_aside(settled[-1].unread)
    steps, grouped_by = [each.step for each in settled], None
    warnings.update(listing.warnings)
    has_table_splits = False
    if not _has_splits(listing, reader) and (cells := split_cells(listing, reader, steps)):
        if splitter:
            warnings[_COLUMN_OVERRULED] += 1
        elif previous and _keeps_one_split(previous, listing):
            warnings[_COLUMN_IGNORED] += 1
            ignores_folders = True
        else:
            has_table_splits = move_to_splits(listing, cells)
    if previous:
        previous.find_renamed(listing.inputs)
    if splitter:
        old = _old_splits(previous) if previous else {}
        unlisted = previous.unlisted_classes() if previous else {}
        grouped_by = splitter.assign(
            listing, reader.settle(listing), steps, old, warnings, unlisted
        )
    listing.limit(reader.max_files if isinstance(reader, FileReader) else None)
    assigned = list(splitter.shares) if splitter else []
    for step in steps:
        step.check_splits({*assigned, *listing.splits()})

    recipe: dict[str, Any] = {"read": read, "steps": list(map(describe, steps))}
    learnt = {
        (before["transform"], name)
        for before, after in zip(given, recipe["steps"], strict=True)
        for name in after
        if before.get(name) != after[name]
    }
    reader, steps = _for_workers(reader.settle(listing).with_sidecars(listing), steps)
    schema = check_schema(reader, steps)
    # max_files decides which inputs there are, and nothing about the rows of any.
    work = [describe(reader, without=[*_PLACES, "max_files"]), given, show(schema or {})]
    known = KnownLabels(
        fixed=labels or (previous.labels if previous else ()),
        is_complete=bool(labels),
        ordered=_in_order(reader.label_names()),
        others=sorted({name for each in settled for name in each.labels}),
    )
    known.number()  # refuses a class that --labels lacks
    return Survey(
        *(listing, settled, recipe, schema, reader, steps),
        work=fingerprint([*work, _versions([reader, *steps])]),
        code=code,
        learnt=learnt,
        labels=known,
        assigned=assigned,
        grouped_by=grouped_by,
        has_table_splits=has_table_splits,
        previous=previous,
        ignores_split_folders=ignores_folders,
        own_warnings=warnings,
    )


def check_schema(reader: Reader, steps: Sequence[Step]) -> Schema | None:
    """The columns that come out, where they are declared."""
    schema = reader.full_schema()
    for step in steps:
        schema = getattr(step, "schema", None) if schema is None else step.output_schema(schema)
    if schema is not None:
        check_names(schema)
    return schema


def _list(
    reader: Reader,
    out: str,
    splitter: Splitter | None,
    previous: Previous | None,
    warnings: Counter[str],
) -> tuple[Listing, bool]:
    """All inputs, and whether folders such as train/ and test/ are kept from being splits."""

    def listing(split_folders: bool) -> Listing:
        own = copy(reader)
        if isinstance(own, FileReader):
            own.max_files, own._split_folders = None, split_folders
        return own.listing(out=out)

    if previous and _may_ignore_split_folders(previous):
        # An update moves no file to another split, so it lists the files as the first build did.
        found, plain = None, listing(split_folders=False)
        with suppress(UsageError):
            found = listing(split_folders=True)
        if found and not found.split_folders:
            return found, False
        if previous.has_any(plain.inputs):
            warnings[_FOLDERS_IGNORED] += 1
            return plain, True
    found = listing(split_folders=True)
    if splitter and set(found.split_folders.values()) - {UNSPLIT}:
        splits = "; ".join(f"{split}: {path}" for path, split in found.split_folders.items())
        raise UsageError(
            f"--split would mix up the splits that INPUT has already ({splits}). "
            "Leave out --split, or give just the folder to be split as INPUT."
        )
    return found, False


def _has_splits(listing: Listing, reader: Reader) -> bool:
    is_split = listing.split_folders or set(listing.splits()) - {UNSPLIT}
    return bool(is_split) or any(map(reader.brings_splits, listing.inputs))


def _keeps_one_split(previous: Previous, listing: Listing) -> bool:
    """Whether OUT has some of these files, from a build that put everything in train."""
    return _may_ignore_split_folders(previous) and previous.has_any(listing.inputs)


def _old_splits(previous: Previous) -> Mapping[str, tuple[str, str]]:
    """The split and group of each published input, and of each group within a file of records."""
    files = ((name, was) for name, was in previous.published() if not record_groups(was.group))
    old = DiskDict((name, (was.split, was.group)) for name, was in files)
    for was in previous.inputs:
        old.update((f"{was.name}#{g}", (was.split, g)) for g in record_groups(was.group))
    return old


def _may_ignore_split_folders(previous: Previous) -> bool:
    if previous.header:
        return previous.header.ignores_split_folders
    return bool(previous.manifest and previous.manifest.version == 1)


def _for_workers(reader: Reader, steps: Sequence[Step]) -> tuple[Reader, list[Step]]:
    """Copies for the graph, which know nothing of all inputs: there may be millions."""
    copies, multiple = [step.for_workers() for step in steps], None
    for place, step in reversed(list(enumerate(copies))):
        step._place = place
        multiple = step.block_multiple(multiple)
    link(copies)
    reader = copy(reader.in_blocks(multiple))
    if isinstance(reader, FileReader):
        reader.inputs = ()
    return reader, copies


def _in_order(names: Collection[str]) -> list[str]:
    return list(names) if isinstance(names, Sequence) else sort_names(names)


def _versions(transforms: Sequence[Reader | Step]) -> Any:
    """Shardmill's own version is left out, or every release would make updates decode all."""
    libraries = {"numpy", *(name for each in transforms for name in each.libraries)}
    return library_versions(libraries), [each.algorithm_version for each in transforms]
