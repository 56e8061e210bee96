"""An update decodes only what changed, and gives the bytes of a fresh build."""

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
from tests.support import build, build_text, chunks, ledger, noise, published, write_files
from transforms.engine import lock, plan, shuffle, spans, survey
from transforms.inputs import input as inputs

BROKEN = gzip.compress(noise(5000))[:-20]


@pytest.fixture
def corpus(tmp_path):
    files = {f"{'abc'[n % 3]}/{n:02d}": 9000 + 111 * n for n in range(30)}
    return write_files(tmp_path / "in", files | {"b/big": 700_345, "b/tiny": 5})


class Pair:
    """One dataset that is updated, and a fresh build to compare it with."""

    def __init__(self, corpus, steps=list, read=T.ReadBytes, cut=True, **write):
        self.corpus, self.out = corpus, corpus.with_name("out")
        self._steps = lambda: [*([T.CutChunks(1000)] if cut else []), *steps()]
        self._read, self._write = read, write
        self._build(self.out)

    def _build(self, out, **more):
        log = self.out.with_name("log")
        log.write_text("")

        def note(columns):
            with open(log, "a") as file:
                file.writelines(f"{source}\n" for source in set(columns["source"]))
            return np.ones(len(columns["source"]), bool)

        steps = [*self._steps(), T.KeepRows(note, version="1")]
        build(self._read(self.corpus), steps, out, workers=1, **self._write, **more)
        return set(log.read_text().split())

    def update(self):
        """Returns the sources whose rows it made."""
        decoded, fresh = self._build(self.out, update=True), self.out.with_name("fresh")
        labels = read_manifest(Folder(str(self.out))).labels
        self._build(fresh, overwrite=True, labels=labels or None)
        assert published(self.out) == published(fresh)
        assert ledger(self.out) == ledger(fresh)
        return decoded


@pytest.mark.parametrize(
    "write",
    [
        {},
        {"format": "parquet", "split": "train=0.7,test=0.3"},
        {"num_shards": 3},
        {"compression": "gzip", "shard_size": 300},
        {"format": "parquet", "num_shards": 2, "split": "train=0.7,test=0.3"},
        {"format": "pkl", "shuffle": True, "num_shards": 2},
        {"shuffle": True, "num_shards": 3, "split": "train=0.7,test=0.3"},
    ],
    ids=str,
)
def test_added_changed_repaired_and_removed_files(corpus, write, monkeypatch):
    monkeypatch.setattr(shuffle, "_BUCKET_BYTES", 150_000)
    monkeypatch.setattr(shuffle, "_MAX_FAN", 4)
    monkeypatch.setattr(spans, "MIN_SHARD_BYTES", 50_000)
    monkeypatch.setattr(spans, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(spans, "RUN_BYTES", 30_000)
    write_files(corpus, {"a/mended": BROKEN, "c/broken": BROKEN})
    pair = Pair(corpus, max_bad=2, **write)
    write_files(corpus, {"a/03": 4000, "a/mended": 2000, "b/new": 3000, ".hidden": 1})
    (corpus / "b/04").unlink()
    os.utime(corpus / "c/05")
    assert pair.update() == {"a/03", "a/mended", "b/new"}
    (corpus / "a/00").unlink()
    assert pair.update() == set()


def test_what_a_limit_left_out_is_decoded_when_there_is_room(corpus):
    pair = Pair(corpus, max_examples=60, skip_examples=3)
    (corpus / "a/03").unlink()
    # The first lost rows to the skip, and the seventh to the limit.
    assert pair.update() >= {"a/00", "a/18", "a/21"}
    write_files(corpus, {"a/01": 20_000})
    assert not pair.update() & {"a/06", "a/09"}


def test_what_dedup_left_out_is_decoded_when_its_twin_goes(corpus, monkeypatch):
    shutil.copy(corpus / "a/00", corpus / "c/twin")
    pair = Pair(corpus, dedup=True)
    (corpus / "a/00").unlink()
    shutil.copy(corpus / "c/02", corpus / "a/early")
    assert pair.update() == {"c/twin", "a/early"}
    assert ledger(pair.out)["c/02"].outcome == "duplicate"
    # A corpus that has grown is cut into other ranges.
    monkeypatch.setattr(inputs, "_TASK_BYTES", (100_000, 100_000))
    shutil.copy(corpus / "b/big", corpus / "c/big")
    pair.update()
    assert ledger(pair.out)["c/big"].outcome == "duplicate"


def test_labels_keep_their_numbers_and_a_changed_row_counts_as_a_change(corpus, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("file,kind\n00,cat\n01,dog\n02,dog\n")
    pair = Pair(corpus, lambda: [T.JoinLabels("kind", table, "file")], shuffle=True)
    table.write_text("file,kind\n00,cat\n01,ant\n03,dog\n")
    with pytest.raises(UsageError, match=r"(?s)a/03 is new.*c/02 is gone.*--update"):
        pair._build(pair.out)
    assert pair.update() == {"b/01", "a/03"}
    labels = {e["source"]: e["label"] for e in shardmill.load(pair.out)}
    assert labels == {"a/00": 0, "a/03": 1, "b/01": 2}


def test_records_and_a_schema_that_is_found_in_the_data(tmp_path):
    corpus = tmp_path / "in"
    corpus.mkdir()
    np.savez(corpus / "many.npz", *(np.full((n + 1, 3), n) for n in range(20)))
    np.save(corpus / "odd.npy", np.ones((2, 5), int))
    pair = Pair(corpus, read=T.ReadArrays, cut=False, split="train=0.5,test=0.5")
    (corpus / "odd.npy").unlink()
    np.save(corpus / "new.npy", np.ones((2, 3), int))
    assert pair.update() == {"new.npy"}
    assert shardmill.load(pair.out).schema["array"].shape == (None, 3)


@pytest.mark.parametrize("lost", ["data/*", ".shardmill/inputs-*"])
def test_a_damaged_dataset_is_decoded_again(corpus, lost):
    pair = Pair(corpus, num_shards=1)
    (path,) = pair.out.glob(lost)
    path.write_bytes(path.read_bytes()[:-50])
    assert len(pair.update()) == 31


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "pkl"])
def test_a_shard_with_wrong_bytes_is_never_passed_on(corpus, format):
    pair = Pair(corpus, format=format, num_shards=1)
    (path,) = pair.out.glob("data/*")
    with open(path, "r+b") as file:
        file.seek(5000)
        file.write(b"wrong")
    write_files(corpus, {"new": 1000})
    assert len(pair.update()) == 32


def test_other_settings_are_refused_and_a_failure_leaves_the_old(corpus, tmp_path):
    before = chunks(out := build_text(corpus, tmp_path / "out", size=1000, update=True, workers=1))
    write_files(corpus, {"a/00": BROKEN})
    with pytest.raises(UsageError, match="chunk_size of CutChunks was 1000"):
        build_text(corpus, out, size=500, update=True)
    with pytest.raises(BuildError, match="a/00"):
        build_text(corpus, out, size=1000, update=True, workers=1)
    assert chunks(out) == before


def test_it_states_what_it_will_remove(corpus, tmp_path, capsys):
    def run(*options):
        command = ["build", "text-chunks", str(corpus), "-o", str(tmp_path / "out"), "--workers=1"]
        assert cli.main([*command, "--update", *options]) == 0
        return capsys.readouterr()

    run()
    assert "is up to date" in run().out
    (corpus / "a/00").unlink()
    said = "Removing these examples, 4 in all:\n  4 of a/00 in train"
    assert said in run("--dry-run").out
    printed = run("--json")
    assert said in printed.err
    assert json.loads(printed.out)["update"]["kept"] == 31


def test_another_version_of_a_decoder_decodes_all_even_if_no_input_changed(corpus, monkeypatch):
    pair = Pair(corpus)
    monkeypatch.setattr(survey, "_versions", lambda transforms: {"numpy": "99"})
    assert len(pair.update()) == 31


def test_a_file_that_is_now_left_out_is_not_new(tmp_path, capsys):
    corpus = write_files(tmp_path / "in", dict.fromkeys("abcdef", 2048))
    table = tmp_path / "table.csv"
    table.write_text("file,speaker\n" + "".join(f"{name},1\n" for name in "abcdef"))
    command = ["build", "text-chunks", str(corpus), "-o", str(tmp_path / "out"), "--workers=1"]
    command += ["--update", "--split=a=0.5,b=0.5", f"--metadata={table}", "--group-by=speaker"]
    assert cli.main(command) == cli.main([*command, "--exclude=[a-e]", "--allow-removal"]) == 0
    printed = capsys.readouterr()
    assert "0 new, 0 changed, 5 gone, 1 kept" in printed.err
    assert printed.out.count("Each speaker goes to one split whole") == 2
    (split,) = {entry.split for entry in shardmill.inputs(tmp_path / "out", outcome="used")}
    assert printed.out.count(f'split="{split}")') == 2


def test_ctrl_c_while_the_plan_is_saved_frees_the_lock(corpus, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plan, "share_downloads", interrupt)
    assert cli.main(["build", "text-chunks", str(corpus), "-o", str(tmp_path / "out")]) == 130
    assert not (tmp_path / "out" / lock.LOCK).exists()


def test_a_wrong_digit_in_the_record_of_inputs_never_picks_other_rows(tmp_path):
    pair = Pair(write_files(tmp_path / "in", {"a": 4000, "b": 4000}))
    (path,) = pair.out.glob(".shardmill/inputs-*")
    path.write_text(path.read_text().replace('"examples": 4', '"examples": 0', 1))
    write_files(pair.corpus, {"c": 1000})
    assert pair.update() == {"a", "b", "c"}


def test_a_damaged_ledger_is_written_anew_without_decoding(tmp_path):
    pair = Pair(write_files(tmp_path / "in", {"a": 4000}))
    (path,) = pair.out.glob(".shardmill/ledger-*")
    path.write_bytes(path.read_bytes()[:9])
    assert pair.update() == set()


def test_a_renamed_input_is_not_announced_as_removed(tmp_path, capsys):
    corpus = write_files(tmp_path / "in", dict.fromkeys("abc", 2048))
    command = ["build", "text-chunks", str(corpus), "-o", str(tmp_path / "out"), "--workers=1"]
    assert cli.main(command) == 0
    (corpus / "a").rename(corpus / "z")
    (corpus / "b").unlink()
    assert cli.main([*command, "--update"]) == 0
    printed = capsys.readouterr().err
    assert "1 came back under a new name" in printed
    assert "Removing these examples, 1 in all:\n  1 of b in train\n" in printed
