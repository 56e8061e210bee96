import io
import struct
import subprocess
import sys
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
import soxr

from shardmill.errors import BadInput
from shardmill.media.audio.decode import EXTENSIONS, decode_audio, stream_blocks
from shardmill.media.audio.ffmpeg import default_stream
from shardmill.media.audio.headers import find_parts
from shardmill.media.audio.ogg_pages import page_checksum
from shardmill.media.audio.resampling import resample

pytestmark = pytest.mark.filterwarnings("error")

RATE = 16_000
TIME = np.arange(2 * RATE) / RATE
PCM = np.rint(12_000 * np.sin(2 * np.pi * (200 + 150 * TIME) * TIME)).astype(np.int16)
SIGNAL = PCM / np.float32(32768)
ID3 = b"ID3\x03\0\0\0\0\x01\0" + bytes(128)


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr().err == ""


class Pipe(io.BytesIO):
    """A muxer cannot go back to fill in lengths here."""

    def seekable(self):
        return False


def write(format, subtype=None, samples=None, rate=RATE, **options):
    if samples is None:
        samples = SIGNAL if subtype in ("FLOAT", "DOUBLE") else PCM
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def mux(format, codec, *tracks, rate=RATE, layout="mono", file=None, default=None, **options):
    file = io.BytesIO() if file is None else file
    tracks = tracks or [PCM]
    with av.open(file, "w", format=format, options=options) as container:
        streams = [container.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        if codec in ("wavpack", "tta"):  # they would choose 8 bits
            streams[0].codec_context.format = "s16p" if codec == "wavpack" else "s16"
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(track.reshape(1, -1), format="s16", layout=layout)
            frame.rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return file.read_bytes() if hasattr(file, "read_bytes") else file.getvalue()


def blocks(data, sample_rate=None, max_samples=10**9):
    rated = decode_audio(io.BytesIO(data), sample_rate=sample_rate, max_samples=max_samples)
    return (block for _, block in rated)


def decode(data, **options):
    result = list(blocks(data, **options))
    for block in result:
        assert block.dtype == np.float32 and block.ndim == 1 and 0 < len(block) <= 1 << 20
        assert block.flags.writeable and block.flags.c_contiguous
    return np.concatenate([np.empty(0, np.float32), *result])


def assert_sounds_like(samples, expected, padding=0):
    assert len(expected) <= len(samples) <= len(expected) + padding
    assert np.std(samples[: len(expected)] - expected) < 0.15 * np.std(expected)


def patched(data, position, replacement):
    return data[:position] + replacement + data[position + len(replacement) :]


def ogg_pages(data):
    return [at for at in range(len(data)) if data.startswith(b"OggS\0", at)]


def without_end_flag(data):
    at = ogg_pages(data)[-1]
    page = patched(patched(data[at:], 5, bytes([data[at + 5] & ~4])), 22, bytes(4))
    return data[:at] + patched(page, 22, struct.pack("<I", page_checksum(page)))


def test_extensions():
    assert {".wav", ".flac", ".sph", ".mp3", ".opus", ".m4a", ".webm", ".mp4"} <= EXTENSIONS


def test_a_wav_from_the_standard_library():
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(PCM.tobytes())
    assert np.array_equal(decode(file.getvalue()), SIGNAL)


LOSSLESS = {
    **{
        f"{format}-{subtype}-{endian}": lambda f=format, s=subtype, e=endian: write(f, s, endian=e)
        for format, subtype, endian in [
            *[("WAV", kind, "FILE") for kind in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
            *[(kind, "PCM_16", "FILE") for kind in ("RF64", "W64", "NIST", "AIFF", "AU", "CAF")],
            ("WAV", "PCM_16", "BIG"),
            ("WAVEX", "PCM_24", "FILE"),
            ("AIFF", "FLOAT", "FILE"),
            ("AU", "PCM_16", "LITTLE"),
            ("FLAC", "PCM_16", "FILE"),
            ("FLAC", "PCM_24", "FILE"),
        ]
    },
    "tagged FLAC": lambda: ID3 + write("FLAC") + b"TAG" + bytes(125),
    "tagged WAV": lambda: ID3 + write("WAV") + b"LIST\x04\0\0\0INFO",
    "ALAC": lambda: mux("ipod", "alac"),
    "WavPack": lambda: mux("wv", "wavpack"),
    "TTA": lambda: mux("tta", "tta"),
    "64 bits": lambda: mux("wav", "pcm_s64le"),
    "Ogg FLAC": lambda: mux("ogg", "flac"),
    "Matroska": lambda: mux("matroska", "pcm_s24le"),
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_lossless_formats_equal_their_16_bit_twin(kind):
    assert np.array_equal(decode(LOSSLESS[kind]()), SIGNAL)


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW", "ALAW"])
def test_eight_bits(subtype):
    assert np.abs(decode(write("WAV", subtype)) - SIGNAL).max() < 0.01


def test_eight_bits_through_ffmpeg():
    assert np.abs(decode(mux("matroska", "pcm_u8")) - SIGNAL).max() < 0.01


LOSSY = {
    "MP3": lambda: write("MP3"),
    "tagged MP3": lambda: ID3 + write("MP3") + b"TAG" + bytes(125),
    "Vorbis": lambda: write("OGG", "VORBIS"),
    "Opus": lambda: write("OGG", "OPUS"),
    "M4A": lambda: mux("ipod", "aac"),
}


@pytest.mark.parametrize("kind", LOSSY)
def test_lossy_formats_line_up_with_their_twin(kind):
    assert_sounds_like(decode(LOSSY[kind]()), SIGNAL, padding=1024 if kind == "M4A" else 0)


def test_mp3_inside_a_wav():
    assert len(PCM) <= len(decode(mux("wav", "libmp3lame"))) < len(PCM) + 2500


@pytest.mark.parametrize("count", range(1, 9))
def test_channels_are_averaged(count):
    channels = np.random.default_rng(count).integers(-32768, 32768, (5000, count), np.int16)
    expected = (channels.mean(axis=1) / 32768).astype(np.float32)
    layout = ["mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1", "7.1"][count - 1]
    for data in (
        write("WAV", samples=channels),
        write("FLAC", samples=channels),
        mux("matroska", "pcm_s16le", channels, layout=layout),  # interleaved
        mux("wv", "wavpack", channels, layout=layout),  # planar
    ):
        assert np.array_equal(decode(data), expected)


@pytest.mark.parametrize("kind", [*LOSSLESS, "Vorbis", "Opus", "M4A"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_cut_file_is_bad(kind, share):
    data = (LOSSLESS | LOSSY)[kind]()
    with pytest.raises(BadInput, match=r"cut short|damaged"):
        decode(data[: int(len(data) * share)])


def test_a_cut_between_frames_or_after_the_headers_is_bad(tmp_path):
    flac, ogg = write("FLAC"), write("OGG", "OPUS")
    m4a = mux("ipod", "aac", file=tmp_path / "index-first.m4a", movflags="faststart")
    for data in (flac[: flac.rindex(b"\xff\xf8")], ogg[: ogg_pages(ogg)[2]], m4a[:-500]):
        with pytest.raises(BadInput, match="cut short"):
            decode(data)


@pytest.mark.parametrize("kind", ["FLAC-PCM_16-FILE", "WavPack", "Vorbis", "Opus"])
def test_a_flipped_bit_is_bad_where_there_are_checksums(kind):
    data = (LOSSLESS | LOSSY)[kind]()
    for position in np.linspace(len(data) // 4, len(data) - 20, 20, dtype=int):
        with pytest.raises(BadInput):
            decode(patched(data, position, bytes([data[position] ^ 4])))


def test_a_hole_in_an_mp3_is_bad():
    data = mux("mp3", "libmp3lame")
    with pytest.raises(BadInput, match="damaged"):
        decode(patched(data, len(data) // 2, b"\x55" * 1000))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x7FFFEFFC, 0x80000000])
@pytest.mark.parametrize(("endian", "order"), [("LITTLE", "<I"), ("BIG", ">I")])
def test_a_wav_with_a_placeholder_size(size, endian, order):
    data = write("WAV", endian=endian)
    data = patched(data, 4, struct.pack(order, min(size + 36, 0xFFFFFFFF)))
    data = patched(data, 40, struct.pack(order, size))
    assert np.array_equal(decode(data), SIGNAL)
    assert np.array_equal(decode(data[:-1]), SIGNAL[:-1])


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("wav", "pcm_s24le", {"rf64": "always"}),
        ("w64", "pcm_s16le", {}),
        ("aiff", "pcm_s16be", {}),
        ("au", "pcm_s16be", {}),
        ("caf", "pcm_s16be", {}),
        ("matroska", "flac", {}),
    ],
)
def test_a_file_written_to_a_pipe(format, codec, options):
    assert np.array_equal(decode(mux(format, codec, file=Pipe(), **options)), SIGNAL)


def test_a_streamed_wav_too_long_for_any_size_field(tmp_path):
    with (tmp_path / "sparse.wav").open("w+b") as file:
        file.write(patched(write("WAV"), 40, b"\xff" * 4))
        file.truncate(5 << 30)
        file.seek(0)
        assert find_parts(file)[0].plan.ignore_size
        _, first = next(decode_audio(file, sample_rate=None, max_samples=10**10))
    assert np.array_equal(first[: len(PCM)], SIGNAL)


def test_a_flac_with_no_total():
    data = patched(write("FLAC"), 22, bytes(20))  # nor an MD5
    assert np.array_equal(decode(data), SIGNAL)
    assert not list(blocks(data[: data.index(b"\xff\xf8")]))
    with pytest.raises(BadInput, match="--max-samples"):
        decode(data, max_samples=len(PCM) - 1)
    with pytest.raises(BadInput, match="cut short"):
        decode(data[:-100])
    for position in range(1000, len(data) - 100, 1000):
        with pytest.raises(BadInput, match="damaged"):
            decode(patched(data, position, bytes([data[position] ^ 1])))


@pytest.mark.parametrize("factor", [0.2, 5])
def test_an_mp3_whose_header_length_is_wrong(factor):
    data = write("MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    position = data.index(b"Xing") + 8
    frames, size = struct.unpack_from(">II", data, position)
    for claimed_size in (size, int(size * factor)):
        wrong = patched(data, position, struct.pack(">II", int(frames * factor), claimed_size))
        # Only a true header says how much of the last frames is padding.
        assert len(PCM) <= len(decode(wrong, max_samples=2 * len(PCM))) <= len(PCM) + 1152


def test_a_variable_rate_mp3_with_no_header():
    loud_then_silent = np.concatenate([PCM[:4000], np.zeros(60_000, np.int16)])
    data = write("MP3", samples=loud_then_silent, bitrate_mode="VARIABLE", compression_level=0.3)
    second_frame = data.index(data[:2], data.index(b"Xing") + 150)
    assert 64_000 <= len(decode(data[second_frame:])) < 64_000 + 2500


def test_joined_sphere_files():
    with pytest.raises(BadInput, match="joined"):
        decode(write("NIST") * 2)


def test_joined_mp3s():
    assert abs(len(decode(LOSSY["tagged MP3"]() * 2)) - 2 * len(PCM)) < 2500


def test_a_chained_ogg_keeps_its_first_rate():
    slow = write("OGG", samples=PCM[::2], rate=RATE // 2)
    assert_sounds_like(decode(write("OGG") + slow), np.tile(SIGNAL, 2))


@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "AU", "NIST", "CAF"])
@pytest.mark.parametrize("sample_rate", [None, 8000])
def test_no_samples_is_not_bad(format, sample_rate):
    assert not list(blocks(write(format, samples=PCM[:0]), sample_rate))


def test_a_tag_after_no_samples_is_not_sound():
    assert not list(blocks(write("WAV", samples=PCM[:0]) + b"LIST\x04\0\0\0INFO"))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("channels", [1, 2])
def test_samples_must_be_finite(value, channels):
    samples = np.zeros((100, channels))
    samples[50] = [value, -value][:channels]
    with pytest.raises(BadInput, match="NaN or infinite"):
        decode(write("WAV", "DOUBLE", samples))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html><body>Not Found</body></html>", "a web page, not audio"),
        (b"HE HOPED THERE WOULD BE STEW\n" * 50, "not audio in a known format"),
        (b"RIFF\0\0\0\0WAVE" + bytes(1000), "the audio is damaged"),
        (patched(write("WAV"), 20, b"\x21\x43"), "its header names no audio codec"),
    ],
    ids=range(5),
)
def test_the_wrong_kind_of_file(data, cause):
    with pytest.raises(BadInput, match=f"^{cause}"):
        decode(data)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp3").write_bytes(write("MP3"))
    for playlist in (
        b"ffconcat version 1.0\nfile a.mp3\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.mp3\n#EXT-X-ENDLIST\n",
    ):
        with pytest.raises(BadInput, match="not audio"):
            decode(playlist)


def test_an_unknown_codec_is_bad_input():
    with pytest.raises(BadInput, match="no audio codec"):
        decode(mux("ipod", "alac").replace(b"alac", b"mhm1"))  # MPEG-H


@pytest.mark.parametrize("kind", ["FLAC-PCM_16-FILE", "ALAC"])
def test_a_storage_fault_is_raised_as_itself(kind):
    data = LOSSLESS[kind]()

    class Failing(io.BytesIO):
        def read(self, size):
            if size > 1000:
                raise ConnectionError
            return super().read(size)

    with pytest.raises(ConnectionError):
        list(decode_audio(Failing(data), sample_rate=None, max_samples=10**9))


@pytest.mark.parametrize("kind", ["FLAC-PCM_16-FILE", "MP3", "ALAC"])
def test_the_sample_limit(kind):
    data = (LOSSLESS | LOSSY)[kind]()
    decode(data, max_samples=len(PCM))
    for sample_rate, limit in [(None, len(PCM)), (8000, len(PCM)), (32_000, 2 * len(PCM))]:
        with pytest.raises(BadInput, match="--max-samples"):
            next(blocks(data, sample_rate, max_samples=limit - 1))


def test_the_limit_is_applied_from_the_header():
    with pytest.raises(BadInput, match="--max-samples"):
        next(blocks(patched(write("FLAC"), 22, b"\xff" * 4)))


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
@pytest.mark.parametrize("kind", ["FLAC-PCM_16-FILE", "ALAC"])
def test_resampling_equals_soxr_on_the_whole(kind, rate):
    expected = soxr.resample(SIGNAL, RATE, rate, "HQ")
    assert np.array_equal(decode(LOSSLESS[kind](), sample_rate=rate), expected)
    pieces = np.array_split(SIGNAL, 37)
    assert np.array_equal(np.concatenate(list(resample(pieces, RATE, rate))), expected)


def test_blocks_stay_small_after_upsampling():
    assert len(decode(write("WAV", rate=400), sample_rate=48_000)) == 120 * len(PCM)
    with pytest.raises(BadInput, match="sample rate, 1 Hz"):
        decode(write("WAV", rate=1), sample_rate=16_000)


@pytest.mark.parametrize("size", [None, bytes(4)], ids=["libsndfile", "ffmpeg"])
def test_memory_is_flat(size):
    data = write("WAV", samples=np.tile(PCM, 400))
    data = patched(data, 40, size) if size else data
    tracemalloc.start()
    try:
        assert sum(map(len, blocks(data))) == 400 * len(PCM)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_the_default_track_of_an_open_container():
    data = mux("matroska", "flac", PCM, -PCM, PCM, default=1)
    assert np.array_equal(decode(data), -SIGNAL)
    with av.open(io.BytesIO(data)) as container:
        samples = list(stream_blocks(container, default_stream(container), sample_rate=8000))
    assert np.array_equal(np.concatenate(samples), soxr.resample(-SIGNAL, RATE, 8000, "HQ"))


def test_tags_in_any_encoding():
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", RATE, 1, "PCM_24", format="FLAC") as sound:
        sound.title = "CAFE"
        sound.write(PCM)
    assert np.array_equal(decode(file.getvalue().replace(b"CAFE", b"CAF\xe9")), SIGNAL)


@pytest.mark.parametrize(("format", "codec"), [("webm", "libopus"), ("3gp", "aac"), ("mov", "aac")])
def test_audio_in_a_container_for_video(format, codec):
    samples = decode(mux(format, codec), sample_rate=RATE)
    assert len(PCM) - 200 <= len(samples) <= len(PCM) + 2048
    assert abs(np.std(samples) / np.std(SIGNAL) - 1) < 0.1


SIZE_FIELDS = {  # the chunk's name, and the offset from it and format of its size
    "WAV": (b"data", 4, "<I"),
    "RF64": (b"ds64", 16, "<Q"),
    "W64": (b"data", 16, "<Q"),
    "AIFF": (b"SSND", 4, ">I"),
    "AU": (b".snd", 8, ">I"),
    "CAF": (b"data", 4, ">Q"),
}


def with_wrong_size(format, change, samples=PCM):
    data, (name, offset, field) = write(format, "PCM_16", samples), SIZE_FIELDS[format]
    at = data.index(name) + offset
    return patched(data, at, struct.pack(field, struct.unpack_from(field, data, at)[0] + change))


@pytest.mark.parametrize("format", SIZE_FIELDS)
def test_a_size_that_is_too_short_is_bad(format):
    after_a_pause = np.concatenate([PCM, np.zeros(70_000, np.int16), PCM])
    for data in (with_wrong_size(format, -2000), with_wrong_size(format, -200_000, after_a_pause)):
        with pytest.raises(BadInput, match="bytes follow the end that its header gives"):
            decode(data)


@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "AU"])
def test_a_size_may_overshoot_a_little(format):
    assert np.array_equal(decode(with_wrong_size(format, 44)), SIGNAL)


@pytest.mark.parametrize(
    "trailer",
    [
        b"iXML" + struct.pack("<I", 3001) + b"x" * 3001 + b"\0cue " + struct.pack("<I", 0),
        b"ID3\x03\0\0\0\0\x10\0" + b"x" * 2048 + b"TAG" + bytes(125),
        b"LIST" + struct.pack("<I", 9000) + b"x" * 3000,
        bytes(100_000),
        b"stray bytes",
    ],
    ids=range(5),
)
def test_what_may_follow_the_samples(trailer):
    assert np.array_equal(decode(write("WAV") + trailer), SIGNAL)


@pytest.mark.parametrize("between", [b"", ID3], ids=["plain", "tagged"])
def test_joined_files_never_give_the_first_alone(between):
    assert np.array_equal(decode(write("FLAC") + between + write("FLAC")), np.tile(SIGNAL, 2))
    for format in ("WAV", "AIFF"):
        with pytest.raises(BadInput, match="joined"):
            decode(write(format) + between + write(format))


@pytest.mark.parametrize("lengths", [(16_000, 16_000), (100, 9000, 4096), (8192, 1, 5000)], ids=str)
def test_joined_flacs_lose_no_frame(lengths):
    parts = [(16_000 * np.sin(np.arange(length) / 9)).astype(np.int16) for length in lengths]
    joined = b"".join(write("FLAC", samples=part) for part in parts)
    assert np.array_equal(decode(joined) * 32768, np.concatenate(parts))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("channels", [(1, 2), (2, 1)], ids=str)
def test_joined_flacs_with_other_channels(channels, subtype):
    parts = [write("FLAC", subtype, samples=np.tile(PCM[:, None], count)) for count in channels]
    assert np.array_equal(decode(b"".join(parts)), np.tile(SIGNAL, 2))


@pytest.mark.parametrize("trailer", [b"TAG" + b"x" * 125, b"APETAGEX" * 99, bytes(9000)], ids=len)
def test_what_may_follow_a_flac_that_is_streamed(trailer):
    assert np.array_equal(decode(write("FLAC", "PCM_24") + trailer), SIGNAL)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_flac_whose_total_is_too_low(subtype):
    assert np.array_equal(decode(patched(write("FLAC", subtype), 22, (4096).to_bytes(4))), SIGNAL)


@pytest.mark.parametrize(("format", "codec"), [("mp3", "libmp3lame"), ("adts", "aac")])
def test_a_rate_that_changes_keeps_the_pitch(format, codec):
    def tone(rate):
        samples = (9000 * np.sin(2 * np.pi * 500 * np.arange(2 * rate) / rate)).astype(np.int16)
        return mux(format, codec, samples, rate=rate)

    samples = decode(tone(16_000) + tone(44_100), sample_rate=RATE)
    assert abs(len(samples) / RATE - 4) < 0.3
    for second in (samples[4000:][:RATE], samples[:-4000][-RATE:]):
        assert np.abs(np.fft.rfft(second)).argmax() == 500


@pytest.mark.parametrize("kind", ["Vorbis", "Opus"])
def test_an_ogg_without_its_end_flag(kind):
    whole = LOSSY[kind]()
    unflagged, expected = without_end_flag(whole), decode(whole)
    assert np.array_equal(decode(unflagged), expected)
    for chain in (unflagged + whole, whole + b"TAG" + bytes(125) + ID3 + whole):
        assert np.array_equal(decode(chain), np.tile(expected, 2))
    for damaged in (unflagged[:-9], whole + b"junk" + whole):
        with pytest.raises(BadInput):
            decode(damaged)


@pytest.mark.parametrize("gain", [-1, -0.9])
def test_channels_that_cancel_are_bad(gain):
    pair = np.stack([PCM, (gain * PCM).astype(np.int16)], axis=1)
    for data in (write("FLAC", samples=pair), mux("ipod", "alac", pair, layout="stereo")):
        with pytest.raises(BadInput, match=r"out of phase.*keep one"):
            decode(data)


def test_one_silent_channel_and_opposite_offsets_are_not_cancelling():
    assert np.array_equal(decode(write("WAV", samples=np.c_[PCM, 0 * PCM])), SIGNAL / 2)
    assert not decode(write("WAV", samples=np.tile(np.int16([1, -1]), (5000, 1)))).any()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_16_bit_values_in_wider_samples_are_bad(dtype):
    from scipy.io import wavfile

    file = io.BytesIO()
    wavfile.write(file, RATE, PCM.astype(dtype))
    with pytest.raises(BadInput, match="only the low bits"):
        decode(file.getvalue())


def test_faint_noise_of_24_bits_is_read():
    noise = np.random.default_rng(0).integers(-3, 4, 5000, np.int32) << 8
    assert np.array_equal(decode(write("WAV", "PCM_32", noise)), noise / 2**31)


@pytest.mark.parametrize("format", ["WAV", "AIFF", "FLAC"])
def test_a_bitstream_stored_as_pcm_is_bad(format):
    bursts = np.frombuffer(mux("spdif", "ac3", rate=44_100), "<i2").reshape(-1, 2)
    with pytest.raises(BadInput, match="AC-3"):
        decode(write(format, samples=np.pad(bursts, ((777, 0), (0, 0))), rate=44_100))
    dts = np.random.default_rng(0).integers(-8192, 8192, (9000, 2), np.int16)
    dts[::1024] = 0x1FFF, -0x1800
    with pytest.raises(BadInput, match="DTS"):
        decode(write(format, samples=dts))


def test_bare_ac3_in_a_wav_that_says_pcm():
    stream = mux("ac3", "ac3", rate=48_000)
    data = write("WAV", samples=np.frombuffer(stream, "<i2").reshape(-1, 2), rate=48_000)
    assert np.array_equal(decode(data), decode(stream))
    like_sync = np.r_[np.int16(0x770B), PCM]
    assert np.array_equal(decode(write("WAV", samples=like_sync)), like_sync / 32768)


def test_threads_agree():
    files = [LOSSLESS[kind]() for kind in ("FLAC-PCM_16-FILE", "ALAC", "WavPack")] * 8
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(samples, SIGNAL) for samples in pool.map(decode, files))


def test_ffmpeg_is_not_imported_up_front():
    script = "import sys, shardmill.media.audio.decode; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_real_recordings(corpora):
    for path in [*(corpora / "audio").iterdir(), *(corpora / "librispeech").glob("*.flac")]:
        samples = decode(path.read_bytes())
        if path.suffix == ".m4a":
            assert 44_100 <= len(samples) < 48_000
            continue
        expected = soundfile.read(path, dtype="float32", always_2d=True)[0].mean(axis=1)
        tolerance = 1e-5 if path.suffix == ".mp3" else 0
        np.testing.assert_allclose(samples, expected, rtol=0, atol=tolerance, err_msg=path.name)
