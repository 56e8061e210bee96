import csv
import gzip
import io
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transforms as T
from shardmill.errors import UsageError
from tests.documents import jsonl, prose
from tests.support import build, write_files
from transforms.batch import Failure
from transforms.decode.documents import Position, split_lines
from transforms.inputs.input import Part, Task

TEXTS = ["one", 'two, "quoted"\nlines', "  drei: größer 漢字\u2028 "]


def read(folder, files, **options):
    """The examples by source, and the failures."""
    write_files(folder, files)
    reader = T.ReadDocuments(folder, **options)
    reader = reader.settle(listing := reader.listing())
    return given_by(reader, [Part(item, 0, item.size) for item in listing.inputs])


def given_by(reader, parts):
    batches = list(reader.batches(Task("", tuple(parts))))
    rows = [batch.example(n) for batch in batches for n in range(len(batch))]
    failures = dict(note for b in batches for note in b.notes if isinstance(note, Failure))
    return {row["source"]: row for row in rows}, failures


def table_bytes(table, write, **options):
    write(table, file := io.BytesIO(), **options)
    return file.getvalue()


def arrow(table, file, new):
    with new(file, table.schema) as writer:
        writer.write_table(table)


def as_csv(delimiter):
    rows = [["id", "text"], *enumerate(TEXTS)]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    return file.getvalue()


TABLE = pa.table({"id": [0, 1, 2], "text": TEXTS})
SAVED = {
    "a.jsonl": jsonl(TEXTS),
    "windows.jsonl": b"\xef\xbb\xbf" + jsonl([None, *TEXTS, None]).replace(b"\n", b"\r\n"),
    "joined.jsonl": b"\n \n".join(b"\xef\xbb\xbf" + jsonl([t]).strip() for t in TEXTS),
    "c4.json.gz": gzip.compress(jsonl(TEXTS)),
    "part-0.gz": gzip.compress(jsonl(TEXTS)),
    "a.parquet": table_bytes(TABLE, pq.write_table, row_group_size=2),
    "stream.arrow": table_bytes(TABLE, arrow, new=pa.ipc.new_stream),
    "file.arrow": table_bytes(TABLE, arrow, new=pa.ipc.new_file),
    "excel.csv": as_csv(",").encode("utf-8-sig"),
    "german.csv": ("sep=;\n;\n" + as_csv(";")).encode(),
    "tabs.csv": as_csv("\t").encode(),
    "typed.csv": "".join(
        f'{n}, "{t}"\n'
        for n, t in [("id", "text"), *enumerate(t.replace('"', '""') for t in TEXTS)]
    ).encode(),
    "excel.tsv": as_csv("\t").encode("utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_documents(tmp_path, name):
    rows, failures = read(tmp_path, {name: SAVED[name], "README.md": b"about", "state.json": b"{}"})
    assert {s: row["text"] for s, row in rows.items()} == {
        f"{name}#{n}": text for n, text in enumerate(TEXTS)
    }
    assert not failures


def test_a_text_file_is_one_document_in_its_encoding(tmp_path):
    files = {"a.txt": b"caf\xe9\r\n{}", "b.md.gz": gzip.compress("é".encode("utf-16"))}
    rows, failures = read(tmp_path, files)
    assert [*rows] == ["b.md.gz"]
    assert failures["a.txt"].startswith("line 1: this is not UTF-8")
    rows, _ = read(tmp_path, files, encoding="windows-1252")
    assert [row["text"] for row in rows.values()] == ["café\n{}", "é"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "cut', "it is not JSON"),
        (b'"text"', "not a JSON object"),
        (b'{"body": "x"}', "no field 'text' (--text-field); its fields are body"),
        (b'{"text": null}', "is null, not text"),
        (b'{"text": ["x"]}', "is a list, not text"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"text": "\\ud83d"}', "half of a \\u escape pair"),
        (b'{"text": "%s"}' % (b"x" * 5000), "more than 4,000 bytes"),
        (b'{"a":' + b"[" * 3900, "JSON"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_bad_line_is_bad_alone(tmp_path, line, reason):
    content = jsonl(["a", None, line, b'{"text": "b", "score": NaN}'])
    rows, failures = read(tmp_path, {"x.jsonl": content}, max_document_bytes=4000)
    assert [*rows] == ["x.jsonl#0", "x.jsonl#2"]
    assert [*failures] == ["x.jsonl#1"]
    assert failures["x.jsonl#1"].startswith("line 3: ")
    assert reason in failures["x.jsonl#1"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.json", json.dumps([{"text": "a"}], indent=1).encode(), "jq -c"),
        ("a.json", json.dumps(["a", "b"], indent=1).encode(), "jq -c"),
        ("a.json", json.dumps({"text": "a"}, indent=0).encode(), "jq -c"),
        ("a.jsonl", jsonl(["a"]).decode().encode("utf-16"), "UTF-16"),
        ("a.jsonl.gz", gzip.compress(jsonl(TEXTS))[:-9], "cut short"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.parquet", SAVED["a.parquet"][:-20], "not Parquet"),
        ("a.arrow", SAVED["stream.arrow"][:-30], "damaged"),
        ("a.csv", b"id;body\n1;a\n", "its fields are id;body"),
        ("a.csv", b'text\n"open\nswallowed\n', "line 2 has a stray quotation mark"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_a_file_is_bad_as_a_whole(tmp_path, name, content, reason):
    assert reason in read(tmp_path, {name: content})[1][name]


def test_a_bad_row_of_a_table_is_bad_alone(tmp_path):
    rows, failures = read(tmp_path, {"a.csv": b'id,text\n1,"a\nb"\n2,x,y\n3,"q"q\n4,\xe9\n5,ok\n'})
    assert [*rows] == ["a.csv#0", "a.csv#4"]
    assert [reason[:6] for reason in failures.values()] == ["line 4", "line 5", "line 6"]


def test_cells_spell_floats_in_more_ways_than_json(tmp_path):
    rows, failures = read(
        tmp_path, {"a.csv": b"\ntext,x\na,NaN\nb,-Inf\nc,.5\nd,n/a\n"}, keep="x:float64"
    )
    assert [str(row["x"]) for row in rows.values()] == ["nan", "-inf", "0.5"]
    assert failures["a.csv#3"].startswith("line 6: its field 'x' is 'n/a'")


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b'[{"text": "a"}]', "a.json is bad: .*jq"), (b"\n{", "line 2 of a.json"), (b"", "have none")],
)
def test_keep_says_why_it_finds_no_records(tmp_path, content, reason):
    with pytest.raises(UsageError, match=reason):
        read(tmp_path, {"a.json": content}, keep="id")


def test_a_dataset_in_parquet_is_an_input_with_its_splits(tmp_path):
    write_files(tmp_path, {"a.jsonl": jsonl(TEXTS[:2]), "b.jsonl": jsonl(TEXTS[2:])})
    inputs = {"train": tmp_path / "a.jsonl", "holdout": tmp_path / "b.jsonl"}
    for format in ("parquet", "tfrecord"):
        build(T.ReadDocuments(inputs), [], tmp_path / format, workers=1, format=format)
    (tmp_path / "link").symlink_to(tmp_path / "parquet")
    assert T.ReadDocuments({"test": tmp_path / "link"}).listing().splits() == ["test"]
    reader = T.ReadDocuments(tmp_path / "parquet")
    found = {
        item.split: [
            row["text"] for row in given_by(reader, [Part(item, 0, item.size)])[0].values()
        ]
        for item in reader.listing().inputs
    }
    assert found == {"train": TEXTS[:2], "holdout": TEXTS[2:]}
    with pytest.raises(UsageError, match=r"build copy .* --format parquet"):
        T.ReadDocuments(tmp_path / "tfrecord").listing()
    with pytest.raises(UsageError, match="Leave it out with --exclude"):
        T.ReadDocuments(tmp_path / "parquet" / "**").listing()
    around = T.ReadDocuments(tmp_path).listing()
    assert [item.name for item in around.inputs] == ["a.jsonl", "b.jsonl"]
    assert list(read(tmp_path / "own", {"manifest.json": jsonl(["a"])})[0]) == ["manifest.json#0"]


def test_kept_fields_keep_their_values(tmp_path):
    records = [
        {"doc": {"body": "a"}, "n": 2**60, "x": 1, "source": "007", "tags": ["é"], "ok": True},
        {"doc": {"body": "b"}, "n": 1, "x": 0.5, "ok": False},
        {"doc": {"body": "c"}, "n": 2, "ok": False},
    ]
    files = {"a.jsonl": jsonl([json.dumps(record).encode() for record in records])}
    keep = ["n,x", "origin=source", "tags", "ok"]
    (a, b, c) = read(tmp_path, files, text_field="doc.body", keep=keep)[0].values()
    assert (a["text"], a["n"], a["origin"], a["tags"], a["ok"]) == (
        "a",
        2**60,
        "007",
        '["é"]',
        True,
    )
    assert (b["x"], b["origin"], math.isnan(c["x"])) == (0.5, "", True)
    _, failures = read(tmp_path, files, text_field="doc.body", keep="x:int64")
    assert "is 0.5, and the column is int64; pass --keep x:float64" in failures["a.jsonl#1"]
    for keep, message in [
        ("source", "another name"),
        ("x:float", "none of the first 3 .* 'x:float'; the first has doc, n, x.*int64, float64"),
    ]:
        with pytest.raises(UsageError, match=message):
            read(tmp_path, files, keep=keep)


@given(st.lists(st.sampled_from([b"", b"\n", b"ab", b"\r\n\n", b"x" * 30])))
def test_lines_do_not_depend_on_blocks(blocks):
    expected = io.BytesIO(b"".join(blocks)).readlines()
    found = [line for lines in split_lines(blocks, 20) for line in lines]
    assert [line[:21] for line in found] == [line[:21] for line in expected]


@pytest.mark.parametrize("step", [1, 7, 64, 301])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_names_and_lines_do_not_depend_on_the_cuts(tmp_path, name, step):
    texts = [prose(n, 1 + n % 5 * 9) for n in range(8)]
    content = jsonl([None, *texts[:3], b"{bad", None, None, *texts[3:], b"{bad"])[:-1]
    if name == "a.parquet":
        table = pa.table({"text": [*texts, None]})
        content, step = table_bytes(table, pq.write_table, row_group_size=2), step + 50
    whole = read(tmp_path, {name: content})
    reader, rows, failures, start = T.ReadDocuments(tmp_path), {}, {}, Position()
    (item,) = reader.listing().inputs
    for at in range(0, item.size, step):
        part = Part(item, at, min(at + step, item.size))
        more = given_by(reader.starting_at(start), [part])
        assert not rows.keys() & more[0].keys()
        rows, failures = rows | more[0], failures | more[1]
        start = Position(*map(sum, zip(start, reader.count(part), strict=True)))
    assert (rows, failures) == whole
    assert len(rows) == 8 and failures


def test_a_damaged_row_group_spares_the_others(tmp_path):
    table = pa.table({"text": [prose(n) for n in range(6)]})
    content = bytearray(
        table_bytes(table, pq.write_table, row_group_size=2, write_page_checksum=True)
    )
    content[
        pq.read_metadata(io.BytesIO(content)).row_group(1).column(0).dictionary_page_offset + 99
    ] ^= 1
    rows, failures = read(tmp_path, {"a.parquet": bytes(content)})
    assert len(rows) == 4
    assert failures == dict.fromkeys(["a.parquet#2", "a.parquet#3"], "row group 1 is damaged")


def packed_arrow(table, file):
    with pa.ipc.new_file(
        file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_table(table)


def packed_parquet(table, file):
    pq.write_table(table, file, compression="zstd", use_dictionary=False)


@pytest.mark.parametrize("text", [["x" * 100_000] * 5, [""] * 10_000], ids=["bytes", "rows"])
@pytest.mark.parametrize(
    ("name", "write"), [("a.parquet", packed_parquet), ("a.arrow", packed_arrow)]
)
def test_a_table_that_unpacks_too_far_is_one_bad_input(tmp_path, monkeypatch, name, write, text):
    monkeypatch.setattr("transforms.inputs.unpacking.EXPANSION_ALLOWANCE", 1000)
    files = {name: table_bytes(pa.table({"text": text}), write)}
    rows, failures = read(tmp_path, files)
    assert not rows
    assert failures == {name: "unpacks to more than 200 times its size; raise --max-expansion"}
    assert name not in read(tmp_path, files, max_expansion=10_000)[1]
