import json
import pickle
import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import mido
import numpy as np
import pytest
import scipy.io

import shardmill
import transforms as T
from beam_jobs import runners
from beam_jobs.cli.dataset_facts import overview
from beam_jobs.cli.main import main
from tests.midi_reference import mido_roll
from tests.support import build, chunks, cli, ledger, noise, outcomes
from transforms.inputs import fetch

COUNTS = {
    "JSB_Chorales": {
        "train": (229, 13_807, 53_824),
        "valid": (76, 4_602, 17_811),
        "test": (77, 4_725, 18_367),
    },
    "Nottingham": {"train": (694, 176_561, 699_403)},
}


def job(*arguments, code=0):
    assert main(["build", "piano-rolls", *map(str, arguments)]) == code


def write_midi(path, notes, channel=0):
    """Notes of (beats of rest before it, beats, pitch)."""
    track = mido.MidiTrack()
    for rest, beats, pitch in notes:
        track.append(mido.Message("note_on", note=pitch, channel=channel, time=rest * 96))
        track.append(mido.Message("note_off", note=pitch, channel=channel, time=beats * 96))
    path.parent.mkdir(exist_ok=True)
    mido.MidiFile(ticks_per_beat=96, tracks=[track]).save(path)
    return path


def pitches(example):
    return [(np.flatnonzero(step) + 21).tolist() for step in example["roll"]]


@pytest.mark.parametrize("kind", ["mat", "pickle", "json"])
@pytest.mark.parametrize("name", COUNTS)
def test_the_known_counts(corpora, tmp_path, name, kind):
    path = corpora / "pianoroll" / f"{name}.mat"
    if kind != "mat":
        dense, number = (
            scipy.io.loadmat(path),
            np.int64 if name == "JSB_Chorales" and kind == "pickle" else int,
        )
        songs = {
            split: [
                [tuple(map(number, np.flatnonzero(step) + 21)) for step in roll]
                for roll in dense[f"{split}data"].ravel()
            ]
            for split in ("test", "train", "valid")
        }
        path = tmp_path / f"songs.{kind}"
        path.write_bytes(pickle.dumps(songs, 2) if kind == "pickle" else json.dumps(songs).encode())
    job(path, "-o", tmp_path / "out", "--format", "parquet" if kind == "json" else "tfrecord")
    for split, expected in COUNTS[name].items():
        examples = list(shardmill.load(tmp_path / "out", split))
        assert all(e["roll"].shape == (e["length"], 88) for e in examples)
        steps, ones = (
            sum(e["length"] for e in examples),
            sum(int(e["roll"].sum()) for e in examples),
        )
        assert (len(examples), steps, ones) == expected


@pytest.mark.parametrize(
    ("options", "reading"),
    [
        ("", {}),
        (
            "--fps 31.25 --drums --sustain --velocity",
            {"fps": 31.25, "drums": True, "sustain": True, "velocity": True},
        ),
    ],
)
def test_real_midi_agrees_with_mido(corpora, tmp_path, options, reading):
    job(corpora / "midi", "-o", tmp_path, *options.split())
    rolls = {example["source"]: example["roll"] for example in shardmill.load(tmp_path)}
    paths, compared = list((corpora / "midi").iterdir()), 0
    assert outcomes(tmp_path) == {p.name: "used" if p.name in rolls else "no notes" for p in paths}
    for path in paths:
        try:
            mido.MidiFile(path)
        except Exception:
            continue
        expected = mido_roll(path, **reading)[:, 21:109]
        expected = expected[: np.flatnonzero(expected.any(axis=1)).max(initial=-1) + 1]
        np.testing.assert_array_equal(rolls.get(path.name, np.zeros((0, 88))), expected, path.name)
        compared += 1
    assert compared > 25


def test_every_file_gets_an_outcome(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    write_midi(folder / "SONG.MID", [(0, 1, 60), (1, 1, 20), (0, 1, 108), (0, 1, 109)])
    write_midi(folder / "drums.mid", [(0, 1, 40)], channel=9)
    write_midi(folder / "empty.mid", [])
    write_midi(folder / "low.mid", [(0, 1, 3)])
    write_midi(folder / "days.mid", [(0, 1, 60), (600_000, 1, 60)])
    write_midi(folder / "really-midi.json", [(0, 1, 70)])
    (folder / "metadata.json").write_text('{"composer": "Anon"}')
    (folder / "exploit.pickle").write_bytes(b"cos\nsystem\n(S'touch %s/ran'\ntR." % bytes(tmp_path))
    job(folder, "-o", out, "--steps-per-beat", 1, "--max-bad", 2)
    assert not (tmp_path / "ran").exists()
    assert pitches(shardmill.load(out)[0]) == [[60], [], [], [108]]
    for name, outcome, reason in [
        ("really-midi.json", "used", ""),
        ("drums.mid", "no notes", "--drums"),
        ("empty.mid", "no notes", "--drums"),
        ("low.mid", "no notes", "outside pitches 21 to 108"),
        ("days.mid", "bad", "--max-steps"),
        ("exploit.pickle", "bad", "os.system"),
        ("metadata.json", "ignored", ""),
    ]:
        assert ledger(out)[name].outcome == outcome
        assert reason in ledger(out)[name].reason
    assert overview(str(out))["dropped"]["notes outside pitches 21 to 108"] == 3


def test_transposed_windows_of_a_corpus(tmp_path):
    corpus = {"valid": [[[60], [], [62.0, 62]], [[60]]], "train": [[[21, 60], [-1], [], [61], []]]}
    (tmp_path / "c.json").write_text(json.dumps(corpus))
    options = ["--transpose", "-1:0", "--window", "3", "--hop", "2"]
    cli("build", "piano-rolls", tmp_path / "c.json", "-o", tmp_path / "out", *options)

    def got(split):
        examples = shardmill.load(tmp_path / "out", split)
        return [
            (e["source"], e["transpose"], e["offset"], e["length"], pitches(e)) for e in examples
        ]

    assert got("train") == [
        ("c.json#0", -1, 0, 3, [[59], [], []]),
        ("c.json#0", -1, 2, 3, [[], [60], []]),
        ("c.json#0", 0, 0, 3, [[21, 60], [], []]),
        ("c.json#0", 0, 2, 3, [[], [61], []]),
    ]
    assert got("valid") == [("c.json#1", 0, 0, 3, [[60], [], [62]])]
    assert outcomes(tmp_path / "out")["c.json#2"] == "too short"
    assert (
        "up to date"
        in cli("build", "piano-rolls", tmp_path / "c.json", "-o", tmp_path / "out", *options).stdout
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--fps 9 --steps-per-beat 2", "exclude each other"),
        ("--hop 2", "--hop needs --window"),
        ("--transpose 3:-3", "such as -3:3"),
        ("--format pkl", "one shape"),
        ("--drums=maybe", "true or false"),
    ],
)
def test_wrong_calls(tmp_path, capsys, options, named):
    job(write_midi(tmp_path / "a.mid", []), "-o", tmp_path / "out", *options.split(), code=2)
    assert named in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", ["--velocity", "--drums", "--sustain", "--fps=10"])
def test_midi_options_without_midi_are_refused(tmp_path, capsys, option):
    (tmp_path / "corpus.json").write_text('{"train": [[[60], [62]]]}')
    job(tmp_path / "corpus.json", "-o", tmp_path / "out", option, code=2)
    assert f"{option.partition('=')[0]} is for MIDI" in capsys.readouterr().err


def test_midi_to_windows_with_a_users_filter(tmp_path):
    path = write_midi(tmp_path / "a.mid", [(0, 1, 60), (3, 1, 61)])
    steps = [
        T.UnsparsifyNotes(min_note=21, note_range=88),
        T.WindowSongs(context_length=2),
        T.KeepRows(lambda columns: columns["inputs"].any(axis=(1, 2)), version="1"),
    ]
    (example,) = shardmill.load(build(T.ReadMidi(path, steps_per_beat=1), steps, tmp_path / "out"))
    assert (example["inputs"].shape, example["targets"].shape) == ((2, 88), (88,))


def test_a_download_reaches_workers_that_cannot_see_the_cache(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    with zipfile.ZipFile(tmp_path / "site" / "enwik9.zip", "w") as archive:
        archive.writestr("enwik9", noise(4096))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/enwik9.zip"
        monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setitem(fetch.CORPORA, "enwik9", url)
        try:
            with runners.local_pipeline() as p:
                write = T.WriteShards(tmp_path / "out")
                p | T.BuildDataset(
                    read=T.ReadBytes("corpus:enwik9"), steps=[T.CutChunks()], write=write
                )
                shutil.rmtree(tmp_path / "cache")
            again = cli("build", "text-chunks", f"train={url}", "-o", tmp_path / "out")
        finally:
            server.shutdown()
    assert "up to date" in again.stdout
    assert chunks(tmp_path / "out")[1] == ("enwik9.zip/enwik9", 2048, noise(4096)[2048:])
