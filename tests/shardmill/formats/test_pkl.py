"""Reading parts of a pickle through its index."""

import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import formats
from shardmill.formats import Damaged
from shardmill.rows import Rows
from shardmill.schema import Column
from tests.shardmill.formats.test_formats import NUMBERS, exactly, random_rows, written

PKL = formats.choose("pkl")


def picked(data, schema, index, wanted):
    file, wanted = io.BytesIO(data), np.array(sorted(wanted))
    parsed = PKL.parse_index(file, schema, index)
    blocks = PKL.pick(file, schema, parsed, wanted, list(schema))
    return Rows.concat([rows.take(np.isin(numbers, wanted)) for numbers, rows in blocks])


columns = st.builds(Column, st.sampled_from(NUMBERS), st.sampled_from([(), (3,), (90, 200)]))


@given(
    schema=st.dictionaries(st.sampled_from("abc"), columns, min_size=1),
    wanted=st.sets(st.integers(0, 19), min_size=1),
)
def test_any_rows_are_those_of_the_whole_pickle(schema, wanted):
    rows = random_rows(schema, 20)
    data, index = written(PKL, schema, [rows])
    loaded = pickle.loads(data)
    arrays = dict(zip(schema, loaded if len(schema) > 1 else [loaded], strict=True))
    expected = exactly(rows.with_columns(**arrays).take(np.array(sorted(wanted))))
    assert exactly(picked(data, schema, index, wanted)) == expected
    version_1 = json.dumps(json.loads(index)["origins"]).encode()
    assert exactly(picked(data, schema, version_1, wanted)) == expected


def test_damage_is_found_in_the_rows_that_are_read_and_spoils_no_others():
    schema = {"label": Column("int64"), "x": Column("uint8", (50_000,))}
    rows = random_rows(schema, 12)
    data, index = written(PKL, schema, [rows])
    damaged = bytearray(data)
    damaged[data.find(rows.columns["x"][7].tobytes()) + 9] ^= 1
    assert exactly(picked(damaged, schema, index, [0, 11])) == exactly(rows)[::11]
    with pytest.raises(Damaged, match="from 6 on do not have the checksum"):
        picked(damaged, schema, index, [7])
    with pytest.raises(Damaged, match="cut short"):
        picked(data[:-1000], schema, index, [11])


@pytest.mark.parametrize(
    "change", [{"group_rows": 0}, {"group_rows": "1"}, {"starts": [-1]}, {"checksums": [[]]}]
)
def test_a_wrong_index_is_damage(change):
    schema = {"x": Column("uint8", (5,))}
    data, index = written(PKL, schema, [random_rows(schema, 3)])
    with pytest.raises(Damaged, match="its index is not valid"):
        picked(data, schema, json.dumps(json.loads(index) | change).encode(), [0])
