"""Speech corpora in every layout."""

import io
import json
import shutil
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import shardmill
import transforms as T
from beam_jobs.cli.job import job_class
from shardmill import UsageError
from tests.support import build, published, write_files
from transforms.batch import Failure
from transforms.engine.task import task_batches
from transforms.read import utterances

RATE = 16_000


def samples(name, seconds=0.1):
    rng = np.random.default_rng(zlib.crc32(str(name).encode()))
    return rng.integers(-9000, 9000, round(seconds * RATE)).astype(np.int16)


def wav(name, seconds=0.1, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples(name, seconds), RATE, format=format)
    return file.getvalue()


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def segment(path, offset, duration, text, **more):
    return {"audio_filepath": path, "offset": offset, "duration": duration, "text": text, **more}


def pack(folder, path):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.add(file, file.name)
    return path


def read(inputs, out="/nowhere", **options):
    """The examples by (split, source), and the reason for each source that has none."""
    given = [str(each) for each in inputs] if isinstance(inputs, list) else [str(inputs)]
    survey = job_class("utterances")(inputs=given, out=out, **options).build().survey()
    examples, reasons = {}, {e.source: e.reason for e in survey.listing.unread}
    for task in survey.tasks(survey.listing.inputs):
        for batch in task_batches(task, survey.reader, survey.steps):
            reasons.update(note for note in batch.notes if isinstance(note, Failure))
            for row in range(len(batch)):
                assert batch.columns.keys() == survey.schema.keys()
                assert (
                    examples.setdefault((batch.split, batch.source[row]), e := batch.example(row))
                    is e
                )
    return examples, reasons


def texts(inputs, **options):
    return {key: example["text"] for key, example in read(inputs, **options)[0].items()}


def librispeech(folder, speakers=(19, 26), each=2):
    files = {}
    for speaker in speakers:
        ids = [f"{speaker}-7-{n:04d}" for n in range(each)]
        files |= {f"{speaker}/7/{id}.flac": wav(id, format="FLAC") for id in ids}
        files[f"{speaker}/7/{speaker}-7.trans.txt"] = "".join(
            f"{i} SAY {i}\n" for i in ids
        ).encode()
    return write_files(folder, files)


def parquet(path, speakers, **more):
    audio = [
        {"bytes": wav((path.name, n, who)), "path": f"u{n}.wav"} for n, who in enumerate(speakers)
    ]
    sentences = [f"said {n}" for n in range(len(speakers))]
    columns = {"audio": audio, "sentence": sentences, "speaker_id": speakers, **more}
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize("packed", [False, True])
def test_librispeech_has_its_splits_speakers_and_samples(tmp_path, packed):
    librispeech(tmp_path / "in/LibriSpeech/train-clean-100")
    librispeech(tmp_path / "in/LibriSpeech/dev-clean", [84])
    corpus = write_files(tmp_path / "in", {"LibriSpeech/SPEAKERS.TXT": b"; ID | SEX"})
    examples, _ = read(pack(corpus, tmp_path / "all.tar.gz") if packed else corpus)
    assert sorted(split for split, _ in examples) == ["train"] * 4 + ["validation"] * 2
    for (_, source), example in examples.items():
        id = example["id"]
        assert source.endswith(f"{id}.flac")
        assert (example["text"], example["speaker"]) == (f"SAY {id}", id[:2])
        np.testing.assert_array_equal(example["waveform"], samples(id) / 32768)


def test_real_librispeech_equals_soundfile(tmp_path, corpora):
    files = sorted((corpora / "librispeech").glob("*.flac"))
    (tmp_path / "m.json").write_bytes(jsonl(*(segment(str(f), 0, None, "x") for f in files)))
    examples, _ = read(tmp_path / "m.json")
    for file, example in zip(files, examples.values(), strict=True):
        np.testing.assert_array_equal(example["waveform"], soundfile.read(file, dtype="float32")[0])


def test_ljspeech_as_a_spreadsheet_saves_it(tmp_path):
    write_files(tmp_path, {"metadata.csv": b"sep=|\r\na|One, two\r\n", "wavs/a.wav": wav(1)})
    assert texts(tmp_path) == {("train", "wavs/a.wav"): "One, two"}
    write_files(tmp_path, {"metadata.csv": b"a\tOne, two\r\n"})
    with pytest.raises(UsageError, match=r"metadata\.csv has neither a header"):
        read(tmp_path)


def test_ljspeech_keeps_quotation_marks_and_numbers_as_text(tmp_path):
    table = b'a|"In 1476, he|"In fourteen seventy-six, he\nb|12|12\n'
    corpus = write_files(
        tmp_path, {"metadata.csv": table, "wavs/a.wav": wav(1), "wavs/b.wav": wav(2)}
    )
    for inputs in (corpus, corpus / "metadata.csv"):
        examples, _ = read(inputs)
        assert [
            (e["source"], e["id"], e["original_text"], e["text"]) for e in examples.values()
        ] == [
            ("wavs/a.wav", "a", '"In 1476, he', '"In fourteen seventy-six, he'),
            ("wavs/b.wav", "b", "12", "12"),
        ]


@pytest.mark.parametrize(
    "table",
    [
        b'a|"say ""no"""\r\n',  # as a CSV writer saves it
        b'a|say "no"||\n\n',
        'a|say "no"'.encode("utf-16"),
        b'ID|Text\nwavs\\a.wav|say "no"',
        b'file_name,transcription\nwavs/a.wav,"say ""no"""',
    ],
)
def test_metadata_csv_as_people_save_it(tmp_path, table):
    corpus = write_files(tmp_path, {"metadata.csv": table, "wavs/a.wav": wav(1)})
    assert texts(corpus) == {("train", "wavs/a.wav"): 'say "no"'}


def test_texts_beside_audio_and_what_has_no_pair(tmp_path):
    files = {f"{name}.wav": wav(name) for name in "abcde"}
    files |= {"a.txt": "\ufeffcafé\r\n".encode(), "b.lab": b"007", "d.txt": b"caf\xe9"}
    files |= {"e.txt": b"0 46797 She had", "lost.txt": b"x", "README.txt": b"x"}
    examples, reasons = read(write_files(tmp_path, files))
    assert [(e["text"], e["speaker"]) for e in examples.values()] == [("café", ""), ("007", "")]
    assert reasons["c.wav"] == "it has no transcript"
    assert reasons["lost.txt"] == "lost.txt:1 has no audio beside it"
    assert "d.txt:1: this is not UTF-8" in reasons["d.wav"]
    assert "e.txt:1 has times" in reasons["e.wav"]
    assert "holds no transcripts" in reasons["README.txt"]
    assert texts([tmp_path / "d.wav", tmp_path / "d.txt"], encoding="windows-1252") == {
        ("train", "d.wav"): "café"
    }
    with pytest.raises(UsageError, match="no recording with a transcript"):
        read(tmp_path / "*.wav")


def test_common_voice_from_its_tables_its_folder_and_its_archive(tmp_path):
    header = "client_id\tpath\tsentence\tup_votes\tage\n"
    rows = [f'c{n}\t{n}.wav\t"Open {n}\t{n}\t\n' for n in range(4)]
    tables = {"train": rows[:1], "dev": rows[1:2], "validated": rows[:3], "invalidated": rows[3:]}
    files = {f"en/{name}.tsv": (header + "".join(some)).encode() for name, some in tables.items()}
    corpus = write_files(tmp_path / "in", files | {f"en/clips/{n}.wav": wav(n) for n in range(4)})
    examples, _ = read([f"train={corpus}/en/train.tsv", f"dev={corpus}/en/dev.tsv"])
    assert {key: (e["text"], e["speaker"], e["up_votes"]) for key, e in examples.items()} == {
        ("train", "clips/0.wav"): ('"Open 0', "c0", 0),
        ("dev", "clips/1.wav"): ('"Open 1', "c1", 1),
    }
    for inputs in (corpus, pack(corpus, tmp_path / "cv.tar.gz")):
        assert {(s, text) for (s, _), text in texts(inputs).items()} == {
            ("train", '"Open 0'),
            ("validation", '"Open 1'),
        }
    assert {split for split, _ in texts(f"train={corpus}")} == {"train"}
    with pytest.raises(UsageError, match=r"two splits.*validated.tsv:3"):
        read([f"train={corpus}/en/validated.tsv", f"dev={corpus}/en/dev.tsv"])


def test_segments_are_cut_from_one_decoding(tmp_path, monkeypatch):
    lines = [
        segment("talk.wav", 1.0, 0.5, "second", source="radio"),
        segment("talk.wav", 0.25, 1.0, "first"),
        segment("talk.wav", 1.5, 0.55, "rounded"),
        segment("talk.wav", 1.75, 1.0, "too long"),
        segment("gone.wav", 0, 1, "lost"),
        segment("talk.wav", "soon", 1, "no time"),
    ]
    corpus = write_files(tmp_path, {"talk.wav": wav("talk", 2), "m.jsonl": jsonl(*lines)})
    calls, decode = [], utterances.decode_audio
    monkeypatch.setattr(
        utterances, "decode_audio", lambda *a, **k: calls.append(a) or decode(*a, **k)
    )
    examples, reasons = read(corpus / "m.jsonl", dtype="int16")
    assert len(calls) == 1
    expected = [("first", 4000, 20_000), ("second", 16_000, 24_000), ("rounded", 24_000, 32_000)]
    for example, (text, start, stop) in zip(examples.values(), expected, strict=True):
        assert (example["text"], example["offset"]) == (text, start)
        np.testing.assert_array_equal(example["waveform"], samples("talk", 2)[start:stop])
    assert examples["train", "talk.wav#1"]["metadata_source"] == "radio"
    assert "m.jsonl:4 has a segment from 1.75 s to 2.75 s, past the end" in reasons["talk.wav#3"]
    assert reasons["gone.wav"] == "m.jsonl:5 has no audio: gone.wav is missing"
    assert "'soon' is not a number" in reasons["m.jsonl:6"]


def test_a_rounded_duration_is_the_whole_file_and_encoded_keeps_its_bytes(tmp_path):
    durations = {"whole": 0.96, "part": 0.5, "over": 3}
    lines = [{"audio_filepath": f"{n}.wav", "duration": d, "text": n} for n, d in durations.items()]
    files = {f"{name}.wav": wav(name, 1) for name in durations}
    examples, reasons = read(
        write_files(tmp_path, files | {"m.json": jsonl(*lines)}), store="encoded"
    )
    assert examples["train", "whole.wav"]["audio"].tobytes() == files["whole.wav"]
    part, _ = soundfile.read(io.BytesIO(examples["train", "part.wav"]["audio"]), dtype="int16")
    np.testing.assert_array_equal(part, samples("part", 1)[:8000])
    assert reasons["over.wav"].startswith("m.json:3 has a segment")


def test_a_transcript_never_goes_with_other_audio_than_its_own(tmp_path):
    table = b"file_name,text,start\na.wav,one,0\na.wav,two,5\n"
    examples, reasons = read(write_files(tmp_path / "a", {"a.wav": wav(1), "metadata.csv": table}))
    assert not examples
    assert "metadata.csv:2 and metadata.csv:3 give it different transcripts" in reasons["a.wav"]
    parts = {
        "k.1.wav": wav(1),
        "k.2.wav": wav(2),
        "k.txt": b"both",
        "m.mic.wav": wav(3),
        "m.txt": b"m",
    }
    archive = pack(write_files(tmp_path / "b", parts), tmp_path / "s.tar")
    assert list(texts(archive).values()) == ["m"]
    with pytest.raises(UsageError, match="the whole text"):
        T.BuildDataset(
            read=T.ReadUtterances(archive), steps=[T.SegmentAudio(1)], write=T.WriteShards("out")
        )


def test_one_recording_may_have_segments_in_two_splits(tmp_path):
    files = {"audio/talk.wav": wav("talk", 2)}
    files["train.jsonl"] = jsonl(segment("audio/talk.wav", 0, 1, "a"))
    files["test.jsonl"] = jsonl(segment("audio/talk.wav", 1, 1, "b"))
    assert texts(write_files(tmp_path, files)) == {
        ("train", "audio/talk.wav"): "a",
        ("test", "audio/talk.wav#0"): "b",
    }


def test_sidecars_join_listed_recordings_and_those_of_a_table(tmp_path):
    files = {"a.wav": wav(1), "b.wav": wav(2), "a.phones.txt": b"HH AY"}
    corpus = write_files(tmp_path, files | {"metadata.csv": b"a|hi\nb|ho"})
    for inputs in (corpus, corpus / "metadata.csv"):
        examples, reasons = read(inputs, sidecar=["phones=.phones.txt"])
        assert [(e["text"], e["phones"]) for e in examples.values()] == [("hi", "HH AY")]
        assert reasons["b.wav"] == "without the sidecar phones"


def test_a_sidecar_hides_no_speaker_or_transcript_unnoticed(tmp_path):
    files = {"a.wav": wav(1), "a.txt": b"hi", "a.json": jsonl({"speaker": "ann"})}
    with pytest.raises(UsageError, match=r"would hide the fields of a\.json"):
        read(write_files(tmp_path / "a", files), sidecar=["meta=.json"])
    del files["a.json"]
    with pytest.raises(UsageError, match="--sidecar names is no transcript"):
        read(write_files(tmp_path / "b", files), sidecar=["raw=.txt"])


@pytest.mark.parametrize(
    ("name", "options"), [("spectrograms", {"segment_seconds": 0.05}), ("audio-chunks", {})]
)
def test_a_sidecar_transcript_is_not_repeated_on_parts(tmp_path, name, options):
    def survey(column):
        job = job_class(name)(inputs=[str(corpus)], out="/nowhere", sidecar=[column], **options)
        return job.build().survey()

    corpus = write_files(tmp_path, {"a.wav": wav(1), "a.txt": b"hi"})
    with pytest.raises(UsageError, match="the whole text of the column transcript"):
        survey("transcript=.txt")
    assert "caption" in survey("caption=.txt").schema


def speakers_by_split(examples):
    found = {}
    for (split, _), example in examples.items():
        found.setdefault(split, set()).add(example["speaker"])
    return found


@pytest.mark.parametrize("layout", ["librispeech", "parquet", "webdataset", "segments"])
@pytest.mark.parametrize("split", ["train=0.5,test=0.5", "test=3"])
def test_no_speaker_is_in_two_splits(tmp_path, layout, split):
    corpus, who = tmp_path / "in", [n % 10 for n in range(30)]
    corpus.mkdir()
    if layout == "librispeech":
        librispeech(corpus, range(10), 3)
    elif layout == "parquet":
        parquet(corpus / "a.parquet", who[:13])
        parquet(corpus / "b.parquet", who[13:])
    elif layout == "webdataset":
        files = {
            f"{n}.json": jsonl({"text": "x", "speaker": s, "snr": n}) for n, s in enumerate(who)
        }
        files |= {f"{n}.flac": wav(n, format="FLAC") for n in range(30)}
        pack(write_files(tmp_path / "loose", files), corpus / "000.tar")
    else:
        lines = [segment("t.wav", n / 10, 0.1, "x", speaker=s) for n, s in enumerate(who)]
        write_files(corpus, {"t.wav": wav(0, 3), "m.jsonl": jsonl(*lines)})
    examples, _ = read(corpus, split=split)
    found = speakers_by_split(examples)
    assert len(examples) == 30
    assert sorted([*found["train"], *found["test"]]) == list("0123456789")
    assert split != "test=3" or len(found["test"]) == 3
    apart, _ = read(corpus, split="test=9", group_by="source")
    assert sum(split == "test" for split, _ in apart) == 9


def test_parquet_fields_label_filter_and_give_splits(tmp_path):
    more = {"accent": ["uk", "us"] * 4, "split": ["train"] * 6 + ["test"] * 2}
    file = parquet(tmp_path / "a.parquet", [None, *range(7)], **more)
    examples, _ = read(file)
    assert [s for s, _ in sorted(examples)] == ["test"] * 2 + ["train"] * 6
    first = examples["train", "a.parquet#0"]
    assert [first[name] for name in ("text", "id", "speaker", "accent")] == [
        "said 0",
        "u0",
        "",
        "uk",
    ]
    examples, _ = read(file, label_from="accent", split="test=4", stratify=True)
    held_out = [e["label_name"] for (split, _), e in examples.items() if split == "test"]
    assert sorted(held_out) == ["uk", "uk", "us", "us"]
    assert not texts(file, min_seconds=0.2)
    assert not texts(file, max_seconds=0.05)


def test_an_update_decodes_only_an_edited_transcripts_audio(tmp_path, monkeypatch):
    corpus, out, log = librispeech(tmp_path / "in"), tmp_path / "out", tmp_path / "log"
    options = {"split": "test=1", "workers": 1}
    build(T.ReadUtterances(corpus), [], out, **options)
    chapter = corpus / "19/7/19-7.trans.txt"
    chapter.write_text("\n" + chapter.read_text().replace("SAY 19-7-0001", "EDITED"))
    with pytest.raises(UsageError, match=r"19-7-0001\.flac has changed"):
        build(T.ReadUtterances(corpus), [], out, **options)
    decode = utterances.decode_audio

    def logged(*arguments, **keywords):
        with open(log, "a") as file:
            file.write("x")
        return decode(*arguments, **keywords)

    monkeypatch.setattr(utterances, "decode_audio", logged)
    build(T.ReadUtterances(corpus), [], out, update=True, **options)
    assert log.read_text() == "x"
    moved = shutil.copytree(corpus, tmp_path / "elsewhere")
    assert published(out) == published(
        build(T.ReadUtterances(moved), [], tmp_path / "b", **options)
    )


def test_appended_speakers_join_their_splits_and_the_count_holds(tmp_path):
    for name, speakers in {"a": range(6), "b": range(3, 30)}.items():
        reader = T.ReadUtterances(parquet(tmp_path / f"{name}.parquet", list(speakers)))
        build(reader, [], tmp_path / "out", 1, split="test=2", append=name == "b")
    test, train = (
        {e["speaker"] for e in shardmill.load(tmp_path / "out", s)} for s in ("test", "train")
    )
    assert (len(test), len(train), test & train) == (2, 28, set())


def test_an_update_moves_no_speaker_of_a_parquet_file(tmp_path):
    corpus, out = tmp_path / "in", tmp_path / "out"
    corpus.mkdir()

    def run():
        build(T.ReadUtterances(corpus), [], out, 1, split="test=2", update=True)
        return {s: {e["speaker"] for e in shardmill.load(out, s)} for s in ("train", "test")}

    parquet(corpus / "a.parquet", list(range(6)))
    before = run()
    parquet(corpus / "a.parquet", list(range(40))[::-1])
    after = run()
    assert after["test"] == before["test"]
    assert len(after["train"]) == 38
    assert sum(entry.examples for entry in shardmill.inputs(out)) == 40


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"n_mels": 40}, "--n-mels does nothing"),
        ({"store": "logmel", "dtype": "int16"}, "--dtype does nothing"),
        ({"store": "encoded", "sample_rate": 8000}, "--sample-rate does nothing"),
        ({"min_seconds": 3, "max_seconds": 2}, "--max-seconds is above"),
        ({"label_from": "mood"}, "one of the fields text, id, speaker"),
    ],
)
def test_options_that_cannot_apply_are_refused(tmp_path, options, said):
    with pytest.raises(UsageError, match=said):
        read(librispeech(tmp_path), **options)


def test_a_split_by_source_keeps_every_segment(tmp_path):
    lines = [segment(f"{name}.wav", n / 10, 0.1, f"{name}{n}") for name in "ab" for n in range(20)]
    write_files(tmp_path, {"a.wav": wav("a", 2), "b.wav": wav("b", 2), "m.jsonl": jsonl(*lines)})
    found = texts(tmp_path, split="train=0.5,test=0.5", group_by="source")
    assert sorted(found.values()) == sorted(line["text"] for line in lines)
    assert {split for split, _ in found} == {"train", "test"}
