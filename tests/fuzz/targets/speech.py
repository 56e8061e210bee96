"""The tables, lists and single files that hold a speech corpus's transcripts."""

from unittest import mock

import numpy as np
import soundfile

import transforms as T
from tests.fuzz.reading import REFUSALS, read
from tests.fuzz.samples import saved
from tests.fuzz.target import Mode

WAV = saved(soundfile.write, np.full(800, 0.25), 8000, format="WAV")
SEEDS = {
    "metadata.csv": [
        b'1-2-3|He said "1.|He said "one.\nb|Bye|Bye\n',
        b'file_name,transcription,speaker,age\n1-2-3.wav,"Hi, you",7,31\nb.wav,Bye,8,\n',
    ],
    "train.tsv": [b"client_id\tpath\tsentence\tvotes\nx\t1-2-3.wav\tHi\t2\ny\tb.wav\tBye\t0\n"],
    "manifest.json": [
        b'{"audio_filepath": "b.wav", "text": "Hi", "duration": 0.05, "tags": [1]}\n'
        b'{"audio_filepath": "b.wav", "text": "\\u00e9", "offset": 0.05, "speaker": 3}\n'
    ],
    "1-2.trans.txt": [b"1-2-3 HELLO THERE\nb BYE\n"],
    "b.txt": [b"Hello\n", "é".encode("utf-16")],
    "b.json": [b'{"text": "Hi", "speaker": 3, "id": "x", "more": {"a": [1.5, null]}, "n": 2}'],
}


def _mode(name):
    def parse(data):
        # A made-up path such as s3://x must not send a request.
        with mock.patch("transforms.inputs.speech.recordings.in_bucket", return_value=False):
            read(T.ReadUtterances, {"1-2-3.wav": WAV, "b.wav": WAV, name: data})

    return Mode(parse, lambda: SEEDS[name], REFUSALS)


MODES = [_mode(name) for name in SEEDS]
