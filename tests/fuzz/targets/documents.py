"""Documents in JSON Lines, CSV, text, Parquet and Arrow files."""

import gzip
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

import transforms as T
from tests.fuzz.reading import REFUSALS, read
from tests.fuzz.samples import saved
from tests.fuzz.target import Mode

JSON_LINES = (
    b'\xef\xbb\xbf{"text": "a\\u00e9\\ud83d\\ude00", "n": 1, "meta": {"x": [1e3, null]}}\r\n\n'
    b'{"text": "", "n": 2.5, "meta": {"x": NaN}}\n{"text": "b", "meta": {"x": "y"}}'
)
CSV = 'text,n,meta.x\r\n"a ""b""\nc",1,true\n\né,-2.5,\n'


def table():
    more = {
        "day": date(2020, 1, 2),
        "time": datetime(2020, 1, 2, tzinfo=UTC),
        "span": timedelta(1),
        "price": Decimal("1.5"),
        "raw": b"\xff",
    }
    rows = [{"text": text, "n": 1, "meta": {"x": [0.5], **more}} for text in ("a", "é", "a")]
    return pa.Table.from_pylist(rows)


def parquet_files():
    def write(file, **options):
        pq.write_table(table(), file, row_group_size=2, **options)

    return [saved(write), saved(write, compression="none", store_schema=False)]


def arrow_files():
    def write(file, writer):
        with writer(file, table().schema) as opened:
            opened.write(table())

    return [saved(write, writer) for writer in (pa.ipc.new_file, pa.ipc.new_stream)]


def _mode(name, seeds, **options):
    return Mode(lambda data: read(T.ReadDocuments, {name: data}, **options), seeds, REFUSALS)


MODES = [
    _mode("a.jsonl", lambda: [JSON_LINES, gzip.compress(JSON_LINES)], keep="n,meta.x"),
    _mode("a.csv", lambda: [CSV.encode(), CSV.encode("utf-16")], keep="n:float64,meta.x"),
    _mode("a.tsv", lambda: ["text\tn\nあ\t1\n".encode("shift_jis")], encoding="shift_jis"),
    _mode("a.txt", lambda: [CSV.encode(), CSV.encode("utf-16")]),
    _mode("a.parquet", parquet_files, keep="n,meta"),
    _mode("a.arrow", arrow_files, keep="n,meta"),
]
