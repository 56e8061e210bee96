"""One writer at a time.

The lock is a file that names its owner. Locally the launcher also holds `flock` on it, so that a
kill frees it. The commit runs on a worker, which may be another process: it frees the lock by
deleting the file. In an object store the owner is a process or a Dataflow job, and the next build
clears the lock if it can see that its owner has ended.
"""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict
from typing import Any, BinaryIO, NamedTuple

from shardmill.errors import BuildError
from shardmill.manifest import PRIVATE
from shardmill.storage import Folder, faults, is_local
from transforms.engine.dataflow_job import ENDED, DataflowJob, Service

LOCK = f"{PRIVATE}/lock"
_GRACE_SECONDS = 1.0  # for the workers of a killed launcher to end too


class _Held(NamedTuple):
    out: Folder
    thread: int
    file: BinaryIO | None


_held: dict[str, _Held] = {}  # by token


def acquire(out: Folder, *, force: bool = False) -> str:
    """Takes the lock, and returns the token that shows ownership of it.

    Args:
        out: The dataset's folder.
        force: In an object store, clear the lock even if its owner may still be running.
    """
    # A plain Beam pipeline frees no lock when it fails. If the same thread asks again, that
    # pipeline has ended.
    for stale, held in list(_held.items()):
        if (held.out, held.thread) == (out, threading.get_ident()):
            release(stale)
    token = uuid.uuid4().hex
    owner = json.dumps({"token": token, "host": socket.gethostname(), "pid": os.getpid()}).encode()
    with faults("lock", out.url):
        if is_local(out.url):
            _held[token] = _Held(out, threading.get_ident(), _flock(out, owner))
        else:
            _create_object(out, owner, force)
            _held[token] = _Held(out, threading.get_ident(), None)
    return token


def owns(out: Folder, token: str) -> bool:
    """Whether the lock on `out` is still the one that gave this token."""
    return _owner(out).get("token") == token


def unlock(out: Folder, token: str) -> None:
    """Deletes the lock if the token owns it. Any process may call it."""
    if owns(out, token):
        out.remove(LOCK)


def release(token: str) -> None:
    """Deletes the lock if it is still ours, and closes the launcher's file."""
    try:
        if held := _held.get(token):
            unlock(held.out, token)
    finally:
        forget(token)


def forget(token: str) -> None:
    """Closes the launcher's file. That frees a local lock, but not one in an object store."""
    held = _held.pop(token, None)
    if held and held.file:
        held.file.close()


def hand_over(out: Folder, token: str, job: DataflowJob) -> bool:
    """Makes a job the owner, so that the lock outlives its launcher. False if the lock is lost."""
    owner = _owner(out)
    if owner.get("token") != token:
        return False
    out.write(LOCK, json.dumps(owner | {"dataflow": asdict(job)}).encode())
    return True


def owning_job(out: Folder) -> DataflowJob | None:
    """The Dataflow job that the lock names, if any."""
    return _job(_owner(out))


def _job(owner: dict[str, Any]) -> DataflowJob | None:
    with suppress(KeyError, TypeError):
        return DataflowJob(**owner["dataflow"])
    return None


def _owner(out: Folder) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(out.read(LOCK) or b"{}"))
    return {}


def _busy(out: Folder, advice: str) -> BuildError:
    owner = _owner(out)
    who = f" (process {owner.get('pid')} on {owner.get('host')})" if owner else ""
    if job := _job(owner):
        who = f" ({job})"
    return BuildError(f"another build is writing to {out.url}{who}. {advice}")


def _flock(out: Folder, owner: bytes) -> BinaryIO:
    path = out.locate(LOCK)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        file = open(path, "ab", buffering=0)  # noqa: SIM115 - closed by release()
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # not deleted since
                    file.truncate(0)
                    file.write(owner)
                    return file
        except BaseException:
            file.close()
            raise
        file.close()
        if time.monotonic() > deadline:
            raise _busy(out, "Wait for it to end, or choose another OUT.")
        time.sleep(0.05)


def _create_object(out: Folder, owner: bytes, force: bool) -> None:
    advice = "If it has ended, pass --force-unlock."
    if force:
        out.remove(LOCK)
    elif old := _owner(out):
        try:
            has_ended = _has_ended(old)
        except BuildError as error:
            raise _busy(out, f"{advice}\n({error})") from error
        if not has_ended:
            raise _busy(out, f"{advice}\nSee: shardmill status {out.url}" if _job(old) else advice)
        if _owner(out) == old:  # asking takes a while, in which another may have taken the lock
            out.remove(LOCK)
    if not out.write_new(LOCK, owner):
        raise _busy(out, advice)


def _has_ended(owner: dict[str, Any]) -> bool:
    if job := _job(owner):
        if state := Service(job).state():
            return state in ENDED
        if job.template:  # which may yet be run, and under any name
            return False
    if owner.get("host") != socket.gethostname():
        return False
    try:
        os.kill(owner["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
