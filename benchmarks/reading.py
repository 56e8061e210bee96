"""How fast each reader gives batches from the same TFRecord shards: python -m benchmarks.reading

A reader is a function from a dataset to batches, and a line in `COMPARISONS` makes it a row.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import shardmill
import transforms as T
from beam_jobs.runners import local_pipeline

BATCH_SIZE = 256

Batch = Mapping[str, Any]
Reader = Callable[[Path], Iterable[Batch]]


def shards(out: Path) -> list[str]:
    return sorted(map(str, (out / "data").iterdir()))


def numpy_batches(out: Path) -> Iterable[Batch]:
    return shardmill.load(out).batches(BATCH_SIZE)


def shuffled_batches(out: Path) -> Iterable[Batch]:
    return shardmill.load(out).batches(BATCH_SIZE, shuffle=True)


def tfrecord_package(out: Path) -> Iterator[Batch]:
    """It checks no checksums, and here it does not shuffle."""
    from tfrecord.reader import tfrecord_loader

    ((name, column),) = shardmill.load(out).schema.items()
    kinds = {name: "float" if column.dtype == "float32" else "byte"}
    kinds |= {"source": "byte", "offset": "int"}
    records = (record for path in shards(out) for record in tfrecord_loader(path, None, kinds))
    while group := list(islice(records, BATCH_SIZE)):
        values = [record[name] for record in group]
        if column.dtype == "float32":
            stacked = np.stack(values)
        else:
            stacked = np.frombuffer(b"".join(values), column.dtype)
        yield {
            name: stacked.reshape(len(group), *filter(None, column.shape)),
            "source": [record["source"].decode() for record in group],
            "offset": np.concatenate([record["offset"] for record in group]),
        }


def to_tf(out: Path) -> Iterable[Batch]:
    return shardmill.load(out).to_tf(BATCH_SIZE)


def parse_example(out: Path) -> Iterable[Batch]:
    """What an expert would write for one known column: batch, parse in parallel, prefetch."""
    import tensorflow as tf

    ((name, column),) = shardmill.load(out).schema.items()
    is_raw = column.dtype != "float32"
    text = tf.io.FixedLenFeature([], tf.string)
    features = {name: text if is_raw else tf.io.FixedLenFeature(column.shape, tf.float32)}
    features |= {"source": text, "offset": tf.io.FixedLenFeature([], tf.int64)}

    @tf.autograph.experimental.do_not_convert
    def parse(records: tf.Tensor) -> Batch:
        batch = tf.io.parse_example(records, features)
        if is_raw:
            values = tf.io.decode_raw(batch[name], column.dtype)
            batch[name] = tf.reshape(values, [-1, *column.shape])
        return batch

    records = tf.data.TFRecordDataset(shards(out)).batch(BATCH_SIZE)
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


class Comparison(NamedTuple):
    ours: Reader
    peer: Reader
    target: float | None = None  # the least ratio of speeds that we aim for
    in_order: bool = True


COMPARISONS = {
    "NumPy batches / tfrecord": Comparison(numpy_batches, tfrecord_package, 3),
    "shuffled batches / tfrecord": Comparison(shuffled_batches, tfrecord_package, in_order=False),
    "to_tf / parse_example": Comparison(to_tf, parse_example, 0.9),
}


def build(folder: Path, size: int) -> dict[str, Path]:
    """A dataset of raw bytes and one of floats, each of about `size` bytes."""
    frames = folder / "frames.f32"
    np.random.default_rng(0).random((size // 80, 20), np.float32).tofile(frames)
    jobs: dict[str, tuple[Any, list[T.Step]]] = {
        "uint8 (2048,)": (T.ReadRandom(size // 2048), []),
        "float32 (256, 20)": (
            T.ReadFloatFrames(str(frames), num_features=20, num_used_features=20),
            [T.SliceSequences(256)],
        ),
    }
    outs = {name: folder / name.split()[0] for name in jobs}
    for name, (read, steps) in jobs.items():
        with local_pipeline() as pipeline:
            pipeline | T.BuildDataset(read=read, steps=steps, write=T.WriteShards(outs[name]))
    return outs


def check_equal(comparison: Comparison, out: Path) -> None:
    def columns(reader: Reader) -> dict[str, np.ndarray]:
        batches = list(reader(out))
        joined = {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}
        order = slice(None) if comparison.in_order else joined["offset"].argsort()
        return {name: values[order] for name, values in joined.items()}

    ours, theirs = columns(comparison.ours), columns(comparison.peer)
    for name in ours.keys() | theirs.keys():
        if not np.array_equal(ours[name], theirs[name]):
            raise RuntimeError(f"the readers disagree on {name} in {out}")


def seconds(batches: Iterable[Batch]) -> float:
    started = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - started


def rows(title: str, outs: Mapping[str, Path], repeats: int) -> list[str]:
    comparison, found = COMPARISONS[title], []
    for kind, out in outs.items():
        check_equal(comparison, out)  # this also warms the page cache
        turns = [[seconds(reader(out)) for reader in comparison[:2]] for _ in range(repeats)]
        ours, peer = len(shardmill.load(out)) / np.median(turns, axis=0)
        target = f"{comparison.target}×" if comparison.target else ""
        found.append(
            f"| {title} | {kind} | {ours:,.0f} | {peer:,.0f} | {ours / peer:.2f}× | {target} |"
        )
    return found


def print_rows(function: Callable[..., list[str]], *arguments: Any) -> None:
    """In a new process, because TensorFlow and `tfrecord` define the same protobuf messages."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(function, arguments), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=512, help="the size of each dataset")
    parser.add_argument("--repeats", type=int, default=5, help="the median of these is shown")
    parser.add_argument("--only", default="", help="the rows whose title has this")
    options = parser.parse_args()
    size = options.megabytes << 20
    with tempfile.TemporaryDirectory() as folder:
        outs = build(Path(folder), size)
        print("| Readers | Examples | Ours, each second | Peer's | Ratio | Target |")
        print("|---|---|---|---|---|---|")
        for title in COMPARISONS:
            if options.only in title:
                print_rows(rows, title, outs, options.repeats)


if __name__ == "__main__":
    main()
