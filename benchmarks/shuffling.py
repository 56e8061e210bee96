"""How well and how fast each loader shuffles: python -m benchmarks.shuffling --baseline FOLDER

The dataset has 100 classes that are stored one after another, and the buffer holds a tenth of it.
FOLDER is a checkout of another release. Each side builds its own dataset, in its own process, and
they take turns to open it and read an epoch.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 256
CLASSES = 100
EXAMPLE_BYTES = 2048
LOADERS = ("batches", "to_torch", "to_tf")
FORMATS: dict[str, dict[str, Any]] = {
    "TFRecord": {},
    "TFRecord in one shard": {"num_shards": 1},
    "gzipped TFRecord": {"compression": "gzip"},
    "ArrayRecord": {"format": "arrayrecord"},
    "Parquet": {"format": "parquet"},
    "pkl": {"format": "pkl"},
}


def use_checkout(folder: Path) -> None:
    """Makes this process import Shardmill from there. So this module imports it in functions."""
    sys.path.insert(0, str(folder.resolve()))


def build_all(checkout: Path, folder: Path, count: int, titles: list[str]) -> None:
    use_checkout(checkout)
    import transforms as T
    from beam_jobs.runners import local_pipeline

    add_label = T.MapColumns(
        lambda columns: {"chunk": columns["chunk"], "label": columns["offset"] * CLASSES // count},
        version=f"{count} examples",
    )
    for title in titles:
        write = T.WriteShards(folder / title, **FORMATS[title])
        with local_pipeline() as pipeline:
            pipeline | T.BuildDataset(read=T.ReadRandom(count), steps=[add_label], write=write)


def loader(out: Path, name: str) -> Any:
    import shardmill

    dataset = shardmill.load(out)
    buffer_bytes = len(dataset) * EXAMPLE_BYTES // 10
    return getattr(dataset, name)(BATCH_SIZE, shuffle=True, buffer_bytes=buffer_bytes)


def read_epoch(out: Path, name: str) -> tuple[float, float, float]:
    """The mean number of classes in a full batch, the CPU seconds and the wall-clock seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    # A new loader each time, since a used one may still hold a whole pkl shard in memory.
    labels = [batch["label"] for batch in loader(out, name)]
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    counts = [len(np.unique(batch)) for batch in labels if len(batch) == BATCH_SIZE]
    return float(np.mean(counts)), cpu, wall


def row(title: str, name: str, sides: dict[Path, Pool], count: int, repeats: int) -> str:
    """One line of the table. The first of `sides` is ours, and a second is the baseline."""
    if name == "to_tf" and "TFRecord" not in title:  # which the first release cannot read
        sides = dict([*sides.items()][:1])
    turns = [
        [pool.apply(read_epoch, (folder / title, name)) for folder, pool in sides.items()]
        for _ in range(repeats + 1)
    ]
    epochs = np.array(turns[1:])  # the first one imports the framework and fills the page cache
    classes, cpu, _ = np.median(epochs, axis=0).T
    target = 80 if title.startswith("TFRecord") and name != "to_tf" else 40
    cells = [title, f"`{name}`", f"{classes[0]:.0f}", str(target), f"{count / cpu[0]:,.0f}"]
    if len(sides) > 1:
        ratios = np.median(epochs[:, 1, 1:] / epochs[:, 0, 1:], axis=0)
        cells += [f"{classes[1]:.0f}", *(f"{ratio:.2f}×" for ratio in ratios)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout to compare the speed with")
    parser.add_argument("--megabytes", type=int, default=100, help="the size of each dataset")
    parser.add_argument("--repeats", type=int, default=3, help="the median of these is shown")
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=LOADERS)
    parser.add_argument("--only", default="", help="the formats whose title has this")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "shardmill").is_dir():
        parser.error(f"{options.baseline} is no checkout of Shardmill")
    count = (options.megabytes << 20) // EXAMPLE_BYTES
    titles = [title for title in FORMATS if options.only in title]
    checkouts = filter(None, [Path(__file__).parents[1], options.baseline])
    context = multiprocessing.get_context("spawn")

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        sides = {}
        for number, checkout in enumerate(checkouts):
            folder = Path(scratch, str(number))
            # Not in the pool, whose processes may not start a build's workers.
            builder = context.Process(target=build_all, args=(checkout, folder, count, titles))
            builder.start()
            builder.join()
            if builder.exitcode:
                raise SystemExit(f"building with {checkout} failed")
            sides[folder] = stack.enter_context(context.Pool(1, use_checkout, [checkout]))

        ideal = CLASSES * (1 - (1 - 1 / CLASSES) ** BATCH_SIZE)
        print(f"A full shuffle puts {ideal:.0f} of {CLASSES} classes into a batch.\n")
        heads = ["Format", "Loader", "Classes in a batch", "Target", "Examples each CPU second"]
        if options.baseline:
            heads += ["Baseline's classes", "Speed by CPU time (target 0.8×)", "By the clock"]
        print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
        for name in options.loaders:
            for title in titles:
                print(row(title, name, sides, count, options.repeats), flush=True)


if __name__ == "__main__":
    main()
