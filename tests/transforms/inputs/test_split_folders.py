"""Splits that come from a corpus's own paths, and files that two splits reach."""

import os
import shutil

import pytest

import transforms as T
from shardmill import UsageError
from tests.support import write_files
from transforms.inputs.listing import list_inputs


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda names: write_files(tmp_path, {f"c/{name}": 9 for name in names.split()})


def listing(*inputs, **options):
    return T.ReadBytes(inputs, **options).listing()


def placed(*inputs, **options):
    return " ".join(f"{item.split}:{item.name}" for item in listing(*inputs, **options).inputs)


def test_split_folders_equal_named_splits(make):
    make("Training/cat/1 Training/dog/1 val/cat/1 TEST/dog/2 TEST/.hidden")
    found, typed = listing("c"), listing("train=c/Training", "validation=c/val", "test=c/TEST")
    assert (found.inputs, found.unread) == (typed.inputs, typed.unread)
    assert found.split_folders == {"TEST": "test", "Training": "train", "val": "validation"}
    assert typed.split_folders == {}
    assert (
        listing("c/**/*").inputs == listing("c/Training", "c/val", "c/TEST").inputs == typed.inputs
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("train2017/a val2017/a", "train:a validation:a"),
        ("news-bydate-train/a news-bydate-test/b", "test:b train:a"),
        ("clean_trainset_wav/a clean_testset_wav/a", "test:a train:a"),
        ("train-100/a train-360/a dev-clean/a", "train:train-100/a train:train-360/a validation:a"),
        ("train/a eval/a test/a", "eval:a test:a train:a"),
        ("README.md data/v1/train/a data/v1/test/test/a", "test:test/a train:a"),
        ("test/train/a test/test/b", "test:b train:a"),
        ("chair/train/1 chair/test/2 desk/train/3", "test:chair/2 train:chair/1 train:desk/3"),
        ("test/a test/b", "test:a test:b"),
        ("wiki.train.raw wiki.valid.raw LICENSE", "train:wiki.train.raw validation:wiki.valid.raw"),
        ("train/a train/b test.txt", "test:test.txt train:train/a train:train/b"),
    ],
)
def test_layouts_with_splits(make, files, expected):
    make(files)
    assert placed("c") == expected


@pytest.mark.parametrize(
    "files",
    [
        "car/1 train/1",
        "ant/1 bee/1 bullet_train/1 cat/1 test_tube/1",
        "train/cat/1 train/dog/1",
        "LibriSpeech/dev-clean/1/a",
        "contest/1 strain/1 trainer/1",
        "a/src/x a/test/x b/src/x b/test/x",
        "test-1 test-2",
        "a b c d test_pilot train_horn",
    ],
)
def test_layouts_without_splits(make, files):
    make(files)
    assert placed("c") == " ".join(f"train:{name}" for name in files.split())
    assert not listing("c").split_folders


def test_it_can_be_turned_off(make):
    make("train/a test/a")
    assert placed("train=c") == "train:test/a train:train/a"
    off = list_inputs("c", None, max_files=None, max_expansion=9, split_folders=False)
    assert (off.inputs, off.split_folders) == (listing("train=c").inputs, {})


def test_archives(make):
    make("train/cat/1 test/cat/2")
    shutil.make_archive("test", "gztar", ".", "c")
    assert placed("test.tar.gz") == "test:cat/2 train:cat/1"
    assert listing("test.tar.gz").split_folders["test.tar.gz/c/test"] == "test"
    for split in ("train", "test"):
        shutil.make_archive(f"zips/{split}", "zip", f"c/{split}")
    assert placed("zips") == placed("zips/train.zip", "zips/test.zip") == "test:cat/2 train:cat/1"
    assert placed("zips/test.zip") == "train:test.zip/cat/2"


def test_several_inputs(make):
    make("a/train/1 a/test/1 b/train/1 more/1")
    assert placed("c/a", "c/b") == "test:a/1 train:a/1 train:b/1"
    assert placed("c/a", "test=c/more") == "test:1 test:test/1 train:1"


def test_file_names_give_splits_beside_a_named_input(make):
    make("hub/train-0 hub/test-0 my-test")
    assert placed("c/hub", "dev=c/my-test") == "dev:my-test test:test-0 train:train-0"
    assert placed("c/hub", "train=c/my-test") == "test:test-0 train:my-test train:train-0"
    assert placed("c", "dev=c/my-test") == "dev:my-test test:hub/test-0 train:hub/train-0"
    assert placed("train=c/hub", "dev=c/my-test") == "dev:my-test train:test-0 train:train-0"


def test_files_from_a_shells_glob(make):
    make("train/cat/1 train/dog/2 val/cat/3")
    files = [os.path.realpath(f"c/{name}") for name in ("train/cat/1", "train/dog/2", "val/cat/3")]
    assert placed(*files) == "train:1 train:2 validation:3"


@pytest.mark.parametrize(
    ("files", "stray", "without_it"),
    [
        ("train/a test/a extra/b extra/c extra/d", "extra", "test:a train:a"),
        ("train/a test/a loose", "loose", "test:a train:a"),
        ("train/cat/a test/cat/a cat/a", "../cat", "test:cat/a train:cat/a"),
        ("seg_train/a seg_test/a seg_pred/a", "seg_pred", "test:a train:a"),
        ("labelled/a val/a", "labelled", "validation:a"),
        ("train.txt test.txt vocab.txt", "vocab.txt", "test:test.txt train:train.txt"),
    ],
)
def test_data_beside_the_splits_is_refused(make, files, stray, without_it):
    make(files)
    with pytest.raises(UsageError, match=rf"(?s)but {stray}.* in none of them.*train=INPUT"):
        listing("c")
    assert placed("c", exclude=stray) == without_it


def test_what_describes_the_corpus_is_ignored(make):
    make("train/README test/a README.md LICENSE labels.csv")
    assert placed("c") == "test:a train:README"
    assert {e.source for e in listing("c").unread} == {"README.md", "LICENSE", "labels.csv"}


def test_split_folders_of_links_into_a_pool(make):
    make("all/1 all/2")
    for split, name in {"train": "1", "test": "2"}.items():
        os.mkdir(f"c/{split}")
        os.symlink(f"../all/{name}", f"c/{split}/{name}")
    assert placed("c") == "test:2 train:1"
    assert {entry.source for entry in listing("c").unread} == {"all/1", "all/2"}


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("c test=c/b", "test:3 train:a/1 train:a/2"),
        ("train=c/a test=c", "test:b/3 train:1 train:2"),
        ("train=c/*/* test=c/*/2", "test:a/2 train:a/1 train:b/3"),
        ("c val=c/a test=c/a/2", "test:2 train:b/3 val:1"),
        ("c/a c/b test=c/b", "test:3 train:a/1 train:a/2"),
        ("train=c/a/1 train=c/a/2 test=c/a/2", "test:2 train:1"),
    ],
)
def test_the_closest_input_gets_a_file(make, inputs, expected):
    make("a/1 a/2 b/3")
    assert placed(*inputs.split()) == expected


def test_a_named_split_beats_a_split_folder(make):
    make("cat/1 train/1 val/1")
    assert placed("c", "valid=c/val") == "train:cat/1 train:train/1 valid:1"


@pytest.mark.parametrize("inputs", ["train=c test=c", "train=c/[12] test=c/[23]"])
def test_a_file_that_two_splits_name_equally_is_refused(make, inputs):
    make("1 2 3")
    with pytest.raises(UsageError, match=r"two splits: in test through c.*in train through c"):
        listing(*inputs.split())


def test_a_link_into_another_split_is_refused_until_it_is_excluded(make):
    make("train/1 train/2 test/3")
    os.symlink("../train/1", "c/test/link")
    with pytest.raises(UsageError, match="two splits"):
        listing("c")
    assert placed("c", exclude="link") == "test:3 train:1 train:2"
