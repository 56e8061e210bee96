import io

import numpy as np
import pytest

from shardmill.formats import Damaged, framing


def framed(records):
    parts = (framing.frame([np.frombuffer(record, np.uint8)]) for record in records)
    return b"".join(buffer.tobytes() for part in parts for buffer in part)


def scanned(data):
    blocks = framing.scan(io.BytesIO(data).read, max_bytes=1 << 30)
    return [
        d[a:b].tobytes() for d, starts, stops in blocks for a, b in zip(starts, stops, strict=True)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_long_and_short_records_are_found_across_blocks(monkeypatch, seed):
    monkeypatch.setattr(framing, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(framing, "_LONG_BYTES", 30)
    rng = np.random.default_rng(seed)
    records = [rng.bytes(size) for size in rng.choice([0, 5, 29, 30, 84, 150, 5000], 30)]
    data = framed(records)
    assert scanned(data) == records
    with pytest.raises(Damaged, match="record 29 is cut short"):
        scanned(data[: -rng.integers(1, len(records[-1]) + 16)])
