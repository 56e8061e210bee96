import bz2
import gzip
import io
import lzma
import random
import tracemalloc

import pytest
import zstandard

from shardmill.errors import BadInput
from shardmill.media.signatures import packing
from transforms.inputs.unpacking import check_expansion, unpack
from transforms.limits import EXPANSION_ALLOWANCE

PACKERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: zstandard.ZstdCompressor(write_checksum=True).compress(data),
}
# Not UTF-8, and with stretches that each packer stores, codes and run-length codes.
CONTENT = random.Random(0).randbytes(150_000) + b"caf\xe9\r\n" * 30_000 + bytes(300_000)
SKIPPABLE = b"\x53\x2a\x4d\x18\x05\0\0\0index"

each_packing = pytest.mark.parametrize("name", PACKERS)


def blocks(data, max_expansion=200):
    return unpack(io.BytesIO(data), size=len(data), max_expansion=max_expansion)


def unpacked(data):
    return b"".join(blocks(data))


@each_packing
@pytest.mark.parametrize("content", [CONTENT, b"x", b""], ids=len)
def test_gives_the_bytes_untouched(name, content):
    data = PACKERS[name](content)
    assert packing(data[:16]) == name
    assert unpacked(data) == content


@pytest.mark.parametrize("text", [b"", b"BZh", b"BZh9 is how bzip2 starts", b"P*M", b"\x1f\x8b!"])
def test_plain_content_passes_through(text):
    assert packing(text[:16]) is None
    assert unpacked(text) == text


@each_packing
def test_reads_every_member(name):
    members = [CONTENT, b"", b"second", CONTENT[::-1]]
    assert unpacked(b"".join(map(PACKERS[name], members))) == b"".join(members)


@pytest.mark.parametrize("name", ["gzip", "bzip2", "xz"])
def test_zeros_may_follow_a_member(name):
    assert unpacked((PACKERS[name](b"ab") + bytes(100_000)) * 2) == b"abab"


def test_zstd_skippable_frames():
    frame = PACKERS["zstd"](b"ab")
    assert unpacked(SKIPPABLE + frame + SKIPPABLE + frame + SKIPPABLE) == b"abab"
    with pytest.raises(BadInput, match="cut short"):
        unpacked(frame + SKIPPABLE[:-1])


def test_zstd_stream_with_a_long_window_and_no_checksum():
    packer = zstandard.ZstdCompressor().compressobj()
    data = bytearray(packer.compress(CONTENT) + packer.flush())
    data[5] = (28 - 10) << 3  # a window of 2**28, past the library's default limit
    assert unpacked(data) == CONTENT


@each_packing
def test_a_cut_anywhere_is_bad(name):
    member = PACKERS[name](b"some text, " * 20)
    for stop in range(10, 2 * len(member)):
        if stop != len(member):
            with pytest.raises(BadInput, match=f"^the {name} data is (cut short|damaged)$"):
                unpacked((member * 2)[:stop])
    data = PACKERS[name](CONTENT)
    with pytest.raises(BadInput, match="cut short"):
        unpacked(data[: len(data) // 2])


@each_packing
@pytest.mark.parametrize("where", [0.25, 0.5, 0.75])
def test_damage_in_any_member_is_bad(name, where):
    data = bytearray(PACKERS[name](CONTENT) * 2)
    data[int(len(data) * where)] ^= 0xFF
    with pytest.raises(BadInput, match="damaged"):
        unpacked(data)


@pytest.mark.parametrize("name", [*PACKERS, "plain"])
def test_blocks_are_bounded(name):
    sizes = [len(block) for block in blocks(PACKERS.get(name, bytes)(bytes(9 << 20)))]
    assert sum(sizes) == 9 << 20
    assert min(sizes) > 0 and max(sizes) <= 4 << 20


@each_packing
def test_a_bomb_is_refused_in_small_memory(name):
    bomb = PACKERS[name](bytes(24 << 20)) * 3
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match="--max-expansion"):
            sum(map(len, blocks(bomb)))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert sum(map(len, blocks(bomb, max_expansion=10**7))) == 72 << 20


@pytest.mark.parametrize(("packed", "bound"), [(1, EXPANSION_ALLOWANCE), (10**6, 200 * 10**6)])
def test_the_expansion_bound_is_inclusive(packed, bound):
    check_expansion(bound, packed, 200)
    with pytest.raises(BadInput, match="--max-expansion"):
        check_expansion(bound + 1, packed, 200)


def test_a_real_dump(corpora):
    data = (corpora / "text/enwiki-sample.xml.bz2").read_bytes()
    assert unpacked(data) == bz2.decompress(data)
