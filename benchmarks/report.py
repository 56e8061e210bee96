"""Combines saved runs into Markdown tables and a chart."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import chart, results
from benchmarks.contenders import CONTENDERS, OURS, UPDATE
from benchmarks.results import Run
from benchmarks.workloads import WORKLOADS

# The runs of each job and input size, by contender.
Grouped = Mapping[tuple[str, int], Mapping[str, Sequence[Run]]]

_PEERS = ("datasets", "daft")
_CHARTED = (OURS, "parquet", "datasets", "datasets-ours", "daft", "floor", "beam", "tfds", "script")


def markdown(runs: Sequence[Run]) -> str:
    """Tables of seconds, ratios, sizes and updates for each scale, the largest first."""
    sections = []
    for scale in sorted({run.scale for run in runs}, reverse=True):
        grouped = _group(run for run in runs if run.scale == scale)
        sections += [f"### Scale {scale:g}", *_seconds(grouped), *_ratios(grouped)]
        sections += [*_outputs(grouped), *_estimates(grouped), *_updates(grouped)]
    return "\n\n".join(sections)


def _group(runs: Iterable[Run]) -> Grouped:
    grouped: dict[tuple[str, int], dict[str, list[Run]]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: list(WORKLOADS).index(run.job)):
        grouped[run.job, run.size].setdefault(run.contender, []).append(run)
    return grouped


def _median(runs: Sequence[Run]) -> float:
    return median(run.seconds for run in runs)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _seconds(grouped: Grouped) -> Iterator[str]:
    def cell(runs: Sequence[Run]) -> str:
        mark = "≈ " if any(run.estimated_from for run in runs) else ""
        return f"{mark}{_median(runs):.1f} ({len(runs)})" if runs else ""

    names = [name for name in CONTENDERS if any(name in runs for runs in grouped.values())]
    rows = (
        [f"`{job}`", WORKLOADS[job].amount(size), *(cell(runs.get(name, ())) for name in names)]
        for (job, size), runs in grouped.items()
    )
    yield "Median seconds for the whole process, with the number of runs."
    yield _table(["Job", "Input", *(CONTENDERS[name].title for name in names)], rows)


def _ratios(grouped: Grouped) -> Iterator[str]:
    rows, against_beam = [], []
    for (job, _), runs in grouped.items():
        ours = runs[OURS]
        speed = {name: _median(its) / _median(ours) for name, its in runs.items()}
        ratios = [
            min(speed[name] for name in _PEERS) if speed.keys() >= set(_PEERS) else None,
            speed.get("datasets-ours"),
            speed.get("beam"),
            1 / speed["floor"] if "floor" in speed else None,
            speed.get("one-worker"),
            median(run.peak_disk / run.output_bytes for run in ours),
        ]
        memory = [median(r.worker_memory for r in ours), median(r.largest_process for r in ours)]
        cells = ["" if ratio is None else f"{ratio:.2f}×" for ratio in ratios]
        rows.append([f"`{job}`", *cells, *(f"{size / 1e6:.0f} MB" for size in memory)])
        if "beam" in speed:
            against_beam.append(speed["beam"])
    header = [
        "Job",
        "Speed against the faster of Hugging Face and Daft",
        "Speed against Hugging Face with our decoders",
        "Speed against stock Beam",
        "Time against the floor",
        "Speed against one worker",
        "Peak disk against the output",
        "Memory for each worker",
        "Largest process",
    ]
    yield _table(header, rows)
    if against_beam:
        mean, count = geometric_mean(against_beam), len(against_beam)
        yield f"Against stock Beam, the geometric mean of {count} jobs is {mean:.1f}×."


def _outputs(grouped: Grouped) -> Iterator[str]:
    def cell(runs: Sequence[Run]) -> str:
        return f"{runs[-1].output_bytes / 1e6:,.0f}" if runs else ""

    names = [OURS, *_PEERS]
    rows = (
        [f"`{job}`", *(cell(runs.get(name, ())) for name in names)]
        for (job, _), runs in grouped.items()
    )
    yield "Megabytes written. Only Shardmill waits for them to reach the disk, and Daft compresses."
    yield _table(["Job", *(CONTENDERS[name].title for name in names)], rows)


def _estimates(grouped: Grouped) -> Iterator[str]:
    rows = [
        [f"`{job}`", CONTENDERS[run.contender].title]
        + [f"{WORKLOADS[job].amount(n)}: {seconds:.1f} s" for n, seconds in run.estimated_from]
        for (job, _), runs in grouped.items()
        for its in runs.values()
        for run in its
        if run.estimated_from
    ]
    if rows:
        yield "A time marked ≈ is on the straight line through these two measurements."
        yield _table(["Job", "Peer", "Start-up", "Part of the input"], rows)


def _updates(grouped: Grouped) -> Iterator[str]:
    rows = []
    for (job, _), runs in grouped.items():
        if UPDATE in runs:
            kept, count = runs[UPDATE][-1].untouched
            share, seconds = f"{kept} of {count} ({kept / count:.0%})", _median(runs[UPDATE])
            rows.append([f"`{job}`", share, f"{seconds:.1f}", f"{_median(runs[OURS]):.1f}"])
    if rows:
        yield "`--update` with 1 % more files in one new folder."
        yield _table(["Job", "Shards untouched", "Seconds", "Seconds for a build"], rows)


def draw(runs: Sequence[Run], path: Path) -> None:
    """Saves a chart of each job at its largest input."""
    largest = {job: (size, its) for (job, size), its in sorted(_group(runs).items())}
    seconds = {}
    for job in filter(largest.__contains__, WORKLOADS):
        size, its = largest[job]
        seconds[f"{job}: {WORKLOADS[job].amount(size)}"] = {
            CONTENDERS[name].title + (" (estimate)" if its[name][0].estimated_from else ""): (
                _median(its[name])
            )
            for name in _CHARTED
            if name in its
        }
    chart.draw(seconds, path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument(
        "results", type=Path, nargs="+", help="JSON files of one machine and commit"
    )
    parser.add_argument("--chart", type=Path, help="a .png or .svg to draw")
    given = parser.parse_args()
    runs = [run for path in given.results for run in results.load(path)]
    print(markdown(runs))
    if given.chart:
        draw(runs, given.chart)


if __name__ == "__main__":
    main()
