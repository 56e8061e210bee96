import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.errors import UsageError
from shardmill.rows import Rows, regroup
from shardmill.schema import Column, check_names, describe


@given(st.lists(st.lists(st.integers(0, 40), max_size=6), max_size=6), st.integers(1, 120))
def test_regrouping_by_bytes_equals_a_plain_loop(pieces, size):
    expected, held = [], []
    for length in (length for piece in pieces for length in piece):
        held.append(length)
        if sum(held) + 16 * len(held) >= size:
            expected.append(held)
            held = []
    rows = [Rows.of("s", piece, x=[np.zeros(n, np.uint8) for n in piece]) for piece in pieces]
    groups = [list(map(len, g.columns["x"])) for g in regroup(rows, size, by_bytes=True)]
    assert groups == expected + [held] * bool(held)


def test_describing_columns():
    assert describe("x", np.zeros((4, 2), ">i2")) == Column("int16", (2,))
    assert describe("x", [np.zeros((1, 2, 3)), np.zeros((1, 5, 3))]).shape == (None, None, 3)
    assert describe("x", np.array(["a"], object)) == Column("string")
    for values in (np.zeros(2, complex), np.array([None]), [np.zeros(1), np.zeros(1, int)]):
        with pytest.raises(UsageError, match="column 'x'"):
            describe("x", values)


@pytest.mark.parametrize("name", ["source", "offset", "grid_shape", ""])
def test_reserved_names(name):
    with pytest.raises(UsageError, match="reserved"):
        check_names({"grid": Column("uint8", (None, None)), name: Column("int64")})


def test_rows_take_plain_lists():
    rows = Rows.of("s", [0, 1], name=["a", "bc"], word=np.array(["x", "y"]), n=[1, 2], v=[[1], []])
    kinds = {
        name: column.dtype for name, column in rows.select(["name", "word", "n"]).schema().items()
    }
    assert kinds == {"name": "string", "word": "string", "n": "int64"}
    assert rows.example(1)["name"] == "bc"
    assert rows.example(0)["v"].tolist() == [1]


@pytest.mark.parametrize("values", ["ab", 7, ["a"], np.zeros(3), [np.zeros(2)]])
def test_rows_need_one_value_for_each_offset(values):
    with pytest.raises(UsageError, match=r"'x' .* one value for each offset"):
        Rows.of("s", [0, 1], x=values)
