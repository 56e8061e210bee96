"""--split, --group-by and --dedup."""

import pickle
import zipfile

import numpy as np
import pytest

import shardmill
import transforms as T
from beam_jobs.cli import main as cli
from shardmill import UsageError
from shardmill.ledger import read_ledger
from shardmill.manifest import read_manifest
from shardmill.storage import Folder
from tests.support import build, build_text, chunks, ledger, noise, plain_chunks, write_files
from transforms.inputs.splits import parse_shares

SPLIT = "train=0.6,valid=0.2,test=0.2"


def split_text(corpus, out, *steps, split=SPLIT, **write):
    return build_text(corpus, out, *steps, split=split, workers=1, **write)


def entries(out):
    return list(read_ledger(Folder(str(out)), read_manifest(Folder(str(out)))))


def places(out):
    """Each source's splits, by the examples themselves."""
    found = {}
    for split in read_manifest(Folder(str(out))).splits:
        for example in shardmill.load(out, split):
            found.setdefault(example["source"], set()).add(split)
    return found


def speakers(folder, numbers):
    return write_files(folder, {f"s{n % 40}/c{n % 3}/{n}.txt": noise(40, n) for n in numbers})


@pytest.mark.parametrize(
    ("group_by", "group"),
    [
        (None, str),
        ("folder", lambda source: source.rpartition("/")[0]),
        (r"^s(\d+)/", lambda source: source.partition("/")[0]),
    ],
)
def test_no_group_is_in_two_splits_and_more_files_move_none(tmp_path, group_by, group):
    corpus = speakers(tmp_path / "in", range(300))
    before = places(out := split_text(corpus, tmp_path / "a", group_by=group_by))
    by_group = {}
    for source, splits in before.items():
        by_group.setdefault(group(source), set()).update(splits)
    assert {len(splits) for splits in by_group.values()} == {1}
    assert 0.45 < np.mean([splits == {"train"} for splits in by_group.values()]) < 0.75
    rows = [row for split in ("train", "valid", "test") for row in chunks(out, split)]
    assert sorted(rows) == plain_chunks(corpus)
    assert len(entries(out)) == 300

    speakers(corpus, range(300, 330))
    reordered = {"test": 0.2, "train": 0.6, "valid": 0.2}
    after = places(split_text(corpus, tmp_path / "b", group_by=group_by, split=reordered))
    assert len(after) == 330
    assert before.items() <= after.items()
    assert places(split_text(corpus, tmp_path / "c", group_by=group_by, seed=1)) != after


def test_groups_come_from_a_table_and_its_columns_still_join(tmp_path):
    corpus = write_files(tmp_path / "in", {f"{n}.txt": 16 for n in range(61)})
    table = tmp_path / "table.csv"
    table.write_text("file,Speaker ID\n" + "".join(f"{n}.txt,{n % 20}\n" for n in range(60)))
    out = split_text(corpus, tmp_path / "out", T.JoinLabels(metadata=table), group_by="speaker id")
    found = [
        [(int(e["source"][:-4]), e["speaker_id"]) for e in shardmill.load(out, split)]
        for split in ("train", "valid", "test")
    ]
    assert sorted(pair for split in found for pair in split) == [(n, n % 20) for n in range(60)]
    assert sum(len({speaker for _, speaker in split}) for split in found) == 20
    assert ledger(out)["60.txt"].outcome == "filtered"


@pytest.mark.parametrize("kind", ["tfrecord", "npz"])
def test_each_record_of_a_file_is_drawn_by_itself(tmp_path, tf, kind):
    songs = [np.full((2, 3), n + 1.0) for n in range(60)]
    corpus = write_files(tmp_path / "in", {f"broken.{kind}": 50})
    if kind == "npz":
        np.savez(corpus / "songs.npz", *songs, songs[0])
    else:
        with tf.io.TFRecordWriter(str(corpus / "songs.tfrecord")) as writer:
            for song in [*songs, songs[0]]:
                writer.write(pickle.dumps(song))
    options = {"split": SPLIT, "max_bad": 1, "dedup": True, "workers": 1}
    out = build(T.ReadSongs(corpus), [T.FlattenSongs()], tmp_path / "out", **options)
    found = places(out)
    assert {len(splits) for splits in found.values()} == {1}
    assert set.union(*found.values()) == {"train", "valid", "test"}
    assert sorted(e.outcome for e in entries(out)) == ["bad", "duplicate"] + ["used"] * 60
    assert sum(entry.examples for entry in entries(out)) == 120


def test_limits_count_within_each_drawn_split(tmp_path):
    corpus = speakers(tmp_path / "in", range(60))
    whole = split_text(corpus, tmp_path / "whole")
    read = T.ReadBytes(corpus, max_files=3)
    out = build(read, [T.CutChunks(16)], tmp_path / "out", split=SPLIT, max_examples=5, workers=1)
    for split in ("train", "valid", "test"):
        assert chunks(out, split) == chunks(whole, split)[:5]


def test_a_small_limit_reads_little_of_every_split(tmp_path):
    corpus, log = (
        write_files(tmp_path / "in", {f"{n:03d}": 100_000 for n in range(150)}),
        tmp_path / "log",
    )

    def note(columns):
        with open(log, "a") as file:
            print(*set(columns["source"]), file=file)
        return columns

    split_text(corpus, tmp_path / "out", T.MapColumns(note), size=1000, max_examples=10)
    assert len(set(log.read_text().split())) < 30


def test_twins_in_two_splits_are_reported_and_dedup_drops_them(tmp_path, capsys):
    big = noise(1_200_000, 9)
    write_files(tmp_path, {"a/1": noise(32), "a/2": noise(32), "a/big": big, "b/3": noise(32)})
    write_files(tmp_path, {"b/4": noise(32, 4), "b/big2": big, "a/empty": 0, "b/empty2": 0})

    def run(out, *options):
        inputs = [f"train={tmp_path}/a", f"test={tmp_path}/b", "--chunk-size=16", "--workers=1"]
        assert cli.main(["build", "text-chunks", *inputs, "-o", str(out), *options]) == 0
        return {name: (e.outcome, e.reason) for name, e in ledger(out).items() if e.reason}

    assert run(tmp_path / "all")["big"] == ("used", "the same bytes as big2 in test")
    printed = capsys.readouterr().out
    assert "3 inputs have the same bytes as one in another split" in printed
    assert "1 in train has the same bytes as 3 in test" in printed
    assert run(out := tmp_path / "once", "--dedup") == {
        "1": ("duplicate", "the same bytes as 3 in test"),
        "2": ("duplicate", "the same bytes as 3 in test"),
        "big": ("duplicate", "the same bytes as big2 in test"),
        "empty": ("too short", "it is empty"),
        "empty2": ("too short", "it is empty"),
    }
    assert places(out) == {"3": {"test"}, "big2": {"test"}, "4": {"test"}}


def test_a_limit_counts_what_dedup_leaves(tmp_path):
    big = noise(1_200_000)
    corpus = write_files(tmp_path / "in", {"a": big, "b": big, "c": big[:-1] + b"x", "d": 99})
    out = build_text(corpus, tmp_path / "out", size=1000, dedup=True, max_examples=1201)
    assert [(e.outcome, e.examples) for e in entries(out)] == [
        ("used", 1200),
        ("duplicate", 0),
        ("used", 1),
        ("not read", 0),
    ]


def test_a_member_of_an_archive_is_the_twin_of_a_file(tmp_path):
    corpus = write_files(tmp_path / "in", {"a": 1_200_000})
    with zipfile.ZipFile(corpus / "b.zip", "w") as archive:
        archive.write(corpus / "a", "c")
    out = build_text(corpus, tmp_path / "out", size=1000, dedup=True, workers=1)
    assert ledger(out)["b.zip/c"].outcome == "duplicate"


def test_an_empty_split_is_explained(tmp_path, capsys):
    corpus = write_files(tmp_path / "in", {f"one/{n}": 4096 for n in range(5)})
    options = ["--split", "train=99%,test=1%", "--group-by", "folder", "-o", str(tmp_path / "out")]
    assert cli.main(["build", "text-chunks", str(corpus), *options]) == 0
    said = "EMPTY: of 5 inputs, none was assigned to it. Each folder goes to one split whole"
    assert said in capsys.readouterr().out
    assert len(shardmill.load(tmp_path / "out", "test")) == 0


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("train=0.9,test=0.2", "add up to 1.1"),
        ("train=90,test=10", "add up to 100"),
        ("train,test", "needs a share"),
        ("train=1,test=0", "one share above 0"),
        ("a=0.5,a=0.5", "one share above 0"),
        ("a=nan", "one share above 0"),
        ("a b=1", "cannot name a split"),
    ],
)
def test_wrong_shares_are_refused(given, said):
    with pytest.raises(UsageError, match=said):
        parse_shares(given)


def test_what_cannot_be_dealt_is_refused_before_launch(tmp_path):
    corpus, out = write_files(tmp_path / "in", {"a/x": 16}), tmp_path / "out"
    for inputs in ({"test": corpus}, f"train={corpus}"):
        with pytest.raises(UsageError, match="a/x has its split already"):
            split_text(inputs, out)
    for how, said in [
        ("speaker", "is none of these"),
        ("(", "not a regular"),
        ("(z)", "match a/x"),
    ]:
        with pytest.raises(UsageError, match=said):
            split_text(corpus, out, group_by=how)
    with pytest.raises(UsageError, match="--group-by needs --split"):
        split_text(corpus, out, split=None, group_by="folder")
    (tmp_path / "songs.json").write_text('{"train": [[[60]]]}')
    with pytest.raises(UsageError, match="has its split already"):
        build(T.ReadMusic(tmp_path / "songs.json"), [], out, split=SPLIT)
    assert not out.exists()


def test_a_shells_glob_never_parts_a_folder(tmp_path):
    corpus = write_files(tmp_path / "in", {"ann/1": 16, "ann/2": 16, "bob/1": 16, "bob/3": 16})
    for glob, said in [("*/*", "would separate 2 from ann/1"), ("*/[23]", "finds no folders")]:
        with pytest.raises(UsageError, match=said):
            split_text(list(corpus.glob(glob)), tmp_path / "out", group_by="folder")


@pytest.mark.parametrize("group_by", ["folder", r"^(s\d+/c\d)/"])
def test_a_file_that_is_left_out_is_listed_with_its_group(tmp_path, group_by):
    corpus = write_files(tmp_path / "in", {f"s{n % 4}/c0/{n}": 16 for n in range(40)})
    read = T.ReadBytes(corpus, exclude=["*/1?"])
    out = build(read, [T.CutChunks(16)], tmp_path / "out", 1, split=SPLIT, group_by=group_by)
    assert len({(entry.source[:2], entry.split) for entry in entries(out)}) == 4


def test_folder_means_the_folder_even_beside_a_column_of_that_name(tmp_path):
    corpus = write_files(tmp_path / "in", {f"one/{n}": 16 for n in range(20)})
    table = tmp_path / "table.csv"
    table.write_text("file,folder\n" + "".join(f"one/{n},f{n}\n" for n in range(20)))
    join = T.JoinLabels(metadata=table, key="file")
    out = split_text(corpus, tmp_path / "out", join, group_by="folder")
    assert len(set.union(*places(out).values())) == 1
