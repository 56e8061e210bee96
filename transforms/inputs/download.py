"""One HTTP download that retries, and resumes where the server allows it."""

import json
import os
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import requests
import urllib3

from shardmill.errors import StorageError, UsageError

_TIMEOUT_SECONDS = 30.0  # without any data
_PAUSES = (0.5, 1.0, 2.0, 4.0)  # in seconds, between attempts that make no progress
_MAX_ATTEMPTS = 100
_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
_REPORT_SECONDS = 10.0
_BLOCK = 1 << 16

_Report = Callable[[int, int | None], None]  # takes the bytes so far, and the total if it is known


class _Retry(Exception):
    """A failure that another attempt may get past."""


def download(url: str, part: Path) -> None:
    """Fills the file `part`, continuing from what it holds if the server has the same version.

    Raises `UsageError` if there is no such file, and `StorageError` for any other failure.
    """
    part.touch()
    furthest, stalls = part.stat().st_size, 0
    with _progress(url, part.stem) as report:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                return _attempt(url, part, report)
            except (_Retry, requests.RequestException, urllib3.exceptions.HTTPError) as error:
                if (size := part.stat().st_size) > furthest:
                    furthest, stalls = size, 0
                if stalls == len(_PAUSES) or attempt == _MAX_ATTEMPTS:
                    message = f"cannot download {url}: {error} ({attempt} attempts)"
                    raise StorageError(message) from error
                time.sleep(_PAUSES[stalls])
                stalls += 1


def _attempt(url: str, part: Path, report: _Report) -> None:
    """Makes `part` the whole file, or raises. PART.json holds its ETag or date, and its size."""
    version_file = Path(f"{part}.json")
    version: Any = None
    size: Any = None
    with suppress(FileNotFoundError, ValueError):
        version, size = json.loads(version_file.read_bytes())
    have = part.stat().st_size if version and size else 0
    resume = {"Range": f"bytes={have}-", "If-Range": str(version)} if have else {}
    with _Session() as session, _get(session, url, resume) as response:
        if response.status_code == 200:
            size, have = response.raw.length_remaining, 0
            if size is None and not response.raw.chunked:
                raise StorageError(
                    f"cannot download {url}: the server gives no length, so a cut file would pass "
                    "for a whole one. Download it yourself, and give the file as INPUT"
                )
            os.truncate(part, 0)
            version_file.write_text(json.dumps([_version(response), size]))
        elif not have or response.status_code not in (206, 416):
            raise _status_error(url, response)
        elif (
            response.headers.get("Content-Range") != f"bytes {have}-{size - 1}/{size}"
            or _version(response) not in (None, version)  # some servers ignore If-Range
        ):
            version_file.unlink()
            raise _Retry("the server sent another part than was asked for")
        with part.open("ab") as file:
            for block in response.raw.stream(_BLOCK, decode_content=False):
                have += file.write(block)
                report(have, size)
            file.flush()
            os.fsync(file.fileno())
    if size not in (None, have):
        raise _Retry(f"the connection ended after {have:,} of {size:,} bytes")
    version_file.unlink()


class _Session(requests.Session):
    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Called for each redirect. The base class would add a password from ~/.netrc."""
        if response.url.startswith("https:") and not prepared_request.url.startswith("https:"):
            raise StorageError(f"{response.url} redirects to the insecure {prepared_request.url}")


def _get(session: _Session, url: str, headers: dict[str, str]) -> requests.Response:
    trusted = ssl.get_default_verify_paths()  # the system's certificates, or $SSL_CERT_FILE
    return session.get(
        url,
        headers={"User-Agent": "shardmill", "Accept-Encoding": "identity", **headers},
        stream=True,
        timeout=_TIMEOUT_SECONDS,
        verify=trusted.cafile or trusted.capath or True,
        auth=lambda request: request,  # or ~/.netrc would be used
    )


def _version(response: requests.Response) -> str | None:
    """What If-Range takes: a strong ETag, or else the date."""
    tag = response.headers.get("ETag")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified")


def _status_error(url: str, response: requests.Response) -> Exception:
    cause = f"HTTP {response.status_code} {response.reason}"
    if response.status_code in _RETRY_STATUSES:
        return _Retry(cause)
    kind = UsageError if response.status_code in (404, 410) else StorageError
    return kind(f"cannot download {url}: {cause}")


@contextmanager
def _progress(url: str, name: str) -> Iterator[_Report]:
    """A bar on a terminal, or else a line now and then."""
    from rich import console, progress

    print(f"Downloading {url}", file=sys.stderr)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,  # no thread, because the workers are forked later
        redirect_stdout=False,
        transient=True,
    )
    task, last, is_terminal = bar.add_task(name, total=None), time.monotonic(), sys.stderr.isatty()

    def report(have: int, size: int | None) -> None:
        nonlocal last
        if time.monotonic() - last < (0.1 if is_terminal else _REPORT_SECONDS):
            return
        last = time.monotonic()
        if is_terminal:
            bar.update(task, completed=have, total=size, refresh=True)
        else:
            total = f" of {size / 1e6:,.1f}" if size else ""
            print(f"{name}: {have / 1e6:,.1f}{total} MB", file=sys.stderr)

    with bar if is_terminal else nullcontext():
        yield report
