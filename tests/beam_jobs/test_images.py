"""The job `images`: sizes, masks, encoded images, Hugging Face Parquet and WebDataset."""

import io
import json
import shutil

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shardmill
import transforms as T
from beam_jobs.cli.job import job_class
from beam_jobs.cli.main import main
from beam_jobs.runners import local_pipeline
from shardmill import Rows, UsageError
from shardmill.media.images import decode_image
from tests.support import read_all, write_files
from transforms.steps.images import resize


def pixels(*shape, seed=0, high=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(high, size=shape).astype(dtype)


def saved(array, kind="PNG", palette=False, **options):
    image, file = Image.fromarray(array), io.BytesIO()
    if palette:
        image.putpalette(pixels(768).tobytes())
    image.save(file, kind, **options)
    return file.getvalue()


def run(inputs, job="images", **settings):
    build = job_class(job)(inputs=[str(inputs)], out="out", **settings)
    return read_all(build.read(), *build.steps(), *build.label_steps())[:2]


def as_torchvision(array, short_side, crop, resample=Image.Resampling.BILINEAR):
    """What its Resize and CenterCrop ask of Pillow."""
    image = Image.fromarray(array)
    short, long = sorted(image.size)
    size = short_side, int(short_side * long / short)
    image = image.resize(size if image.width <= image.height else size[::-1], resample)
    left, top = (round((length - crop) / 2.0) for length in image.size)
    return np.asarray(image.crop((left, top, left + crop, top + crop)))


@pytest.fixture(
    scope="module", params=sorted({False, resize.HAS_SIMD_RESIZER}), ids="simd={}".format
)
def resizer(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resize, "HAS_SIMD_RESIZER", request.param)
        yield


def test_real_images_equal_pillow_with_the_arithmetic_of_torchvision(resizer, corpora):
    rows, bad = run(corpora / "image", short_side=256, crop=(224, 224))
    assert (len(rows), bad) == (len(list((corpora / "image").iterdir())), {})
    for row in rows:
        with open(corpora / "image" / row["source"], "rb") as file:
            whole = decode_image(file, color="rgb", max_pixels=10**8).pixels
        difference = abs(row["image"].astype(int) - as_torchvision(whole, 256, 224))
        assert difference.max() <= 2
        assert difference.mean() < 0.5


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 40), st.integers(0, 20))
def test_any_size_with_its_mask(resizer, height, width, crop, margin):
    image = pixels(height, width, 3)
    places = np.stack(np.mgrid[:height, :width], axis=-1)
    batch = T.Batch({"image": [image], "mask": [places]}, *Rows.of("a", [0]).as_dict().values(), "")
    (rows,) = T.ResizeImages(short_side=crop + margin, crop=crop).apply(batch)
    expected = as_torchvision(image, crop + margin, crop)
    assert abs(rows.columns["image"][0].astype(int) - expected).max() <= 2
    # A centre that falls on the edge between two pixels may take either.
    for axis in range(2):
        plain = as_torchvision(places[..., axis].astype(np.uint8), crop + margin, crop, 0)
        assert abs(rows.columns["mask"][0][..., axis] - plain).max() <= 1


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (20, 30, 3)),
        ({"size": (7, 5)}, (7, 5, 3)),
        ({"short_side": 10, "color": "gray"}, (10, 15)),
        ({"crop": (4, 6)}, (4, 6, 3)),
    ],
)
def test_shapes(tmp_path, settings, shape):
    write_files(tmp_path, {"a.png": saved(pixels(20, 30, 3))})
    assert run(tmp_path, **settings)[0][0]["image"].shape == shape


def test_an_image_that_cannot_have_the_size_is_bad(tmp_path):
    write_files(tmp_path, {"a.png": saved(pixels(1, 3000))})
    assert "smaller than --crop" in run(tmp_path, crop=(2, 2))[1]["a.png"]
    assert "would grow past" in run(tmp_path, short_side=256)[1]["a.png"]
    assert "a JPEG's side" in run(tmp_path, short_side=30, store="encoded")[1]["a.png"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": (8, 8), "short_side": 8}, "not both"),
        ({"short_side": 8, "crop": (8, 9)}, "must fit"),
        ({"quality": 50, "store": "encoded"}, "--quality needs"),
        ({"quality": 101, "store": "encoded", "short_side": 8}, "from 1 to 100"),
        ({"color": "gray", "store": "encoded"}, "--color needs a size"),
        ({"label_from": "species"}, "no INPUT is a Parquet file"),
    ],
)
def test_refusals(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        run(write_files(tmp_path, {"a.png": saved(pixels(9, 9))}), **settings)


MASKS = {
    "palette": (pixels(6, 8), {"palette": True, "transparency": 0}),
    "two bits": (pixels(6, 8, high=4), {"palette": True, "bits": 2}),
    "binary": (pixels(6, 8, high=2, dtype=bool), {}),
    "deep": (pixels(6, 8, high=5000, dtype=np.uint16), {}),
    "colour": (pixels(6, 8, 3), {}),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_keeps_its_ids(tmp_path, kind):
    ids, options = MASKS[kind]
    write_files(tmp_path, {"a.png": saved(pixels(6, 8, 3)), "masks/a.png": saved(ids, **options)})
    sidecar = ["mask=masks/{stem}.png"]
    (row,), _ = run(tmp_path, sidecar=sidecar, size=(18, 16))
    np.testing.assert_array_equal(row["mask"], ids.repeat(3, 0).repeat(2, 1))
    (row,), _ = run(tmp_path, sidecar=sidecar, store="encoded")
    np.testing.assert_array_equal(Image.open(io.BytesIO(row["mask"])), ids)
    rows, _ = run(tmp_path, "image-patches", sidecar=sidecar, patch_size=(3, 4))
    np.testing.assert_array_equal(rows[2]["mask"], ids[3:, :4])


@pytest.mark.parametrize("store", ["pixels", "encoded"])
def test_a_mask_that_does_not_fit_is_bad(tmp_path, store):
    turned = Image.Exif()
    turned[0x0112] = 6
    masks = {
        "a": saved(pixels(6, 8)),
        "gray-as-rgb": saved(pixels(6, 8, 1).repeat(3, 2)),
        "size": saved(pixels(8, 6)),
        "colour": saved(pixels(6, 8, 3)),
        "cut": saved(pixels(6, 8))[:50],
    }
    image = saved(pixels(8, 6, 3), "JPEG", exif=turned)
    write_files(
        tmp_path, {f"{n}.jpg": image for n in masks} | {f"{n}.png": masks[n] for n in masks}
    )
    rows, bad = run(tmp_path, sidecar=["mask=.png"], store=store)
    assert [row["source"] for row in rows] == ["a.jpg", "gray-as-rgb.jpg"]
    assert bad["size.jpg"] == "its mask size.png is 8x6, and the image 6x8"
    assert "the first input's is uint8 (None, None)" in bad["colour.jpg"]
    assert bad["cut.jpg"].startswith("its mask cut.png is bad: the image is")


def test_encoded_is_the_file_after_a_full_decode(tmp_path):
    jpeg = saved(pixels(40, 40, 3), "JPEG")
    rows, bad = run(write_files(tmp_path, {"a.jpg": jpeg, "b.jpg": jpeg[:-300]}), store="encoded")
    assert ([row["image"].tobytes() for row in rows], list(bad)) == ([jpeg], ["b.jpg"])


def write_parquet(path, features, **columns):
    table = pa.table(columns)
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table.replace_schema_metadata(described), path)


def cells(*files):
    return [{"bytes": data, "path": "x.png"} for data in files]


def test_hugging_face_parquet(tmp_path):
    image, ids = saved(pixels(4, 6, 3)), pixels(4, 6, high=5)
    features = {
        **{name: {"_type": "Image"} for name in ("image", "annotation", "edited")},
        "label": {"_type": "ClassLabel", "names": ["zebra", "unused", "ant"]},
        "coarse": {"_type": "ClassLabel", "names": ["b", "a"]},
    }
    for name in ("train-00000-of-00001", "test-00000-of-00001"):
        write_parquet(
            tmp_path / "in" / f"{name}.parquet",
            features,
            image=cells(image, b"junk", None, image, image),
            annotation=cells(*[saved(ids, palette=True)] * 5),
            edited=cells(*[image] * 5),
            label=[2, 0, 0, 0, -1],
            coarse=[1, 1, 1, 0, 0],
            source=["web", "", "", None, "é"],
            year=[1999, 1, 1, None, 3],
            box=[[0.5, 2], [], [], None, [1]],
            objects=[{"tags": ["x"]}] * 5,
        )
    arguments = [tmp_path / "in", "-o", tmp_path / "out", "--size=8x6", "--max-bad=4"]
    assert main(["build", "images", *map(str, arguments), "--workers=1"]) == 0
    dataset = shardmill.load(tmp_path / "out", "test")
    first, second, third = dataset
    assert list(dataset.labels) == ["zebra", "unused", "ant"]
    assert [e["label"] for e in dataset] == [2, 0, -1]
    assert (first["coarse"], first["coarse_name"], first["year"]) == (1, "a", 1999)
    assert (first["metadata_source"], second["metadata_source"]) == ("web", "")
    assert (first["box"].tolist(), second["box"].tolist()) == ([0.5, 2], [])
    assert np.isnan(second["year"])
    assert json.loads(third["objects"]) == {"tags": ["x"]}
    assert third["source"] == "test-00000-of-00001.parquet#4"
    np.testing.assert_array_equal(first["annotation"], ids.repeat(2, 0))
    assert (first["edited"].tobytes(), dataset.schema["edited"].encoded) == (image, "image")
    assert "only the path x.png" in list(dataset.inputs(outcome="bad"))[1].reason


@pytest.mark.parametrize("option", ["--stratify", "--group-by=patient"])
def test_parquet_rows_are_split_by_their_columns(tmp_path, option):
    images = cells(*(saved(pixels(2, 2, seed=n)) for n in range(16)))
    columns = {"label": [0] * 12 + [1] * 4, "patient": list("abcdefgh") * 2}
    write_parquet(tmp_path / "in/a.parquet", {}, image=images, **columns)
    arguments = [tmp_path / "in", "-o", tmp_path / "out", "--split=train=0.75,test=0.25", option]
    assert main(["build", "images", *map(str, arguments), "--workers=1"]) == 0
    train, test = (list(shardmill.load(tmp_path / "out", split)) for split in ("train", "test"))
    assert len(train) + len(test) == 16
    if option == "--stratify":
        assert [example["label"] for example in test] == [0, 0, 0, 1]
    else:
        assert test
        assert not {e["patient"] for e in train} & {e["patient"] for e in test}


def test_the_steps_take_plain_dicts():
    element = {"image": pixels(8, 12, 3), "mask": pixels(8, 12), "tags": ["kept"]}
    steps = T.ResizeImages((16, 24), masks=["mask"]) | T.EncodeImages(masks=["mask"])
    with local_pipeline(1) as pipeline:
        shown = pipeline | beam.Create([element]) | steps | beam.Map(_opened)
        assert_that(shown, equal_to([("JPEG", (24, 16), 4 * int(element["mask"].sum()), ["kept"])]))


def _opened(example):
    image, mask = (Image.open(io.BytesIO(example[name])) for name in ("image", "mask"))
    return image.format, image.size, int(np.sum(mask)), example["tags"]


def test_parquet_that_is_ambiguous_or_damaged(tmp_path):
    image = saved(pixels(4, 6, 3))
    write_parquet(tmp_path / "a.parquet", {}, left=[image], right=cells(image), kind=["cat"])
    with pytest.raises(UsageError, match="--feature"):
        run(tmp_path)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    (row,), bad = run(tmp_path, feature="right", label_from="kind")
    assert (row["label_name"], row["left"].tobytes()) == ("cat", image)
    assert list(bad) == ["cut.parquet"] and "is cut short" in bad["cut.parquet"]
    write_parquet(tmp_path / "b.parquet", {}, right=cells(image))
    with pytest.raises(UsageError, match="differ in their columns"):
        run(tmp_path)
    (tmp_path / "c.png").write_bytes(image)
    with pytest.raises(UsageError, match="both Parquet files"):
        run(tmp_path)


@pytest.mark.parametrize("kind", ["tar", "gztar"])
def test_webdataset(tmp_path, kind):
    image, ids = saved(pixels(4, 6, 3), "JPEG"), pixels(4, 6, high=5)
    files = {"01.txt": b"a cat", "01.cls": b"7\n", "02.cls": b"2", "02.json": b"[1]"}
    files |= {f"{n}.jpg": image for n in ("01", "02")}
    files |= {f"{n}.seg.png": saved(ids) for n in ("01", "02")}
    shard = shutil.make_archive(tmp_path / "shard", kind, write_files(tmp_path / "in", files))
    rows, _ = run(shard, size=(8, 6))
    rows.sort(key=lambda row: row["source"])
    assert [(r["txt"], r["json"], r["label"]) for r in rows] == [("a cat", "", 7), ("", "[1]", 2)]
    np.testing.assert_array_equal(rows[0]["seg_png"], ids.repeat(2, 0))


def test_dots_in_the_names_of_an_ordinary_tar_lose_no_image(tmp_path):
    names = ["cat.1.png", "cat.2.png", "cat.png", "dog.png"]
    folder = write_files(tmp_path / "in", dict.fromkeys(names, saved(pixels(4, 4))))
    rows, _ = run(shutil.make_archive(tmp_path / "pets", "tar", folder))
    assert [row["source"].rpartition("/")[2] for row in rows] == names
