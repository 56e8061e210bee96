import base64
import io
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import shardmill
import transforms as T
from beam_jobs.cli.job import JOBS
from beam_jobs.cli.main import main
from beam_jobs.report import outcomes, plots, samples, views
from shardmill.storage import Folder
from tests import servers
from tests.browser import chromium
from tests.support import build_text, write_files

SCRIPT = "<script>alert(1)<img src=x onerror=alert(2)>"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)
        self.text = "|".join(self.texts)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def media(self, kind):
        urls = [attributes["src"] for name, attributes in self.tags if name == kind]
        return [io.BytesIO(base64.b64decode(url.split(",")[1])) for url in urls]

    def positions(self):
        return [int(n.replace(",", "")) for n in re.findall(r"\|examples? ([\d,]+)", self.text)]


def run(*arguments):
    return main(list(map(str, arguments)))


def report(out):
    assert run("report", out, "-o", f"{out}.html") == 0
    return Page(Path(f"{out}.html").read_text())


def of_demo(demo, job):
    return Page((demo / "reports" / f"{job}.html").read_text())


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Hostile names, a bad file, a leak and an empty split."""
    folder = tmp_path_factory.mktemp("troubled")
    text = b"</pre><script>alert(3)</script>!"
    files = {
        f"train/{SCRIPT}/=1+1": text,
        f"train/=1+1/{SCRIPT}.gz": b"\x1f\x8b\x08 broken",
        "train/=1+1/turn\u202eed": b"other text, of thirty-two bytes.",
        "test/=1+1/copy": text,
        "void/=1+1/short": b"x",
    }
    write_files(folder, files)
    inputs = [f"{name}={folder / name}" for name in ("train", "test", "void")]
    options = ["--chunk-size", 32, "--label-from", "folder", "--max-bad", 1, "--workers", 1]
    assert run("build", "text-chunks", *inputs, *options, "-o", folder / "<b>out") == 0
    return folder / "<b>out"


@pytest.fixture(scope="module")
def own_columns(tmp_path_factory):
    def add(columns):
        cells = {
            "huge": np.arange(300_000.0),
            "wild": np.resize([np.nan, np.inf, -1e308, 1e308], (5, 9)),
            "nothing": np.full(40, np.nan, np.float16),
            "photo": np.linspace(-1, 1, 300, dtype=np.float32).reshape(10, 10, 3),
            "cube": np.ones((2, 3, 4, 5), bool),
            "pair": np.array([7, 2**63], np.uint64),
            "score": np.float32(0.25),
        }
        rows = len(columns["chunk"])
        essay = np.array([SCRIPT * 999] * rows, object)
        return {**{k: np.stack([v] * rows) for k, v in cells.items()}, "essay": essay}

    folder = write_files(tmp_path_factory.mktemp("own"), {"in/a": 16})
    return build_text(folder / "in", folder / "out", T.MapColumns(add), workers=1)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def test_the_demo_points_at_an_index_of_every_job(demo_run):
    folder, printed = demo_run
    assert printed.split()[-1] == (folder / "reports" / "index.html").as_uri()
    links = {a["href"] for name, a in of_demo(folder, "index").tags if name == "a"}
    assert links == {f"{job}.html" for job in JOBS}


def test_another_process_gives_the_same_bytes_without_beam(demo, tmp_path):
    program = f"""if True:
        import sys
        from beam_jobs.cli.main import main
        for job in {list(JOBS)}:
            assert main(["report", {str(demo)!r} + "/" + job]) == 0
        assert not {{"apache_beam", "tensorflow"}} & set(sys.modules)"""
    root = f"import sys; sys.path.insert(0, {str(Path(shardmill.__file__).parents[1])!r})\n"
    subprocess.run([sys.executable, "-c", root + program], cwd=tmp_path, check=True)
    for job in JOBS:
        page = (tmp_path / f"{job}-report.html").read_bytes()
        assert page == (demo / "reports" / f"{job}.html").read_bytes()


@pytest.mark.parametrize("options", [["--store", "encoded"], ["--dtype", "int16"]])
def test_a_transcript_follows_its_player(tmp_path, options):
    tone = np.sin(np.arange(200_000) / 9) / 2
    write_files(tmp_path, {"in/a.txt": SCRIPT.encode()})
    soundfile.write(tmp_path / "in/a.flac", tone, 16_000)
    arguments = [tmp_path / "in", "-o", tmp_path / "out", "--workers", 1, *options]
    assert run("build", "utterances", *arguments) == 0
    page = report(tmp_path / "out")
    at = [name for name, _ in page.tags].index("audio")
    assert page.tags[at + 1][1]["class"] == "transcript"
    assert SCRIPT in page.texts
    np.testing.assert_allclose(soundfile.read(page.media("audio")[0])[0], tone, atol=1e-4)


def test_patches_are_put_together_into_their_image(demo):
    page = of_demo(demo, "image-patches")
    original = np.array(Image.open(demo / "corpus/images/rings-3.png")).astype(int).sum(2) // 3
    shown = np.array(Image.open(page.media("img")[3]))
    assert shown.shape == (224, 320)
    assert np.abs(shown - original[:224]).mean() < 1  # JPEG
    assert "broken-on-purpose.jpg|train|the image is cut short" in page.text


def test_the_sounds_are_the_examples(demo):
    page, dataset = of_demo(demo, "audio-chunks"), shardmill.load(demo / "audio-chunks")
    assert len(page.positions()) == 6
    for position, file in zip(page.positions(), page.media("audio"), strict=True):
        heard = (soundfile.read(file, dtype="int16")[0] >> 8) + 128
        examples = [dataset[position + i] for i in range(len(heard) // 2048)]
        assert heard.tolist() == np.concatenate([e["chunk"] for e in examples]).tolist()
        assert len({e["source"] for e in examples}) == 1
    assert "sample rate is not known" in page.text

    page = of_demo(demo, "av-clips")
    heard, rate = soundfile.read(page.media("audio")[0])
    assert rate == 16_000 and "not known" not in page.text
    np.testing.assert_allclose(heard, shardmill.load(demo / "av-clips")[0]["waveform"], atol=1e-4)


def test_a_note_is_drawn_beside_its_name():
    roll = np.zeros((32, 88), np.uint8)
    roll[4:8, 60 - 21] = 1
    markup = views.piano_roll(roll, 21)
    opaque = np.array(Image.open(Page(markup).media("img")[0]).convert("RGBA"))[..., 3] > 0
    rows, steps = np.nonzero(opaque)
    assert steps.tolist() == [4, 5, 6, 7]
    height = float(re.search(r'bottom:([\d.]+)%">C4', markup)[1]) / 100
    assert 1 - (rows[0] + 0.5) / len(opaque) == pytest.approx(height, abs=1e-3)


def test_ticks_are_round_and_in_place():
    assert plots.axis("", -1, 3).ticks == [(k / 4, str(k - 1)) for k in range(5)]
    assert plots.axis("", 0, 2, cells=True).ticks == [(0.25, "0"), (0.75, "1")]


def test_names_stay_text_and_trouble_is_flagged(troubled):
    page = report(troubled)
    assert not {"script", "img"} & {name for name, _ in page.tags}
    assert {"<b>out", SCRIPT, "=1+1", f"{SCRIPT}/=1+1", f"=1+1/{SCRIPT}.gz"} <= set(page.texts)
    assert "</pre><script>alert(3)</script>!" in page.text
    assert "turn\\u202eed" in page.text
    for words in ("Bad|1 input", "|Leak|", "void has no examples", "Too short| 1 input"):
        assert words in page.text
    assert re.findall(r"\|=1\+1\|(\d)\|", page.text) == ["2"]  # the label's count


def test_own_columns_are_shown_in_a_bounded_page(own_columns):
    page = report(own_columns)
    assert set(shardmill.load(own_columns).schema) <= set(page.texts)
    for words in ("160,000 of 300,000 values", "Black is -1, white 1", "|0.25|", "Not finite"):
        assert words in page.text
    assert Path(f"{own_columns}.html").stat().st_size < 60_000


@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"format": "parquet"}, {"format": "pkl"}], ids=str
)
def test_any_format_with_or_without_its_dot_folder(tmp_path, options):
    write_files(tmp_path, {"in/a": b"".join(b"line number %04d" % n for n in range(600))})
    out = build_text(tmp_path / "in", tmp_path / "out", workers=1, num_shards=2, **options)
    spread = [50, 150, 250, 350, 450, 550]
    page = report(out)
    assert page.positions() == spread and f"offset {16 * 550:,}" in page.text
    shutil.rmtree(out / ".shardmill")
    copy = report(out)
    assert "lacks the ledger" in copy.text
    for each in (page, copy):
        assert list(map(int, re.findall(r"line number (\d+)", each.text))) == spread


def test_a_large_dataset_costs_bounded_reading(demo, tmp_path, monkeypatch):
    out = shutil.copytree(demo / "random-chunks", tmp_path / "out")
    shutil.rmtree(out / ".shardmill" / "index")
    monkeypatch.setattr(samples, "_READ_BYTES", 5_000)
    monkeypatch.setattr(samples, "_SCAN_BYTES", 50_000)
    monkeypatch.setattr(outcomes, "_MOST_LINES", 0)
    page = report(out)
    assert [(p // 400, p % 400 < 25) for p in page.positions()] == [(0, True), (1, True)]
    assert "first 0 lines were searched" in page.text


def test_damage_is_named(demo, tmp_path, capsys):
    out = shutil.copytree(demo / "audio-chunks", tmp_path / "out")
    next((out / ".shardmill").glob("ledger-*")).write_text("nonsense\n")
    assert "ledger is damaged: it has a wrong checksum" in report(out).text
    (shard,) = (out / "data").iterdir()
    shard.write_bytes(b"")
    assert run("report", out, "-o", tmp_path / "new.html") == 1
    assert f"{shard} is damaged" in capsys.readouterr().err
    assert not (tmp_path / "new.html").exists()


def test_the_page_stays_out_of_the_dataset(demo, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(demo / "piano-rolls", tmp_path / "out")
    before = sorted(out.rglob("*"))
    monkeypatch.chdir(out)
    assert run("report", ".", "--json") == 0
    assert json.loads(capsys.readouterr().out)["report"] == str(tmp_path / "out-report.html")
    assert run("report", ".", "-o", "manifest.json") == 2
    assert "must end in .html" in capsys.readouterr().err
    assert sorted(out.rglob("*")) == before


@pytest.mark.extras
def test_from_a_bucket_to_a_bucket(demo, monkeypatch):
    pytest.importorskip("gcsfs")
    with servers.gcs_emulator("bkt") as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        bucket = Folder("gs://bkt")
        for path in (demo / "audio-chunks").rglob("*"):
            if path.is_file():
                bucket.write(str(path.relative_to(demo)), path.read_bytes())
        assert run("report", "gs://bkt/audio-chunks", "-o", "gs://bkt/page.html") == 0
        assert bucket.read("page.html") == (demo / "reports" / "audio-chunks.html").read_bytes()


@pytest.mark.extras
def test_chromium_opens_every_page_cleanly(browser, demo, troubled, own_columns):
    pages = [demo / "reports" / f"{name}.html" for name in [*JOBS, "index"]]
    for out in (troubled, own_columns):
        report(out)
        pages.append(Path(f"{out}.html"))
    for page in pages:
        assert browser.open(page, 360, "dark") == [], page


@pytest.mark.extras
def test_chromium_notices_faults_and_obeys_the_policy(browser, demo, tmp_path):
    page, url = tmp_path / "page.html", f"http://127.0.0.1:{servers.free_port()}/a.png"
    faults = f'<img src="{url}"><audio src="data:audio/wav,x"></audio><script>oops()</script>'
    page.write_text(faults + '<p style="width:5000px">wide')
    found = "\n".join(browser.open(page))
    for words in (f"request for {url}", "oops is not defined", "decode <audio", "wider"):
        assert words in found

    markup = (demo / "reports" / "text-chunks.html").read_text()
    page.write_text(markup.replace("<main>", "<main>" + faults))
    found = "\n".join(browser.open(page))
    assert re.search(f"{url}.*Content Security Policy", found)
    assert "oops is not defined" not in found and "CONNECTION_REFUSED" not in found
