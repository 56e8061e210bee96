import numpy as np
import pytest

from benchmarks import report, results
from benchmarks.contents import RowCheck
from benchmarks.results import Run


def run(contender, seconds, job="audio-chunks", **more):
    sizes = 200 * 10**6, 150 * 10**6, 110 * 10**6, (7 if contender == "daft" else 100) * 10**6
    return Run(job, 1.0, 1000, contender, seconds, *sizes, **more)


def test_saved_runs_combine_into_medians_and_ratios(tmp_path):
    seconds = {"datasets": 20, "daft": 15, "floor": 8, "one-worker": 19, "datasets-ours": 12}
    first = [run("shardmill", 9), *(run(*pair) for pair in seconds.items())]
    first += [run("beam", 40, estimated_from=[(10, 5.0), (100, 8.0)])]
    second = [run("shardmill", 10), run("shardmill", 50), run("update", 2, untouched=(45, 50))]
    second += [run("shardmill", 1, "av-clips"), run("beam", 16, "av-clips")]
    results.save(first, tmp_path / "a.json")
    results.save(second, tmp_path / "b.json")
    text = report.markdown(results.load(tmp_path / "a.json") + results.load(tmp_path / "b.json"))
    assert "| 10.0 (3) |" in text
    assert "≈ 40.0 (1)" in text
    assert "| 1.50× | 1.20× | 4.00× | 1.25× | 1.90× | 1.10× | 200 MB | 150 MB |" in text
    assert "| `audio-chunks` | 100 | 100 | 7 |" in text
    assert "the geometric mean of 2 jobs is 8.0×" in text
    assert "45 of 50 (90%)" in text


def test_an_estimate_counts_start_up_once():
    assert results.extrapolate([(10, 12 + 1), (100, 12 + 10)], 1000) == pytest.approx(12 + 100)


def test_the_row_check_ignores_only_the_order():
    rows = [{"source": "a", "offset": n, "chunk": np.full(4, n, np.uint8)} for n in range(3)]
    check = RowCheck("text-chunks")
    check.compare("first", rows, is_exact=True)
    check.compare("reversed", rows[::-1], is_exact=True)
    for other in ([], rows[1:], [*rows, rows[0]], [*rows[:2], {**rows[2], "chunk": b"abcd"}]):
        with pytest.raises(SystemExit, match="text-chunks: other"):
            check.compare("other", other, is_exact=True)
