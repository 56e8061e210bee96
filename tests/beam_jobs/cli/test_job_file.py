"""`shardmill build my.py`."""

import sys

import pytest

import shardmill
from beam_jobs.cli.job_file import find_job
from beam_jobs.cli.main import main
from beam_jobs.cli.options import job_parser
from shardmill import UsageError
from tests.own_job import JOB, WINDOWS, windows, write_logs
from tests.support import published

HEAD = "from dataclasses import dataclass\nfrom beam_jobs import FileJob, Job, setting\n"
TWO = "class A(Job):\n def read(self): pass\nclass B(A): pass\n"


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("mine", None)


def build(*arguments):
    assert main(["build", *map(str, arguments)]) == 0


def test_the_example_runs_from_flags_and_from_a_recipe(tmp_path, capsys):
    logs = write_logs(tmp_path / "logs")
    build(JOB, logs, "-o", "flags", "--window", 4)
    assert windows(shardmill.load("flags")) == WINDOWS
    (tmp_path / "recipe.yaml").write_text(f"job: {JOB}:SensorWindows\ninputs: logs\nwindow: 4")
    build("recipe.yaml", "-o", "recipe")
    assert published(tmp_path / "recipe") == published(tmp_path / "flags")
    build("recipe.yaml", "-o", "recipe")
    assert "recipe is up to date" in capsys.readouterr().out


def test_the_example_has_help_and_a_dry_run(tmp_path, capsys):
    build(JOB, "--help")
    assert "readings in each window (default: 64)" in capsys.readouterr().out
    build(JOB, write_logs(tmp_path / "logs"), "-o", "out", "--window", 4, "--dry-run")
    assert "about 3 examples" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.extras
def test_the_example_gives_the_same_bytes_on_dask(tmp_path, dask_cluster):
    logs = write_logs(tmp_path / "logs")
    build(JOB, logs, "-o", "local", "--window", 4)
    build(JOB, logs, "-o", "dask", "--window", 4, *dask_cluster.options)
    assert published(tmp_path / "dask") == published(tmp_path / "local")


def test_a_job_is_chosen_by_name(tmp_path):
    (tmp_path / "mine.py").write_text(HEAD + TWO)
    assert find_job("mine.py:B").__name__ == "B"


def test_help_may_hold_a_percent_sign(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        f"{HEAD}@dataclass(frozen=True, kw_only=True)\nclass A(Job):\n"
        " hop: int = setting(1, '50% overlap')\n def read(self): pass"
    )
    build("mine.py", "--help")
    assert "50% overlap" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("mine.py", "", "defines no subclass"),
        ("mine.py", TWO, "several jobs. Choose from mine.py:A, mine.py:B"),
        ("mine.py:C", TWO, "has no job C"),
        ("mine.py", "class A(FileJob): pass", "needs a method `read`"),
        ("mine.py", "class A(Job):\n n: int = setting(1, 'n')", "needs @dataclass"),
        ("random.py", TWO, "name of another module"),
        ("mine.v2.py", TWO, "rename it"),
        ("absent.py", None, "does not exist"),
    ],
)
def test_a_file_that_cannot_run_is_explained(tmp_path, name, code, said):
    if code is not None:
        (tmp_path / name.partition(":")[0]).write_text(HEAD + code)
    with pytest.raises(UsageError, match=said):
        find_job(name)


def test_a_setting_takes_the_type_of_its_default(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"{HEAD}@dataclass(frozen=True, kw_only=True)\nclass A(Job):\n"
        " gain: float = setting(1.0, '')\n word: str = setting('a', '')\n"
        " skip: int = setting(0, '')\n def read(self): pass"
    )
    given = job_parser("mine.py").parse(["-o=x", "--gain=-0.5", "--word=12", "--skip=0"])
    assert (given.gain, given.word, given.skip) == (-0.5, "12", 0)


def test_a_file_named_without_its_extension_is_suggested(tmp_path, capsys):
    (tmp_path / "mine.py").touch()
    assert main(["build", "mine"]) == 2
    assert "Did you mean mine.py?" in capsys.readouterr().err
