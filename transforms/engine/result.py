"""Results: what reading found out about each input, and where its rows are.

A task saves its result after its pieces. A dataset keeps the same records for `--update`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

from shardmill.checksums import checked_lines, json_line, with_checksum_line
from shardmill.formats import Damaged
from shardmill.ledger import NO_NOTES, TOO_SHORT
from shardmill.manifest import fingerprint
from shardmill.storage import Folder
from transforms.batch import Content, Drop, Failure, Remark
from transforms.engine.context import TASKS
from transforms.engine.pieces import Piece
from transforms.engine.spans import Span, extend
from transforms.inputs.input import Input

ONE, MANY = "one", "many"  # a file is one document, or has records

SourceNote = Content | Drop | Failure | Remark


@dataclass(slots=True)
class Source:
    """A file, or a record within one. Lists stand for tuples, as they do in JSON."""

    name: str
    # [rows, bytes, whether it begins a range of the file]. Shards end only between runs.
    runs: list[list[int]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    labels: list[list[Any]] = field(default_factory=list)  # [name, stored number, rows], in order
    schemas: list[Any] = field(default_factory=list)  # as JSON, where none was declared
    drops: list[list[Any]] = field(default_factory=list)  # [outcome, what, amount]
    remarks: list[list[Any]] = field(default_factory=list)  # [what, amount, is a warning]
    failure: str | None = None
    digest: str = ""  # of a record
    content: str = ""  # the same for a copy that is stored in another way
    # Once published: its split, and how many rows it has there.
    split: str = ""
    examples: int = 0
    first: int = 0  # the number of its first row before any shuffle, as `load_previous` counts it
    # Of a file of documents, which gets the rows and counts of them all:
    documents: str = ""  # ONE or MANY
    used: int = 0  # how many are within rows
    unused: dict[str, int] = field(default_factory=dict)  # how many are not, by outcome
    # Until it is published, where those are listed: [path, start, stop, rows of earlier ranges].
    unused_at: list[list[Any]] = field(default_factory=list)
    task: str = ""  # the `members` of its first task
    verdicts: str = ""  # the digests of those that its tasks obeyed
    excerpts: list[list[str]] = field(default_factory=list)  # as `Verdicts.obey` gives them

    @property
    def rows(self) -> int:
        return sum([run[0] for run in self.runs])

    def note(self, note: SourceNote) -> None:
        match note:
            case Drop(_, what, amount, outcome):
                self.drop(outcome, what, int(amount))
            case Remark(_, what, amount, is_warning):
                self.remarks.append([what, int(amount), bool(is_warning)])
            case Content(_, key):
                self.content = key
            case Failure(_, reason) if self.failure is None:
                self.failure = reason

    def drop(self, outcome: str, what: str, amount: int) -> None:
        for known in self.drops:
            if known[0] == outcome and known[1] == what:
                known[2] += amount
                return
        self.drops.append([outcome, what, amount])

    def why_empty(self) -> tuple[str, str]:
        """The outcome and its reason, for a valid source without rows."""
        # A drop of nothing still says why, if it has an outcome of its own.
        causes = [drop for drop in self.drops if drop[2] or drop[0] != TOO_SHORT]
        if not causes:
            return TOO_SHORT, "it is empty"
        # A remainder is left over in any case, so a filter explains more. But a song that is too
        # short had notes, whatever others were left out.
        outcome, what, amount = min(causes, key=lambda d: (d[0] == NO_NOTES, d[0] == TOO_SHORT, d))
        return outcome, f"{amount or ''} {what}".strip()

    def add(self, later: "Source") -> None:
        """Takes in what another task found in a later range of the same source."""
        if later.unused:
            before = self.rows
            self.unused_at += [[*place, before + rows] for *place, rows in later.unused_at]
            self.unused = dict(Counter(self.unused) + Counter(later.unused))
        self.used += later.used
        self.verdicts += later.verdicts
        self.excerpts += later.excerpts
        self.runs += later.runs
        extend(self.spans, later.spans)
        self.labels += later.labels
        self.schemas += [schema for schema in later.schemas if schema not in self.schemas]
        for drop in later.drops:
            self.drop(*drop)
        self.remarks += later.remarks
        self.failure = later.failure if self.failure is None else self.failure
        self.digest, self.content = self.digest or later.digest, self.content or later.content

    def to_json(self, file: str) -> dict[str, Any]:
        """Only the fields that are set, since a dataset may have millions of sources."""
        values = _source_values(self)
        document = dict(compress(zip(_SOURCE_FIELDS, values, strict=True), values))
        if self.failure is not None:
            document["failure"] = self.failure
        if self.name != file:
            document["name"] = self.name
        return document

    def __reduce__(self) -> tuple[Any, ...]:
        """Spilled lists pickle these, and the default for slots takes several times as long."""
        return Source, (self.name, *_source_values(self))


_SOURCE_FIELDS = Source.__slots__[1:]
_source_values = attrgetter(*_SOURCE_FIELDS)


@dataclass(slots=True)
class InputResult:
    """One input of one split."""

    split: str
    name: str
    sources: list[Source] = field(default_factory=list)
    digests: list[Any] = field(default_factory=list)  # [start, stop, digest] of each range read
    # The rest is filled in for a dataset.
    size: int | None = None  # None for an input that was not read, whose content does not matter
    revision: str = ""
    facts: str = ""  # hash of what the steps knew of it before launch
    group: str = ""  # under --split
    is_whole: bool = False  # whether all its rows were published, so that an update can keep it
    skipped: str = ""  # the outcome of one that was set aside at launch
    sidecars: str = ""  # hash of their bytes, as they were read

    @property
    def examples(self) -> int:
        return sum([source.examples for source in self.sources])

    @property
    def is_used(self) -> bool:
        """Whether any of it was published. A packed document may begin no example of its own."""
        return any(source.examples or source.used for source in self.sources)

    @property
    def unused(self) -> int:
        """How many of its documents have an entry of their own in the ledger."""
        return sum(count for source in self.sources for count in source.unused.values())

    def add(self, later: "InputResult") -> None:
        self.digests += later.digests
        by_name = {source.name: source for source in self.sources}
        for source in later.sources:
            if source.name in by_name:
                by_name[source.name].add(source)
            else:
                self.sources.append(source)

    def listed_sources(self) -> list[Source]:
        """The sources for the ledger. Records stand for their file, unless it failed as a whole."""
        own, *records = self.sources
        if own.failure is not None or not records:
            return [own]
        return self.sources if own.runs else records

    def same_bytes_key(self, source: Source) -> str:
        """Equal for sources with the same bytes, and empty where that is unknown."""
        if source.documents:  # they are compared one by one
            return ""
        whole = "".join([digest for _, _, digest in self.digests])
        return source.digest or (whole and whole + source.name.removeprefix(self.name))

    def copy_keys(self, source: Source) -> list[str]:
        """Copies share one of these. Of a large file they need only the first range."""
        if source.documents:
            return []
        key = source.digest
        if self.digests and not key:
            key = f"{self.size}:{self.digests[0][2]}{source.name.removeprefix(self.name)}"
        return [each for each in (source.content, key) if each]

    def content_digests(self) -> list[str]:
        """Inputs that share none of these share no key either."""
        sources = [source for source in self.sources if source.runs and not source.documents]
        keys = [key for source in sources for key in (source.digest, source.content) if key]
        return [digest for _, _, digest in self.digests] + keys if sources else []

    def to_json(self) -> list[Any]:
        sources = [source.to_json(self.name) for source in self.sources]
        saved = self.size, self.revision, self.facts, self.group, self.is_whole, self.skipped
        return [self.split, self.name, sources, self.digests, *saved, self.sidecars]

    @staticmethod
    def from_json(document: Sequence[Any]) -> "InputResult":
        split, name, sources, *rest = document
        return InputResult(split, name, [Source(**{"name": name, **s}) for s in sources], *rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return InputResult, _input_values(self)


_input_values = attrgetter(*InputResult.__slots__)


class Result(NamedTuple):
    """All that one task gave."""

    pieces: list[Piece]
    inputs: list[InputResult]

    def encode(self) -> bytes:
        """Lines: the number of examples, which is all that progress needs; the rest; a checksum."""
        examples = sum(piece.rows for piece in self.pieces)
        content = [self.pieces, [item.to_json() for item in self.inputs]]
        return b"".join(with_checksum_line(map(json_line, [examples, content])))

    @staticmethod
    def decode(lines: Iterable[bytes]) -> "Result":
        _, content = checked_lines(lines)
        pieces, inputs = json.loads(content)
        inputs = list(map(InputResult.from_json, inputs))
        return Result([Piece(*piece) for piece in pieces], inputs).with_paths()

    def with_paths(self) -> "Result":
        """Gives each span the path of its piece, in place of the number that is saved."""
        paths = [piece.path for piece in self.pieces]
        for item in self.inputs:
            for source in item.sources:
                source.spans = [Span(paths[int(n)], start, stop) for n, start, stop in source.spans]
        return self


def facts_id(item: Input, learnt: Any) -> str:
    """Hash of all that decides an input's rows beside its bytes. `learnt` is the steps' part."""
    if (chosen := item.share and item.share.chosen) or item.facts:
        learnt = [learnt, item.facts, chosen]
    return fingerprint(learnt)[:16] if learnt else ""


def result_path(task: str) -> str:
    return f"{TASKS}/{task}.json"


def load_result(out: Folder, task: str) -> Result | None:
    """None if the task is unfinished, or if a crash or a full disk has damaged its result."""
    try:
        return Result.decode((out.read(result_path(task)) or b"").splitlines(keepends=True))
    except Damaged:
        return None
