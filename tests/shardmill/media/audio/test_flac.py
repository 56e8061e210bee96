import io
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.media.audio.flac import decode_short_flac, stream_info
from shardmill.media.audio.headers import find_parts


def flac(samples, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples, 22_050, subtype, format="FLAC")
    return file.getvalue()


def decode(data):
    (window,) = find_parts(io.BytesIO(data))
    return decode_short_flac(window, stream_info(window))


def noise(length, channels=1, peak=32767):
    return np.random.default_rng(length).integers(-peak - 1, peak + 1, (length, channels), np.int16)


@settings(max_examples=40)
@given(st.integers(1, 20_000), st.integers(1, 8), st.sampled_from([0, 50, 32767]))
def test_it_gives_back_what_libsndfile_wrote(length, channels, peak):
    samples = noise(length, channels, peak)
    np.testing.assert_array_equal(decode(flac(samples)).T, samples, strict=True)


def test_real_speech_equals_libsndfile(corpora):
    paths = sorted((corpora / "librispeech").glob("*.flac"))
    assert paths
    for path in paths:
        expected, _ = soundfile.read(path, dtype="int16")
        np.testing.assert_array_equal(decode(path.read_bytes())[0], expected)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_24"])
def test_other_depths_are_left(subtype):
    assert decode(flac(noise(5000), subtype)) is None


@settings(max_examples=60)
@given(st.floats(0.02, 0.999), st.integers(0, 7))
def test_damage_is_left(share, bit):
    data = bytearray(flac(noise(20_000, peak=500)))
    at = int(share * len(data))
    assert decode(bytes(data[:at])) is None
    data[at] ^= 1 << bit
    assert decode(bytes(data)) is None


def test_a_header_that_understates_the_length_costs_no_memory():
    data = bytearray(flac(np.zeros(20_000_000, np.int16)))
    data[22:26] = (1000).to_bytes(4)
    tracemalloc.start()
    try:
        assert decode(bytes(data)) is None
        assert tracemalloc.get_traced_memory()[1] < 4 * len(data)
    finally:
        tracemalloc.stop()
