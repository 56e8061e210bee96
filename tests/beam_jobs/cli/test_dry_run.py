import sys
import threading
import types

import numpy as np
import pytest

import shardmill
import transforms as T
from beam_jobs import runners
from shardmill import BuildError, UsageError
from tests.support import build_text, cli, cli_json, write_files


def dry_run(corpus, out, *steps, **write):
    steps = [T.CutChunks(16), *steps]
    build = T.BuildDataset(read=T.ReadBytes(corpus), steps=steps, write=T.WriteShards(out, **write))
    return runners.run(build, ["--dry-run"])


def test_the_estimates_are_near_a_real_build_and_nothing_is_written(tmp_path):
    sizes = np.random.default_rng(0).integers(3000, 90_000, 300).tolist()
    corpus = write_files(
        tmp_path / "in", {f"{'ab'[n % 5 > 0]}/{n}": s for n, s in enumerate(sizes)}
    )
    command = "build", "text-chunks", f"test={corpus}/a", corpus / "b", "-o", tmp_path / "out"
    guess = cli_json(*command, "--dry_run")
    assert not (tmp_path / "out").exists()
    real = cli_json(*command)
    assert guess["schema"] == real["schema"]
    assert guess["splits"]["test"]["inputs"] == 60 > guess["sample"]["inputs"] / 2
    assert guess["core_hours"] > 0
    for split, facts in real["splits"].items():
        for figure in ("examples", "bytes"):
            assert guess["splits"][split][figure] == pytest.approx(facts[figure], rel=0.05)
    assert "is up to date" in cli(*command, "--dry-run").stdout


def test_bad_files_limits_and_an_undeclared_schema_show(tmp_path, capsys):
    corpus = write_files(tmp_path / "in", {"a": 1600, "cut.gz": b"\x1f\x8b\x08"})
    halve = T.MapColumns(lambda columns: {"half": columns["chunk"] / 2})
    facts = dry_run(corpus, tmp_path / "out", halve, max_examples=30, shard_size=8)
    assert (facts["examples"], facts["splits"]["train"]["shards"]) == (30, 4)
    shown = capsys.readouterr().out
    assert "half: float64 (16,)" in shown
    assert "cut.gz: the gzip data is cut short" in shown


def test_what_would_fail_on_a_worker_fails_here(tmp_path, monkeypatch):
    corpus, lock = write_files(tmp_path / "in", {"a": 160}), threading.Condition()
    with pytest.raises(BuildError, match="KeepRows cannot be sent to a worker"):
        dry_run(corpus, tmp_path / "out", T.KeepRows(lambda c, held=(n for n in [lock]): held))

    monkeypatch.setitem(sys.modules, "only_here", types.ModuleType("only_here"))
    with pytest.raises(BuildError, match="No module named 'only_here'"):
        dry_run(corpus, tmp_path / "out", T.KeepRows(lambda c: __import__("only_here")))


def test_it_refuses_what_the_build_would_refuse(tmp_path):
    corpus = write_files(tmp_path / "in", {"a": 160})
    out = build_text(corpus, tmp_path / "out", size=32)
    with pytest.raises(UsageError, match="chunk_size of CutChunks was 32"):
        dry_run(corpus, out)
    assert len(shardmill.load(out)) == 5


def test_beams_options_pass_and_unknown_ones_get_a_suggestion(tmp_path):
    command = "build", "random-chunks", "--num-chunks", 3, "-o", tmp_path / "out"
    assert "Did you mean --temp-location?" in cli(*command, "--temp_locaton=x", code=2).stderr
    assert "needs --runner DataflowRunner" in cli(*command, "--no-wait", code=2).stderr
    assert cli_json(*command, "--direct-num-workers", "1")["examples"] == 3


def test_it_warns_of_what_the_build_would(tmp_path, capsys):
    files = {f"one/{n}": 160 for n in range(10)} | {"one/cut.gz": b"\x1f\x8b\x08"}
    corpus, table = write_files(tmp_path / "in", files), tmp_path / "table.csv"
    table.write_text("file,kind\n" + "".join(f"{name},x\n" for name in [*files, "lost"]))
    options = {"split": "train=0.999,test=0.001", "group_by": "folder"}
    dry_run(corpus, tmp_path / "out", T.JoinLabels(metadata=table), **options)
    shown = capsys.readouterr().out
    assert "test     EMPTY: no input is assigned to it" in shown
    assert "1 rows of the table without a file, such as lost" in shown
    assert "the build would fail" in shown
    assert "under a core-minute" in shown


def test_it_says_that_duplicates_are_counted(tmp_path, capsys):
    corpus = write_files(tmp_path / "in", dict.fromkeys(["a.txt", "b.txt"], b"the same"))
    read, write = T.ReadDocuments(corpus), T.WriteShards(tmp_path / "out")
    build = T.BuildDataset(read=read, steps=[T.DropDuplicates()], write=write)
    assert runners.run(build, ["--dry-run"])["examples"] == 2
    assert "include the duplicates" in capsys.readouterr().out


def test_a_limit_on_sources_counts_in_the_estimate(tmp_path):
    corpus = write_files(tmp_path / "in", {f"{n}": 160 for n in range(10)})
    assert dry_run(corpus, tmp_path / "out", max_sources=3)["examples"] == 30
