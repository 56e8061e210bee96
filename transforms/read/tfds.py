"""The base class that lets a reader of files take `tfds://NAME/SPLIT` too, without TensorFlow."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache, partial
from typing import BinaryIO, ClassVar, NamedTuple

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.manifest import fingerprint
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from shardmill.storage import Location
from transforms import limits
from transforms.batch import Note
from transforms.decode.tfds_features import Declared, choose
from transforms.decode.tfds_values import Record, stored_class
from transforms.engine.numbering import LABEL, LABEL_NAME
from transforms.inputs import walk
from transforms.inputs.exclusions import Exclusions
from transforms.inputs.input import Input, Part
from transforms.inputs.listing import Inputs, Listing, by_split, parse_inputs
from transforms.inputs.split_folders import split_in_name
from transforms.inputs.tfds_folder import (
    Shards,
    class_names,
    data_folder,
    find_split,
    is_tfds,
    not_prepared,
)
from transforms.read.reader import FileReader, Reader, numbered_sources
from transforms.read.records import parse_example, read_records
from transforms.settings import check_at_least


class _Split(NamedTuple):
    """All that a worker needs to know of one `tfds://` INPUT."""

    shards: Shards
    feature: Declared
    label: str | None
    classes: tuple[str, ...]


@dataclass(eq=False)
class TfdsReader(FileReader):
    """A reader of files, and of one feature of the data sets that TFDS has prepared.

    Each shard is an input, and each record the source `shard#N`. A subclass sets `kinds`, and
    implements `columns`, `decode_file` and `decode_feature`.

    Args:
        data_dir: Where TFDS keeps its data sets. By default $TFDS_DATA_DIR, or else
            ~/tensorflow_datasets.
        feature: The feature to read, such as "article/text". By default the only one that fits.
        label_from: A ClassLabel feature. It adds the columns `label`, int64 with TFDS's own
            numbers, and `label_name`, a string.
        max_record_bytes: A shard with a larger record is bad.

    Example:
        >>> ReadImages("tfds://imagenet2012/train", label_from="label")
    """

    # The kinds of feature that it can read. The earlier is preferred where none is named.
    kinds: ClassVar[tuple[str, ...]]

    _: KW_ONLY
    data_dir: Location | None = None
    feature: str | None = None
    label_from: str | None = None
    max_record_bytes: int | None = limits.MAX_RECORD_BYTES
    _splits: tuple[_Split, ...] = field(default=(), repr=False)  # once settled

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, max_record_bytes=self.max_record_bytes)
        urls, files = self._given(tfds=True), self._given(tfds=False)
        if self.feature and not urls:
            raise UsageError("--feature is for tfds://NAME/SPLIT, and no INPUT is one")
        if self.sidecars and urls:
            raise UsageError("--sidecar is for files, and the records of tfds:// have none")
        if self.label_from and files:
            if urls:
                raise UsageError("--label-from FEATURE needs every INPUT to be a tfds://NAME/SPLIT")
            raise UsageError(
                f"to label files, leave label_from out of {type(self).__name__} and add the step "
                f"T.JoinLabels({self.label_from!r}) to the steps of BuildDataset"
            )
        if not urls:  # it does nothing to files, so it is no setting of their datasets
            self.max_record_bytes = None
        if self._splits:  # as a setting, so that no work is reused once the folder says otherwise
            self.layout = fingerprint(self._splits)

    def columns(self) -> Schema:
        """The columns of the rows, without the labels."""
        raise NotImplementedError

    def decode_file(self, file: BinaryIO, part: Part) -> Iterable[Rows | Note]:
        """The rows of an ordinary file."""
        raise NotImplementedError

    def decode_feature(
        self, source: str, record: Record, feature: Declared
    ) -> Iterable[Rows | Note]:
        """The rows of one record's feature."""
        raise NotImplementedError

    def check_feature(self, feature: Declared, url: str) -> None:
        """Refuses, before launch, a feature of the right kind of which no record could be read."""

    def output_schema(self) -> Schema:
        labels = {LABEL: Column("int64"), LABEL_NAME: Column("string")} if self.label_from else {}
        return {**self.columns(), **labels}

    def locations(self) -> list[str]:
        root = data_folder(self.data_dir).url
        return [root if is_tfds(location) else location for location in super().locations()]

    def _listing(self, out: str | None, exclusions: Exclusions) -> Listing:
        if not (urls := self._given(tfds=True)):
            return super()._listing(out, exclusions)
        _check_splits_stay_apart(self.inputs)
        others = copy(self)
        files = [(split, at) for split, at in parse_inputs(self.inputs) if not is_tfds(at)]
        others.inputs = [f"{split}={at}" if split else at for split, at in files]
        others.max_files = None
        listing = others._listing(out, exclusions) if others.inputs else Listing()
        shards = {item for split in urls for url in urls[split] for item in self._list(split, url)}
        if clash := {item.name for item in shards} & {item.name for item in listing.inputs}:
            raise UsageError(f"{min(clash)} is given both as a file and through tfds://")
        kept, excluded = exclusions.sift(list(shards))
        listing.keep([*listing.inputs, *kept, *excluded])
        listing.sort()
        listing.limit(self.max_files)
        return listing

    def settle(self, listing: Listing) -> Reader:
        urls = {url for some in self._given(tfds=True).values() for url in some}
        return replace(self, _splits=tuple(sorted(map(self._find, urls)))) if urls else self

    def label_names(self) -> list[str]:
        """The classes in the order of TFDS's numbers. A second data set's new names follow."""
        return list(dict.fromkeys(name for split in self._splits for name in split.classes))

    def holds_records(self, item: Input) -> bool:
        return item.name in _by_shard(self._splits)

    def decode(self, file: BinaryIO, part: Part) -> Iterable[Rows | Note]:
        item = part.input
        if not self.holds_records(item):
            return self.decode_file(file, part)
        split, length = _by_shard(self._splits)[item.name]
        most = self.max_record_bytes or limits.MAX_RECORD_BYTES
        records = read_records(
            file, size=item.size, max_bytes=most, max_expansion=self.max_expansion
        )
        return numbered_sources(
            item.name, _counted(records, length), partial(self._rows, split), share=item.share
        )

    def _rows(self, split: _Split, source: str, data: np.ndarray) -> Iterator[Rows | Note]:
        record = parse_example(data)
        labels: dict[str, np.ndarray] = {}
        if split.label:
            number, name = stored_class(record, split.label, split.classes)
            labels = {LABEL: np.array([number], np.int64), LABEL_NAME: np.array([name], object)}
        for item in self.decode_feature(source, record, split.feature):
            if isinstance(item, Rows):
                item = item.with_columns(**{key: v.repeat(len(item)) for key, v in labels.items()})
            yield item

    def _given(self, *, tfds: bool) -> dict[str, list[str]]:
        """The INPUTs of each split that are, or that are not, TFDS's."""
        splits = by_split(self.inputs).items()
        kept = {split: [at for at in given if is_tfds(at) == tfds] for split, given in splits}
        return {split: given for split, given in kept.items() if given}

    def _find(self, url: str) -> _Split:
        root = data_folder(self.data_dir)
        shards, features = find_split(url, root)
        feature = choose(features, self.kinds, self.feature, option="--feature", url=url)
        self.check_feature(feature, url)
        if not self.label_from:
            return _Split(shards, feature, None, ())
        label = choose(features, ["ClassLabel"], self.label_from, option="--label-from", url=url)
        return _Split(shards, feature, label.key, class_names(root / shards.folder, label))

    def _list(self, split: str, url: str) -> Iterator[Input]:
        root, shards = data_folder(self.data_dir), self._find(url).shards
        files = walk.walk(root.locate(shards.folder), lambda path: True, None)
        found = {f"{shards.folder}/{file.path}": file for file in files}
        names = shards.names()
        if not found.keys() & names:
            raise not_prepared(url, root, f"none of its shards is there, such as {names[0]}")
        for name in names:
            if file := found.get(name):
                yield Input(split, name, file.url, file.size, file.revision, problem=file.problem)
            else:
                missing = "dataset_info.json lists this shard, but it is missing"
                yield Input(split, name, root.locate(name), 0, "", problem=missing)


def _check_splits_stay_apart(inputs: Inputs) -> None:
    """Refuses to put TFDS's training and held-out splits together unless the caller says so."""
    unnamed = [url for split, url in parse_inputs(inputs) if not split and is_tfds(url)]
    urls = {split_in_name(url.rstrip("/").rpartition("/")[2]): url for url in unnamed}
    named = [f"{split}={url}" for split, url in urls.items() if split]
    if len(named) > 1:
        raise UsageError(
            "these tfds:// inputs are different splits, and would all go to train. Name their "
            f"splits, as in {' '.join(named)}, or put train= before each to join them"
        )


@lru_cache(maxsize=4)
def _by_shard(splits: tuple[_Split, ...]) -> dict[str, tuple[_Split, int]]:
    """Kept out of the reader, which goes into the graph: a split may have thousands of shards."""
    return {
        name: (split, length)
        for split in splits
        for name, length in zip(split.shards.names(), split.shards.lengths, strict=True)
    }


def _counted(records: Iterable[np.ndarray | BadInput], length: int) -> Iterator[object]:
    """Checks the count of records: nothing else shows a shard that was cut between two."""
    count = 0
    for record in records:
        count += 1
        yield record
    if count != length:
        raise BadInput(f"it has {count:,} records, and dataset_info.json says {length:,}")
