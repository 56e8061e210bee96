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
    `UsageError` for a dataset in another format than Parquet, or one that is not itself an INPUT.
    """
    manifests, splits = set[str](), dict[str, str]()
    for item in items:
        folder, name = posixpath.split(item.url)
        if name != MANIFEST or not (Folder(folder) / PRIVATE).names():
            continue
        given_as = [
            split for split, url in parse_inputs(given) if _real(absolute(url)) == _real(folder)
        ]
        if not given_as:  # a glob within it has matched its manifest; a walk from above skips it
            raise UsageError(
                f"{folder} is a Shardmill dataset. Leave it out with --exclude, or to read it, "
                "give that folder as an INPUT of its own"
            )
        manifest = read_manifest(Folder(folder))
        if manifest.format.name != "parquet":
            raise UsageError(
                f"{folder} is a Shardmill dataset in the format {manifest.format.name}, and this "
                "job reads only one in Parquet. Build it with --format parquet, or convert it: "
                f"shardmill build copy {shlex.quote(folder)} -o OUT --format parquet"
            )
        manifests.add(item.url)
        if not any(given_as):
            for split, own in manifest.splits.items():
                splits |= {f"{folder}/{shard.path}": split for shard in own.shards}
    return manifests, splits


def _real(url: str) -> str:
    return os.path.realpath(url) if is_local(url) else url
