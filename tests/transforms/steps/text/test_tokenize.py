import json

import numpy as np
import pytest

import transforms as T
from shardmill.errors import UsageError
from shardmill.rows import Rows
from tests.documents import write_tokenizer
from transforms.batch import make_batches

tokenizers = pytest.importorskip("tokenizers")

TEXTS = ["Hello, world!", " größer 漢字 🙂\n\ttabs  and\r\nlines ", "long " * 3000]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))


def ids(step, texts):
    rows = Rows.of("a", [0] * len(texts), text=np.array(texts, object))
    (batch,) = step.stream(make_batches("train", [rows]))
    return [row.tolist() for row in batch.columns["tokens"]]


def real(name):
    """The path of a tokenizer that `make tokenizers` has downloaded."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(name, "tokenizer.json"), str):
        pytest.skip(f"{name} is not downloaded; run `make tokenizers`")
    return path


@pytest.mark.parametrize(
    ("name", "added", "known", "spelt"),
    [
        ("openai-community/gpt2", [50256], [15496, 11, 995, 0, 50256], "<|endoftext|>"),
        ("FacebookAI/roberta-base", [], [0, 31414, 6, 232, 328, 2], "</s> <mask>"),
    ],
)
def test_the_ids_are_those_of_a_real_tokenizer(name, added, known, spelt):
    own = tokenizers.Tokenizer.from_file(real(name))
    own = own.compile() if hasattr(own, "compile") else own
    step = T.Tokenize(name)
    *found, special = ids(step, [*TEXTS, spelt])
    assert found == [own.encode(text).ids + added for text in TEXTS]
    assert found[0] == known
    assert own.decode(special, skip_special_tokens=True) == spelt


def test_a_unigram_model_does_not_find_special_tokens_in_text(tmp_path):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": n, "content": c, "special": True, **flags} for n, c in enumerate(["<u>", "<s>"])
    ]
    pieces = [["<u>", 0.0], ["<s>", 0.0], ["<", -2.0], ["s", -2.0], [">", -2.0]]
    model = {"type": "Unigram", "unk_id": 0, "vocab": pieces}
    (tmp_path / "t.json").write_text(
        json.dumps({"version": "1.0", "added_tokens": added, "model": model})
    )
    assert ids(T.Tokenize(tmp_path / "t.json", eos="<s>"), ["<s>?"]) == [[2, 3, 4, 0, 1]]


def test_special_tokens_are_chosen(tmp_path):
    folder = write_tokenizer(tmp_path / "t")
    assert ids(T.Tokenize(folder), ["w1 w0"]) == [[3, 2, 0]]
    assert ids(T.Tokenize(folder / "tokenizer.json", bos="w7", eos="none"), ["w1", " "]) == [[9, 3]]
    with pytest.raises(UsageError, match="no token '</s>'"):
        T.Tokenize(folder, eos="</s>")
    (folder / "config.json").unlink()
    with pytest.raises(UsageError, match="Pass --eos TOKEN"):
        T.Tokenize(folder)


def test_a_text_that_cannot_be_encoded_fails_alone(tmp_path):
    path = write_tokenizer(tmp_path / "t") / "tokenizer.json"
    path.write_text(path.read_text().replace('"unk_token": "<unk>"', '"unk_token": "absent"'))
    texts = [f"w{n} w1" if n not in (3, 64) else "other" for n in range(150)]
    expected = [[n + 2, 3, 0] for n in range(150) if n not in (3, 64)]
    assert ids(T.Tokenize(path), texts) == expected


def test_truncation_in_the_file_cuts_nothing(tmp_path):
    path = write_tokenizer(tmp_path / "t") / "tokenizer.json"
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    before = T.Tokenize(path).digest
    path.write_text(json.dumps(json.loads(path.read_text()) | {"truncation": cut}))
    assert ids(step := T.Tokenize(path), ["w1 w2 w3"]) == [[3, 4, 5, 0]]
    assert step.digest != before


@pytest.mark.parametrize("words", [65_534, 65_535])
def test_the_largest_id_fits(tmp_path, words):
    step = T.Tokenize(write_tokenizer(tmp_path / "t", words))
    assert ids(step, [f"w{words - 1}"]) == [[words + 1, 0]]
    assert step._dtype == ("uint16" if words == 65_534 else "int32")


def test_what_is_no_tokenizer_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    for given, message in [
        ("a.json", "no usable"),
        ("b.json", "no such file"),
        ("", "no tokenizer"),
    ]:
        with pytest.raises(UsageError, match=message):
            T.Tokenize(tmp_path / given)
