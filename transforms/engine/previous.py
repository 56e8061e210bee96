"""The dataset that OUT holds already: what it was built from, and how its inputs have changed."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from shardmill.errors import BadInput, DatasetError
from shardmill.ledger import IGNORED, NOT_READ, Entry, read_ledger
from shardmill.manifest import PRIVATE, Manifest
from shardmill.schema import to_json
from shardmill.storage import Folder
from transforms.engine.pieces import Piece, encoding_of, format_to_json
from transforms.engine.record_files import read_lines
from transforms.engine.result import InputResult, Source
from transforms.inputs.input import Input, Part, sidecars_digest
from transforms.inputs.listing import Listing
from transforms.inputs.opener import map_reading, open_part
from transforms.spill import DiskDict, Spool, join

SAME, NEW, GONE, CHANGED = "same", "new", "gone", "changed"

_NAME = attrgetter("name")
_INPUT_RESULTS = re.compile(r"inputs-[0-9a-f]{16}\.jsonl")


class Header(NamedTuple):
    """The first line of a dataset's input results. Format version 1 has only the first two."""

    work: str  # as in `Survey`
    unread: str  # hash of the ledger's entries that were known at launch
    code: str = ""  # as in `Survey`
    encoder: str = ""  # as in `Context`
    ignores_split_folders: bool = True
    # These repeat the manifest, so that an update can replace a damaged one.
    settings: Mapping[str, Any] = {}
    labels: Sequence[str] = ()
    appended: bool = False  # whether some rows came by --append, so that inputs may well be gone


class Change(NamedTuple):
    kind: str
    split: str
    name: str
    old: InputResult | None
    item: Input | None = None

    def __str__(self) -> str:
        said = {NEW: f"is new in {self.split}", GONE: f"is gone from {self.split}"}
        return f"{self.name} {said.get(self.kind, 'has changed')}"


@dataclass
class Previous:
    out: Folder
    manifest: Manifest | None  # None if it is damaged
    header: Header | None  # None if the input results are damaged; `inputs` then follow the ledger
    inputs: Sequence[InputResult]
    renamed: DiskDict[str, InputResult] = field(default_factory=DiskDict)  # by new name

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.manifest.settings if self.manifest else self._whole_header.settings

    @property
    def labels(self) -> list[str]:
        return list(self.manifest.labels if self.manifest else self._whole_header.labels)

    @property
    def _whole_header(self) -> Header:
        assert self.header, "one of the manifest and the header is always there"
        return self.header

    def examples(self) -> Counter[str]:
        """By split."""
        if self.manifest:
            return Counter({name: split.examples for name, split in self.manifest.splits.items()})
        counts: Counter[str] = Counter()
        for source in (source for item in self.inputs for source in item.sources):
            counts[source.split] += source.examples
        return counts

    def has_any(self, inputs: Iterable[Input]) -> bool:
        """Whether it has an input with the name of any of these."""
        return any(map(all, join((inputs, _NAME), (self.inputs, _NAME))))

    def find_renamed(self, inputs: Sequence[Input]) -> None:
        """Matches new inputs with published ones that have gone and had the same bytes."""
        new, gone = Spool[Input](), Spool[InputResult]()
        for items, olds in join((inputs, _NAME), (self.inputs, _NAME)):
            if not (items and olds):
                new.extend(items)
                gone.extend(old for old in olds if old.is_used)
        sizes = {old.size for old in gone}
        marks: DiskDict[tuple[int | None, str], InputResult] = DiskDict()  # by revision or digest
        for old in gone:
            digests = (digest for start, stop, digest in old.digests if stop - start == old.size)
            marks.update(((old.size, mark), old) for mark in (old.revision, *digests))

        def digest_of(item: Input) -> tuple[Input, str | None]:
            return item, item.revision if item.is_streamed else range_digest(item, 0, item.size)

        def matches() -> Iterator[tuple[str, str]]:
            alike = (item for item in new if item.size in sizes)
            for item, digest in map_reading(digest_of, alike, lambda item: item.size):
                # Files that were written in one tick of the clock may share their revision.
                same = marks.get((item.size, digest or ""))
                found = same or marks.get((item.size, item.revision))
                if found and (same or len(found.digests) != 1):
                    yield found.name, item.name

        for olds, pairs in join((gone, _NAME), (matches(), itemgetter(0))):
            for old in olds if pairs else ():  # all but the most similar are copies
                names = (name for _, name in pairs)
                self.renamed[max(names, key=partial(_common_ending, old.name))] = old

    def unlisted_classes(self) -> Mapping[str, str]:
        """The class of each input, or group of records, that stays even if it is not listed."""
        return {}

    def published(self) -> Iterator[tuple[str, InputResult]]:
        """The inputs that were used, under their old names and any new ones."""
        return chain(self.renamed.items(), ((o.name, o) for o in self.inputs if o.is_used))

    def compare(self, listing: Listing, *, by_name: bool) -> Iterator[Change]:
        """What has become of each input. One that is now set aside counts as gone.

        `by_name` is for --split, under which a file without examples may be in another split now.
        """
        shared = DiskDict((item.name, None) for item in listing.inputs if item.share)

        def key(split: str, name: str) -> tuple[str, str]:
            return ("" if by_name and name not in shared else split), name

        joined = join(
            (self.inputs, lambda old: key(old.split, old.name)),
            (listing.inputs, lambda item: key(item.split, item.name)),
            ((e for e in listing.unread if e.outcome != IGNORED), lambda e: key(e.split, e.source)),
        )
        found = ([some[-1] if some else None for some in sides] for sides in joined)
        return map_reading(lambda each: _change(*each), found, lambda e: bytes_to_compare(*e[:2]))

    def shards(self) -> dict[str, list[Piece]]:
        """By split. Without their statistics they have no `encoding`, and so are rewritten."""
        if not (manifest := self.manifest):
            return {}
        lines: list[bytes] = []
        with suppress(DatasetError):
            lines = list(read_lines(self.out, manifest.shard_statistics))
        encoding = ""
        if lines and self.header:
            encoding = encoding_of(self.header.encoder, manifest.schema, manifest.labels)
        measured = (line.decode().rstrip() for line in lines)
        form = format_to_json(manifest.format), to_json(manifest.schema), encoding
        return {
            name: [
                Piece(
                    *(s.path, s.examples, s.bytes, s.xxh3_128, s.index, s.index_xxh3_128),
                    *form,
                    statistics=next(measured, ""),
                )
                for s in split.shards
            ]
            for name, split in manifest.splits.items()
        }


def load_previous(out: Folder, manifest: Manifest | None) -> Previous | None:
    """Reads whichever records are intact. None if there are neither those nor a manifest."""
    if manifest:
        names = [manifest.input_results]
    else:
        names = [f"{PRIVATE}/{n}" for n in (out / PRIVATE).names() if _INPUT_RESULTS.fullmatch(n)]
    for name in names:
        parse = _from_version_1 if manifest and manifest.version == 1 else InputResult.from_json
        with suppress(DatasetError):
            lines = read_lines(out, name)
            header = json.loads(next(lines, "{}"))
            if "work" in header:  # `WriteShards` on its own records no inputs
                inputs = Spool(_with_first_rows(parse(json.loads(line)) for line in lines))
                return Previous(out, manifest, Header(**header), inputs)
    return Previous(out, manifest, None, Spool(_from_ledger(out, manifest))) if manifest else None


def _with_first_rows(inputs: Iterable[InputResult]) -> Iterator[InputResult]:
    """The results are in the order of their rows."""
    rows: Counter[str] = Counter()
    for item in inputs:
        for source in item.sources:
            source.first = rows[source.split]
            rows[source.split] += source.examples
        yield item


def _change(old: InputResult | None, item: Input | None, entry: Entry | None) -> Change:
    if item:
        kind = NEW
        if old and not old.skipped:
            kind = SAME if is_unchanged(old, item) else CHANGED
        return Change(kind, item.split, item.name, old, item)
    if old:
        was = old.skipped or (NOT_READ if old.size is None else "")
        return Change(SAME if entry and entry.outcome == was else GONE, old.split, old.name, old)
    assert entry
    return Change(NEW, entry.split, entry.source, None)


def bytes_to_compare(old: InputResult | None, item: Input | None) -> int:
    """How much `is_unchanged` may have to read."""
    is_touched = old and item and old.size == item.size and old.revision != item.full_revision
    return item.size if item and is_touched else 0


def is_unchanged(old: InputResult, item: Input) -> bool:
    if old.size is None or (old.size, old.revision) == (item.size, item.full_revision):
        return True
    if old.size != item.size or not old.digests:
        return False
    if not old.examples and sum(stop - start for start, stop, _ in old.digests) < item.size:
        return False  # a range that failed has no digest
    sidecars = {
        n: s.revision if s.is_streamed else range_digest(s, 0, s.size) for n, s in item.sidecars
    }
    if old.sidecars != sidecars_digest(sidecars):
        return False
    if item.is_streamed:  # opening it would unpack all that comes before it
        return [digest for _, _, digest in old.digests] == [item.revision]
    # A copy or a `touch` changes the revision alone.
    return all(range_digest(item, start, stop) == digest for start, stop, digest in old.digests)


def _common_ending(a: str, b: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, a[::-1], b[::-1])))


def range_digest(item: Input, start: int, stop: int) -> str | None:
    """The hash of some of an input's bytes, or None if they cannot be read."""
    with suppress(BadInput), open_part(Part(item, start, stop)) as (_, digest):
        return digest()
    return None


def _from_version_1(line: Sequence[Any]) -> InputResult:
    """Enough to compare inputs and to keep their splits. Their rows are decoded again."""
    split, name, size, revision, digests, skipped, facts, examples, _, sources = line
    records = [
        Source(name + source[0], digest=source[-1], split=split, examples=source[1])
        for source in sources or ()
        if source[0] and len(source) > 2
    ]
    found = records or [Source(name, split=split, examples=examples)]
    return InputResult(split, name, found, digests, size, revision, facts, skipped=skipped)


def _from_ledger(out: Folder, manifest: Manifest) -> Iterable[InputResult]:
    if out.size(manifest.ledger) is not None:
        with suppress(DatasetError):
            for split, name, _, examples, _ in read_ledger(out, manifest):
                yield InputResult(split, name, [Source(name, split=split, examples=examples)])
