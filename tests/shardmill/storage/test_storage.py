import os

import pytest

from shardmill.errors import StorageError
from shardmill.storage import read_range


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 10), (2, 9), (4, 99), (10, 12), (50, 60)])
def test_a_range_is_whole_even_if_reads_come_short(tmp_path, monkeypatch, start, stop):
    (tmp_path / "a").write_bytes(data := b"0123456789")
    read = os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, at: read(file, min(size, 3), at))
    assert read_range(str(tmp_path / "a"), start, stop) == data[start:stop]


@pytest.mark.parametrize("name", ["", "missing"])
def test_an_unreadable_file_is_named(tmp_path, name):
    with pytest.raises(StorageError, match=f"cannot read {tmp_path / name}: "):
        read_range(str(tmp_path / name), 0, 5)
