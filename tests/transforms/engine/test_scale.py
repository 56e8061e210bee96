"""What a large build does differently changes none of its bytes."""

import random

import pytest

import transforms as T
from tests.support import build_text, noise, write_files
from transforms import spill
from transforms.engine import chosen_rows, ledger_parts, write
from transforms.inputs import input, walk

OPTIONS = [
    {},
    {"dedup": True, "shuffle": True},
    {"split": "train=0.6,test=0.4"},
    {"split": "test=3", "stratify": True, "group_by": r"(\d+)$"},
]


def all_files(out):
    return {p.relative_to(out): p.read_bytes() for p in out.rglob("*") if p.is_file()}


def corpus(seed, folders, copies):
    """Files of several sizes, one that is ignored, and some copies."""
    rng = random.Random(seed)
    sizes = {f"{rng.choice(folders)}/{n}": rng.choice([3, 40, 100, 9000]) for n in range(60)}
    files = {name: noise(size, n) for n, (name, size) in enumerate(sizes.items())}
    for n in range(copies):
        files[f"{rng.choice(folders)}/copy{100 + n}"] = rng.choice(list(files.values()))
    return files | {f"{folders[0]}/.hidden": b"x"}


def build(inputs, out, **options):
    return all_files(build_text(inputs, out, T.JoinLabels("folder"), workers=1, **options))


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(input, "_TASK_BYTES", (30_000, 30_000))


@pytest.mark.parametrize("copies", [0, 3])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_tasks_parts_give_the_ledger_that_layout_would(tmp_path, monkeypatch, options, copies):
    folders = ["a", "b"] if "split" in options else ["train/a", "train/b", "test/a"]
    inputs = write_files(tmp_path / "in", corpus(copies, folders, copies))
    monkeypatch.setattr(ledger_parts, "_INPUTS_PER_KEY", 20)
    joined = []
    monkeypatch.setattr(
        chosen_rows, "load_part", lambda *at: joined.append(at) or ledger_parts.load_part(*at)
    )
    in_parts = build(inputs, tmp_path / "parts", **options)
    assert len(joined) > 2 or (copies and "split" in options)

    monkeypatch.setattr(write, "has_streams", lambda inputs: True)
    joined.clear()
    assert build(inputs, tmp_path / "one by one", **options) == in_parts
    assert not joined


@pytest.mark.parametrize("options", OPTIONS[1:])
def test_lists_on_disk_give_the_same_build_update_and_append(tmp_path, monkeypatch, options):
    folders = ["a", "b"] if "split" in options else ["train/a", "train/b", "test/a"]
    inputs = write_files(tmp_path / "in", corpus(1, folders, 3))

    def both(**mode):
        expected = build(inputs, tmp_path / "in memory", **options, **mode)
        with monkeypatch.context() as patch:
            patch.setattr(spill, "IN_MEMORY", 4)
            patch.setattr(spill, "_BLOCKS", 2)
            patch.setattr(walk, "_MANY_FILES", 5)
            assert build(inputs, tmp_path / "on disk", **options, **mode) == expected

    both()
    for n, path in enumerate(sorted((inputs / folders[0]).glob("[0-9]*"))[:6]):
        path.rename(path.with_name(f"renamed{200 + n}"))
    write_files(inputs, {f"{folders[1]}/{n}": noise(50, n) for n in range(300, 306)})
    both(update=True)
    write_files(inputs, {f"{folders[0]}/{n}": noise(50, n) for n in range(400, 406)})
    both(append=True)
