"""Download an `https://`, `http://` or `corpus:` INPUT into a cache, once and whole.

Each URL has a folder of its own. NAME appears there only when it is complete, after NAME.sha256.
Until then the bytes are in NAME.part, and NAME.part.json says which version they belong to.
"""

import difflib
import fcntl
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from shardmill.errors import UsageError
from shardmill.storage import faults
from transforms.inputs.cache import cache_folder

CORPORA = {
    "enwik9": "https://mattmahoney.net/dc/enwik9.zip",
    **{
        name: f"https://d2hg8soec8ck9v.cloudfront.net/datasets/polyphonic/{name}.pickle"
        for name in ("jsb_chorales", "piano_midi", "muse_data", "nottingham")
    },
}


def is_download(location: str) -> bool:
    """Whether the INPUT is a URL or a `corpus:` name."""
    return location.lower().startswith(("https://", "http://", "corpus:"))


def fetch(location: str) -> str:
    """The path of the whole file in the cache. An intact copy there costs no request."""
    url = _resolve(location)
    key = hashlib.sha256(url.encode()).hexdigest()[:16]
    path = Path(cache_folder(), "downloads", key, _file_name(url))
    with faults(f"download {url} to", str(path.parent)):
        if _is_intact(path):  # before the lock, so that a read-only cache works
            return str(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path):
            if not _is_intact(path):
                if path.exists():
                    print(f"Downloading {url} again: the copy is damaged", file=sys.stderr)
                    path.unlink()
                _store(url, path)
    return str(path)


def _resolve(location: str) -> str:
    if location.lower().startswith("corpus:"):
        name = location.partition(":")[2]
        if name in CORPORA:
            return CORPORA[name]
        close = difflib.get_close_matches(name.lower(), CORPORA, n=1, cutoff=0.4)
        hint = f"Did you mean corpus:{close[0]}? " if close else ""
        raise UsageError(f"there is no {location}. {hint}The corpora are {', '.join(CORPORA)}.")
    try:
        parts = urlsplit(location)
        if not is_download(location) or not parts.hostname or parts.port == 0:
            raise ValueError("it names no HTTP server")
        parts.hostname.encode("idna")
    except ValueError as error:
        raise UsageError(f"cannot download {location}: {error}") from error
    if parts.username is not None:
        raise UsageError(f"cannot download from {parts.hostname} with a user name in the URL")
    path, query = (
        quote(part, safe="%/:=&?+!$,;'@()*[]", errors="surrogateescape") for part in parts[2:4]
    )
    return parts._replace(path=path, query=query, fragment="").geturl()


def _file_name(url: str) -> str:
    name = re.split(r"[/\x00-\x1f]", unquote(urlsplit(url).path).rstrip("/"))[-1]
    name = name.encode()[-240:].decode(errors="ignore")  # leaves room for our suffixes
    return name if name.strip(".") else "download"


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_intact(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return _beside(path, ".sha256").read_bytes()[:64] == _sha256(path).encode()
    return False


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with _beside(path, ".lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process that is downloading {path.name}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _store(url: str, path: Path) -> None:
    from transforms.inputs.download import download  # requests is slow to import

    part = _beside(path, ".part")
    download(url, part)
    digest = _sha256(part)
    _beside(path, ".sha256").write_bytes(f"{digest}  ".encode() + os.fsencode(path.name) + b"\n")
    part.replace(path)
    size = path.stat().st_size
    print(f"Downloaded {path.name}: {size:,} bytes, SHA-256 {digest}", file=sys.stderr)
