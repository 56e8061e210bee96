"""Our own row groups for long examples, against the ones that Arrow writes for the same rows."""

import io
from itertools import cycle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import formats
from shardmill.formats import Damaged, parquet, parquet_long, thrift
from shardmill.rows import Rows
from shardmill.schema import ENCODED_AUDIO, Column
from tests.shardmill.formats.test_formats import NUMBERS, every_shape, exactly, random_rows, written
from tests.shardmill.shard_reading import scanned

COMPRESSIONS = ("none", "snappy", "gzip", "zstd")


def with_own_groups(format, schema, rows, which):
    """A shard with a row group for each row. `which`, repeated, says which groups are ours."""
    is_own = dict(zip(rows.offset.tolist(), cycle(which)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "_group_sizes", lambda: 1)
        patch.setattr(parquet, "_is_long", lambda row: is_own[int(row.offset[0])])
        patch.setattr(parquet_long, "_PAGE_VALUES", 50)
        patch.setattr(parquet_long, "_PIECE_BYTES", 150)
        return written(format, schema, [rows])[0]


def numbered_rows(schema, count, seed=0):
    rows = random_rows(schema, count, seed)
    return Rows(rows.columns, rows.source, np.arange(count))


@given(
    dtype=st.sampled_from(NUMBERS),
    tensors=st.sampled_from(["auto", "lists", "bytes"]),
    compression=st.sampled_from(COMPRESSIONS),
    which=st.lists(st.booleans(), min_size=1, max_size=4),
    seed=st.integers(0, 999),
)
def test_arrow_reads_the_same_rows(dtype, tensors, compression, which, seed):
    format = formats.choose("parquet", parquet_tensors=tensors, compression=compression)
    schema = every_shape(dtype) | {"text": Column("string"), "file": ENCODED_AUDIO}
    rows = numbered_rows(schema, 4, seed)
    data = with_own_groups(format, schema, rows, which)
    assert exactly(Rows.concat(scanned(format, io.BytesIO(data), schema))) == exactly(rows)
    ours, arrows = (
        pq.read_table(io.BytesIO(d)) for d in (data, written(format, schema, [rows])[0])
    )
    assert ours.schema.equals(arrows.schema, check_metadata=True)
    assert ours["file"].equals(arrows["file"])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_small_integers_keep_their_size_and_their_pages_have_checksums(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(4_200_042), dtype).reshape(-1, 7, 3)
    rows, format = Rows.of("a", [0], x=[values]), formats.choose("parquet")
    data, _ = written(format, rows.schema(), [rows])
    assert len(data) < 1.1 * values.nbytes
    assert exactly(*scanned(format, io.BytesIO(data), rows.schema())) == exactly(rows)
    with pytest.raises(Damaged, match="CRC"):
        damaged = data[:3_000_000] + bytes([data[3_000_000] ^ 1]) + data[3_000_001:]
        scanned(format, io.BytesIO(damaged), rows.schema())


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("library", ["duckdb", "polars"])
def test_other_readers_read_the_same_rows(tmp_path, library, compression):
    reader = pytest.importorskip(library)
    format = formats.choose("parquet", compression=compression)
    schema = every_shape("int32") | {"file": ENCODED_AUDIO, "image": Column("uint8", (40, 9, 3))}
    rows = numbered_rows(schema, 18)
    (tmp_path / "ours").write_bytes(with_own_groups(format, schema, rows, [1, 0, 0, 1]))
    (tmp_path / "arrows").write_bytes(written(format, schema, [rows])[0])
    ours, arrows = (reader.read_parquet(str(tmp_path / name)) for name in ("ours", "arrows"))
    assert ours.equals(arrows) if library == "polars" else ours.fetchall() == arrows.fetchall()


def test_a_footer_is_encoded_as_arrow_encodes_it():
    file = io.BytesIO()
    pq.write_table(pa.table({"a": range(-20, 20), "b": [[0.5]] * 40}), file, row_group_size=2)
    data = file.getvalue()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    fields, end = thrift.decode(thrift.STRUCT, footer)
    assert (fields[3], end) == ((thrift.I64, 40), len(footer))
    assert thrift.encode(thrift.STRUCT, fields) == footer
