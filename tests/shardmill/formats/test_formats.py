"""The codecs, against TensorFlow and plain PyArrow."""

import gzip
import io
import os
import tracemalloc
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import formats
from shardmill.errors import UsageError
from shardmill.formats import Damaged, example, varints
from shardmill.formats.cells import Cells
from shardmill.rows import Rows
from shardmill.schema import DTYPES, Column
from tests.shardmill.shard_reading import block_at, scanned

NUMBERS = [dtype for dtype in DTYPES if dtype != "string"]
SHAPES = [(), (3,), (2, 70), (None,), (None, 3), (2, None), (None, None, 2)]
VARIANTS = [
    ("tfrecord", {}),
    ("tfrecord", {"compression": "gzip"}),
    ("parquet", {}),
    ("parquet", {"parquet_tensors": "lists", "compression": "zstd"}),
    ("parquet", {"parquet_tensors": "bytes", "compression": "none"}),
]
FORMATS = [formats.choose(name, **options) for name, options in VARIANTS]


def random_rows(schema, count, seed=0):
    """Random bits, so that extremes, NaNs and empty arrays all occur."""
    rng = np.random.default_rng(seed)

    def cell(column):
        if column.dtype == "string":
            return str(rng.choice(["", "a", "é世", "x" * 200]))
        shape = [int(rng.integers(4)) if n is None else n for n in column.shape]
        if column.dtype == "bool":
            return rng.integers(2, size=shape).astype(bool)
        size = int(np.prod(shape)) * np.dtype(column.dtype).itemsize
        return np.frombuffer(rng.bytes(size), column.dtype).reshape(shape)

    def values(column):
        cells = [cell(column) for _ in range(count)]
        if column.dtype == "string":
            return np.array(cells, object)
        return cells if column.ragged else np.stack(cells)

    offset = rng.integers(2**63, size=count) >> rng.integers(63, size=count)
    return Rows({name: values(c) for name, c in schema.items()}, values(Column("string")), offset)


def written(format, schema, pieces):
    file = io.BytesIO()
    index = format.write(file, schema, pieces)
    return file.getvalue(), index


def exactly(rows):
    def cell(value):
        if isinstance(value, str | int):
            return value
        return value.dtype.name, value.shape, value.tobytes()

    return [{k: cell(v) for k, v in rows.example(row).items()} for row in range(len(rows))]


def every_shape(dtype):
    return {f"c{n}": Column(dtype, shape) for n, shape in enumerate(SHAPES)}


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_tensorflow_reads_what_went_in(tf, tmp_path, dtype, compression):
    schema = every_shape(dtype)
    rows = random_rows(schema, 20)
    data, _ = written(formats.choose("tfrecord", compression=compression), schema, [rows])
    (tmp_path / "shard").write_bytes(data)

    native = dtype in ("float32", "int64")
    stored = (
        tf.io.RaggedFeature(tf.as_dtype(dtype)) if native else tf.io.FixedLenFeature([], tf.string)
    )
    features = dict.fromkeys(schema, stored) | {
        "c6_shape": tf.io.FixedLenFeature([3], tf.int64),
        "source": tf.io.FixedLenFeature([], tf.string),
        "offset": tf.io.FixedLenFeature([], tf.int64),
    }
    records = tf.data.TFRecordDataset(str(tmp_path / "shard"), "GZIP" * (compression == "gzip"))
    (parsed,) = [tf.io.parse_example(batch, features) for batch in records.batch(100)]

    assert [s.decode() for s in parsed["source"].numpy()] == list(rows.source)
    assert parsed["offset"].numpy().tolist() == rows.offset.tolist()
    assert parsed["c6_shape"].numpy().tolist() == [list(v.shape) for v in rows.columns["c6"]]
    for name in schema:
        got = [v.tobytes() if native else v for v in parsed[name].numpy()]
        assert got == [v.tobytes() for v in rows.columns[name]]


def test_records_are_the_bytes_that_tensorflow_writes(tf, tmp_path):
    schema = {"f": Column("float32", (None,)), "i": Column("int64", (None,)), "t": Column("string")}
    rows = random_rows(schema, 50)
    data, _ = written(FORMATS[0], schema, [rows])
    (tmp_path / "ours").write_bytes(data)
    records = list(tf.data.TFRecordDataset(str(tmp_path / "ours")).as_numpy_iterator())
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record, text in zip(records, rows.columns["t"], strict=True):
            example = tf.train.Example.FromString(record)
            assert example.ByteSize() == len(record)
            assert example.features.feature["t"].bytes_list.value == [text.encode()]
            writer.write(record)
    assert (tmp_path / "theirs").read_bytes() == data


@pytest.mark.parametrize("tensors", [None, "lists", "bytes"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_pyarrow_reads_what_went_in(dtype, tensors):
    schema = every_shape(dtype) | {"text": Column("string")}
    rows = random_rows(schema, 20)
    data, _ = written(formats.choose("parquet", parquet_tensors=tensors), schema, [rows])
    table = pq.read_table(pa.BufferReader(data))

    assert table["source"].to_pylist() == list(rows.source)
    assert table["offset"].to_pylist() == rows.offset.tolist()
    assert table["text"].to_pylist() == list(rows.columns["text"])
    for name, column in every_shape(dtype).items():
        byte_string = (dtype, len(column.shape), tensors) == ("uint8", 1, None)
        if byte_string or (tensors == "bytes" and column.shape):
            assert table[name].to_pylist() == [v.tobytes() for v in rows.columns[name]]
            continue
        np.testing.assert_equal(table[name].to_pylist(), [v.tolist() for v in rows.columns[name]])
        kind = table[name].type
        for length in column.shape:
            assert getattr(kind, "list_size", None) == length
            kind = kind.value_type
        assert kind == pa.from_numpy_dtype(np.dtype(dtype))


columns = st.just(Column("string")) | st.builds(
    Column, st.sampled_from(NUMBERS), st.sampled_from(SHAPES)
)


@pytest.mark.parametrize("format", FORMATS, ids=str)
@given(
    schema=st.dictionaries(st.sampled_from(["a", "é", "z" * 130]), columns, min_size=1),
    count=st.integers(1, 9),
    seed=st.integers(0, 999),
)
def test_round_trip(format, schema, count, seed):
    rows = random_rows(schema, count, seed)
    data, index = written(format, schema, [rows])
    assert exactly(Rows.concat(scanned(format, io.BytesIO(data), schema))) == exactly(rows)
    first, block = block_at(format, io.BytesIO(data), schema, index, seed % count)
    assert exactly(block)[seed % count - first] == exactly(rows)[seed % count]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_large_shards_ignore_how_the_rows_were_cut_and_can_be_entered_anywhere(format):
    schema = {"x": Column("float64", (4096,))}
    rows = Rows.of("s", np.arange(300), x=np.arange(300.0 * 4096).reshape(300, -1) % 251)
    data, index = written(format, schema, [rows])
    pieces = [rows.take(slice(*ends)) for ends in pairwise([0, 1, 130, 131, 299, 300])]
    assert written(format, schema, pieces) == (data, index)
    for row in (0, 7, 8, 127, 128, 256, 299):
        for known in (index, None):
            first, block = block_at(format, io.BytesIO(data), schema, known, row)
            assert len(block) < len(rows)
            assert (block.columns["x"][row - first] == rows.columns["x"][row]).all()


def long_rows(dtype="float32", size=20 << 20):
    """A long example between short ones."""
    values = np.resize(np.arange(-500, 501), size // np.dtype(dtype).itemsize).astype(dtype)
    return Rows.of("long.wav", range(4), x=[values[:5], values[:0], values, values[:9]])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_long_example_has_the_bytes_of_the_batch_encoder(dtype):
    rows = long_rows(dtype)
    data, _ = written(FORMATS[0], rows.schema(), [rows])
    assert data == example.encode(rows, rows.schema()).data.tobytes()


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_long_example_is_not_copied_and_ignores_the_batching(format):
    rows = long_rows()
    schema = rows.schema()
    data, index = written(format, schema, [rows])
    assert exactly(Rows.concat(scanned(format, io.BytesIO(data), schema))) == exactly(rows)
    singles = [rows.take(slice(*ends)) for ends in pairwise([0, 0, 1, 2, 3, 3, 4])]
    assert written(format, schema, singles) == (data, index)
    with open(os.devnull, "wb") as file:
        tracemalloc.start()  # sees NumPy's memory, but not Arrow's
        format.write(file, schema, [rows])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 0.25 * rows.total_bytes()


@pytest.mark.parametrize("format", [*FORMATS, formats.choose("pkl")], ids=str)
@given(cuts=st.lists(st.integers(0, 12), max_size=6))
def test_small_shards_ignore_the_batching(format, cuts):
    schema = {"a": Column("int16", (2, 70)), "b": Column("int64")}
    rows = random_rows(schema, 12)
    batches = [rows.take(slice(*ends)) for ends in pairwise([0, *sorted(cuts), 12])]
    assert written(format, schema, batches) == written(format, schema, [rows])


@pytest.mark.parametrize("name", ["tfrecord", "arrayrecord", "parquet"])
def test_shapes_past_2_gb_are_refused_from_the_schema(name):
    formats.choose(name).check({"x": Column("float32", (500, 1_000_000))})
    with pytest.raises(UsageError, match="2 GB at most"):
        formats.choose(name).check({"x": Column("float32", (600, 1_000_000))})


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_variable_length_past_2_gb_is_refused_with_its_source(format):
    rows = Rows.of("day.wav", [0], x=[np.zeros(2**29, np.float32)])  # untouched pages cost nothing
    with pytest.raises(UsageError, match=r"day\.wav has 2,147,.* 2 GB at most"):
        written(format, rows.schema(), [rows])


def test_gzip_holds_the_plain_shard_and_no_time():
    schema = every_shape("uint8")
    plain, packed = (written(f, schema, [random_rows(schema, 9)])[0] for f in FORMATS[:2])
    assert gzip.decompress(packed) == plain
    assert packed[4:8] == bytes(4)


@given(st.data())
def test_any_flipped_bit_in_a_tfrecord_is_found(data):
    schema = every_shape("int64")
    shard = bytearray(written(FORMATS[0], schema, [random_rows(schema, 3)])[0])
    shard[data.draw(st.integers(0, len(shard) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(Damaged, match=r"record \d"):
        scanned(FORMATS[0], io.BytesIO(shard), schema)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_cut_shard_or_another_schema_is_damage(format):
    schema = every_shape("int16")
    data, _ = written(format, schema, [random_rows(schema, 5)])
    with pytest.raises(Damaged):
        scanned(format, io.BytesIO(data[:-9]), schema)
    with pytest.raises(Damaged):
        scanned(format, io.BytesIO(data), {"other": Column("int16")})


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4), min_size=1, max_size=5))
def test_varints_by_the_array_equal_one_at_a_time(rows):
    cells = Cells.of([np.array(row, "<i8").tobytes() for row in rows])
    packed = varints.pack(cells)
    expected = [b"".join(varints.encode(value % 2**64) for value in row) for row in rows]
    assert packed.to_arrow().to_pylist() == expected
    assert varints.unpack(packed).to_arrow() == cells.to_arrow()


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("csv", {}, "--format csv"),
        ("tfrecord", {"compression": "zstd"}, "none, gzip"),
        ("tfrecord", {"parquet_tensors": "lists"}, "--parquet-tensors"),
    ],
)
def test_options_that_do_not_fit(name, options, named):
    with pytest.raises(UsageError, match=named):
        formats.choose(name, **options)
