"""From `tfds://NAME/SPLIT` to the shards in a folder that TFDS has prepared."""

import json
import os
import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from shardmill.errors import UsageError
from shardmill.storage import Folder, Location, absolute
from transforms.decode.tfds_features import Declared, flatten

_SCHEME = "tfds://"
_URL = re.compile(
    r"(?P<name>\w+)(/(?P<config>[^:]+))?(:(?P<version>(\d+|\*)(\.(\d+|\*)){2}))?/(?P<split>[\w-]+)"
)
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_INFO, _FEATURES = "dataset_info.json", "features.json"


class Shards(NamedTuple):
    """The files of one split. Their paths are relative to the data dir."""

    folder: str  # NAME[/CONFIG]/VERSION
    dataset: str
    split: str
    template: str
    lengths: tuple[int, ...]  # the records in each

    def names(self) -> list[str]:
        """The paths below the data dir."""
        count = f"{len(self.lengths):05d}"
        fixed = {"DATASET": self.dataset, "SPLIT": self.split, "FILEFORMAT": "tfrecord"}
        indexes = (f"{index:0{len(count)}d}" for index in range(len(self.lengths)))
        return [
            f"{self.folder}/"
            + self.template.format(
                **fixed, SHARD_INDEX=index, NUM_SHARDS=count, SHARD_X_OF_Y=f"{index}-of-{count}"
            )
            for index in indexes
        ]


def is_tfds(location: str) -> bool:
    """Whether the INPUT starts with tfds://."""
    return location.startswith(_SCHEME)


def data_folder(data_dir: Location | None) -> Folder:
    """The data dir that TFDS itself would use."""
    return Folder(absolute(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))


def find_split(url: str, root: Folder) -> tuple[Shards, list[Declared]]:
    """The split's shards and the features of their records."""
    match = _URL.fullmatch(url.removeprefix(_SCHEME).rstrip("/"))
    if not match:
        slices = "; for part of a split use --max-files or --max-examples" if "[" in url else ""
        raise UsageError(f"{url} is not of the form tfds://NAME[/CONFIG][:X.Y.Z]/SPLIT{slices}")
    path = _resolve(root, match["name"], match["config"], match["version"])
    if path is None:
        raise not_prepared(url, root, _what_there_is(root / match["name"], match["name"]))
    folder = root / path
    info, features = _document(folder, _INFO), _document(folder, _FEATURES)
    if features is None:
        raise not_prepared(url, root, f"{path} has no {_FEATURES}, which TFDS 4 and later write")
    try:
        formats = [info.get("fileFormat") or "tfrecord", *info.get("alternativeFileFormats", ())]
        splits = {split["name"]: split for split in info.get("splits", ())}
        if "tfrecord" not in formats:
            raise not_prepared(url, root, f"{path} holds {formats[0]} files, not TFRecords")
        if match["split"] not in splits:
            known = ", ".join(sorted(splits)) or "none"
            raise UsageError(f"{url}: {path} has no split {match['split']!r}. It has: {known}")
        split = splits[match["split"]]
        lengths = tuple(map(int, split.get("shardLengths", ())))
        template = split.get("filepathTemplate") or _TEMPLATE
        shards = Shards(path, info["name"], split["name"], template, lengths)
        if not shards.names():
            raise UsageError(f"{url} is empty: {folder.locate(_INFO)} lists no shards for it")
        return shards, list(flatten(features))
    except UsageError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{_INFO} or {_FEATURES} in {path} is not as TFDS writes it ({error!r})"
        raise not_prepared(url, root, cause) from error


def class_names(folder: Folder, label: Declared) -> tuple[str, ...]:
    """The names in the order of their numbers. Nameless classes get their zero-padded numbers."""
    try:
        text = (folder.read(label.names_file) or b"").decode()
    except UnicodeDecodeError:
        raise _damaged(folder, label.names_file) from None
    names = tuple(filter(None, map(str.strip, text.split("\n"))))
    digits = len(str(label.num_classes - 1))
    return names or tuple(f"{number:0{digits}d}" for number in range(label.num_classes))


def not_prepared(url: str, root: Folder, cause: str) -> UsageError:
    """The error for a missing data set, with the command that prepares it."""
    name = url.removeprefix(_SCHEME).rstrip("/").rpartition("/")[0]
    return UsageError(
        f"{url} is not prepared in {root.url}: {cause}.\n"
        "Shardmill downloads nothing. Name another folder with --data-dir, or prepare it:\n"
        f'  python -c "import tensorflow_datasets as tfds; tfds.builder({name!r}, '
        f"data_dir={root.url!r}, file_format='tfrecord').download_and_prepare()\""
    )


def _resolve(root: Folder, name: str, config: str | None, wanted: str | None) -> str | None:
    """The folder of the highest version that matches, under the given or the default config."""
    config = config or (_document(root / name, ".config/metadata.json") or {}).get(
        "default_config_name"
    )
    parent = f"{name}/{config}" if config else name
    matching = (v for v in _versions(root / parent) if fnmatchcase(v, wanted or "*"))
    return next((f"{parent}/{version}" for version in matching), None)


def _versions(folder: Folder) -> list[str]:
    """Those whose preparation has finished, from the highest down."""
    names = filter(_VERSION.fullmatch, folder.names())
    finished = [name for name in names if folder.size(f"{name}/{_INFO}") is not None]
    return sorted(finished, key=lambda name: [*map(int, name.split("."))], reverse=True)


def _what_there_is(folder: Folder, name: str) -> str:
    found = [f"{name}:{version}" for version in _versions(folder)]
    for config in folder.names():
        if not _VERSION.fullmatch(config):
            found += [f"{name}/{config}:{version}" for version in _versions(folder / config)]
    return f"it holds only {', '.join(found)}" if found else f"it holds no version of {name}"


def _document(folder: Folder, name: str) -> Any:
    """A JSON object, or None where there is no such file."""
    if (data := folder.read(name)) is None:
        return None
    try:
        document = json.loads(data)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise _damaged(folder, name)
    return document


def _damaged(folder: Folder, name: str) -> UsageError:
    return UsageError(f"{folder.locate(name)} is damaged; prepare the data set again")
