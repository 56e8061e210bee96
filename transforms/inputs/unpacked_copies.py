"""Refuses an archive that is given beside the files that were unpacked from it."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from shardmill.checksums import file_checksum
from shardmill.errors import BadInput, UsageError
from transforms.inputs.input import Input
from transforms.inputs.members import content
from transforms.inputs.split_folders import describes_corpus
from transforms.inputs.streams import open_file
from transforms.spill import Spool, join, sort

_SAMPLES = 4  # members of each archive whose content is compared


def check_no_unpacked_copies(inputs: Sequence[Input]) -> None:
    """Raises `UsageError` if a member of an archive is also among the inputs as a file.

    Members are matched to files by name and size, and a few of those pairs are compared.
    """
    if not 0 < sum(bool(item.member) for item in inputs) < len(inputs):
        return
    files = (item for item in inputs if not item.member and item.size and not item.problem)
    members = (item for item in inputs if item.member and not item.problem)
    suspects = (
        (member, alike)
        for some, alike in join((members, _name_and_size), (files, _name_and_size))
        for member in some
        if alike and not describes_corpus(member.name)
    )
    for _, pairs in groupby(sort(suspects, lambda pair: pair[0].url), lambda pair: pair[0].url):
        some = Spool(pairs)
        for member, alike in some[:: math.ceil(len(some) / _SAMPLES)]:
            file = _nearest(member, alike)
            with suppress(BadInput):  # its worker will report a damaged member
                if _digest(member) == _digest(file):
                    raise _refusal(member, file)


def _name_and_size(item: Input) -> tuple[str, int]:
    return item.name.rpartition("/")[2], item.size


def _nearest(member: Input, files: Sequence[Input]) -> Input:
    """The file whose path ends most like the member's."""
    backwards = member.name[::-1]
    return max(files, key=lambda file: len(os.path.commonprefix([backwards, file.url[::-1]])))  # noqa: RUF071


def _digest(item: Input) -> str:
    if item.is_streamed:
        return item.revision
    with open_file(item.url) as file:
        return file_checksum(content(file, item.member) if item.member else file)


def _refusal(member: Input, file: Input) -> UsageError:
    above, archive, _ = member.name.partition(f"{member.url.rpartition('/')[2]}/")
    remedy = f", or add --exclude {above}{archive[:-1]}" if archive else ""
    return UsageError(
        f"the archive {member.url} is given beside its unpacked files, which would be read "
        f"twice: {member.name} is the same as {file.name}.\n"
        f"Give only the archive or only the files as INPUT{remedy}"
    )
