"""The lists and dicts that move to disk behave as Python's own."""

from collections import Counter
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.ledger import Entry
from transforms import spill
from transforms.spill import DiskDict, Spool, join, repeated_hashes, sort

keys = st.text("a\udce9'", max_size=2) | st.tuples(
    st.integers(0, 2), st.none() | st.binary(max_size=1)
)
pairs = st.lists(st.tuples(st.integers(0, 9), st.integers()), max_size=60)


@pytest.fixture(autouse=True, scope="module")
def little_memory():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "IN_MEMORY", 4)
        patch.setattr(spill, "_BLOCKS", 2)
        yield


@given(st.lists(st.lists(st.builds(Entry, st.text(), st.text(), st.text()) | st.none())))
def test_a_spool_is_a_list(chunks):
    spool, expected = Spool(), []
    for chunk in chunks:
        spool.extend(chunk)
        spool.append(len(chunk))
        expected += [*chunk, len(chunk)]
    assert [(type(x), x) for x in spool] == [(type(x), x) for x in expected]
    assert [spool[n] for n in range(-len(spool), len(spool))] == expected * 2
    assert spool[1::3] == expected[1::3]
    with pytest.raises(IndexError):
        spool[len(expected)]


@given(pairs)
def test_sorting_is_stable(items):
    assert list(sort(items, itemgetter(0))) == sorted(items, key=itemgetter(0))
    assert list(sort(items)) == sorted(items)


@given(pairs, pairs)
def test_a_join_equals_a_plain_loop(left, right):
    expected = [
        tuple([item for item in side if item[0] == key] for side in (left, right))
        for key in sorted({key for key, _ in left + right})
    ]
    assert list(join((left, itemgetter(0)), (right, itemgetter(0)))) == expected


@given(st.lists(keys))
def test_repeated_keys_are_found(found):
    assert repeated_hashes(found) >= {hash(k) for k, count in Counter(found).items() if count > 1}
    assert not repeated_hashes(set(found) - {""})


@given(st.lists(st.tuples(keys, st.none() | st.integers())))
def test_a_disk_dict_is_a_dict(steps):
    disk, expected = DiskDict(), {}
    for key, value in steps:
        if value is None:
            assert disk.pop(key, "none") == expected.pop(key, "none")
        else:
            disk[key] = expected[key] = value
        assert (len(disk), bool(disk), key in disk) == (
            len(expected),
            bool(expected),
            key in expected,
        )
    assert list(disk.items()) == list(expected.items())
