"""Check the bytes of a MIDI file, and read its events into arrays.

Nearly all events have two data bytes. Such an event has exactly three bytes under 0x80, the last of
its delta time and its data, so NumPy can take a run of them apart at once. Python visits only the
other events, and replaces each with a placeholder of that same form.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.signatures import wrong_kind

_CUT = "the MIDI file is cut short"
_DAMAGED = "the MIDI file is damaged"

NOTE_OFF, NOTE_ON, CONTROL, PROGRAM = 0x80, 0x90, 0xB0, 0xC0
_SYSEX, _ESCAPE, _META = 0xF0, 0xF7, 0xFF
_END_OF_TRACK, _SET_TEMPO = 0x2F, 0x51  # kinds of meta event
_SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}
# Statuses of placeholders, besides _SYSEX and a channel event's own.
_IGNORED, _TEMPO, _TRACK_START = 0xF1, 0xF2, 0xF3
_PLACEHOLDERS = [bytes([status, 0, 0]) for status in range(256)]

# A byte is under 0x80, or as a status would begin an event with two data bytes, or another event.
_LOW, _REGULAR, _IRREGULAR = range(3)
_CLASSES = bytes(
    _LOW if byte < 0x80 else _REGULAR if byte < 0xC0 or byte >> 4 == 0xE else _IRREGULAR
    for byte in range(256)
)


class Events(NamedTuple):
    """The events of tracks that play together, in the order of the file."""

    ticks: np.ndarray  # int64 (N,), from the start of the track
    statuses: np.ndarray  # uint8 (N,): the kind and the channel
    numbers: np.ndarray  # uint8 (N,): the pitch or the controller
    values: np.ndarray  # uint8 (N,): the velocity or the controller's value
    track_starts: np.ndarray  # the index of each track's first event
    tempos: list[tuple[int, int]]  # (tick, microseconds per beat)
    sysex: list[tuple[int, bytes]]  # (tick, the bytes after F0 and the length)


def is_midi(head: bytes) -> bool:
    """Whether a file that starts with these 16 bytes is a MIDI file, bare or in RIFF."""
    return head[:4] == b"MThd" or (head[:4], head[8:12]) == (b"RIFF", b"RMID")


def split(data: bytes) -> tuple[int, int, list[bytes]]:
    """Return the file's type, its time division, and the content of each track."""
    if not is_midi(data):
        raise wrong_kind(io.BytesIO(data), "MIDI")
    if data.startswith(b"RIFF"):
        data = next(_chunks(data, b"data", start=12, riff=True))
    if not data.startswith(b"MThd") or len(header := next(_chunks(data, b"MThd"))) < 6:
        raise BadInput(_DAMAGED)
    kind, count, division = struct.unpack_from(">3H", header)
    ticks = division & 0xFF if division & 0x8000 else division
    if kind > 2 or not ticks:
        raise BadInput(_DAMAGED)
    tracks = _chunks(data, b"MTrk")
    return kind, division, [next(tracks) for _ in range(count)]


def _chunks(data: bytes, name: bytes, *, start: int = 0, riff: bool = False) -> Iterator[bytes]:
    """Yield the chunks of one name. Asking for more than there are means that the file is cut."""
    while start + 8 <= len(data):
        found, size = struct.unpack_from("<4sI" if riff else ">4sI", data, start)
        stop = start + 8 + size
        if found == name and stop <= len(data):
            yield data[start + 8 : stop]
        start = stop + (size % 2 if riff else 0)
    raise BadInput(_CUT)


def read_events(tracks: list[bytes]) -> Events:
    """The events of one or more tracks. Raises `BadInput` if any is malformed."""
    pieces: list[bytes] = []
    tempos: list[int] = []
    sysex: list[bytes] = []
    try:
        for track in tracks:
            _make_regular(track, pieces, tempos, sysex)
    except IndexError:
        raise BadInput(_DAMAGED) from None
    deltas, statuses, numbers, values = _unpack(b"".join(pieces))

    starts = (statuses == _TRACK_START).nonzero()[0]
    deltas[starts[1:]] = -np.add.reduceat(deltas, starts)[:-1]  # back to tick 0
    ticks = deltas.cumsum()

    def timed(status: int, contents: list) -> list:
        if not contents:
            return []
        return list(zip(ticks[statuses == status].tolist(), contents, strict=True))

    return Events(
        ticks, statuses, numbers, values, starts, timed(_TEMPO, tempos), timed(_SYSEX, sysex)
    )


def _make_regular(track: bytes, pieces: list[bytes], tempos: list[int], sysex: list[bytes]) -> None:
    """Append the track to `pieces`, with placeholders, and what those stand for to the others."""
    classes = track.translate(_CLASSES)
    pieces.append(b"\0" + _PLACEHOLDERS[_TRACK_START])
    at, size, running_status = 0, len(track), 0
    while at < size:
        start = at
        while classes[at]:
            at += 1
        delta_end = at = at + 1
        if (status := track[at]) >= 0x80:
            at += 1
        elif not (status := running_status):
            raise BadInput(_DAMAGED)

        if _CLASSES[status] == _REGULAR:
            running_status, at = status, _end_of_run(classes, at)
            pieces.append(track[start:at])
            continue
        if status < _SYSEX:
            running_status, at = status, at + 1
        elif status == _META:
            if (kind := track[at]) == _END_OF_TRACK:
                return
            body, at = _sized_at(track, at + 1)
            status = _IGNORED
            if kind == _SET_TEMPO and len(body) >= 3 and (tempo := int.from_bytes(body[:3])):
                tempos.append(tempo)
                status = _TEMPO
        elif status in (_SYSEX, _ESCAPE):
            body, at = _sized_at(track, at)
            if status == _SYSEX:
                sysex.append(body)
        else:
            at += _SYSTEM_DATA_BYTES.get(status, 0)
            status = _IGNORED
        pieces.append(track[start:delta_end] + _PLACEHOLDERS[status])
    if at > size:
        raise BadInput(_DAMAGED)


def _end_of_run(classes: bytes, at: int) -> int:
    """Where the events with two data bytes end, given where the data of the first begins.

    Counting the bytes under 0x80 tells a status from a byte of a long delta time.
    """
    low, found = 0, at - 1
    while (found := classes.find(_IRREGULAR, found + 1)) >= 0:
        low += classes.count(_LOW, at, found)
        at = found
        if low % 3 == 0:
            if not low or classes[at - 1]:
                raise BadInput(_DAMAGED)
            return classes.rindex(_LOW, 0, at - 1) + 1
    if (low + classes.count(_LOW, at)) % 3 != 2 or classes[-1]:
        raise BadInput(_DAMAGED)
    return len(classes)


def _sized_at(track: bytes, at: int) -> tuple[bytes, int]:
    """The bytes that follow a variable-length size, and where they end."""
    size = 0
    for start in range(at + 1, at + 5):
        size = size << 7 | (byte := track[start - 1]) & 0x7F
        if byte < 0x80:
            return track[start : start + size], start + size
    raise BadInput(_DAMAGED)


def _unpack(regular: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The delta time, status and two data bytes of each event."""
    data = np.frombuffer(regular, np.uint8)
    low = (data < 0x80).nonzero()[0]
    delta_ends, data_starts = low[0::3].copy(), low[1::3].copy()
    deltas = data.take(delta_ends).astype(np.int64)
    statuses = data[1:].take(delta_ends)
    has_status = statuses >= 0x80
    high_bytes = int(np.count_nonzero(has_status))

    longer = (data.take(delta_ends - 1) >= 0x80).nonzero()[0]
    for back in (1, 2, 3):
        if not len(longer):
            break
        high_bytes += len(longer)
        at = delta_ends[longer] - back
        deltas[longer] += (data[at] & 0x7F).astype(np.int64) << 7 * back
        longer = longer[data[at - 1] >= 0x80]
    if len(low) + high_bytes != len(data):  # such a byte among the data, or too long a delta time
        raise BadInput(_DAMAGED)

    if not has_status.all():  # running status, which system events leave as it is
        is_system = statuses >= _SYSEX
        setters = (has_status & ~is_system).nonzero()[0]
        lengths = np.diff(setters, append=len(statuses))
        running = statuses[setters].repeat(lengths)
        np.copyto(statuses[setters[0] :], running, where=~has_status[setters[0] :])
    return deltas, statuses, data.take(data_starts), data[1:].take(data_starts)
