"""Reading a finished Shardmill dataset, to convert it, merge it or add a column."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardmill.checksums import file_checksum
from shardmill.errors import BuildError, DatasetError, UsageError
from shardmill.formats import Format
from shardmill.ledger import read_ledger
from shardmill.manifest import Manifest, Shard, read_manifest
from shardmill.recorded import Recorded, history_of, unwrapped
from shardmill.rows import Rows
from shardmill.schema import ORIGIN, Schema, widen
from shardmill.shards import scan_shard
from shardmill.storage import Folder, Location, absolute
from shardmill.storage.buckets import in_bucket
from shardmill.verify import size_problem
from transforms.batch import Note, Remark
from transforms.engine.numbering import LABEL, LABEL_NAME
from transforms.inputs.input import Input, Part, Task
from transforms.inputs.listing import Listing
from transforms.read.reader import Reader

# Settings that give a column's values their meaning, though its type and shape do not show them.
# `digest` is a tokenizer's.
_UNITS = {"sample_rate", "n_fft", "hop_length", "scale", "fps", "digest", "eos_ids", "weights"}
_SHARED_NAMES = "source names are in more than one of the merged datasets"


class _Stored(NamedTuple):
    folder: Folder
    manifest_id: str


@dataclass(eq=False)
class ReadDataset(Reader):
    """Reads the examples of finished datasets, with their splits, sources, offsets and order.

    Within `BuildDataset` the inputs, which the ledger lists, are the datasets' shards.

    Args:
        inputs: A dataset's folder or URL, or several with the same columns. Each split then has
            the first one's examples first. Classes are matched by name: the first dataset's keep
            their numbers.
        columns: The columns to keep, as a list or joined by commas. By default all. `label` and
            `label_name` are kept together.

    Gives the datasets' columns, with their types and shapes.

    Example:
        >>> BuildDataset(read=ReadDataset("chunks"), write=WriteShards("copy", format="parquet"))
    """

    keeps_sources = True

    inputs: Location | Sequence[Location]
    _: KW_ONLY
    columns: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        given = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else list(self.inputs)
        if not given:
            raise UsageError("a dataset is missing: name the folder that has its manifest.json")
        folders = [Folder(absolute(location)) for location in given]
        try:
            manifests = list(map(read_manifest, folders))
        except DatasetError as error:
            raise UsageError(str(error)) from error
        self._datasets = [_Stored(f, m.id) for f, m in zip(folders, manifests, strict=True)]
        self.columns = _chosen_columns(self.columns, manifests[0], folders[0])
        self._schema = _common_schema(folders, manifests, self.columns)
        self._labels = list(dict.fromkeys(name for each in manifests for name in each.labels))
        if LABEL_NAME not in self._schema:
            self._labels = []
        # For the views and loaders that need to know how the columns were made.
        self.built_by = _common_history(folders, manifests)
        self._shared_names = 0

    @property
    def format(self) -> Format:
        """The first dataset's format, with its options."""
        return _manifest(self._datasets[0]).format

    def output_schema(self) -> Schema:
        return self._schema

    def locations(self) -> list[str]:
        return [dataset.folder.url for dataset in self._datasets]

    def label_names(self) -> list[str]:
        return self._labels

    def brings_splits(self, item: Input) -> bool:
        return True

    def listing(self, out: str | None = None) -> Listing:
        if out in self.locations():
            raise UsageError(f"{out} is both read and written. Choose another OUT.")
        inputs, digits = [], len(str(len(self._datasets)))
        for number, dataset in enumerate(self._datasets, 1):
            folder, manifest = dataset.folder, _manifest(dataset)
            _check_sizes(folder, manifest)
            # The names sort in the order of the rows, and stay the same when a dataset grows.
            prefix = f"{number:0{digits}d}/" if self._datasets[1:] else ""
            for name, split in manifest.splits.items():
                for shard in split.shards:
                    file, url = posixpath.basename(shard.path), folder.locate(shard.path)
                    inputs.append(Input(name, prefix + file, url, shard.bytes, shard.xxh3_128))
                if not split.shards:
                    inputs.append(Input(name, prefix + name, folder.locate("data/"), 0, ""))
        _check_each_once(inputs)
        return Listing(sorted(inputs, key=lambda item: (item.split, item.name)))

    def settle(self, listing: Listing) -> Reader:
        if self._datasets[1:]:
            self._shared_names = _count_shared_names(self._datasets)
        return self

    def cut_at(self, item: Input) -> int | None:
        """A range of a shard's bytes stands for that share of its rows. A pickle loads whole."""
        return None if item.url.endswith(".pkl") else 1

    def read(self, task: Task) -> Iterator[Rows | Note]:
        for part in task.parts:
            if part.input.size:
                yield from self._read_part(part)

    def _read_part(self, part: Part) -> Iterator[Rows | Note]:
        item = part.input
        url, _, file = item.url.rpartition("/data/")
        dataset = next(each for each in self._datasets if each.folder.url == url)
        manifest, shard = _manifest(dataset), _shards(dataset)[f"data/{file}"]
        if not part.start:
            _check_checksum(dataset.folder, shard)
            is_first = dataset == self._datasets[0] and shard == manifest.shards[0]
            if self._shared_names and is_first:
                yield Remark(item.name, _SHARED_NAMES, self._shared_names, is_warning=True)
        row, stop = (shard.examples * at // item.size for at in (part.start, part.stop))
        if row == stop:
            return
        number_of = {name: number for number, name in enumerate(self._labels)}
        # The last is for -1, the number of an example without a class.
        numbers = np.array([*(number_of.get(name, -1) for name in manifest.labels), -1], np.int64)
        for rows in scan_shard(dataset.folder, manifest, shard, list(self._schema), row):
            own = rows.take(slice(stop - row)) if row + len(rows) > stop else rows
            yield self._conformed(own, numbers if self._labels and manifest.labels else None)
            if (row := row + len(rows)) >= stop and stop < shard.examples:
                return

    def _conformed(self, rows: Rows, numbers: np.ndarray | None) -> Rows:
        columns: dict[str, Any] = {
            name: list(rows.columns[name]) if column.ragged else rows.columns[name]
            for name, column in self._schema.items()
        }
        if numbers is not None:
            columns[LABEL] = numbers[columns[LABEL]]
        return Rows(columns, rows.source, rows.offset)


@lru_cache(maxsize=8)
def _manifest(dataset: _Stored) -> Manifest:
    """Workers read it themselves, so that the graph does not grow with the dataset."""
    manifest = read_manifest(dataset.folder)
    if manifest.id != dataset.manifest_id:
        raise BuildError(f"{dataset.folder.url} changed while it was read. Run the build again.")
    return manifest


@lru_cache(maxsize=8)
def _shards(dataset: _Stored) -> dict[str, Shard]:
    return {shard.path: shard for shard in _manifest(dataset).shards}


def _chosen_columns(
    given: str | Sequence[str] | None, manifest: Manifest, folder: Folder
) -> list[str] | None:
    if given is None:
        return None
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    names = [name for name in names if name not in ORIGIN]  # which are always kept
    for name in names or [""]:
        if name not in manifest.schema:
            known = ", ".join(manifest.schema)
            raise UsageError(f"{folder.url} has no column {name!r}; it has {known}")
    if manifest.labels and {LABEL, LABEL_NAME} & set(names):
        names += [LABEL_NAME, LABEL]
    return list(dict.fromkeys(names))


def _common_schema(
    folders: Sequence[Folder], manifests: Sequence[Manifest], names: Sequence[str] | None
) -> Schema:
    common = {name: manifests[0].schema[name] for name in names or manifests[0].schema}
    for folder, manifest in zip(folders[1:], manifests[1:], strict=True):
        lines = []
        for name in names or {**common, **manifest.schema}:
            ours, theirs = common.get(name), manifest.schema.get(name)
            if ours and theirs and ours.encoded == theirs.encoded and (wide := widen(ours, theirs)):
                common[name] = wide
            else:
                lines.append(f"\n  {name} is {ours or 'absent'} and {theirs or 'absent'}")
        if lines:
            raise UsageError(
                f"{folders[0].url} and {folder.url} have other columns:{''.join(lines)}\n"
                "--columns chooses those to keep."
            )
    return common


def _common_history(folders: Sequence[Folder], manifests: Sequence[Manifest]) -> list[Recorded]:
    """The transforms that built the first dataset, with the settings that no other contradicts."""
    history = [dict(unwrapped(each)) for each in history_of(manifests[0].settings)]
    for each in history:
        each.pop("metadata", None)  # it describes a table, and changes with every append
    for folder, manifest in zip(folders[1:], manifests[1:], strict=True):
        others = {each["transform"]: each for each in map(unwrapped, history_of(manifest.settings))}
        for kind, ours in {each["transform"]: each for each in history}.items():
            theirs = others.get(kind, {})
            for name in [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
                if name in _UNITS:
                    raise UsageError(
                        f"{folders[0].url} and {folder.url} cannot be merged: {name} of {kind} is "
                        f"{ours[name]} in one and {theirs[name]} in the other"
                    )
                del ours[name]
    return [*history]


def _check_sizes(folder: Folder, manifest: Manifest) -> None:
    for problem in folder.map(lambda shard: size_problem(folder, shard), manifest.shards):
        if problem:
            raise UsageError(f"{folder.url} is damaged: {problem}")


def _check_checksum(folder: Folder, shard: Shard) -> None:
    """In a bucket this would double the download, so there the records' own checksums must do."""
    if not in_bucket(folder.url):
        with folder.open(shard.path) as file:
            if file_checksum(file) != shard.xxh3_128:
                url = folder.locate(shard.path)
                raise DatasetError(f"{url} is damaged: it does not have the manifest's checksum")


def _check_each_once(inputs: Sequence[Input]) -> None:
    firsts: dict[tuple[str, str], Input] = {}
    for item in inputs:
        first = firsts.setdefault((item.split, item.revision), item)
        if item.size and posixpath.dirname(first.name) != posixpath.dirname(item.name):
            raise UsageError(
                f"{first.url} and {item.url} hold the same examples, which a merge would repeat"
            )


def _count_shared_names(datasets: Sequence[_Stored]) -> int:
    """As far as the ledgers tell. A copy's ledger names shards, and a ledger may be missing."""
    seen: Counter[tuple[str, str]] = Counter()
    for dataset in datasets:
        if dataset.folder.size((manifest := _manifest(dataset)).ledger) is not None:
            with suppress(DatasetError):
                seen.update({e[:2] for e in read_ledger(dataset.folder, manifest) if e.examples})
    return sum(count > 1 for count in seen.values())
