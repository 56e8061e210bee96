"""A Shardmill dataset in Parquet as the INPUT of another build."""

import os
import posixpath
import shlex
from collections.abc import Iterable

from shardmill.errors import UsageError
from shardmill.manifest import MANIFEST, PRIVATE, read_manifest
from shardmill.storage import Folder, absolute, is_local
from transforms.inputs.input import Input
from transforms.inputs.listing import Inputs, parse_inputs


def find_datasets(items: Iterable[Input], given: Inputs) -> tuple[set[str], dict[str, str]]:
    """The URLs of the datasets' manifests among the items, and each shard's split by its URL.

    The shards of a dataset that was given as SPLIT=INPUT have no split of their own. Raises
    `UsageError` for a dataset in another format than Parquet.
    """
    manifests, splits = set[str](), dict[str, str]()
    for item in items:
        folder, name = posixpath.split(item.url)
        if name != MANIFEST or not (Folder(folder) / PRIVATE).names():
            continue
        manifest = read_manifest(Folder(folder))
        if manifest.format.name != "parquet":
            raise UsageError(
                f"{folder} is a Shardmill dataset in the format {manifest.format.name}, and this "
                "job reads only one in Parquet. Build it with --format parquet, or convert it: "
                f"shardmill build copy {shlex.quote(folder)} -o OUT --format parquet"
            )
        manifests.add(item.url)
        named = (absolute(location) for split, location in parse_inputs(given) if split)
        if not any(_real(url).startswith(_real(folder)) for url in named):
            for split, own in manifest.splits.items():
                splits |= {f"{folder}/{shard.path}": split for shard in own.shards}
    return manifests, splits


def _real(url: str) -> str:
    """Without symbolic links, and with a slash at its end."""
    return f"{os.path.realpath(url) if is_local(url) else url}/"
