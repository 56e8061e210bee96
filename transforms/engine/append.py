"""Planning an append: which inputs OUT lacks, and whether they may be added to it.

The dataset may have millions of inputs, so only the records that concern the new ones are parsed.
"""

import json
import os
import posixpath
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby
from typing import Any

import xxhash

from shardmill.checksums import json_line, with_checksum_line
from shardmill.errors import DatasetError, UsageError
from shardmill.ledger import IGNORED, encode_entry, read_checked_ledger
from shardmill.manifest import MANIFEST, Manifest
from shardmill.storage import Folder, is_local
from shardmill.storage.overlap import overlapped
from shardmill.verify import size_problem
from transforms.engine import output
from transforms.engine.context import APPEND, OLD_LEDGER, OLD_RESULTS, Context
from transforms.engine.numbering import with_label
from transforms.engine.pieces import Piece, is_intact
from transforms.engine.previous import (
    Header,
    Previous,
    bytes_to_compare,
    is_unchanged,
    load_previous,
    range_digest,
)
from transforms.engine.published import AppendPlan, check_schema
from transforms.engine.record_files import check_file, read_blocks, read_results
from transforms.engine.result import InputResult, Source
from transforms.engine.survey import Survey
from transforms.engine.update import Update, count_files
from transforms.inputs.input import Input, task_bytes
from transforms.inputs.opener import map_reading
from transforms.inputs.splits import record_groups
from transforms.spill import DiskDict, Spool, sort
from transforms.step import Settled
from transforms.steps.labels import UNUSED_ROWS
from transforms.steps.text.duplicates import DropDuplicates

_LIMITS = ("max_examples", "max_sources", "skip_examples", "max_files")
_MERGE = "Build the new inputs in another OUT. `shardmill build copy` can merge two datasets."
_REPEAT = (
    "Give --append the options of the first build, which `shardmill inspect` shows. For other "
    "settings, build the new inputs in another OUT."
)
_RESTORE = "Restore it from a backup. If all its inputs still exist, --update repairs it."


@dataclass
class AppendTarget(Previous):
    """The dataset to append to. `inputs` holds only the results that `load` has asked for."""

    is_loaded: bool = False  # whether `inputs` holds them all

    def find_renamed(self, inputs: Sequence[Input]) -> None:
        """An input that is absent has not gone, so none is renamed. Loads those that are alike."""
        names = (item.name for item in inputs)
        stems = (posixpath.splitext(item.name)[0] for item in inputs)  # the default groups
        self.load(chain(names, stems, (item.full_revision for item in inputs)))

    def unlisted_classes(self) -> Mapping[str, str]:
        classes: DiskDict[str, str] = DiskDict()
        for old in (old for old in self.inputs if old.is_used):
            own, records = _main_class(old.sources), {s.name: s for s in old.sources}
            for group in record_groups(old.group):
                is_record = group in records
                classes[f"{old.name}#{group}"] = _main_class([records[group]]) if is_record else own
            classes[old.name] = own
        return classes

    def load(self, mentioning: Iterable[str] | None = None) -> None:
        """Loads the results that hold any of these strings, or else all of them."""
        assert self.manifest
        if not self.is_loaded:
            self.inputs = Spool(read_results(self.out, self.manifest.input_results, mentioning))
            self.is_loaded = mentioning is None


@dataclass
class Append(Update):
    """What an append adds. `shards` are the published ones, and all of them stay."""

    new: int = 0
    known: int = 0
    plan: AppendPlan | None = None

    def summary(self) -> dict[str, Any]:
        migrates = bool(self.plan and self.plan.migrates)
        return {"append": True, "new": self.new, "kept": self.known, "migrates": migrates}


def open_target(out: Folder, manifest: Manifest, *, needs_all: bool) -> AppendTarget:
    """Checks the dataset's records. `needs_all` is for options that compare all old inputs."""
    if manifest.version == 1:
        whole = load_previous(out, manifest)
        header, inputs = (whole.header, whole.inputs) if whole else (None, [])
        target = AppendTarget(out, manifest, header, inputs, is_loaded=True)
    else:
        target = AppendTarget(out, manifest, _header(out, manifest), [])
    if not manifest.settings["read"]:
        output.refuse_if(target, ["WriteShards wrote it alone"], "without known inputs", _MERGE)
    if not target.header:
        lost = f"{manifest.input_results} is missing or damaged"
        output.refuse_if(target, [lost], "whose inputs are not known", _RESTORE)
    elif needs_all or target.header.ignores_split_folders:
        target.load()
    return target


def plan_append(target: AppendTarget, survey: Survey, settings: Mapping[str, Any]) -> Append:
    """Refuses what may not be appended, and narrows the survey's listing to what OUT lacks."""
    manifest = target.manifest
    assert manifest
    _check_settings(target, survey, settings)
    shards = _checked_shards(target, manifest)
    _check_signatures(target, manifest, survey, settings)
    listed = count_files(survey.listing.inputs, bool(survey.assigned))
    retried = _narrow(target, survey)
    new = survey.listing.inputs
    count = count_files(new, bool(survey.assigned))
    if listed == count:  # INPUT has only the new files, and a table may describe the old too
        survey.settled = [_without_unused_rows(step) for step in survey.settled]
    _check_label_folders(target, survey, settings)
    is_compared = settings["write"].get("dedup") or len({*manifest.splits, *survey.splits}) > 1
    copies = _large_copies(target, survey) if is_compared else []
    return Append(
        shards=shards,
        is_needed=bool(new) or any(entry.outcome != IGNORED for entry in survey.listing.unread),
        new=count,
        known=listed - count,
        plan=AppendPlan(
            manifest.id, shards, [old.to_json() for old in retried], copies, manifest.version == 1
        ),
    )


def save_append(context: Context, append: Append, target: Previous) -> None:
    """Writes what Layout needs to know. Records of format version 1 are converted on the way."""
    manifest = target.manifest
    assert manifest
    assert append.plan
    context.run.write(APPEND, json_line(append.plan))
    if append.plan.migrates:
        entries = map(encode_entry, read_checked_ledger(target.out, manifest))
        context.run.write(OLD_LEDGER, with_checksum_line(entries))
        lines = map(json_line, chain([{}], (old.to_json() for old in target.inputs)))
        context.run.write(OLD_RESULTS, with_checksum_line(lines))


def appended_header(target: Previous, new: Header) -> Header:
    """Where old and new rows were made by other library versions, an update redoes them all."""
    old = target.header
    assert old
    return new._replace(
        work=new.work if (old.work, old.code) == (new.work, new.code) else "",
        encoder=new.encoder if old.encoder == new.encoder else "",
        appended=True,
    )


def _without_unused_rows(step: Settled) -> Settled:
    warnings = {
        split: {what: n for what, n in counts.items() if not what.startswith(UNUSED_ROWS)}
        for split, counts in step.warnings.items()
    }
    return step._replace(warnings=warnings)


def _main_class(sources: Sequence[Source]) -> str:
    rows: Counter[str] = Counter()
    for name, _, count in (run for source in sources for run in source.labels):
        rows[name] += count
    return max(sorted(rows), key=rows.__getitem__, default="")


def _header(out: Folder, manifest: Manifest) -> Header | None:
    try:
        blocks = read_blocks(out, manifest.input_results)
        document = json.loads(next(blocks).partition(b"\n")[0])
        deque(blocks, maxlen=0)  # checks the checksum
    except (DatasetError, ValueError, StopIteration):
        return None
    return Header(**document) if "work" in document else None


def _check_settings(target: AppendTarget, survey: Survey, settings: Mapping[str, Any]) -> None:
    manifest, header = target.manifest, target.header
    assert manifest
    assert header
    # A table describes other files each time. All else that a step learns must stay as it was.
    tables = {pair for pair in survey.learnt if pair[0] == "JoinLabels"}
    output.check_settings(target, settings, survey, tables, _REPEAT)
    for name in _LIMITS:
        if settings["write"].get(name) or settings["read"].get(name):
            raise UsageError(
                f"--append does not go with --{name.replace('_', '-')}, which limits a whole "
                f"split. {_MERGE}"
            )
    if header.code and header.code != survey.code:
        changed = "the code of a step, or a value that it uses, has changed"
        output.refuse_if(target, [changed], "built by other code", _MERGE)
    if survey.schema:
        check_schema(target.out, manifest.schema, with_label(survey.schema))


def _checked_shards(target: AppendTarget, manifest: Manifest) -> dict[str, list[Piece]]:
    """Checks the ledger and every shard's size. Reads only shards that were touched since."""
    out, shards = target.out, target.shards()
    problems = list(filter(None, out.map(partial(size_problem, out), manifest.shards)))
    indexes = [shard.index for shard in manifest.shards if shard.index_xxh3_128]
    sizes = zip(indexes, out.map(out.size, indexes), strict=True)
    problems += [f"{index} is missing" for index, size in sizes if size is None]
    try:
        if manifest.version == 1:
            deque(read_checked_ledger(out, manifest), maxlen=0)
        else:
            check_file(out, manifest.ledger)
    except DatasetError as error:
        problems.append(str(error))
    output.refuse_if(target, problems, "that is damaged", _RESTORE)

    if manifest.version == 1:  # which has no checksums of indexes
        shards = {name: [_with_index(out, p) for p in some] for name, some in shards.items()}
    # Without its statistics, a shard is about to be read in any case.
    pieces = [
        p for some in shards.values() for p in some if not p.statistics or _is_touched(out, p)
    ]
    checks = overlapped(partial(is_intact, out, trust_buckets=False), pieces)
    wrong = (piece for piece, is_fine in zip(pieces, checks, strict=True) if not is_fine)
    problems = [f"{piece.path} or its index has a wrong checksum" for piece in wrong]
    output.refuse_if(target, problems, "that is damaged", _RESTORE)
    return shards


def _check_signatures(
    target: AppendTarget, manifest: Manifest, survey: Survey, settings: Mapping[str, Any]
) -> None:
    """New documents are compared with the hashes of the old ones, where copies are left out."""
    drops_copies = (
        settings["write"].get("dedup")
        or any(isinstance(step, DropDuplicates) for step in survey.steps)
        or (survey.grouped_by and survey.assigned[1:])
    )
    try:
        if survey.reader.reads_documents and drops_copies:
            check_file(target.out, manifest.signatures)
    except DatasetError as error:
        output.refuse_if(target, [str(error)], "that is damaged", _RESTORE)


def _with_index(out: Folder, piece: Piece) -> Piece:
    index = out.read(piece.index_path)
    return piece._replace(index_checksum=xxhash.xxh3_128_hexdigest(index)) if index else piece


def _is_touched(out: Folder, piece: Piece) -> bool:
    """Whether a shard on a disk, or its index, was written to after the manifest."""
    if not is_local(out.url):
        return False
    names = [piece.path, *([piece.index_path] if piece.index_checksum else [])]
    published, *times = (os.stat(out.locate(name)).st_mtime_ns for name in [MANIFEST, *names])
    return max(times) > published


def _narrow(target: AppendTarget, survey: Survey) -> list[InputResult]:
    """Leaves only new inputs in the listing. Returns the old results that they replace.

    An input that gave no examples is tried again once it has changed, so a bad file can be fixed.
    """

    def key(split: str, name: str) -> tuple[str, str]:
        return ("" if survey.assigned else split), name

    by_name = _index(target.inputs, lambda old: key(old.split, old.name))
    used = (old for old in target.inputs if old.is_used)
    by_file = _index(used, lambda old: (old.size, posixpath.basename(old.name)))
    listed = DiskDict((item[:2], None) for item in (survey.listing.inputs if by_file else ()))
    new, retried, changed = Spool[Input](), {}, Spool[str]()

    def namesakes(item: Input) -> tuple[Input, list[InputResult]]:
        """The one in the same split comes first."""
        olds = by_name.get(key(item.split, item.name), ())
        return item, sorted(olds, key=lambda old: old.split != item.split)

    compared = map_reading(
        lambda pair: (*pair, pair[1] and _difference(pair[1][0], pair[0], survey)),
        map(namesakes, survey.listing.inputs),
        lambda pair: bytes_to_compare(pair[1][0], pair[0]) if pair[1] else 0,
    )
    for item, olds, difference in compared:
        if olds:
            if not difference:
                continue
            if any(old.is_used for old in olds):
                changed.append(f"{item.name} {difference}")
            retried.update({(old.split, old.name): old for old in olds})
        else:
            alike = by_file.get((item.size, posixpath.basename(item.name)), ())
            absent = (old for old in alike if (old.split, old.name) not in listed)
            if same := next((old for old in absent if _is_same_file(old, item, survey)), None):
                if same.split != item.split and not survey.assigned:
                    changed.append(f"{item.name} is in {same.split}, and would be in {item.split}")
                continue
        new.append(item)
    remedy = (
        "An append changes no old example. Pass --update to replace them, or --exclude these. "
        "If they are other files, give the folder above them as INPUT, so that their names differ."
    )
    output.refuse_if(target, changed, "with other inputs of the same names", remedy)
    survey.listing.inputs = new
    if unread := survey.listing.unread:
        target.load(entry.source for entry in unread)
        known = DiskDict((key(old.split, old.name), None) for old in target.inputs)
        survey.listing.unread = Spool(entry for entry in unread if key(*entry[:2]) not in known)
    return list(retried.values())


def _index(olds: Iterable[InputResult], key: Callable[[InputResult], Any]) -> DiskDict[Any, Any]:
    """A list of the results with each key."""
    return DiskDict((own, list(some)) for own, some in groupby(sort(olds, key), key))


def _difference(old: InputResult, item: Input, survey: Survey) -> str:
    if old.size is None:
        return "was not read"
    if not is_unchanged(old, item):
        return "has other bytes"
    # Results that were converted from format version 1 are not whole, and have other facts.
    if old.is_whole and old.facts != survey.facts_id(item):
        return "has another label, row or sidecar"
    return ""


def _is_same_file(old: InputResult, item: Input, survey: Survey) -> bool:
    """a.wav is week1/a.wav, seen from another INPUT, if both have the same bytes."""
    if survey.reader.keeps_sources:  # a shard's revision is its checksum
        return old.revision == item.revision
    short, long = sorted([old.name, item.name], key=len)
    return f"/{long}".endswith(f"/{short}") and is_unchanged(old, item)


def _check_label_folders(target: AppendTarget, survey: Survey, settings: Mapping[str, Any]) -> None:
    """With n01/images and n02/images the label is n01, but n03/images alone would give `images`."""
    step = next((s for s in settings["steps"] if s["transform"] == "JoinLabels"), None)
    if not (step and step["label_from"] == "folder" and not step["metadata"]):
        return
    assert target.manifest
    olds = [] if target.is_loaded else read_results(target.out, target.manifest.input_results)
    old = next((o for o in olds or target.inputs if o.examples and o.is_whole), None)
    item = next((item for item in survey.listing.inputs if not item.problem), None)
    if old and item and bool(old.facts) != bool(survey.facts_id(item)):
        output.refuse_if(
            target,
            [f"{old.name} and {item.name} would take their labels from different depths"],
            "with other label folders",
            "Append files of at least two classes at once, in folders like the old ones.",
        )


def _large_copies(target: AppendTarget, survey: Survey) -> list[tuple[str, str, Any]]:
    """The split and name of each large new input that has an old one's bytes, and the old result.

    A large file is hashed in ranges that depend on the corpus, so their digests may not compare.
    """
    large = Spool(item for item in survey.listing.inputs if item.size > 2 * task_bytes(0))
    reader = survey.reader
    if reader.keeps_sources or reader.reads_documents or not any(map(reader.cut_at, large)):
        return []
    target.load()
    sizes = {item.size for item in large}
    alike = (old for old in target.inputs if old.size in sizes and old.examples and old.digests)
    by_size = _index(alike, lambda old: old.size)

    def copies(item: Input) -> Iterator[tuple[str, str, Any]]:
        digest = cache(partial(range_digest, item))
        for old in by_size.get(item.size, ()) if not item.is_streamed else ():
            if all(digest(start, stop) == wanted for start, stop, wanted in old.digests):
                yield item.split, item.name, old.to_json()
                return

    return [found for item in large for found in copies(item)]
