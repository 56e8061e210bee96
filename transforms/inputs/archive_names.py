"""The extensions of archives and compressed files."""

import re

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd")  # which may hold a tar or any other file

_EXTENSION = re.compile(
    r"(?<=[^/])\.(zip|tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst)\Z", re.IGNORECASE
)


def is_archive_name(path: str) -> bool:
    """Whether the path ends like that of a zip or a tar."""
    return _EXTENSION.search(path, max(len(path) - 9, 0)) is not None  # .tar.zstd is longest


def as_folder(name: str) -> str:
    """What the archive would be called once unpacked. Any other name stays as it is."""
    return _EXTENSION.sub("", name)
