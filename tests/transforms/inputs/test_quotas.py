"""--stratify, numbers in --split, and a table's column of splits."""

import io
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shardmill
import transforms as T
from beam_jobs.cli.job import job_class
from shardmill import UsageError
from tests.support import build, build_text, noise, write_files
from transforms.inputs.quotas import fill_quotas
from transforms.inputs.split_column import name_splits
from transforms.inputs.splits import parse_shares

CLASS_SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=12)


def classes_of(sizes):
    return {f"{name}/{n}": str(name) for name, size in enumerate(sizes) for n in range(size)}


def places(out):
    return {e.source: e.split for e in shardmill.inputs(out) if e.outcome == "used"}


def pets(folder, sizes, start=0):
    names = [f"{kind}/{n}" for kind, size in sizes.items() for n in range(start, start + size)]
    return write_files(folder, {name: name.encode().ljust(16) for name in names})


def split_pets(corpus, out, **write):
    return places(build_text(corpus, out, T.JoinLabels("folder"), workers=1, **write))


@given(CLASS_SIZES, st.lists(st.integers(1, 20), min_size=2, max_size=4), st.integers(0, 9))
def test_every_class_gets_every_share_to_within_one_group(sizes, weights, seed):
    classes = classes_of(sizes)
    shares = {f"s{n}": weight / sum(weights) for n, weight in enumerate(weights)}
    splits = fill_quotas(classes, {}, {s: p * len(classes) for s, p in shares.items()}, seed)
    counts = Counter((classes[group], split) for group, split in splits.items())
    assert splits.keys() == classes.keys()
    for name, size in enumerate(sizes):
        assert all(abs(counts[str(name), s] - size * p) < 1 + 1e-6 for s, p in shares.items())


@given(CLASS_SIZES, st.data())
def test_counts_are_exact_and_fixed_groups_count(sizes, data):
    classes = classes_of([*sizes, 5])
    wanted = {s: data.draw(st.integers(1, (len(classes) - 1) // 2)) for s in ("dev", "test")}
    first = fill_quotas(classes, {}, wanted, 0)
    assert Counter(first.values()) == {**wanted, "train": len(classes) - sum(wanted.values())}
    more = classes_of([size + 3 for size in [*sizes, 5]])
    assert set(fill_quotas(more, first, wanted, 0).values()) == {"train"}


def test_many_small_classes_still_fill_a_small_split():
    splits = fill_quotas(classes_of([4] * 100), {}, {"test": 40.0, "train": 360.0}, 0)
    assert Counter(splits.values()) == {"test": 40, "train": 360}


def test_whole_numbers_for_held_out_splits_are_counts():
    assert parse_shares("validation=1_000, test=5") == {"test": 5, "validation": 1000}
    assert [type(n) for n in parse_shares("train=1").values()] == [float]
    with pytest.raises(UsageError, match="hold out numbers of groups"):
        parse_shares("train=0.9,test=500")


def test_an_update_keeps_the_shares_of_each_class_and_moves_nothing(tmp_path):
    corpus = pets(tmp_path / "in", {"cat": 40, "dog": 10, "eel": 5})
    options = {"split": "train=0.8,test=0.2", "stratify": True}

    def held_out(found):
        return Counter(name[:3] for name, split in found.items() if split == "test")

    before = split_pets(corpus, tmp_path / "out", **options)
    assert held_out(before) == {"cat": 8, "dog": 2, "eel": 1}
    pets(corpus, {"dog": 10, "fox": 15}, start=100)
    after = split_pets(corpus, tmp_path / "out", update=True, **options)
    assert before.items() < after.items()
    assert held_out(after) == {"cat": 8, "dog": 4, "eel": 1, "fox": 3}


def test_a_counted_split_is_refilled_only_from_new_groups(tmp_path):
    corpus, out = pets(tmp_path / "in", {"cat": 30}), tmp_path / "out"
    before = split_pets(corpus, out, split="test=7")
    assert Counter(before.values()) == {"test": 7, "train": 23}
    gone = min(name for name, split in before.items() if split == "test")
    (corpus / gone).unlink()
    del before[gone]
    pets(corpus, {"cat": 20}, start=100)
    after = split_pets(corpus, out, split="test=7", update=True)
    assert before.items() < after.items()
    assert Counter(after.values()) == {"test": 7, "train": 42}


def test_copies_stay_on_one_side_of_a_counted_split(tmp_path):
    corpus = pets(tmp_path / "in", {"cat": 20})
    shutil.copytree(corpus / "cat", corpus / "dog")
    found = split_pets(corpus, tmp_path / "out", split="test=10", stratify=True)
    assert all(found[f"cat/{n}"] == found[f"dog/{n}"] for n in range(20))


def test_the_rows_of_image_parquet_are_stratified_by_their_label(tmp_path):
    pictures = []
    for n in range(12):
        Image.new("L", (2, 2), n).save(file := io.BytesIO(), "PNG")
        pictures.append({"bytes": file.getvalue(), "path": None})
    pq.write_table(
        pa.table({"image": pictures, "label": [0] * 8 + [1] * 4}), tmp_path / "a.parquet"
    )
    job = job_class("images")(inputs=[str(tmp_path / "a.parquet")], out="")
    out = build(job.read(), [], tmp_path / "out", 1, split="test=3", stratify=True)
    assert [example["label"] for example in shardmill.load(out, "test")] == [0, 0, 1]


def test_what_cannot_be_counted_is_refused(tmp_path):
    corpus, out = pets(tmp_path / "in", {"cat": 3, "dog": 3}), tmp_path / "out"
    for options, said in [
        ({"split": "test=6"}, "only 6, so train would be empty"),
        ({"split": "test=2", "group_by": "folder"}, "only 2 by folder"),
        ({"split": "test=2", "stratify": True}, "add --label-from"),
        ({"stratify": True}, "--stratify needs --split"),
    ]:
        with pytest.raises(UsageError, match=said):
            build_text(corpus, out, workers=1, **options)
    np.savez(tmp_path / "songs.npz", np.ones((2, 3)), np.zeros((2, 3)))
    with pytest.raises(UsageError, match="records are not known before launch"):
        build(T.ReadSongs(tmp_path / "songs.npz"), [], out, split="test=1")


def test_a_tables_column_of_splits_gives_the_splits(tmp_path):
    corpus = write_files(tmp_path / "in", {f"{n}.txt": noise(16, n) for n in range(5)})
    table = tmp_path / "table.csv"
    table.write_text("file,Split,year\n0.txt,train,0\n1.txt,dev,1\n2.txt,Test,2\n3.txt,train,3\n")

    def run(inputs, out, **write):
        join = T.JoinLabels(metadata=table)
        return places(build_text(inputs, tmp_path / out, join, workers=1, **write))

    expected = {"0.txt": "train", "1.txt": "validation", "2.txt": "test", "3.txt": "train"}
    assert run(corpus, "a") == run(corpus, "a") == run(corpus, "a", update=True) == expected
    assert [e["year"] for e in shardmill.load(tmp_path / "a", "test")] == [2]
    assert set(run(f"train={corpus}", "b").values()) == {"train"}


def test_an_update_of_an_older_dataset_ignores_the_column(tmp_path, monkeypatch):
    corpus = write_files(tmp_path / "in", {"a.txt": 16, "b.txt": 16, "c.txt": 16})
    table = tmp_path / "table.csv"
    table.write_text("file,split\na.txt,train\nb.txt,test\nc.txt,test\n")
    join, out = T.JoinLabels(metadata=table), tmp_path / "out"
    build_text(f"train={corpus}", out, join, workers=1)
    with monkeypatch.context() as patch:
        patch.setattr("transforms.engine.survey._may_ignore_split_folders", lambda _: True)
        write_files(corpus, {"a.txt": b"x" * 16})
        build_text(corpus, out, join, workers=1, update=True)
    write_files(corpus, {"a.txt": b"y" * 16})
    assert set(places(build_text(corpus, out, join, workers=1, update=True)).values()) == {"train"}


@pytest.mark.parametrize(
    ("cells", "said"),
    [({"0": "a", "1": "b"}, "none is train"), ({"train": "a", "": "b"}, "has '' for b")],
)
def test_a_column_of_splits_that_is_unclear_is_refused(cells, said):
    with pytest.raises(UsageError, match=said + ".*train=INPUT"):
        name_splits(cells)
