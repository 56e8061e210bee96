"""Made-up documents and a small tokenizer, for the tests of text."""

import json
import random

import pytest

import shardmill


def prose(seed, words=60):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(500)}" for _ in range(words))


def jsonl(texts):
    """None stands for a blank line, and bytes for themselves."""
    texts = list(texts)
    lines = [t if isinstance(t, bytes) else json.dumps({"text": t}).encode() for t in texts]
    return b"".join(
        b"\n" if t is None else line + b"\n" for t, line in zip(texts, lines, strict=True)
    )


def write_tokenizer(folder, words=500):
    """The word wN has the id N + 2, and the end token is 0."""
    pytest.importorskip("tokenizers")
    vocabulary = {"<end>": 0, "<unk>": 1, **{f"w{n}": n + 2 for n in range(words)}}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"}
    definition = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "config.json").write_text('{"eos_token_id": 0}')
    return folder


def ids_of(text):
    return (*(int(word[1:]) + 2 for word in text.split()), 0)


def unpacked(rows):
    """Each document's ids. A row's first piece may go on from the row before."""
    found = []
    for row in rows:
        tokens, start = row["tokens"].tolist(), 0
        for length in row["document_lengths"].tolist():
            piece = tuple(tokens[start : start + length])
            if not start and row["offset"]:
                assert len(found[-1]) == row["offset"]
                piece = found.pop() + piece
            found.append(piece)
            start += length
    return found


def entries(out):
    return {(e.split, e.source): (e.outcome, e.reason) for e in shardmill.inputs(out)}
