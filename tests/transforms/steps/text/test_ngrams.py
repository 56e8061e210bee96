import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.documents import prose
from transforms.engine import matching
from transforms.steps.text.ngrams import ngram_hashes


def hashes(texts, n, strict=True):
    """Those of the runs that have all `n` words."""
    found = [[] for _ in texts]
    for owners, values, is_short in ngram_hashes(texts, n, strict=strict):
        for owner, value in zip(owners[~is_short], values[~is_short].tolist(), strict=True):
            found[owner].append(value)
    return found


def plain(text, n):
    words = re.findall(r"[^\W_]+", text.lower())
    return [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]


@given(st.lists(st.text("abÉé1 ,\n", max_size=30), max_size=6))
def test_equal_runs_of_words_and_no_others_have_equal_hashes(texts):
    pairs = {
        pair
        for text, found in zip(texts, hashes(texts, 2), strict=True)
        for pair in zip(plain(text, 2), found, strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({value for _, value in pairs})


def test_a_long_text_misses_no_run_and_makes_up_none():
    text = prose(0, 50_000)
    assert len(set(hashes([text], 13)[0])) == len(set(plain(text, 13)))


@pytest.mark.parametrize(("character", "needed"), [("漢", 26), ("ก", 52), ("a ", 13)])
def test_scripts_without_spaces_need_more_characters(character, needed):
    assert [*map(len, hashes([character * (needed - 1), character * needed], 13))] == [0, 1]
    assert len(hashes([character * 6], 5, strict=False)[0]) == 2


def copies(texts, near):
    documents = np.zeros(len(texts), matching.DOCUMENT)
    documents["number"] = range(len(texts))
    records = matching.make_records(texts, documents, near)[::-1]
    matches = matching.find_matches(matching.first_copies(records), [records], near)
    found = matching.best_matches(np.concatenate([*matches]))
    return dict(zip(found["copy"]["number"], found["original"]["number"], strict=True))


@pytest.mark.parametrize(("changed", "least", "most"), [(10, 97, 100), (51, 0, 0)])
def test_near_copies_are_found_and_others_are_not(changed, least, most):
    originals = [prose(seed, 204).split() for seed in range(100)]
    edited = [
        " ".join(w[changed:]) + " " + prose(-n - 999, changed) for n, w in enumerate(originals)
    ]
    a, b = set(plain(" ".join(originals[0]), 5)), set(plain(edited[0], 5))
    assert not 0.6 < len(a & b) / len(a | b) < 0.9
    found = copies([*map(" ".join, originals), *edited], 0.8)
    assert least <= len(found) <= most
    assert all(copy == original + 100 for copy, original in found.items())


def test_short_and_wordless_texts_match_only_their_copies():
    texts = ["a b", "a c", "!!", "??", "A, b", "!!", "a b"]
    assert copies(texts, 0.8) == {4: 0, 5: 2, 6: 0}
    assert copies(texts, None) == {5: 2, 6: 0}
