"""Evaluation sets in the shapes that benchmarks have."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import transforms as T
from beam_jobs.cli.main import main
from shardmill.errors import UsageError
from tests.documents import entries, jsonl, prose
from tests.support import write_files
from transforms.batch import Batch, Drop
from transforms.inputs.input import Input

TEXTS = [prose(seed, 20) for seed in range(12)]


def lines(*records):
    return jsonl([json.dumps(record).encode() for record in records])


def left_out(step, texts):
    """The reason for each text that the step leaves out, by its position."""
    sources = np.array([str(n) for n in range(len(texts))], object)
    offsets = np.zeros(len(texts), np.int64)
    batch = Batch({"text": np.array(texts, object)}, sources, offsets, "train", (), {})
    return {int(note.source): note.what for note in step.apply(batch) if isinstance(note, Drop)}


@pytest.fixture
def benchmarks(tmp_path):
    nested = {"question": {"stem": TEXTS[2], "choices": [{"text": TEXTS[3], "label": "A"}]}}
    files = {
        "maths.jsonl": lines({"question": TEXTS[0], "answer": TEXTS[1]}, {"question": "Why?"}),
        "nested.jsonl": lines(nested, {"question": None, "scores": {TEXTS[4]: 1}, "answer": 0}),
        "semicolons.csv": f"question;n\n{TEXTS[5]}, or not;1\n".encode(),
        "story.txt": TEXTS[6].encode(),
    }
    folder = write_files(tmp_path / "sets", files)
    record = {"question": "Which?", "choices": ["no", TEXTS[7]], "tokens": TEXTS[8].split()}
    pq.write_table(pa.Table.from_pylist([record]), folder / "choices.parquet")
    return folder


def test_every_field_counts_by_default(benchmarks):
    write_files(benchmarks, {"no_header.csv": f"{TEXTS[9]},A\n{TEXTS[10]},B\n".encode()})
    found = left_out(T.Decontaminate(benchmarks), [f"before {text} after" for text in TEXTS])
    assert list(found) == list(range(11))
    assert [found[n].split()[-1] for n in (1, 4, 6, 7, 10)] == [
        "maths.jsonl#0",
        "nested.jsonl#1",
        "story.txt",
        "choices.parquet#0",
        "no_header.csv#0",
    ]


def test_each_named_field_counts(benchmarks, tmp_path):
    write_files(tmp_path, {"a.jsonl": jsonl(TEXTS)})
    fields = ["--decontaminate-field", "question,choices", "--decontaminate-field", "answer"]
    paths = [tmp_path / "a.jsonl", "-o", tmp_path / "out", "--decontaminate", benchmarks]
    assert main(["build", "documents", *map(str, paths), *fields, "--workers", "1"]) == 0
    gone = {source for _, source in entries(tmp_path / "out")} - {"a.jsonl"}
    assert gone == {f"a.jsonl#{n}" for n in (0, 1, 2, 3, 5, 6, 7)}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("question,answer,choises", "no record has a field 'choises'"),
        ("question", "nested.jsonl#1: line 2: it has no 'question' .* are question, scores"),
    ],
)
def test_a_field_that_is_not_there_is_refused(benchmarks, fields, message):
    with pytest.raises(UsageError, match=message):
        T.Decontaminate(benchmarks, text_field=fields)


def test_a_copy_of_a_short_text_is_left_out(tmp_path):
    write_files(tmp_path, {"quiz.jsonl": jsonl([TEXTS[0], "Who wrote Emma?"])})
    texts = ["who wrote  Emma", "Who wrote Emma? Austen.", "Who wrote", TEXTS[0][:30]]
    found = left_out(T.Decontaminate(tmp_path / "quiz.jsonl"), texts)
    assert found == {0: "it shares all its words with quiz.jsonl#1"}


def test_short_records_and_unread_files_are_warned_of(benchmarks):
    write_files(benchmarks, dict.fromkeys(["wiki.tokens", "README.md", ".gitattributes"], b"a"))
    settled = T.Decontaminate(benchmarks).settle([Input("train", "a", "a", 0, "")])
    warnings = {what.split()[0]: count for what, count in settled.warnings["train"].items()}
    assert warnings == {"documents": 1, "files": 1}


def test_the_limit_on_a_document_can_be_raised(tmp_path):
    write_files(tmp_path, {"long.txt": TEXTS[0].encode().ljust(17 << 20, b".")})
    with pytest.raises(UsageError, match="raise --max-document-bytes"):
        T.Decontaminate(tmp_path)
    assert left_out(T.Decontaminate(tmp_path, max_document_bytes=18 << 20), TEXTS).keys() == {0}
