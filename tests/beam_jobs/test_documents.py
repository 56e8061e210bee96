"""Whole builds of documents and tokens, with tasks of a few kilobytes."""

import gzip
import shutil

import numpy as np
import pytest

import shardmill
import transforms as T
from beam_jobs import runners
from beam_jobs.cli.main import main
from beam_jobs.cli.options import job_parser
from shardmill.errors import BuildError, UsageError
from tests.documents import entries, ids_of, jsonl, prose, unpacked, write_tokenizer
from tests.fuzz.samples import tarred
from tests.support import build, published, write_files
from transforms import spill
from transforms.engine import compare, group_files, matching
from transforms.engine.task import RunTask
from transforms.inputs import input as planning

TEXTS = [prose(seed) for seed in range(200)]


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_TASK_BYTES", (12_000, 12_000))
    monkeypatch.setattr(compare, "_GROUP_INPUT_BYTES", 10_000)
    monkeypatch.setattr(matching, "_BLOCK_DOCUMENTS", 16)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def packing(tmp_path):
    return [T.Tokenize(write_tokenizer(tmp_path / "tokenizer")), T.PackTokens(100)]


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """Gives the names of the inputs of the tasks that have run since it was last called."""
    run, log = RunTask._run, tmp_path / "ran"

    def logged(self, task):
        with open(log, "a") as file:
            file.writelines(f"{part.input.name}\n" for part in task.parts)
        return run(self, task)

    def names():
        found = set(log.read_text().split())
        log.write_text("")
        return found

    monkeypatch.setattr(RunTask, "_run", logged)
    return names


def run(*arguments):
    assert main(["build", *arguments, "--workers", "1"]) == 0


def texts(out, split=None):
    return {row["source"]: row["text"] for row in shardmill.load(out, split)}


def test_the_ledger_names_each_unused_document_of_a_shared_file(tmp_path):
    lines = [None, *TEXTS[:150], None, b"bad", "", "w1", TEXTS[3], *TEXTS[150:]]
    write_files(
        tmp_path, {"in/a.jsonl": jsonl(lines), "in/b.txt": TEXTS[7].encode(), "in/c.csv": b""}
    )
    run("documents", "in", "-o", "out", "--dedup", "--min-chars", "5", "--max-bad", "0.5%")
    assert list(texts("out").values()) == TEXTS
    assert list(texts("out"))[-1] == "a.jsonl#203"
    assert entries("out") == {
        ("train", "a.jsonl"): ("used", "200 of 204 documents used"),
        ("train", "a.jsonl#150"): (
            "bad",
            "line 153: it is not JSON: Expecting value at column 1",
        ),
        ("train", "a.jsonl#151"): ("too short", "line 154: it is empty"),
        ("train", "a.jsonl#152"): ("filtered", "line 155: its length of 2 is under --min-chars"),
        ("train", "a.jsonl#153"): ("duplicate", "line 156: the same text as a.jsonl#3"),
        ("train", "b.txt"): ("duplicate", "the same text as a.jsonl#7"),
        ("train", "c.csv"): ("too short", "it is empty"),
    }
    assert main(["verify", "out"]) == 0
    with pytest.raises(BuildError, match="1 of 206 inputs is bad"):
        build(T.ReadDocuments("in"), [], "strict", workers=1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_more_copies_than_a_worker_holds(tmp_path, monkeypatch, name):
    monkeypatch.setattr(spill, "IN_MEMORY", 64)
    monkeypatch.setattr(group_files, "FILE_BYTES", 4000)
    monkeypatch.setattr("transforms.batch._BATCH_DOCUMENTS", 20)
    monkeypatch.setattr("transforms.decode.documents.BLOCK_RECORDS", 30)
    monkeypatch.setattr("transforms.engine.documents._CHUNK", 100)
    monkeypatch.setattr("transforms.engine.ledger_parts._BLOCK_BYTES", 1000)
    monkeypatch.setattr("transforms.engine.unused._BLOCK_BYTES", 1000)
    monkeypatch.setattr("transforms.engine.unused._LINE_DOCUMENTS", 7)
    numbers = np.random.default_rng(0).zipf(1.4, 900)  # a third are the same
    given = [prose(int(n), 8) if n != 2 else b"{" for n in numbers]
    write_files(tmp_path, {name: gzip.compress(jsonl(given)) if "gz" in name else jsonl(given)})
    build(T.ReadDocuments(name), [T.DropDuplicates(0.8)], "out", workers=1, max_bad="50%")
    firsts = [given.index(text) for text in given]
    kept = [n for n, first in enumerate(firsts) if n == first and given[n] != b"{"]
    assert texts("out") == {f"{name}#{n}": given[n] for n in kept}
    _, *unused = shardmill.inputs("out")
    assert [e.source for e in unused] == [f"{name}#{n}" for n in range(900) if n not in kept]
    for entry in unused:
        n = int(entry.source.partition("#")[2])
        why = "it is not JSON" if given[n] == b"{" else f"the same text as {name}#{firsts[n]}"
        assert f"{entry.reason}:".startswith(f"line {n + 1}: {why}:")


@pytest.mark.parametrize("given", ["in", "in/a.tar.gz"])
def test_a_compressed_tar_is_read_in_the_order_of_names(tmp_path, given):
    members = {
        "z.jsonl": jsonl(TEXTS[:40]),
        "m.txt": TEXTS[1].encode(),
        "b.jsonl": jsonl(TEXTS[:1]),
    }
    write_files(tmp_path, {"in/a.tar.gz": gzip.compress(tarred(members))})
    build(T.ReadDocuments(given), [], "out", workers=1, dedup=True)
    sources = ["b.jsonl#0", "m.txt", *(f"z.jsonl#{n}" for n in range(2, 40))]
    assert list(texts("out").items()) == [
        (f"a.tar.gz/{source}", text) for source, text in zip(sources, TEXTS[:40], strict=True)
    ]
    assert entries("out")["train", "a.tar.gz/z.jsonl#1"][1].endswith("text as a.tar.gz/m.txt")


def test_a_limit_lists_the_unused_documents_before_it(tmp_path):
    write_files(tmp_path, {"a.jsonl": jsonl(each for text in TEXTS for each in (text, ""))})
    build(T.ReadDocuments("a.jsonl"), [], "out", workers=1, max_examples=120)
    assert [source for _, source in entries("out")][1:] == [
        f"a.jsonl#{n}" for n in range(1, 239, 2)
    ]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_update_keeps_unused_documents_in_the_ledger(tmp_path, ran, is_damaged):
    lines = [each for text in TEXTS for each in (text, "")]
    write_files(tmp_path / "in", {"a.jsonl": jsonl(lines[:20]), "b.jsonl": jsonl(lines[20:])})
    options = {"workers": 1, "split": "train=0.5,test=0.5"}
    build(T.ReadDocuments("in"), [], "out", **options)
    if is_damaged:
        (ledger,) = (tmp_path / "out/.shardmill").glob("ledger-*")
        ledger.write_bytes(ledger.read_bytes().replace(b"is empty", b"is EMPTY"))
    write_files(tmp_path / "in", {"c.jsonl": jsonl(["", prose(777)])})
    ran()
    build(T.ReadDocuments("in"), [], "out", update=True, **options)
    assert ran() == ({"a.jsonl", "b.jsonl", "c.jsonl"} if is_damaged else {"c.jsonl"})
    build(T.ReadDocuments("in"), [], "fresh", **options)
    assert published(tmp_path / "out") == published(tmp_path / "fresh")
    assert list(shardmill.inputs("out")) == list(shardmill.inputs("fresh"))


def test_messages_count_a_file_once_however_many_splits_read_it(tmp_path, capsys):
    write_files(tmp_path / "in", {f"{name}.jsonl": jsonl(TEXTS[:9]) for name in "abc"})
    command = ["documents", "in", "-o", "out", "--split", "train=0.5,test=0.5"]
    run(*command)
    write_files(tmp_path / "in", {f"{name}.jsonl": jsonl(TEXTS[9:20]) for name in "cd"})
    assert main(["build", *command]) != 0
    assert capsys.readouterr().err.count("c.jsonl has changed") == 1
    run(*command, "--update")
    assert "1 new, 1 changed, 0 gone, 2 kept" in "".join(capsys.readouterr())


def test_a_task_is_redone_if_its_list_of_unused_documents_is_damaged(tmp_path, ran):
    write_files(tmp_path / "in", {"a.jsonl": jsonl([b"{", *TEXTS[:99]]), "b.jsonl": jsonl(TEXTS)})
    with pytest.raises(BuildError, match="is bad"):
        build(T.ReadDocuments("in"), [], "out", workers=1)
    (listed,) = (tmp_path / "out").rglob("*.unused")
    listed.write_bytes(listed.read_bytes().replace(b"bad", b"mad"))
    ran()
    build(T.ReadDocuments("in"), [], "out", workers=1, max_bad=1)
    assert ran() == {"a.jsonl"}
    assert entries("out")["train", "a.jsonl#0"][0] == "bad"


def test_a_limit_stops_before_a_bad_line(tmp_path, ran):
    write_files(tmp_path, {"in/a.jsonl": jsonl([*TEXTS[:101], b"{", *TEXTS]), "in/b.txt": b"b"})
    build(T.ReadDocuments("in"), [], "out", workers=1, max_examples=100)
    assert texts("out") == {f"a.jsonl#{n}": TEXTS[n] for n in range(100)}
    assert ran() == {"a.jsonl"}


def test_packed_splits_hold_every_document_once_and_copies_together(tmp_path, packing):
    files = {f"in/{n}.txt": prose(n, 9).encode() for n in range(300, 330)}
    write_files(tmp_path, {"in/a.jsonl": jsonl(TEXTS), "in/b.jsonl": jsonl(TEXTS[:40]), **files})
    for out, workers in [("one", 1), ("two", 2)]:
        build(T.ReadDocuments("in"), packing, out, workers, split="train=0.7,test=0.3")
    assert published(tmp_path / "one") == published(tmp_path / "two")
    train, test = (unpacked(shardmill.load("one", split)) for split in ("train", "test"))
    given = [*TEXTS, *TEXTS[:40], *(content.decode() for content in files.values())]
    assert sorted(train + test) == sorted(map(ids_of, given))
    assert not set(train) & set(test) and 50 < len(test) < 110
    found = [e for e in shardmill.inputs("one") if e.source.endswith(".txt")]
    assert [e.outcome for e in found] == ["used"] * 30
    assert not all(e.examples for e in found)


def test_a_file_that_fails_late_leaves_no_tokens_and_keeps_no_copy(tmp_path, packing, monkeypatch):
    monkeypatch.setattr(planning, "_TASK_BYTES", (1 << 30, 1 << 30))
    monkeypatch.setattr("transforms.inputs.unpacking._BLOCK", 1000)
    monkeypatch.setattr("transforms.inputs.unpacking._PIECE", 1000)
    monkeypatch.setattr("transforms.decode.documents.BLOCK_RECORDS", 2)
    cut = gzip.compress(jsonl(TEXTS[1:]))[:-200]
    write_files(
        tmp_path / "in",
        {"a.jsonl": jsonl(TEXTS[:1]), "b.jsonl.gz": cut, "c.jsonl": jsonl(TEXTS[1:3])},
    )
    build(T.ReadDocuments("in"), [T.DropDuplicates(), *packing], "out", workers=1, max_bad=1)
    assert unpacked(shardmill.load("out")) == list(map(ids_of, TEXTS[:3]))
    assert entries("out")["train", "b.jsonl.gz"] == ("bad", "the gzip data is cut short")


def test_copies_across_named_splits(tmp_path, capsys):
    near = TEXTS[1] + " w1"
    write_files(tmp_path, {"a.jsonl": jsonl(TEXTS[:5]), "z.jsonl": jsonl([TEXTS[0], near])})
    run("documents", "train=a.jsonl", "test=z.jsonl", "-o", "warned")
    printed = capsys.readouterr().out
    assert "1 documents have the same text as one in another split" in printed
    assert "leak" not in printed and len(texts("warned", "train")) == 5
    run("documents", "train=a.jsonl", "--near-dedup", "test=z.jsonl", "-o", "out")
    assert list(texts("out", "test").values()) == [TEXTS[0], near]
    assert list(texts("out", "train").values()) == TEXTS[2:5]
    assert entries("out")["train", "a.jsonl#1"][1].endswith("% the same as z.jsonl#1 in test")
    assert main(["report", "out", "-o", "page.html"]) == 0
    page = (tmp_path / "page.html").read_text().partition('id="duplicates"')[2]
    assert page.index(TEXTS[1] + "<") < page.index(near) and "Left out" in page


def test_one_document_is_kept_of_a_chain_of_near_copies_in_many_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(group_files, "FILE_BYTES", 1000)
    words = prose(999, 900).split()
    chain = [" ".join(words[at : at + 400]) for at in range(0, 500, 20)]  # the ends share no words
    order = np.random.default_rng(0).permutation(len(chain))
    write_files(tmp_path, {"a.jsonl": jsonl([*(chain[n] for n in order), TEXTS[0]])})
    for out, workers in [("one", 1), ("two", 2)]:
        build(T.ReadDocuments("a.jsonl"), [T.DropDuplicates(0.8)], out, workers)
    assert list(texts("one").values()) == [chain[order[0]], TEXTS[0]]
    assert entries("one") == entries("two")
    assert "line 2: in one cluster of near copies with a.jsonl#0" in str(entries("one"))


def test_the_report_shows_several_pairs(tmp_path):
    write_files(tmp_path, {"a.jsonl": jsonl([*TEXTS[:40], *(f"{t} w1" for t in TEXTS[:40])])})
    run("documents", "a.jsonl", "-o", "out", "--near-dedup")
    assert main(["report", "out", "-o", "page.html"]) == 0
    assert (tmp_path / "page.html").read_text().count(">Left out<") >= 5


def test_groups_leave_out_copies_in_other_splits(tmp_path):
    write_files(tmp_path / "in", {f"{n}/a.jsonl": jsonl([TEXTS[0], TEXTS[n]]) for n in range(1, 9)})
    build(T.ReadDocuments("in"), [], "out", 1, split="train=0.5,test=0.5", group_by="folder")
    train, test = (set(texts("out", split).values()) for split in ("train", "test"))
    assert train and TEXTS[0] in test and not train & test and train | test == set(TEXTS[:9])


@pytest.mark.parametrize("dedup", [False, True])
def test_an_update_equals_a_fresh_build(tmp_path, packing, ran, dedup):
    steps = [T.DropDuplicates(0.8)] * dedup + packing
    files = {f"{n:02}.jsonl": jsonl(TEXTS[5 * n : 5 * n + 5]) for n in range(20)}
    write_files(tmp_path / "in", {**files, "large.jsonl": jsonl(TEXTS[100:])})
    build(T.ReadDocuments("in"), steps, "out", workers=1)
    for change in ("add", "remove"):
        if change == "add":  # it comes before the documents that it repeats
            write_files(tmp_path / "in", {"02b.jsonl": jsonl([TEXTS[99], prose(777)])})
        else:
            (tmp_path / "in" / "02b.jsonl").unlink()
        ran()
        build(T.ReadDocuments("in"), steps, "out", workers=1, update=True)
        again = ran()
        assert ("19.jsonl" in again) == dedup and not again & {"10.jsonl", "large.jsonl"}
        build(T.ReadDocuments("in"), steps, change, workers=1)
        assert published(tmp_path / "out") == published(tmp_path / change)
        assert entries("out") == entries(change)


def test_saved_work_is_redone_where_the_duplicates_have_changed(tmp_path, ran):
    files = {
        "a.jsonl": jsonl([TEXTS[0], b"{"]),
        "b.jsonl": jsonl(TEXTS[:100]),
        "c.jsonl": jsonl(TEXTS[100:]),
    }
    write_files(tmp_path / "in", files)
    with pytest.raises(BuildError, match="is bad"):
        build(T.ReadDocuments("in"), [], "out", workers=1, dedup=True)
    ran()
    (tmp_path / "in" / "a.jsonl").unlink()
    build(T.ReadDocuments("in"), [], "out", workers=1, dedup=True)
    assert list(texts("out").values()) == TEXTS
    assert ran() == {"b.jsonl"}


def test_decontamination_names_the_match_and_spares_the_test_split(tmp_path):
    words = TEXTS[0].split()
    documents = [f"w1 {', '.join(words[5:18]).upper()}!", " ".join(words[5:17]), TEXTS[1]]
    write_files(tmp_path, {"a.jsonl": jsonl(documents), "quiz.jsonl": jsonl([TEXTS[9], TEXTS[0]])})
    run(
        "documents",
        "train=a.jsonl",
        "test=quiz.jsonl",
        "-o",
        "out",
        "--decontaminate",
        "quiz.jsonl",
    )
    assert list(texts("out", "train").values()) == documents[1:]
    assert len(texts("out", "test")) == 2
    reason = "line 1: it shares 13 words in a row with quiz.jsonl#1"
    assert entries("out")["train", "a.jsonl#0"] == ("filtered", reason)
    with pytest.raises(UsageError, match=r"cannot use quiz.jsonl#0: .*--decontaminate-field"):
        T.Decontaminate("quiz.jsonl", text_field="question")


def test_a_step_of_ones_own_leaves_documents_out(tmp_path):
    write_files(tmp_path, {"a.jsonl": jsonl(["keep", "drop", "keep too"])})
    step = T.KeepRows(lambda columns: columns["text"] != "drop", version="1")
    build(T.ReadDocuments("a.jsonl"), [step], "out", workers=1)
    assert [outcome for outcome, _ in entries("out").values()] == ["used", "filtered"]


def test_a_plain_pipeline_lists_every_packed_document(tmp_path, packing):
    write_files(tmp_path, {"a.jsonl": jsonl(["w1", b"{", "w2"])})
    with runners.local_pipeline(1) as pipeline:
        rows = pipeline | T.ReadDocuments("a.jsonl") | packing[0] | packing[1]
        rows | T.WriteShards("out", max_bad=1)
    assert unpacked(shardmill.load("out")) == [ids_of("w1"), ids_of("w2")]
    assert sorted(outcome for outcome, _ in entries("out").values()) == ["bad", "used", "used"]


def test_another_tokenizer_is_noticed(tmp_path, packing, capsys):
    write_files(tmp_path, {"a.jsonl": jsonl(TEXTS[:2])})
    command = ["tokens", "a.jsonl", "-o", "out", "--tokenizer", "tokenizer", "--pack", "none"]
    run(*command)
    assert ", 122 tokens\n" in capsys.readouterr().out  # two of 60 words, and their end tokens
    assert main(["report", "out", "-o", "page.html"]) == 0
    assert f"{TEXTS[0]} &lt;end&gt;" in (tmp_path / "page.html").read_text()
    shutil.rmtree(tmp_path / "cache")
    write_tokenizer(tmp_path / "tokenizer", words=400)
    assert main(["build", *command, "--update"]) != 0
    assert "digest of Tokenize was" in capsys.readouterr().err


@pytest.mark.parametrize(("pack", "width"), [("fit", 6), ("none", 4)])
def test_the_view_marks_documents_and_filling(tmp_path, packing, pack, width):
    write_files(tmp_path, {"a.jsonl": jsonl(["w1 w2 w3", "w4", "w5 w6"])})
    build(T.ReadDocuments("a.jsonl"), [packing[0], T.PackTokens(6, pack=pack)], "out", workers=1)
    view = shardmill.views.Tokens(shardmill.load("out"))
    expected = {
        "input_ids": [[3, 4, 5, 0, 6, 0], [7, 8, 0, 0, 0, 0]],
        "labels": [[-100, 4, 5, 0, -100, 0], [-100, 8, 0, -100, -100, -100]],
        "position_ids": [[0, 1, 2, 3, 0, 1], [0, 1, 2, 0, 0, 0]],
        "segment_ids": [[1, 1, 1, 1, 2, 2], [1, 1, 1, 0, 0, 0]],
    }
    size = {"max_batch_length": 12} if pack == "none" else {"batch_size": 3}
    for options in (size, {"batch_size": 3, "transform": lambda example, rng: example}):
        (batch,) = view.batches(**options)
        assert batch.keys() == expected.keys()
        for name, rows in expected.items():
            assert batch[name].dtype == np.int64
            assert batch[name][[0, -1]].tolist() == [row[:width] for row in rows]


def test_near_dedup_takes_an_optional_number():
    def parsed(*words):
        options = job_parser("documents").parse([*words, "-o", "out"])
        return options.near_dedup, options.inputs

    assert parsed("--near-dedup", "in") == (0.8, ["in"])
    assert parsed("--near-dedup", "0.9", "in") == (0.9, ["in"])
    assert parsed("in", "--near-dedup=1") == (1.0, ["in"])
    assert parsed("in") == parsed("in", "--no-near-dedup") == (None, ["in"])


@pytest.mark.extras
def test_dask_counts_and_compares_as_a_local_run_does(tmp_path, packing, dask_cluster):
    write_files(tmp_path, {"a.jsonl": jsonl([*TEXTS, None, TEXTS[5] + " w1", TEXTS[6]])})
    options = ["--tokenizer", "tokenizer", "--near-dedup", "--split", "train=0.5,test=0.5"]
    run("tokens", "a.jsonl", "-o", "local", *options)
    assert main(["build", "tokens", "a.jsonl", "-o", "dask", *options, *dask_cluster.options]) == 0
    assert published(tmp_path / "dask") == published(tmp_path / "local")
    assert entries("dask") == entries("local")
    assert [outcome for outcome, _ in entries("dask").values()].count("duplicate") == 2


def test_an_update_moves_no_file_that_was_packed_into_its_neighbours_row(tmp_path, packing):
    def update(numbers):
        write_files(tmp_path / "in", {f"{n:02d}/a.txt": f"w{n} w1".encode() for n in numbers})
        options = {"split": "test=4", "group_by": "folder", "update": True}
        build(T.ReadDocuments("in"), steps, "out", workers=1, **options)
        return {e.source: e.split for e in shardmill.inputs("out", outcome="used")}

    steps = [packing[0], T.PackTokens(12)]
    before = update(range(12))
    assert len(before) == 12
    assert before.items() <= update(range(12, 40)).items()
