"""Inputs, and the pure function that cuts them into tasks of work."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import xxhash

from shardmill.manifest import fingerprint
from transforms.inputs.shares import Share
from transforms.spill import DiskDict, sort

_MAX_TASKS = 128  # until they have reached their largest size
_TASK_BYTES = 256 << 10, 128 << 20
_FILE_COST = 4096  # opening a file takes about as long as handling this many bytes
# The tasks of one compressed stream each unpack all that comes before them, so they are few.
_MAX_PASSES = 8
_PASSES_WANTED = 16  # over all streams
_MIN_PASS_BYTES = 4 << 20

# A member's method, where it is none of zip's.
IN_TAR = -1
COMPRESSED = -2  # a whole tar, in gzip or the like


class Member(NamedTuple):
    """Where and how a file is stored in an archive."""

    offset: int  # of its header, in the content of `within` or else in the archive's file
    packed_size: int
    method: int
    crc: int = 0  # of the content in a zip, and of the header in a tar
    size: int = 0
    within: "Member | None" = None  # a compressed stream, which can only be read from its start
    link: int = 0  # tells apart the hard links to one content

    @property
    def layers(self) -> "tuple[Member, ...]":
        """From the outermost stream down to this member."""
        return (*self.within.layers, self) if self.within else (self,)

    @staticmethod
    def from_json(fields: Any) -> "Member":
        member = Member(*fields)
        return member._replace(within=Member.from_json(member.within)) if member.within else member


class Input(NamedTuple):
    """A file or an archive's member that a reader will take."""

    split: str
    name: str
    url: str
    size: int
    revision: str  # changes whenever the content does, and sometimes when it does not
    member: Member | None = None  # within the archive at `url`
    problem: str = ""  # why listing it already shows it to be bad
    share: Share | None = None  # if it is in every split: which of its records are in this one
    facts: str = ""  # JSON of what other files say of it, such as its transcript
    cited_at: str = ""  # where they say so, for messages; it changes no rows
    sidecars: "tuple[tuple[str, Input], ...]" = ()  # its companion files, by column
    group: str = ""  # under --split, unless the group is its name

    @property
    def full_revision(self) -> str:
        """Like `revision`, but it also changes with a sidecar."""
        if not self.sidecars:
            return self.revision
        return f"{self.revision}+{fingerprint([(n, s[3:]) for n, s in self.sidecars])[:16]}"

    @property
    def is_streamed(self) -> bool:
        """Whether it is in a compressed stream. If so, `revision` is its content's digest."""
        return bool(self.member and self.member.within)

    @staticmethod
    def from_json(fields: Any) -> "Input":
        *stored, member, problem, share, facts, cited_at, sidecars, group = fields
        member, share = member and Member.from_json(member), share and Share(*share)
        sidecars = tuple([(name, Input.from_json(sidecar)) for name, sidecar in sidecars])
        return Input._make((*stored, member, problem, share, facts, cited_at, sidecars, group))


class Part(NamedTuple):
    """The bytes `start:stop` of an input, as a reader's `decode` is given them.

    Args:
        input: The file or member, with its `name`, `size` and `split`.
        start: 0, unless the reader's `cut_at` lets workers share a large file.
        stop: The input's size, likewise.

    Example:
        >>> Rows.of(part.input.name, [part.start], data=[np.frombuffer(file.read(), np.uint8)])
    """

    input: Input
    start: int
    stop: int

    @property
    def is_range(self) -> bool:
        return self.stop - self.start < self.input.size

    @property
    def weight(self) -> int:
        return self.stop - self.start + _FILE_COST


class Task(NamedTuple):
    """Whole inputs of one split, or one range of one. The same id means the same batches."""

    id: str
    parts: tuple[Part, ...]
    facts: Mapping[str, Any] = {}  # as in `Batch`

    @property
    def split(self) -> str:
        return self.parts[0].input.split

    @property
    def weight(self) -> int:
        return sum(part.weight for part in self.parts)

    @property
    def members(self) -> str:
        """Hash of the names and ranges of its inputs."""
        return fingerprint([(item.name, *at) for item, *at in self.parts])[:16]

    @staticmethod
    def from_json(document: Any) -> "Task":
        name, parts, facts = document
        return Task(name, tuple(Part(Input.from_json(i), a, b) for i, a, b in parts), facts)


def plan_tasks(
    inputs: Sequence[Input], cut_at: Callable[[Input], int | None], recipe: str
) -> Iterator[Task]:
    """Tasks of similar weight, in the inputs' order, except for members of compressed streams.

    `cut_at(input)` is the multiple of bytes at which a large input may be cut, or None. `recipe`
    stands for all else that decides a task's rows. The number of workers plays no part, so work
    can be resumed with another.
    """
    total = sum(item.size + _FILE_COST for item in inputs)
    target = task_bytes(total)
    pass_target = max(_round_down(total // _PASSES_WANTED), _MIN_PASS_BYTES)
    is_in_order = not has_streams(inputs)

    def groups(items: Iterable[Input]) -> Iterator[tuple[Part, ...]]:
        if is_in_order:
            yield from _group((p for item in items for p in _cut(item, cut_at, target)), target)
            return
        for is_long, runs in groupby(_runs(items), key=lambda run: _reach(run) > target):
            if is_long:
                for run in runs:
                    yield from _passes(run, pass_target)
            else:
                cut = (_cut(item, cut_at, target) for run in runs for item in run)
                yield from _group(chain.from_iterable(cut), target)

    for _, members in groupby(inputs, key=lambda item: item.split):
        for group in groups(members):
            content = [  # all that decides the rows, and so not the URLs
                (
                    i.split,
                    i.name,
                    i.size,
                    i.full_revision,
                    i.member,
                    i.problem,
                    i.share,
                    i.facts,
                    at,
                )
                for i, *at in group
            ]
            yield Task(fingerprint([recipe, content]), group)


def has_streams(inputs: Iterable[Input]) -> bool:
    """Whether any is in a compressed stream, so that tasks do not follow the inputs' order."""
    return any(item.is_streamed for item in inputs if item.member)


def sidecars_digest(digests: Mapping[str, str | None]) -> str:
    """One hash for an input's sidecars, from the digest of each. Empty if it has none."""
    return fingerprint(sorted(digests.items()))[:16] if digests else ""


def task_bytes(total: int) -> int:
    """The target size. It moves in coarse steps, so that a growing corpus keeps its tasks."""
    size, largest = _TASK_BYTES
    while total > _MAX_TASKS * size and size < largest:
        size *= 4
    return min(size, largest)


def first_of_groups(
    inputs: Sequence[Input], cut_at: Callable[[Input], int | None]
) -> set[tuple[str, str]]:
    """The (split, name) of each input that would begin a task if none were in a stream."""
    target = task_bytes(sum(item.size + _FILE_COST for item in inputs))
    return {
        (split, group[0].input.name)
        for split, members in groupby(inputs, key=lambda item: item.split)
        for group in _group((p for item in members for p in _cut(item, cut_at, target)), target)
    }


def in_reading_order(inputs: Iterable[Input]) -> list[Input]:
    """The inputs in an order in which `open_ahead` unpacks each compressed stream once."""
    return list(chain.from_iterable(_runs(inputs)))


def _round_down(size: int) -> int:
    """To a power of two, which stays the same when a few files come or go."""
    return int(2 ** (size.bit_length() - 1)) if size else 0


def _runs(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    """Each input alone, but the members of a stream together, in its order."""
    firsts: DiskDict[tuple[str, Member], int] = DiskDict()  # each stream's place among the inputs

    def placed() -> Iterator[tuple[int, Input]]:
        for number, item in enumerate(inputs):
            if item.member and item.is_streamed:
                yield firsts.setdefault((item.url, item.member.layers[0]), number), item
            else:
                yield number, item

    for _, run in groupby(sort(placed(), itemgetter(0)), itemgetter(0)):
        yield sorted(map(itemgetter(1), run), key=_place)


def _place(item: Input) -> list[int]:
    """The offset in each of the streams that the input is in."""
    return [layer.offset for layer in item.member.layers[1:]] if item.member else []


def _reach(run: Sequence[Input]) -> int:
    """About how much must be unpacked to read all of a stream's members."""
    return sum(_place(run[-1])) + run[-1].size if run[-1].is_streamed else 0


def _passes(run: Sequence[Input], target: int) -> Iterator[tuple[Part, ...]]:
    parts = [Part(item, 0, item.size) for item in run]
    weight = sum(part.weight for part in parts)
    count = min(max(weight // target, 1), _MAX_PASSES)
    shares: list[list[Part]] = [[] for _ in range(count)]
    before = 0
    for part in parts:
        shares[before * count // weight].append(part)
        before += part.weight
    return map(tuple, filter(None, shares))


def _cut(item: Input, cut_at: Callable[[Input], int | None], target: int) -> list[Part]:
    multiple = cut_at(item) if item.size > 2 * target else None
    if not multiple:
        return [Part(item, 0, item.size)]
    step = max(target // multiple, 1) * multiple
    return [Part(item, at, min(at + step, item.size)) for at in range(0, item.size, step)]


def _group(parts: Iterable[Part], target: int) -> Iterator[tuple[Part, ...]]:
    """Ends groups where a name's hash says so.

    Filling each to the brim would move every later boundary when one file is fixed or removed,
    and the work on all those tasks would be lost.
    """
    group: list[Part] = []
    weight = 0
    for part in parts:
        if part.is_range:
            yield from filter(None, [tuple(group), (part,)])
            group, weight = [], 0
            continue
        group.append(part)
        weight += part.weight
        chance = xxhash.xxh3_64_intdigest(part.input.name.encode()) / 2**64
        if weight >= 2 * target or (weight >= target / 4 and chance < part.weight / target):
            yield tuple(group)
            group, weight = [], 0
    if group:
        yield tuple(group)
