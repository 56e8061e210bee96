"""Inputs that once stopped a build with an untyped error, hung it, or lost rows unnoticed."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import transforms as T
from shardmill.errors import BadInput
from tests.fuzz.reading import read
from tests.fuzz.samples import saved
from tests.fuzz.targets import audio, fields, video
from tests.fuzz.test_findings import Frugal
from transforms.decode.documents import arrow_records

READERS = [T.ReadDocuments, T.ReadImageDataset]


def parquet(rows=1, **more):
    table = pa.table({"text": ["a"] * rows, "image": [fields.IMAGE] * rows, **more})
    return saved(lambda file: pq.write_table(table, file))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("claimed", [b"\x01", b"\x02", b"\x80\x80\x80\x80\x80\x20"], ids=repr)
def test_a_row_group_that_claims_another_number_of_rows(reader, claimed):
    """In Thrift, 16 begins a number, 4a is 37, and the others are -1, 1 and 2**39."""
    data = parquet(37)
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = (b"\x16" + claimed).join(data[start:-8].rsplit(b"\x16\x4a", 1))
    with pytest.raises(BadInput, match="counts of rows disagree"):
        read(
            reader,
            {"a.parquet": data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"},
        )


ODD_VALUES = {
    "a time past the year 9999": pa.array([2**60], pa.timestamp("us")),
    "an unknown time zone": pa.array([1], pa.timestamp("us", "No/Where")),
    "a struct with one name twice": pa.StructArray.from_arrays([[1], [2]], ["a", "a"]),
}


@pytest.mark.parametrize("case", ODD_VALUES)
def test_a_value_that_python_cannot_hold(case):
    files = {"a.parquet": parquet(x=ODD_VALUES[case])}
    with pytest.raises(BadInput, match=r"a\.parquet#0.*bad value"):
        read(T.ReadDocuments, files, keep="x:string")
    with pytest.raises(BadInput, match="Parquet file is damaged"):
        read(T.ReadImageDataset, files)


def test_a_field_called_bytes_that_holds_a_number_is_no_file():
    [example] = read(T.ReadImageDataset, {"a.parquet": parquet(size=[{"bytes": 3}])})
    assert example["size"] == '{"bytes": 3}'


def test_two_columns_with_one_name():
    table = pa.table([["a"], ["b"]], ["text", "text"])
    files = {"a.csv": b"text,text\na,b\n", "a.parquet": saved(lambda f: pq.write_table(table, f))}
    for name, data in files.items():
        with pytest.raises(BadInput, match="the same name"):
            read(T.ReadDocuments, {name: data})


def test_a_header_in_another_encoding_is_shown_escaped():
    with pytest.raises(BadInput, match=r"its fields are caf\\+udce9"):
        read(T.ReadDocuments, {"a.csv": b"caf\xe9\na\n"})


def test_an_arrow_length_is_not_allocated_on_trust():
    with pytest.raises(BadInput, match="not Arrow"):
        list(arrow_records(Frugal(b"\xff\xff\xff\xff\0\0\0\x70" + bytes(64)), ["text"], 200))


@pytest.mark.parametrize(
    "names", [b"3", b"[1, [2]]", b'["a", "\\ud800"]', b"[" * 5000, b"\xff"], ids=len
)
def test_damaged_class_names(names):
    description = fields.DESCRIPTION.replace(b'["cat", "dog"]', names)
    with pytest.raises(BadInput, match="description of its columns is damaged"):
        fields.rows(fields.parquet(description))


def test_a_description_that_does_not_fit_its_column_is_ignored():
    features = b'{"box": {"_type": "ClassLabel", "names": ["a"]}, "mask": {"_type": []}}'
    data = fields.parquet(b'{"info": {"features": %b}}' % features)
    assert read(T.ReadImageDataset, {"a.parquet": data})[0]["box"].tolist() == [0.5]


@pytest.mark.parametrize("decode", [audio.samples, video.clip])
def test_an_mp4_whose_index_claims_too_many_entries(decode):
    data = video.video("mp4", "libx264", "aac")
    at = data.index(b"stts") + 8
    with pytest.raises(BadInput, match="header is damaged"):
        decode(data[:at] + b"\x7f\xff\xff\xff" + data[at + 4 :])


def test_a_video_whose_codec_tag_is_damaged():
    with pytest.raises(BadInput, match="no video codec"):
        video.clip(video.video("avi", "mpeg4", "mp2").replace(b"FMP4", b"????"))
