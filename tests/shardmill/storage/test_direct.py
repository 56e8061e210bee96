import errno
import fcntl
import os
import resource
import sys
import threading

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileOpener

from shardmill.errors import StorageError
from shardmill.storage import Folder, direct

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="direct writes need Linux")

BLOCK = direct._BLOCK_BYTES
DATA = np.random.default_rng(0).bytes((direct._MAX_QUEUED + 3) * BLOCK + 77)


def write(folder, data, step=BLOCK // 3):
    with Folder(str(folder)).create_direct("shard") as file:
        for start in range(0, len(data), step):
            part = data[start : start + step]
            assert file.write(part) == len(part)
    return (folder / "shard").read_bytes()


def is_direct(file):
    return bool(fcntl.fcntl(file.fileno(), fcntl.F_GETFL) & os.O_DIRECT)


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, len(DATA)])
@pytest.mark.parametrize("step", [BLOCK // 3, BLOCK, len(DATA)])
def test_the_file_holds_what_was_written(tmp_path, size, step):
    assert write(tmp_path, DATA[:size], step) == DATA[:size]


def test_the_caller_may_reuse_its_buffer_and_write_two_files_at_once(tmp_path):
    out, buffer = Folder(str(tmp_path)), np.empty(BLOCK, np.uint8)
    with out.create_direct("0") as first, out.create_direct("1") as second:
        for number in range(12):
            buffer[:] = number
            (second if number % 2 else first).write(buffer.data)
    for name in (0, 1):
        found = np.fromfile(tmp_path / str(name), np.uint8).reshape(6, BLOCK)
        assert (found == np.arange(name, 12, 2)[:, None]).all()


def test_a_file_system_may_refuse_the_flag(tmp_path, monkeypatch):
    control = fcntl.fcntl

    def refuse(descriptor, command, flags=0):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return control(descriptor, command, flags)

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    assert write(tmp_path, DATA) == DATA


def test_a_file_system_may_refuse_a_direct_write_halfway(tmp_path, monkeypatch):
    def refuse(self, data):
        if is_direct(self) and self.tell():
            self.f.write(data[: BLOCK // 2])
            raise OSError(errno.EINVAL, "Invalid argument")
        return self.f.write(data)

    monkeypatch.setattr(LocalFileOpener, "write", refuse)
    assert write(tmp_path, DATA) == DATA


@pytest.mark.parametrize("blocks", [0, 2, len(DATA) // BLOCK - 1, len(DATA) // BLOCK])
def test_one_failed_write_is_reported_and_leaves_nothing(tmp_path, monkeypatch, blocks):
    calls, threads = iter(range(100)), threading.active_count()

    def fail_once(self, data):
        if next(calls) == blocks:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return self.f.write(data)

    monkeypatch.setattr(LocalFileOpener, "write", fail_once)
    with pytest.raises(StorageError, match=r"cannot write .*shard: No space left on device"):
        write(tmp_path, DATA)
    assert not list(tmp_path.iterdir()) and threading.active_count() == threads


def test_a_limit_on_file_size_gives_its_own_error(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 * BLOCK + 1001, before[1]))
    try:
        with pytest.raises(StorageError, match="File too large"):
            write(tmp_path, DATA)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
