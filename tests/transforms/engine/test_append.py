"""An append adds what OUT lacks, leaves the old shards alone, and describes the whole dataset."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest

import shardmill
import transforms as T
from beam_jobs.cli import main as cli
from shardmill import BuildError, UsageError
from shardmill.manifest import read_manifest
from shardmill.storage import Folder
from shardmill.verify import find_problems
from tests.support import ROOT, build, build_text, chunks, ledger, noise, published, write_files
from transforms.inputs import input as inputs

BROKEN = gzip.compress(noise(5000))[:-20]
VERSION_1 = ROOT / "tests/shardmill/datasets/v1"


def append(corpus, out, *steps, **write):
    build_text(corpus, out, *steps, workers=1, **{"append": True} | write)
    assert not list(find_problems(Folder(str(out)), manifest(out)))
    return out


def manifest(out):
    return read_manifest(Folder(str(out)))


def everything(out):
    return {p: p.read_bytes() for p in out.rglob("*") if p.is_file() and p.name != "lock"}


def replace_files(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    sized = {n: noise(c, [*n.encode()]) if isinstance(c, int) else c for n, c in files.items()}
    return write_files(folder, sized)


@pytest.fixture
def corpus(tmp_path):
    return replace_files(tmp_path / "in", {"dog/m": 64, "dog/n": 35, "eel/o": 32})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "pkl"])
def test_the_old_inputs_may_be_gone_and_no_old_shard_is_opened(
    corpus, out, tmp_path, format, monkeypatch
):
    whole = shutil.copytree(corpus, tmp_path / "whole")
    write = {"format": format, "shard_size": 3}
    old, before = chunks(append(corpus, out, **write)), published(out)
    del before["manifest.json"]
    shutil.copytree(replace_files(corpus, {"ant/a": 70}), whole, dirs_exist_ok=True)

    opened, real = [], Folder.open
    monkeypatch.setattr(Folder, "open", lambda f, name: opened.append(name) or real(f, name))
    build_text(corpus, out, workers=1, append=True, **write)
    assert opened
    assert not [name for name in opened if name.startswith("data/")]

    fresh = append(whole, tmp_path / "fresh", **write)
    assert chunks(out) == [*old, *chunks(fresh)[:4]]
    assert before.items() < published(out).items()
    assert [shard.examples for shard in manifest(out).shards] == [3, 3, 2, 3, 1]
    assert len({shard.path.split("-")[1] for shard in manifest(out).shards}) == 1
    ours, theirs = (manifest(each).splits["train"].to_json() for each in (out, fresh))
    assert ours | {"shards": 0} == theirs | {"shards": 0}
    assert ledger(out) == ledger(fresh)
    after = everything(out)
    assert everything(append(whole, out, **write)) == after


def test_a_bad_file_can_be_fixed_and_an_ignored_one_is_listed_once(corpus, out):
    write_files(corpus, {"bad": BROKEN, "short": 5, ".hidden": 1})
    append(corpus, out, max_bad=1)
    write_files(corpus, {"bad": 32, "short": 17, "worse": BROKEN})
    with pytest.raises(BuildError, match="1 of 3 inputs is bad"):
        append(corpus, out)
    append(corpus, out, max_bad=1)
    sources = [entry.source for entry in shardmill.inputs(out)]
    assert len(sources) == len(set(sources))
    split = manifest(out).splits["train"]
    assert (split.inputs, sum(split.dropped.values())) == ({"bad": 1, "used": 5}, 4)
    before = everything(out)
    assert everything(append(corpus, out)) == before


def test_a_file_is_known_under_the_name_that_another_input_gives_it(corpus, out):
    append(corpus / "dog", out)
    assert list(ledger(append(corpus, out))) == ["m", "n", "eel/o"]


def truncate(out):
    os.truncate(next(out.glob("data/*")), 10)


def overwrite(pattern):
    def damage(out):
        path = next(out.glob(pattern))
        with open(path, "r+b") as file:
            file.seek(20)
            file.write(b"x")
        os.utime(path, ns=(0, (out / "manifest.json").stat().st_mtime_ns + 10**7))

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "has 10 bytes"),
        (overwrite("data/*"), "00000.tfrecord or its index has a wrong checksum"),
        (lambda out: next(out.glob(".shardmill/index/*")).unlink(), "index is missing"),
        (overwrite(".shardmill/ledger-*"), "ledger-.* has a wrong checksum"),
        (overwrite(".shardmill/inputs-*"), "inputs-.* is missing or damaged"),
        (overwrite("manifest.json"), "manifest.json is damaged"),
        (lambda out: write_files(out.parent / "in", {"dog/m": 64}), "dog/m has other bytes"),
    ],
)
def test_what_is_refused_leaves_out_as_it_was(corpus, out, damage, message):
    append(corpus, out)
    write_files(corpus, {"new": 16})
    damage(out)
    before = everything(out)
    with pytest.raises(UsageError, match=message):
        append(corpus, out)
    assert everything(out) == before


def test_other_settings_limits_and_a_move_to_another_split_are_refused(corpus, out):
    append(corpus, out)
    with pytest.raises(UsageError, match="chunk_size of CutChunks was 16, and is now 8"):
        append(corpus, out, size=8)
    with pytest.raises(UsageError, match="dog/m is in train, and would be in test"):
        append({"test": corpus}, out)
    append(corpus, out, append=False, overwrite=True, max_examples=3)
    with pytest.raises(UsageError, match="does not go with --max-examples"):
        append(corpus, out, max_examples=3)


def test_a_schema_that_is_found_in_the_data_must_fit(tmp_path, out):
    def add(name, array):
        np.save(tmp_path / name, array)
        build(T.ReadArrays(tmp_path / name), [], out, workers=1, append=True)

    add("a.npy", np.ones((2, 3), "int32"))
    add("b.npy", np.ones((5, 3), "int32"))
    before = published(out)
    with pytest.raises(UsageError, match=r"array is int32 \(None, 3\) there, and int32 \(None, 4"):
        add("c.npy", np.ones((2, 4), "int32"))
    assert published(out) == before
    assert [e["array"].shape for e in shardmill.load(out)] == [(2, 3), (5, 3)]


def test_a_label_is_never_taken_from_another_depth(corpus, out):
    append(replace_files(corpus, {"a/img/1": 16, "b/img/1": 16}), out, T.JoinLabels("folder"))
    with pytest.raises(UsageError, match="different depths"):
        append(replace_files(corpus, {"c/img/1": 16}), out, T.JoinLabels("folder"))


def test_a_table_may_describe_just_the_new_files(corpus, out, tmp_path):
    def add(rows):
        (tmp_path / "t.csv").write_text("file,kind\n" + rows)
        append(corpus, out, T.JoinLabels("kind", tmp_path / "t.csv", "file"))

    add("m,yes\n")
    add("n,no\n")
    assert {e["source"]: e["label"] for e in shardmill.load(out)} == {"dog/m": 0, "dog/n": 1}
    with pytest.raises(UsageError, match="dog/m has another label"):
        add("m,no\n")


def test_copies_of_inputs_that_are_gone_are_known_however_they_are_cut(corpus, out, monkeypatch):
    files = {'a "small" é': noise(4096), "large": noise(600_000, 1)}
    append(replace_files(corpus, files), out, size=4096, dedup=True)
    monkeypatch.setattr(inputs, "_TASK_BYTES", (100_000, 100_000))
    again = {f"{name} 2": data for name, data in files.items()}
    append(replace_files(corpus, again | {"other": 600_000}), out, size=4096, dedup=True)
    reasons = {name: entry.reason for name, entry in ledger(out).items() if entry.reason}
    assert reasons == {f"{name} 2": f"the same bytes as {name}" for name in files}


def test_a_copy_joins_the_split_of_its_original(corpus, out):
    files = {f"{n}": noise(16, n) for n in range(12)}
    append(replace_files(corpus, files), out, split="a=0.5,b=0.5")
    append(replace_files(corpus, {f"{n}x": d for n, d in files.items()}), out, split="a=0.5,b=0.5")
    splits = {name: entry.split for name, entry in ledger(out).items()}
    assert set(splits.values()) == {"a", "b"}
    assert all(splits[name] == splits[f"{name}x"] for name in files)


def test_counted_and_stratified_splits_count_the_inputs_that_are_gone(corpus, out, tmp_path):
    counted, halves = tmp_path / "counted", {"split": "a=0.5,b=0.5", "stratify": True}
    for week in range(4):
        replace_files(corpus, {f"{kind}/{week}": 16 for kind in ("cat", "dog", "eel")})
        append(corpus, counted, split="test=2")
        append(corpus, out, T.JoinLabels("folder"), **halves)
    assert len(shardmill.load(counted, "test")) == 2
    assert shardmill.load(out, "a").statistics["label"].labels == {"cat": 2, "dog": 2, "eel": 2}


@pytest.mark.parametrize("near", [None, 0.8])
def test_documents_are_compared_with_those_of_every_earlier_append(corpus, out, near):
    def add(name, texts, **write):
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        read = T.ReadDocuments(replace_files(corpus, {name: lines.encode()}))
        build(read, [T.DropDuplicates(near)], out, workers=1, append=True, **write)
        assert not list(find_problems(Folder(str(out)), manifest(out)))

    a, b, c = (" ".join(f"{letter}{n}" for n in range(200)) for letter in "abc")
    add("z.jsonl", ["?!", a])
    add("y.jsonl", [b, a, "?!"])
    add("x.jsonl", [b + " more", c, a, c])
    kept = ["z.jsonl#0", "z.jsonl#1", "y.jsonl#0", *["x.jsonl#0"] * (not near), "x.jsonl#1"]
    assert [example["source"] for example in shardmill.load(out)] == kept
    assert ledger(out)["x.jsonl#2"].reason == "line 3: the same text as z.jsonl#1"
    (signatures,) = out.glob(".shardmill/signatures-*")
    signatures.unlink()
    with pytest.raises(UsageError, match=r"signatures-\w+.bin is missing"):
        add("w.jsonl", [a])


@pytest.mark.parametrize("has_header", [True, False])
def test_an_update_removes_nothing_unless_it_is_allowed_to(corpus, out, has_header):
    append(corpus, out)
    append(write_files(corpus, {"a": 16}), out)
    (corpus / "a").unlink()
    if not has_header:
        next(out.glob(".shardmill/inputs-*")).unlink()
    with pytest.raises(UsageError, match=r"(?s)remove 1 of the 9 .*\n  a\n.*--allow-removal"):
        append(corpus, out, append=False, update=True)
    assert len(chunks(append(corpus, out, append=False, update=True, allow_removal=True))) == 8


@pytest.mark.parametrize("write", [{}, {"shuffle": True, "num_shards": 2}], ids=str)
def test_an_update_after_an_append_gives_a_fresh_builds_bytes(corpus, out, tmp_path, write):
    old = chunks(append(corpus, out, **write))
    assert chunks(append(write_files(corpus, {"a": 160}), out, **write))[:8] == old
    assert bool(manifest(out).splits["train"].warnings) == bool(write)
    append(corpus, out, append=False, update=True, **write)
    assert published(out) == published(append(corpus, tmp_path / "fresh", **write))


@pytest.mark.parametrize("name", ["append-tfrecord", "append-pkl"])
def test_version_1_is_migrated_without_its_inputs(corpus, out, name, capsys):
    old = chunks(shutil.copytree(VERSION_1 / name, out))
    command = ["build", "text-chunks", str(corpus), "-o", str(out), "--append", "--workers=1"]
    command += ["--chunk-size=16", "--shard-size=2", f"--format={name.partition('-')[2]}"]
    write_files(corpus, {"digits.txt": 50})
    assert cli.main(command) == 2
    assert "digits.txt has other bytes" in capsys.readouterr().err
    (corpus / "digits.txt").unlink()
    for total in (11, 12):
        assert cli.main([*command, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["update"]["migrates"] == (total == 11)
        assert (chunks(out)[:3], len(chunks(out))) == (old, total)
        assert manifest(out).splits["train"].statistics["chunk"].count == 16 * total
        assert not list(find_problems(Folder(str(out)), manifest(out)))
        write_files(corpus, {"z": 16})
    assert len(list(out.glob("data/*"))) == len(manifest(out).shards)


@pytest.mark.extras
def test_hugging_face_does_not_answer_from_its_cache(corpus, out, tmp_path):
    import datasets

    for expected in (8, 9):
        append(corpus, out, format="parquet")
        found = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
        assert len(found) == expected
        write_files(corpus, {"z": 16})


def test_tfds_sees_the_new_shards(corpus, out):
    import tensorflow_datasets as tfds

    append(corpus, out)
    append(write_files(corpus, {"z": 16}), out)
    assert len(list(tfds.builder_from_directory(out).as_dataset(split="train"))) == 9


def test_a_lost_manifest_does_not_make_an_append_or_update_start_afresh(corpus, tmp_path):
    out = append(corpus, tmp_path / "out")
    (out / "manifest.json").unlink()
    before = everything(out)
    replace_files(corpus, {"fox/p": 32})
    with pytest.raises(UsageError, match=r"manifest\.json is missing"):
        append(corpus, out)
    with pytest.raises(UsageError, match="would remove"):
        append(corpus, out, append=False, update=True)
    assert everything(out) == before


def test_the_rows_of_earlier_files_are_no_cause_for_a_warning(corpus, out, tmp_path):
    table = tmp_path / "t.csv"
    for files, rows in (({"a": 16}, "a,cat\n"), ({"b": 16}, "a,cat\nb,dog\n")):
        table.write_text(f"file,kind\n{rows}")
        append(replace_files(corpus, files), out, T.JoinLabels("kind", table))
    assert manifest(out).labels == ("cat", "dog")
    assert not manifest(out).splits["train"].warnings
