"""python -m benchmarks.planning: listing and planning many inputs, up to the finished graph.

The names are simulated: they replace the walk through the folder, and no file is made.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.options import DATA

_PER_FOLDER = 1000
_FILE_BYTES = 200_000
_PRIME = 7919  # a disk lists a folder in no order


def plan(count: int, scratch: str, split: str | None) -> None:
    from beam_jobs.cli.tuning import import_beam_for_local_run, tune_process

    tune_process()
    import_beam_for_local_run()
    from beam_jobs import runners
    from beam_jobs.audio_chunks import AudioChunks
    from transforms.inputs import walk

    def names(folder: str, *_: object) -> Iterator[walk.Found]:
        for number in range(count):
            speaker, utterance = number // _PER_FOLDER, number * _PRIME % _PER_FOLDER
            path = f"speaker-{speaker:06d}/{speaker}-128291-{utterance:04d}.flac"
            revision = f"{2**60 + number:x}-{2**60 + number:x}-{number:x}"
            yield walk.Found(path, f"{folder}/{path}", _FILE_BYTES + utterance, revision)

    Path(scratch, "in").mkdir()
    job = AudioChunks(
        inputs=[f"{scratch}/in"], out=f"{scratch}/out", label_from="folder", split=split
    )
    pipeline = runners.local_pipeline()
    started = time.perf_counter()
    with mock.patch.object(walk, "walk", names):
        pipeline | job.build()
    graph = pipeline.to_runner_api().ByteSize()
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, graph]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=DATA)
    parser.add_argument("--names", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--split", help="as for a build, such as train=0.9,test=0.1")
    given = parser.parse_args()
    given.dir.mkdir(parents=True, exist_ok=True)
    print("| Names | Seconds | Peak memory | Graph |\n|---|---|---|---|")
    for count in given.names:
        with tempfile.TemporaryDirectory(dir=given.dir) as scratch:
            code = f"from benchmarks.planning import plan; plan{count, scratch, given.split!r}"
            output = subprocess.check_output([sys.executable, "-c", code])
        seconds, memory, graph = json.loads(output)
        sizes = f"{memory / 1e6:.0f} MB | {graph / 1e3:.0f} kB"
        print(f"| {count:,} | {seconds:.1f} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
