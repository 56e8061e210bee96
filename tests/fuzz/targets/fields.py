"""What comes with an image: sidecars, WebDataset's fields, and Hugging Face Parquet's columns."""

import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import transforms as T
from tests.fuzz.reading import REFUSALS, read
from tests.fuzz.samples import saved, tarred
from tests.fuzz.target import Mode

IMAGE, MASK = (saved(Image.new(mode, (2, 2), 1).save, "PNG") for mode in ("RGB", "L"))
FEATURES = {
    "image": {"_type": "Image"},
    "mask": {"_type": "Image"},
    "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
    "size": {"_type": "ClassLabel", "names": ["small"]},
}
DESCRIPTION = json.dumps({"info": {"features": FEATURES}}).encode()


def parquet(description=DESCRIPTION):
    row = {"image": {"bytes": IMAGE, "path": "a"}, "mask": {"bytes": MASK}, "label": 1, "size": 0}
    more = {"n": 3, "box": [0.5], "tags": ["é"], "day": date(2020, 1, 2)}
    table = pa.Table.from_pylist([row | more, row]).replace_schema_metadata(
        {"huggingface": description}
    )
    return saved(lambda file: pq.write_table(table, file, compression="none"))


def rows(data):
    read(T.ReadImageDataset, {"a.parquet": data})


def sidecar(column, extension, seed):
    def parse(data):
        files = {"a.png": IMAGE, f"a.{extension}": data}
        read(T.ReadImageDataset, files, sidecars={column: f".{extension}"})

    return Mode(parse, lambda: [seed], REFUSALS)


def webdataset(names):
    """The names of a tar's members, one on each line, decide which are fields of which."""
    members = {
        name: IMAGE if name.endswith("png") else b"1"
        for name in names.decode(errors="surrogateescape").split("\n")
    }
    read(T.ReadImageDataset, {"a.tar": tarred(members)})


MODES = [
    Mode(rows, lambda: [parquet()], REFUSALS),
    Mode(lambda description: rows(parquet(description)), lambda: [DESCRIPTION], REFUSALS),
    sidecar("caption", "txt", "A café\n".encode()),
    sidecar("more", "json", b'{"a": [1, "\\u00e9"]}'),
    sidecar("label", "cls", b"12\n"),
    sidecar("mask", "seg.png", MASK),
    Mode(webdataset, lambda: [b"d/1.png\nd/1.cls\nd/1.x.png\n2.png\n2.x.png\n2.json"], REFUSALS),
]
