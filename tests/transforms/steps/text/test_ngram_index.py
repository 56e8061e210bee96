import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.errors import UsageError
from shardmill.rows import Rows
from tests.documents import prose
from transforms.steps.text import ngram_index

TEXTS = st.lists(st.lists(st.sampled_from("abc"), max_size=7).map(" ".join), max_size=8)


def batches(texts):
    for at in range(0, len(texts), 3):
        some = texts[at : at + 3]
        sources = np.array([f"é#{at + n}" for n in range(len(some))], object)
        yield Rows({"text": np.array(some, object)}, sources, np.zeros(len(some), np.int64))


def triples(text):
    return list(zip(words := text.split(), words[1:], words[2:], strict=False))


def runs(text):
    return triples(text) or ([tuple(text.split())] if text else [])


@given(TEXTS, TEXTS)
def test_a_match_names_the_first_document_with_the_first_shared_run(known, texts):
    known = [*known, "c c c"]
    data, documents, too_short = ngram_index.build_index(batches(known), 3)
    assert (documents, too_short) == (len(known), sum(not triples(text) for text in known))
    expected = {}
    for row, text in enumerate(texts):
        for run in runs(text):
            for number in (n for n, other in enumerate(known) if run in runs(other)):
                expected.setdefault(row, (f"é#{number}", len(run) < 3))
    assert ngram_index.NgramIndex(bytes(data)).find(np.array(texts, object), 3) == expected


def test_too_large_a_set_is_refused_before_its_end(monkeypatch):
    monkeypatch.setattr(ngram_index, "MAX_WORDS", 600)
    assert ngram_index.build_index(batches([prose(n) for n in range(10)]), 13)[1] == 10
    with pytest.raises(UsageError, match="at most 600 words"):
        ngram_index.build_index(rest := batches([prose(n) for n in range(30)]), 13)
    assert len(list(rest)) == 6
