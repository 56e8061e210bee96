"""What an update can keep of a published dataset, and what it will remove."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, chain, filterfalse, groupby, islice, pairwise
from typing import Any

from shardmill.errors import DatasetError, UsageError
from shardmill.ledger import Entry, parse_entry
from shardmill.manifest import MANIFEST, fingerprint
from shardmill.storage.overlap import overlapped
from shardmill.verify import record_problems
from transforms.engine.context import OLD_UNUSED, Context
from transforms.engine.pieces import Piece, is_intact
from transforms.engine.previous import CHANGED, GONE, NEW, SAME, Change, Previous
from transforms.engine.record_files import read_lines
from transforms.engine.result import InputResult, Source
from transforms.engine.survey import Survey
from transforms.engine.unused import Unused, save_unused
from transforms.inputs.input import Input, Part, Task
from transforms.settings import unversioned
from transforms.spill import DiskDict, Spool, sort

_NAMED = 10


@dataclass
class Update:
    changes: Spool[Change] = field(default_factory=Spool)  # none is SAME
    # By split and name.
    kept: DiskDict[tuple[str, str], InputResult] = field(default_factory=DiskDict)
    shards: Mapping[str, Sequence[Piece]] = field(default_factory=dict)  # with the kept rows
    damaged: list[str] = field(default_factory=list)  # the shards that are made again
    why_all: str = ""  # why every input has to be decoded again
    is_needed: bool = True
    renamed: DiskDict[str, None] = field(default_factory=DiskDict)  # the old names
    by_name: bool = False  # as for `count_files`

    def kept_result(self, item: Input) -> InputResult | None:
        return self.kept.get((item.split, item.name))

    def forget(self, is_lost: Callable[[InputResult], object]) -> None:
        """Keeps these inputs no longer."""
        for key in Spool(key for key, old in self.kept.items() if is_lost(old)):
            del self.kept[key]

    def remaining(self, tasks: Iterable[Task]) -> Iterator[Task]:
        """The tasks of a fresh build, without the inputs that are kept."""

        def is_kept(part: Part) -> bool:
            old = self.kept_result(part.input)
            # A corpus that has grown much is cut into other ranges, and shards follow those.
            if old and old.digests and not part.start and old.digests[0][1] != part.stop:
                del self.kept[part.input.split, part.input.name]
                return False
            return old is not None

        for task in tasks:
            parts = tuple(filterfalse(is_kept, task.parts)) if self.kept else task.parts
            if len(parts) == len(task.parts):
                yield task
            elif parts:
                names = [part.input.name for part in parts]
                facts = {name: task.facts[name] for name in names if name in task.facts}
                yield Task(fingerprint([task.id, names]), parts, facts)

    def summary(self) -> dict[str, Any]:
        """`removes` are the published examples that go, or are made again."""
        changes = {
            kind: count_files((c[1:3] for c in self.changes if c.kind == kind), self.by_name)
            for kind in (NEW, CHANGED, GONE)
        }
        return {
            **changes,
            "renamed": len(self.renamed),
            "kept": count_files(self.kept, self.by_name),
            "damaged": self.damaged,
            "decodes_all_because": self.why_all,
            "removes": [
                {"split": split, "source": name, "examples": old.examples}
                | {"why": "renamed" if name in self.renamed else kind}
                for kind, split, name, old, _ in self.changes
                if old and old.is_used
            ],
        }


def count_files(places: Iterable[Sequence[Any]], by_name: bool) -> int:
    """Counts the inputs at `places`, each of which begins with a split and a name.

    `by_name` is for --split, under which one file of records is read for every split.
    """
    return sum(1 for _ in (groupby(sort(place[1] for place in places)) if by_name else places))


def plan_update(
    previous: Previous, survey: Survey, settings: Mapping[str, Any], encoder: str
) -> Update:
    """Compares the inputs with the published ones, and checks every old shard's checksum."""
    manifest, header, out = previous.manifest, previous.header, previous.out
    renamed = DiskDict((old.name, None) for _, old in previous.renamed.items())
    if not header:
        why = "the record of its inputs is missing or damaged"
        gone = Spool(_gone_by_ledger(previous, survey))
        return Update(gone, why_all=why, renamed=renamed, by_name=bool(survey.assigned))
    update = _compare(previous, survey)
    update.renamed = renamed
    if not manifest:
        update.why_all = "the manifest is damaged"
    elif manifest.version == 1:
        update.why_all = "the dataset has format version 1"
    elif names := unversioned(settings):
        update.why_all = f"{names[0]} has no `version`"
    elif header.code != survey.code:
        update.why_all = "the code of a step or a value that it uses has changed"
    elif header.work != survey.work:
        update.why_all = "the columns or a decoder's version have changed"
    elif header.appended and settings["write"].get("shuffle"):
        update.why_all = "each append was shuffled on its own"
    else:
        update.shards = previous.shards()
        _leave_out_damaged(update, previous, is_shuffled=bool(settings["write"].get("shuffle")))
        is_same = (
            not (update.changes or update.damaged or header.appended)
            and (header.unread, header.encoder) == (survey.listing.unread_id(), encoder)
            and manifest.settings == settings
            and list(survey.labels.fixed) == previous.labels
            and out.read(MANIFEST) == manifest.encode()
        )
        update.is_needed = not is_same or any(record_problems(out, manifest))
    if update.why_all:
        update.kept = DiskDict()
    return update


def keep_unused(update: Update, previous: Previous, context: Context) -> None:
    """Takes the unused documents of the files that are kept from the old ledger.

    Those files are read again if it is damaged, or if a limit may fall among their documents.
    """
    keys = DiskDict((key, None) for key, old in update.kept.items() if old.unused)

    def files(entries: Iterator[Entry]) -> Iterator[tuple[Source, Iterator[Unused]]]:
        for key in (entry[:2] for entry in entries if entry[:2] in keys):
            old = update.kept[key]
            own = islice(entries, old.unused)  # they follow their file's entry
            yield (
                old.sources[0],
                (Unused(int(e.source.rpartition("#")[2]), e.outcome, e.reason, 0) for e in own),
            )
            update.kept[key] = old  # which now says where they are

    if keys and previous.manifest and not context.has_limit:
        with suppress(DatasetError):
            entries = map(parse_entry, read_lines(previous.out, previous.manifest.ledger))
            save_unused(context.out, f"{context.run_path}/{OLD_UNUSED}", files(entries))
    if keys:
        update.forget(lambda old: old.unused and not old.sources[0].unused_at)


def check_removal(update: Update, previous: Previous) -> None:
    """Refuses to remove over half of a split: a disk that is not mounted looks just like that.

    After an append it refuses any removal, since the rows may be all that is left of an input.
    """
    gone = Spool(
        c.old for c in update.changes if c.kind == GONE and c.old and c.name not in update.renamed
    )
    may_be_appended = not previous.header or previous.header.appended
    remedy = "Check that INPUT is complete and mounted."
    if may_be_appended:
        remedy = "To keep them and add the new inputs, pass --append in place of --update."
    if previous.header and previous.header.appended:
        remedy = f"OUT has been appended to, so it may hold the only copy of them.\n{remedy}"
    for split, before in previous.examples().items():
        losing = Spool((old.name, n) for old in gone if (n := _examples_in(old, split)))
        if (lost := sum(n for _, n in losing)) > (0 if may_be_appended else before / 2):
            lines = [f"\n  {name}" for name, _ in islice(losing, _NAMED)]
            more = f"\n  and {len(losing) - _NAMED:,} more" if len(losing) > _NAMED else ""
            raise UsageError(
                f"the update would remove {lost:,} of the {before:,} examples in {split}, as "
                f"these inputs are gone or left out:{''.join(lines)}{more}\n"
                f"{remedy} To remove them, pass --allow-removal."
            )


def check_records_can_move(update: Update, survey: Survey) -> None:
    """Refuses if records may have to be moved back to their splits, which a step rules out.

    Without groups, a record is assigned by its file's name and its number, and then moved.
    """
    if not (survey.previous and survey.assigned) or survey.grouped_by or survey.moves_copies:
        return
    changed = (change.old for change in update.changes if change.kind == CHANGED and change.old)
    for old in chain(changed, (old for _, old in survey.previous.renamed.items())):
        if any(source.examples and source.name != old.name for source in old.sources):
            raise UsageError(
                f"{old.name} has changed, and its records cannot be kept in their splits, as a "
                "step such as --transpose treats the splits differently. Pass --overwrite."
            )


def _examples_in(old: InputResult, split: str) -> int:
    """A document that was packed into its neighbour's row counts as one."""
    return sum(s.examples or bool(s.used) for s in old.sources if s.split == split)


def _gone_by_ledger(previous: Previous, survey: Survey) -> Iterator[Change]:
    """Without input results, `previous.inputs` are the ledger's sources: files or their records."""

    def key(split: str, name: str) -> tuple[str, str]:
        return ("" if survey.assigned else split), name

    present = DiskDict((key(item.split, item.name), None) for item in survey.listing.inputs)
    for old in previous.inputs:
        names = old.name, old.name.rpartition("#")[0]
        if old.examples and not any(key(old.split, name) in present for name in names):
            yield Change(GONE, old.split, old.name, old)


def _compare(previous: Previous, survey: Survey) -> Update:
    update = Update(by_name=bool(survey.assigned))
    for change in previous.compare(survey.listing, by_name=update.by_name):
        old, item = change.old, change.item
        if change.kind != SAME:
            # What is not read, before or after, changes the ledger alone. The header shows that.
            if item or (old and not old.skipped):
                update.changes.append(change)
        elif item and old and old.size is not None:
            if old.facts != survey.facts_id(item):
                update.changes.append(change._replace(kind=CHANGED))
            elif item.cited_at and any(source.failure for source in old.sources):
                continue  # its reason names a line, which may have moved
            elif old.is_whole and old.split == item.split and not item.problem:
                update.kept[item.split, item.name] = old
    return update


def _leave_out_damaged(update: Update, previous: Previous, *, is_shuffled: bool) -> None:
    """The inputs with rows in a damaged shard are decoded again."""
    lost: list[tuple[str, int, int]] = []  # split, start, stop
    for split, pieces in update.shards.items():
        edges = pairwise(accumulate((piece.rows for piece in pieces), initial=0))
        checks = overlapped(lambda p: is_intact(previous.out, p, trust_buckets=False), pieces)
        for piece, rows, is_fine in zip(pieces, edges, checks, strict=True):
            if not is_fine:
                update.damaged.append(piece.path)
                lost.append((split, *rows))
    if lost and is_shuffled:
        update.why_all = f"{update.damaged[0]} is damaged"
    if lost:
        update.forget(
            lambda old: any(
                each.split == split and each.first < stop and start < each.first + each.examples
                for each in old.sources
                for split, start, stop in lost
            )
        )
