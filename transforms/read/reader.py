"""The shells that make a PTransform of a function from one input to rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, BinaryIO, ClassVar

import apache_beam as beam
import numpy as np
import xxhash

from shardmill.errors import BadInput, BuildError, ShardmillError, StorageError, UsageError
from shardmill.ledger import Entry
from shardmill.rows import Rows
from shardmill.schema import ORIGIN, Schema, Values
from shardmill.storage import absolute
from transforms import limits
from transforms.batch import Batch, Failure, Note, Opened, make_batches
from transforms.inputs.exclusions import Exclusions, as_patterns
from transforms.inputs.fetch import is_download
from transforms.inputs.input import Input, Part, Task, plan_tasks, sidecars_digest
from transforms.inputs.listing import Inputs, Listing, by_split, list_inputs, names_splits
from transforms.inputs.opener import open_ahead
from transforms.inputs.shares import Share
from transforms.inputs.sidecars import Patterns, SidecarFinder, parse_patterns
from transforms.read.sidecars import Sidecar, read_sidecars, sidecar_schema, sidecar_values
from transforms.settings import check_at_least
from transforms.watchdog import guard, stopping


class Reader(beam.PTransform):
    """The start of a pipeline: lists inputs when it is applied, and gives batches."""

    # The distributions whose versions can change the rows.
    libraries: ClassVar[tuple[str, ...]] = ()
    # Raised when the rows change for the same settings, so that earlier work is not reused.
    algorithm_version: ClassVar[int] = 1
    # The column whose values `--split` keeps together by default, such as the speaker.
    group_column: ClassVar[str | None] = None
    # Whether its sources are documents, which it counts to their files and puts in splits itself.
    reads_documents: ClassVar[bool] = False
    # Whether rows come with sources of their own, which are not the inputs that hold them.
    keeps_sources: ClassVar[bool] = False

    def output_schema(self) -> Schema | None:
        raise NotImplementedError

    def listing(self, out: str | None = None) -> Listing:
        """The inputs, leaving out all that is in the folder `out`."""
        raise NotImplementedError

    def locations(self) -> list[str]:
        """The absolute paths and URLs that workers read from."""
        return []

    def settle(self, listing: Listing) -> "Reader":
        """This reader, with whatever settings it has to learn from its inputs filled in."""
        return self

    def with_sidecars(self, listing: Listing) -> "Reader":
        """This settled reader, knowing the columns that its inputs' sidecars add."""
        return self

    def full_schema(self) -> Schema | None:
        """`output_schema`, and the columns of the sidecars."""
        return self.output_schema()

    def label_names(self) -> Collection[str]:
        """The class names, known once settled. In a list, each name's index is its number."""
        return ()

    def holds_records(self, item: Input) -> bool:
        """Whether a settled reader may find several sources in the input."""
        return False

    def has_column(self, column: str) -> bool:
        """Whether `source_values` knows this column."""
        return False

    def source_values(self, item: Input, column: str | None) -> Sequence[str] | None:
        """The column as text for each of the input's sources, if that is known before launch.

        Without a column the values are empty, and only tell how many sources there are.
        """
        return None

    def brings_splits(self, item: Input) -> bool:
        """Whether the input's split was chosen, by the caller or by its own content."""
        return False

    def cut_at(self, item: Input) -> int | None:
        """The multiple of bytes at which a large input may be shared among workers, if any."""
        return None

    def in_blocks(self, multiple: int | None) -> "Reader":
        """This reader, allowed to cut long sources at multiples of so many positions."""
        return self

    def read(self, task: Task) -> Iterable[Rows | Note]:
        raise NotImplementedError

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        listing = self.listing()
        reader = self.settle(listing).with_sidecars(listing)
        tasks = list(plan_tasks(listing.inputs, reader.cut_at, recipe=""))
        read = beam.FlatMap(reader.batches).with_output_types(Batch)
        read.annotations = partial(dict, {guard.ANNOTATION: b""})
        return begin | "Tasks" >> beam.Create(tasks).with_output_types(Any) | "Read" >> read

    def batches(self, task: Task) -> Iterator[Batch]:
        items = stopping.checked(self.read(task))
        shares = {p.input.name: p.input.share for p in task.parts if p.input.share}
        if shares and not self.reads_documents:
            items = _own_share(items, shares)
        return stopping.checked(make_batches(task.split, items, task.facts))


def _own_share(items: Iterable[Rows | Note], shares: Mapping[str, Share]) -> Iterator[Rows | Note]:
    """Leaves out the rows of records that belong to other splits."""
    share = None
    for item in items:
        if isinstance(item, Opened):
            share = shares.get(item.file)
        if not (share and isinstance(item, Rows) and len(item)) or share.holds(item.source[0]):
            yield item


@dataclass(eq=False)
class FileReader(Reader):
    """The base class of readers of files, which lists them and opens archives and object stores.

    A subclass sets `extensions` and `version`, declares its columns in `output_schema`, and
    implements `decode`. It gives batches of those columns, with each file's name as the source.

    Args:
        inputs: A path, glob or URL, a list of them, or a dict of either by split.
        max_files: Reads only this many files.
        max_expansion: A compressed input that grows by more than this factor is bad.
        exclude: Names or globs of inputs to leave out.
        decode_timeout: Stops the build if `decode` gives nothing for this many seconds. 0 means
            no limit.
        sidecars: Adds a column from each file's companion, as in `{"caption": ".txt"}`.

    Example:
        class ReadText(T.FileReader):
            extensions = frozenset({".txt"})
            version = "1"

            def output_schema(self):
                return {"text": Column("string")}

            def decode(self, file, part):
                yield Rows.of(part.input.name, [0], text=[file.read().decode()])
    """

    # The candidates within a folder or an archive. None takes every visible file.
    extensions: ClassVar[frozenset[str] | None] = None

    # Whether the members of a tar that share an input's key become columns, as in WebDataset.
    webdataset: ClassVar[bool] = False

    _split_folders = True  # whether folders such as train/ and test/ are the splits

    inputs: Inputs
    _: KW_ONLY
    max_files: int | None = None
    max_expansion: int = limits.MAX_EXPANSION
    exclude: Sequence[str] = ()
    decode_timeout: float = limits.DECODE_TIMEOUT
    sidecars: Patterns = ()
    _sidecar_schema: Schema | None = field(default=None, repr=False)  # once settled

    def __post_init__(self) -> None:
        check_at_least(1, max_files=self.max_files, max_expansion=self.max_expansion)
        if any(e and (e[0] != "." or e != e.lower()) for e in self.extensions or ()):
            raise UsageError(
                'extensions is a set of lower-case endings with their dots, such as {".log"}, '
                f"not {self.extensions!r}"
            )
        self.exclude = as_patterns(self.exclude)
        self.sidecars = parse_patterns(self.sidecars)
        if not (isinstance(self.decode_timeout, int | float) and self.decode_timeout >= 0):
            raise UsageError(f"decode_timeout is 0 or more seconds, not {self.decode_timeout!r}")
        if isinstance(self.inputs, Iterator):
            self.inputs = list(self.inputs)
        by_split(self.inputs)

    def decode(self, file: BinaryIO, part: Part) -> Iterable[Rows | Note]:
        """The rows of one part. Raises `BadInput` if the file cannot be used."""
        raise NotImplementedError

    def arrange(self, inputs: Sequence[Input]) -> Iterable[Input | Entry]:
        """May move inputs to other splits, put one in several, or say why it is not read."""
        return inputs

    def with_sidecars(self, listing: Listing) -> Reader:
        if not (added := sidecar_schema(listing.inputs)):
            return self
        if clash := added.keys() & {*(self.output_schema() or ()), *ORIGIN}:
            raise UsageError(f"a sidecar cannot be called {min(clash)}: there is such a column")
        reader = copy(self)
        reader._sidecar_schema = added
        return reader

    def full_schema(self) -> Schema | None:
        own = self.output_schema()
        return own and {**own, **(self._sidecar_schema or {})}

    def join_sidecars(self, rows: Rows, values: Mapping[str, Values]) -> Rows:
        """Gives one input's rows its sidecars' values. Raises `BadInput` if they do not fit."""
        return rows.with_repeated(values)

    @cached_property
    def _names_splits(self) -> bool:
        return names_splits(self.inputs)

    def brings_splits(self, item: Input) -> bool:
        return self._names_splits

    def locations(self) -> list[str]:
        given = (location for split in by_split(self.inputs).values() for location in split)
        return [absolute(location) for location in given if not is_download(location)]

    def listing(self, out: str | None = None) -> Listing:
        exclusions = Exclusions(self.exclude)
        listing = self._listing(out, exclusions)
        exclusions.check(listing)
        return listing

    def _listing(self, out: str | None, exclusions: Exclusions) -> Listing:
        def arrange(found: Sequence[Input]) -> Iterator[Input | Entry]:
            kept, excluded = exclusions.sift(found)
            yield from excluded
            yield from self.arrange(kept)

        return list_inputs(
            self.inputs,
            self.extensions,
            max_files=self.max_files,
            max_expansion=self.max_expansion,
            out=out,
            arrange=arrange,
            split_folders=self._split_folders,
            finder=self._sidecar_finder(),
        )

    def _sidecar_finder(self) -> SidecarFinder | None:
        if not (self.sidecars or self.webdataset):
            return None
        return SidecarFinder(parse_patterns(self.sidecars), self.webdataset, self.max_expansion)

    def read(self, task: Task) -> Iterator[Rows | Note]:
        with guard.Guard(self.decode_timeout) as mark:
            yield from self._read(task, mark)

    def batches(self, task: Task) -> Iterator[Batch]:
        names = [part.input.name for part in task.parts]
        for batch in super().batches(task):
            with guard.in_steps(_files_of(batch, names)):
                yield batch

    def _read(self, task: Task, mark: guard.Guard) -> Iterator[Rows | Note]:
        all_sidecars = read_sidecars([part.input for part in task.parts])
        for part, opening in open_ahead(task.parts):
            name = part.input.name
            mark.at([name])
            sidecars = next(all_sidecars)
            hashed = sidecars_digest(
                {n: xxhash.xxh3_128_hexdigest(s.data) for n, s in sidecars.items()}
            )
            try:
                with opening as (file, digest):
                    whole = None if part.is_range else (0, part.stop, digest())
                    yield Opened(name, name, whole, hashed)
                    mark.decoding()
                    yield from mark.timed(self._decode(file, part, sidecars))
                    if part.is_range:
                        yield Opened(name, name, (part.start, part.stop, digest()), hashed)
            except BadInput as error:
                yield Opened(name, name)
                yield Failure(name, str(error))
            except (StorageError, BuildError):
                raise
            except ShardmillError as error:
                raise BuildError(f"cannot decode {name}: {error}") from error
            except Exception as error:
                raise BuildError(
                    f"cannot decode {name}: {type(error).__name__}: {error}\n"
                    "--verbose shows the traceback, and --exclude leaves a file out. In a reader "
                    "of your own, raise BadInput to count a file as bad."
                ) from error

    def _decode(
        self, file: BinaryIO, part: Part, sidecars: dict[str, Sidecar]
    ) -> Iterable[Rows | Note]:
        if not self._sidecar_schema:
            return self.decode(file, part)
        values = sidecar_values(sidecars, self._sidecar_schema)
        items = self.decode(file, part)
        return (self.join_sidecars(i, values) if isinstance(i, Rows) else i for i in items)


@dataclass(eq=False)
class SequenceReader(FileReader):
    """A reader of files that may be too long to hold at once."""

    _: KW_ONLY
    block_multiple: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, block_multiple=self.block_multiple)

    def in_blocks(self, multiple: int | None) -> Reader:
        if not self.block_multiple:
            return replace(self, block_multiple=multiple)
        if multiple and self.block_multiple % multiple:
            raise UsageError(
                f"block_multiple={self.block_multiple} would cut through the steps' windows of "
                f"{multiple}; leave it out"
            )
        return self


def _files_of(batch: Batch, names: list[str]) -> list[str]:
    """Those of a task's files that the batch's rows may be from."""
    if not len(batch):
        return []
    ends = [s if s in names else s.rpartition("#")[0] for s in (batch.source[0], batch.source[-1])]
    if not all(end in names for end in ends):  # a reader may name its sources as it likes
        return names
    return names[names.index(ends[0]) : names.index(ends[1]) + 1]


def numbered_sources(
    file: str,
    records: Iterable[Any],
    convert: Callable[[str, Any], Iterable[Rows | Note]],
    first: int = 0,
    *,
    share: Share | None = None,
) -> Iterator[Rows | Note]:
    """Converts each record as the source `file#N`. One that is or raises `BadInput` fails alone.

    Those outside `share` are passed over.
    """
    for number, record in enumerate(records, first):
        source = f"{file}#{number}"
        is_own = not share or share.holds(source)
        digest = None
        if is_own and isinstance(record, np.ndarray):
            digest = 0, record.nbytes, xxhash.xxh3_128_hexdigest(np.ascontiguousarray(record).data)
        yield Opened(source, file, digest)
        if not is_own:
            continue
        try:
            if isinstance(record, BadInput):
                raise record
            yield from convert(source, record)
        except BadInput as error:
            yield Failure(source, str(error))


def sequence_rows(
    source: str, column: str, blocks: Iterable[np.ndarray], multiple: int | None, start: int = 0
) -> Iterator[Rows]:
    """A stream of blocks as one row, or as several whose lengths are multiples, but for the last.

    A row's offset is the position of its first value.
    """
    held: list[np.ndarray] = []
    for block in blocks:
        guard.progress()
        if multiple and (ready := sum(map(len, held)) // multiple * multiple):
            values = _join(held)
            yield Rows.of(source, [start], **{column: [values[:ready]]})
            held, start = [values[ready:]] if ready < len(values) else [], start + ready
        held.append(block)
    if held:
        yield Rows.of(source, [start], **{column: [_join(held)]})


def _join(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
