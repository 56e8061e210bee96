"""python -m benchmarks.scaling: the cost of starting up, and of up to a million tiny files."""

import argparse
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence

from benchmarks import corpora, options
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.measure import Measure, measure

_WORKERS = 2
_TINY_FILES = 100_000
# Naming the runner keeps Beam from downloading Prism.
_EMPTY_PIPELINE = """
import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
with beam.Pipeline(FnApiRunner()) as pipeline:
    pipeline | beam.Create([0])
"""

# What is built and its command, then what it is set against and that one's command.
Pair = tuple[str, Sequence[str], str, Sequence[str]]


def command(name: str, files: int, given: argparse.Namespace) -> list[str]:
    corpus = given.dir / f"tiny_files-{files}"
    corpora.prepare(corpora.tiny_files, given.corpora, corpus, files)
    return CONTENDERS[name].command("text-chunks", str(corpus), given.dir / "out", _WORKERS)


def fresh(command: Sequence[str], given: argparse.Namespace) -> Measure:
    shutil.rmtree(given.dir / "out", ignore_errors=True)
    return measure(command, given.dir / "out", _WORKERS)


def pairs(given: argparse.Namespace) -> Iterator[Pair]:
    empty = [sys.executable, "-c", _EMPTY_PIPELINE]
    yield "one file of 2 kB", command(OURS, 1, given), "an empty Beam pipeline", empty
    ours, floor = (command(name, _TINY_FILES, given) for name in (OURS, "floor"))
    yield f"{_TINY_FILES:,} files of 2 kB", ours, "the floor", floor


def against_others(given: argparse.Namespace) -> None:
    print("| Build | Seconds | Against | Seconds | Ratio |\n" + "|---" * 5 + "|")
    for name, ours, other, its in pairs(given):
        turns = [[fresh(c, given).seconds for c in (ours, its)] for _ in range(given.repeats)]
        a, b = map(statistics.median, zip(*turns, strict=True))
        print(f"| {name} | {a:.1f} | {other} | {b:.1f} | {a / b:.2f}× |", flush=True)


def ten_times(given: argparse.Namespace) -> None:
    """Each build is then run again, which finds it up to date."""
    print("| Files | Seconds | Times the first | Largest process | Rerun | Largest process |")
    print("|---" * 6 + "|")
    first = None
    for files in (_TINY_FILES, 10 * _TINY_FILES):
        build = [*command(OURS, files, given), *given.flags]
        runs = [fresh(build, given) for _ in range(given.repeats)]
        seconds = statistics.median(run.seconds for run in runs)
        memory, first = max(run.largest_process for run in runs), first or seconds
        rerun = measure(build, given.dir / "out", _WORKERS)
        print(
            f"| {files:,} | {seconds:.1f} | {seconds / first:.1f} | {memory / 1e6:.0f} MB "
            f"| {rerun.seconds:.1f} | {rerun.largest_process / 1e6:.0f} MB |",
            flush=True,
        )


def main() -> None:
    parser = options.parser("python -m benchmarks.scaling", __doc__)
    parser.add_argument("--only", choices=["against_others", "ten_times"])
    parser.add_argument("flags", nargs="*", help="after --, more options for the ten_times builds")
    given = options.parse(parser)
    for benchmark in (against_others, ten_times):
        if given.only in (None, benchmark.__name__):
            benchmark(given)


if __name__ == "__main__":
    main()
