import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import shardmill
from beam_jobs.cli.job import JOBS, Job, job_class
from beam_jobs.cli.main import main
from beam_jobs.cli.options import job_from, job_parser, settings_of, shown_default
from beam_jobs.cli.recipe import Recipe
from beam_jobs.cli.settings import setting
from beam_jobs.demo import corpus as demo_corpus
from shardmill.formats import example
from tests.support import ROOT, noise, published, write_files

SHIPPED = ROOT / "examples" / "recipes"
ROLLS = "job: piano-rolls\nout: o\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(text, flags=""):
    Path("r.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Recipe("r.yaml").parse(flags.split())


def as_flags(flags, job="piano-rolls"):
    return job_parser(job).parse(["-o", "o", *flags.split()])


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        ("inputs: a", "a"),
        ("inputs: [a, test=b, {valid: c}]", "a test=b valid=c"),
        ("inputs:\n  no: a\n  010: [b, 1e3]", "no=a 010=b 010=1e3"),
        ("transpose: -3:3\nseed: 010\nfps: 1e-4", "--transpose -3:3 --seed 10 --fps 0.0001"),
        ("max-examples: 488_281\nmax_bad: 1%", "--max-examples 488281 --max-bad 1%"),
        ("drums: On\nsustain: no\nvelocity: TRUE", "--drums --velocity"),
        ("label_from: no\nmetadata: 'null'\nseed: null", "--label-from no --metadata null"),
        ("metadata_key: [folder, name]", "--metadata-key folder,name"),
        ("metadata: {train: a, test: b}", "--metadata train=a --metadata test=b"),
        ("hop:\xa01\xa0# x\nseed\u202f: \xa02\xa0\n\xa0", "--hop 1 --seed 2"),
        ("inputs:\n\xa0\xa0-\xa0a\n\xa0 - {test: [b,\xa0c]}", "a test=b test=c"),
        ("window: &n 8\nhop: *n", "--window 8 --hop 8"),
        ("workers: 3\ndry_run: yes\nno_wait: false", "--workers 3 --dry-run"),
        ("runner: DataflowRunner\nnum-workers: 4", "--runner DataflowRunner --num_workers 4"),
        ("experiments: [a, b]\nstreaming: no", "--experiments a --experiments b"),
        ("labels: {a: b, c: d}\nstreaming: yes", "--labels a=b --labels c=d --streaming"),
    ],
)
def test_a_recipe_means_what_its_flags_mean(lines, flags):
    assert parsed(ROLLS + lines) == as_flags(flags)


@pytest.mark.parametrize("job", JOBS)
def test_every_setting_is_a_key(job):
    lines = [f"{s.name}: {shown_default(s) or 'null'}" for s in settings_of(job_class(job))]
    options = parsed("\n".join([f"job: {job}", "out: o", *lines]))
    assert job_from(job, options) == job_from(job, as_flags("", job))


@pytest.mark.parametrize(
    ("lines", "flags", "result"),
    [
        ("inputs: {test: a}\nseed: 1\nhop: 2", "b --seed 5 c", "b c --seed 5 --hop 2"),
        ("inputs: a", "-o p", "a -o p"),
        ("drums: true\nsustain: true", "--nodrums --sustain=false", ""),
        ("drums: false", "--drums a", "a --drums"),
        ("dry_run: true\nno_wait: true", "--no-dry-run --wait", ""),
        ("dry_run: true\nstreaming: true", "--dry_run=false --streaming=false", ""),
        (
            "shard_size: 4\nproject: p",
            "--no-shard-size --num-shards 2 --no-project",
            "--num-shards 2",
        ),
        ("update: true\nshard_size: 4", "--overwrite --num-shards 2", "--overwrite --num-shards 2"),
        ("overwrite: true", "--update", "--update"),
        ("update: true", "--overwrite --update", "--overwrite --update"),
        ("experiments: [a, b]", "--experiment c", "--experiment c"),
        ("no_use_public_ips: true", "--use_public_ips", "--use_public_ips"),
        ("transpose: -3:3", "--transpose -1:1", "--transpose -1:1"),
    ],
)
def test_flags_override(lines, flags, result):
    assert parsed(ROLLS + lines, flags) == as_flags(result)


@dataclass(frozen=True, kw_only=True)
class Later(Job):
    """A job with options that the recipes' code has never heard of."""

    skip: tuple[str, ...] = setting((), "may be repeated", parse=str, metavar="GLOB")
    shares: str | None = setting(None, "pairs", parse=str, metavar="NAME=SHARE,...")


def test_new_options_work_by_themselves(monkeypatch):
    monkeypatch.setitem(JOBS, "later", "")
    monkeypatch.setattr("beam_jobs.cli.options.find_job", lambda name: Later)
    recipe = "job: later\nout: o\nskip: ['*.tmp', -x]\nshares: {a_1: .9, no: 1e-1}"
    expected = Later(out="o", skip=("*.tmp", "-x"), shares="a_1=.9,no=1e-1")
    assert job_from("later", parsed(recipe)) == expected
    assert parsed(recipe, "--skip a --skip b").skip == ("a", "b")
    assert parsed(recipe, "--no-skip").skip == ()
    assert parsed("job: later\nout: o\nskip: a").skip == ("a",)


def test_a_switch_that_is_on_by_default_and_an_alias():
    recipe = "job: song_windows\noutput_path: o\nremove_zeros: true\ntoy_data: trajectories"
    assert parsed(recipe).toy_data == "trajectories"
    options = parsed(recipe, "--noremove_zeros --no-toy-data")
    assert (options.out, options.remove_zeros, options.toy_data) == ("o", False, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(encoding, newline):
    text = "---\njob:\timage-patches\t# é\n\t\nout: o \ninputs:\n-\té\npatch_size: 0032x64\t\n"
    options = parsed(text.replace("\n", newline).encode(encoding))
    assert options == as_flags("é", "image-patches")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROLLS + "transpos: 1:2", ":3: there is no key transpos. Did you mean transpose?"),
        (ROLLS + "input: a", ":3: there is no key input. Did you mean inputs?"),
        (ROLLS + "temp_locaton: a", ":3: .* Did you mean temp_location?"),
        (ROLLS + "n_mels: 3", ":3: piano-rolls has no n_mels; .* spectrograms"),
        (ROLLS + "json: true", ":3: --json belongs on the command line"),
        (ROLLS + "max_bad: 1\nmax-bad: 2", ":4: max-bad is on line 3 already"),
        (ROLLS + "output: p", ":3: output repeats out on line 2"),
        (ROLLS + "inputs:\n  a: b\n  a: c", ":5: a is on line 4 already"),
        (ROLLS + "inputs:\n  a b: c", ":4: 'a b' cannot name a split"),
        (ROLLS + "inputs:\n  a: []", ":4: the split a needs an input"),
        (ROLLS + "inputs: &a [*a]", ":3: an input takes one value"),
        (ROLLS + "format: parket", ":3: .* Did you mean parquet?"),
        (ROLLS + "window: 1.5", ":3: window: '1.5' is not a whole number"),
        (ROLLS + "drums: maybe", ":3: drums: 'maybe' is not true or false"),
        (ROLLS + "dry_run: maybe", ":3: dry_run: 'maybe' is not true or false"),
        (ROLLS + "num_workers: many", ":3: num_workers: .*'many'"),
        (ROLLS + "transpose: [-3, 3]", r":3: transpose \(LOW:HIGH\) takes one value, not a list"),
        (ROLLS + "window:\nhop: 1", ":3: window .*needs a value"),
        (ROLLS + "metadata: !include x", ":3: .* YAML tag !include"),
        (ROLLS + "inputs:\n\t- a", ":4: .*spaces, not tabs"),
        (ROLLS + "split: {a:\xa01}", ":3: .*no-break space"),
        (ROLLS + "seed: 1\u202f000", ":3: .*no-break space"),
        ("```yaml\n" + ROLLS, ":1: .*Markdown"),
        (ROLLS + "inputs: *.mid", ":3: .*starts with \\*"),
        (ROLLS + "inputs: [a, b\nhop: 1\n", ":3: this is not valid YAML"),
        (ROLLS + "window:8\nhop: 1\n", ":3: .*space after the colon"),
        (ROLLS + "---\nhop: 1\n", ":3: .*single document"),
        (ROLLS + "hop: \0", ":3: remove the character"),
        (ROLLS + "hop: \udce9", ":3: this is not UTF-8"),
        (ROLLS + "inputs: a\nhop: 2", ":4: --hop needs --window"),
        (ROLLS + "inputs: a\nmax_bad: few", ":4: --max-bad is a count"),
        (ROLLS + "inputs:\n  test: a", ":4: a does not exist\nPaths are relative to the working"),
        ("job:piano-rolls\nout: o", ":1: .*space after the colon"),
        ("job: piano-roll", ":1: there is no job piano-roll. Did you mean piano-rolls?"),
        ("out: o\nJob: piano-rolls", ":2: there is no key Job. Did you mean job?"),
        ("job: random-chunks\ninputs: a", ":2: random-chunks takes no inputs"),
        ("out: o", " needs a line such as job:"),
        ("- a", ":1: a recipe is lines of key: value"),
        ("# nothing", " is empty"),
        pytest.param("a: " + "[" * 600, " is nested too deeply", id="deep"),
    ],
)
def test_a_mistake_gets_its_line(text, message, capsys):
    Path("r.yaml").write_bytes(text.encode(errors="surrogateescape"))
    assert main(["build", "r.yaml"]) == 2
    assert re.search(f"error: r.yaml{message}", capsys.readouterr().err, re.S)


def test_a_no_break_space_within_a_path_stays():
    assert parsed(ROLLS + "inputs: my\xa0songs").inputs == ["my\xa0songs"]


@pytest.mark.parametrize("job", ["random-chunks\nnum_chunks: 1", "text-chunks\ninputs: r.yaml"])
def test_a_recipe_in_another_encoding(job):
    Path("r.yaml").write_bytes(f"job: {job}\nchunk_size: 8\nout: café".encode("cp1252"))
    assert main(["build", "r.yaml", "--encoding", "windows-1252", "--workers=1"]) == 0
    assert Path("café/manifest.json").exists()


def test_a_flag_is_not_blamed_on_the_recipe(capsys):
    Path("r.yaml").write_text(ROLLS + "inputs: a\nmax_bad: 1")
    assert main(["build", "r.yaml", "--max-bad", "few"]) == 2
    assert "error: --max-bad is a count" in capsys.readouterr().err
    assert main(["build", "none.yml"]) == 2
    assert "cannot read the recipe none.yml" in capsys.readouterr().err


def test_the_same_bytes_as_flags_with_paths_from_the_working_directory(tmp_path):
    recipe = b"job: text-chunks\ninputs: in\nout: a\nchunk_size: 16\nworkers: 1"
    write_files(tmp_path, {"in/x": 100, "conf/in/decoy": 100, "conf/r.yaml": recipe})
    assert main(["build", "conf/r.yaml"]) == 0
    assert main(["build", "text-chunks", "in", "-o", "b", "--chunk-size=16", "--workers=1"]) == 0
    assert published(tmp_path / "a") == published(tmp_path / "b")


def test_the_manual_s_recipe_parses():
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)
    assert parsed(text).inputs == ["train=midi/bach", "train=midi/handel", "test=midi/scarlatti"]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("stand-ins"), {"text": 5000})
    Image.new("RGB", (64, 64)).save(folder / "a.jpeg")
    soundfile.write(folder / "a.flac", np.sin(np.arange(4800)) / 2, 16_000)
    np.save(folder / "a.npy", np.ones((3, 34, 512)))
    np.ones((512, 36), "<f4").tofile(folder / "a.f32")
    songs = {split: [[[60], [], [62, 65]]] for split in ("train", "valid", "test")}
    (folder / "a.json").write_text(json.dumps(songs))
    demo_corpus._midi(folder, np.random.default_rng(0))
    record = {
        "video_path": b"real/a.mp4",
        "clip/label/text": b"real",
        "image/encoded": noise(256 * 256 * 3),
        "WAVEFORM/feature/floats": (np.sin(np.arange(4410) / 16) / 2).tobytes(),
    }
    rows = shardmill.Rows.of("", [0])
    columns = {key: np.frombuffer(value, np.uint8)[None] for key, value in record.items()}
    rows = shardmill.Rows(columns, rows.source, rows.offset)
    (folder / "a.tfrecord").write_bytes(example.encode(rows, rows.schema()).data.tobytes())
    return folder


# The stand-in, and the examples, column and shape that it should give.
CASES = {
    "enwik9": ("text", 2, "chunk", (2048,)),
    "imagenet": ("a.jpeg", 2, "patch", (32, 64)),
    "librispeech": ("a.flac", 2, "chunk", (2048,)),
    "random": (None, 3, "chunk", (2048,)),
    "musicvae-latents": ("a.npy", 2, "inputs", (32, 512)),
    "jsb-chorales": ("a.json", 1, "roll", (3, 88)),
    "lakh-midi": ("air.mid", 2, "roll", (64, 88)),
    "librispeech-log-mels": ("a.flac", 1, "spectrogram", (31, 80)),
    "fakeavceleb": ("a.tfrecord", 1, "waveform", (1600,)),
    "rdovae-features": ("a.f32", 2, "features", (256, 20)),
}


LIKE_JSB = ["piano-midi", "muse-data", "nottingham"]


@pytest.mark.parametrize("name", LIKE_JSB)
def test_the_polyphonic_recipes_differ_only_in_their_corpus(name):
    path = str(SHIPPED / f"{name}.yaml")
    own = [f"corpus:{name.replace('-', '_')}", "-o", f"out/{name}"]
    assert Recipe(path).parse([]) == Recipe(str(SHIPPED / "jsb-chorales.yaml")).parse(own)


@pytest.mark.parametrize("name", sorted({p.stem for p in SHIPPED.glob("*.yaml")} - {*LIKE_JSB}))
def test_a_shipped_recipe_builds(name, stand_ins):
    stand_in, examples, column, shape = CASES[name]
    path = str(SHIPPED / f"{name}.yaml")
    recipe = Recipe(path)
    job_from(recipe.job, recipe.parse([])).build()  # its own inputs are sound too
    given = str(stand_ins / stand_in) if stand_in else "--num-chunks=3"
    assert main(["build", path, given, "--workers=1"]) == 0
    data = shardmill.load(f"out/{name}")
    assert (len(data), data[0][column].shape) == (examples, shape)


def test_the_compression_recipes_have_the_paper_s_size():
    for name in ("enwik9", "imagenet", "librispeech"):
        assert Recipe(str(SHIPPED / f"{name}.yaml")).parse([]).max_examples == 488_281
    assert Recipe(str(SHIPPED / "random.yaml")).parse([]).num_chunks == 488_281
