"""python -m benchmarks.latency: a build's requests to an object store, with 50 ms added to each.

INPUT and OUT are in the S3 or GCS emulator of the tests, behind a proxy that times the requests.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.storage import Folder
from tests import servers
from tests.proxy import proxy_to

_DELAY = 0.05
_FILE_BYTES = 2100
_STORES = {
    "s3": (servers.s3_server, "AWS_ENDPOINT_URL"),
    "gs": (servers.gcs_emulator, "STORAGE_EMULATOR_HOST"),
}


def rounds(times: Sequence[tuple[float, float]]) -> int:
    """The most requests of which no two overlap: how many waits can have come one after another."""
    count, end = 0, 0.0
    for start, stop in sorted(times, key=lambda pair: pair[1]):
        if start >= end:
            count, end = count + 1, stop
    return count


def measure(proxy: Any, root: Folder, files: int, workers: int) -> None:
    contents = np.random.default_rng(0).integers(97, 123, (files, _FILE_BYTES), np.uint8)
    proxy.reset()
    list(root.map(lambda n: root.write(f"in/{n % 20}/{n}.txt", bytes(contents[n])), range(files)))
    times: list[tuple[float, float]] = []

    def delayed(request: Any) -> Any:
        started = time.monotonic()
        time.sleep(_DELAY)
        reply = proxy.forward(request)
        times.append((started, time.monotonic()))
        return reply

    proxy.rule, proxy.requests = delayed, []
    command = [sys.executable, "-m", "beam_jobs", "build", "text-chunks", root.locate("in")]
    started = time.perf_counter()
    subprocess.run(
        [*command, "-o", root.locate("out"), "--workers", str(workers)],
        check=True,
        capture_output=True,
    )
    seconds = time.perf_counter() - started
    reads = sum(".txt" in request.path for request in proxy.requests)
    counts = " | ".join(f"{count:,}" for count in (files, len(times), reads, rounds(times)))
    print(f"| {root.url[:2]} | {counts} | {seconds:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=_STORES, default=list(_STORES))
    parser.add_argument("--files", type=int, nargs="+", default=[500, 4000])
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
    print("| Store | Files | Requests | Reads of inputs | Rounds | Seconds |\n" + "|---" * 6 + "|")
    for scheme in given.stores:
        server, variable = _STORES[scheme]
        with server("bkt") as environment, proxy_to(environment[variable]) as proxy:
            os.environ.update({**environment, variable: proxy.url})
            for files in given.files:
                measure(proxy, Folder(f"{scheme}://bkt/{files}"), files, given.workers)


if __name__ == "__main__":
    main()
