import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from transforms.engine import clusters
from transforms.engine.group_files import reduce
from transforms.engine.matching import (
    DOCUMENT,
    MATCH,
    OLD_BLOCK,
    find_matches,
    first_copies,
    record_type,
)

NODES = 24


def plain_clusters(edges):
    """By node, the least one of its cluster."""
    least = list(range(NODES))
    for a, b in edges:
        low, high = sorted([least[a], least[b]])
        least = [low if each == high else each for each in least]
    return least


@given(
    st.lists(st.sets(st.integers(0, NODES - 1), min_size=2, max_size=2), max_size=30),
    st.lists(st.integers(0, 5), min_size=NODES, max_size=NODES),
    st.integers(0, 4),
)
def test_all_but_the_first_of_each_cluster_are_copies_in_any_blocks(edges, blocks, published):
    documents = np.zeros(NODES, DOCUMENT)
    documents["number"], documents["block"] = range(NODES), blocks
    documents["block"][:published] = OLD_BLOCK
    edges = [(max(edge), min(edge)) for edge in edges if max(edge) >= published]
    matches = np.array([(documents[a], documents[b], 0.9) for a, b in edges], MATCH)
    stars, links = {}, {}
    for block in range(6):
        own = matches[matches["copy"]["block"] == block]
        joined = reduce(clusters.contract, np.array_split(own, 3), MATCH)
        stars[block], links[block] = clusters.divide(joined, block)
    clusters.follow_links(np.concatenate([*links.values()]), stars.get, stars.__setitem__)
    found, least = np.concatenate([*stars.values()]), plain_clusters(edges)
    pairs = sorted(zip(found["copy"]["number"], found["original"]["number"], strict=True))
    assert [a for a, _ in pairs] == [n for n in range(published, NODES) if least[n] != n]
    assert all(a > b and least[a] == least[b] for a, b in pairs)


@given(st.lists(st.integers(0, 60), min_size=NODES, max_size=NODES))
def test_the_matches_under_one_key_connect_every_similar_pair(versions):
    records = np.zeros(NODES, record_type(0.95))
    records["document"]["number"], records["digest"] = range(NODES), versions
    # Each version changes two more of the 128 values, so it is a near copy of the next two.
    is_changed = np.arange(128) < 2 * np.array(versions)[:, None]
    records["sketch"] = (is_changed[:, ::2] + 16 * is_changed[:, 1::2] + 2).astype("u1").view("<u8")
    found = np.concatenate([*find_matches(first_copies(records), [records], 0.95 + 1e-3)])
    edges = set(zip(found["copy"]["number"], found["original"]["number"], strict=True))
    firsts = sorted({versions.index(version) for version in versions})
    similar = {
        (a, b) for a in firsts for b in firsts if b < a and abs(versions[a] - versions[b]) < 3
    }
    assert edges <= similar and {a for a, _ in edges} == {a for a, _ in similar}
    assert plain_clusters(edges) == plain_clusters(similar)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=NODES))
def test_each_exact_copy_matches_the_first_with_its_whole_hash(hashes):
    records = np.zeros(len(hashes), record_type(None))
    records["document"]["number"] = range(len(hashes))
    records["key"], records["digest"] = zip(*hashes, strict=True)
    chunks = np.array_split(records[::-1], 3)
    found = np.concatenate(
        [*find_matches(reduce(first_copies, chunks, records.dtype), chunks, None)]
    )
    pairs = sorted(zip(found["copy"]["number"], found["original"]["number"], strict=True))
    assert pairs == [(n, hashes.index(own)) for n, own in enumerate(hashes) if own in hashes[:n]]
