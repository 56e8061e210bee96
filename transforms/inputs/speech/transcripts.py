"""The files that hold transcripts, parsed: tables, LibriSpeech's lists, and single texts."""

import json
import math
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import webencodings

from shardmill.errors import BadInput, UsageError
from transforms.inputs.delimited import all_rows
from transforms.inputs.encoding import decode_input, decode_text
from transforms.inputs.tables import HEADER_HINT, Table, column_name, parse_table

HEAD_BYTES = 1 << 16

# The usual names of columns. Where a table has several, the first counts.
_NEMO_AUDIO = "audio_filepath"
_AUDIO = (
    *(_NEMO_AUDIO, "path", "file_name", "filename", "wav_filename", "audio_path", "audio_file"),
    *("audio", "file", "wav"),
)
TEXT_NAMES = ("text", "sentence", "transcription", "transcript", "normalized_text", "raw_text")
_SPEAKER = ("speaker", "speaker_id", "client_id", "speaker_name", "spk_id", "spk")
_ID = ("id", "utterance_id", "utt_id")

_HEADER_HINT = "If it has no header, add one such as path,text."
_LIBRISPEECH_ID = re.compile(r"(\d+)[-_]\d+[-_]\d+.*")
_NO_ROW = re.compile(r"(?m)^(#.*|sep=\|\s*?$)")  # a comment, or the line that guides Excel
_TIMED = re.compile(r"0(\.0+)?\s+(\d{4,}|\d+\.\d+)\s+\S")  # as TIMIT's and HTK's files begin


class Transcript(NamedTuple):
    """What one line or file says of an utterance. Times are in seconds."""

    audio: str  # its file's path or stem, as written
    text: str | None  # None if the line has none
    where: str  # such as train.tsv:12
    id: str = ""
    speaker: str = ""
    start: float = 0
    duration: float | None = None
    row: tuple[int, int] | None = None  # the table and the row that hold its other fields
    problem: str = ""


class Roles(NamedTuple):
    """Which columns hold the text, the id and the speaker."""

    text: str | None
    id: str | None
    speaker: str | None

    @staticmethod
    def among(columns: Iterable[str], text_field: str | None) -> "Roles":
        names = {column_name(name): name for name in columns}
        wanted = _text_names(text_field), _ID, _SPEAKER
        return Roles(*(next((names[n] for n in usual if n in names), None) for usual in wanted))


class Manifest(NamedTuple):
    """A table's transcripts, and the columns that have gone into them."""

    table: Table
    used: list[str]
    transcripts: list[Transcript]


def looks_like_manifest(head: bytes, name: str, text_field: str | None) -> bool:
    """Whether a file in a corpus's folder lists audio with text, by its name and first bytes."""
    titles = _titles(head)
    has_text = not titles.isdisjoint(_text_names(text_field))
    if posixpath.basename(name).lower() == "metadata.csv":
        return has_text or _is_ljspeech(head, text_field)
    return _NEMO_AUDIO in titles or (has_text and not titles.isdisjoint(_AUDIO))


def parse_manifest(
    data: bytes, name: str, number: int, text_field: str | None, encoding: str | None
) -> Manifest:
    """Reads a table with a row for each utterance, such as Common Voice's, NeMo's or LJSpeech's.

    Args:
        data: The file's bytes.
        name: The file's name, for messages.
        number: Stands for this table in `Transcript.row`.
        text_field: The column of text, if it has none of the usual names.
        encoding: As for `decode_text`.

    Example:
        >>> manifest = parse_manifest(b"a|Hi\n", "metadata.csv", 0, None, None)
        >>> manifest.transcripts[0][:3]
        ('a', 'Hi', 'metadata.csv:1')
    """
    if _is_ljspeech(data[:HEAD_BYTES], text_field):
        table = _ljspeech_table(decode_text(data, name, encoding), name)
    else:
        try:
            table = parse_table(data, name, encoding=encoding)
        except UsageError as error:
            raise UsageError(str(error).replace(HEADER_HINT, _HEADER_HINT)) from None
    roles = Roles.among(table.columns, text_field)
    audio = next((column for column in _AUDIO if column in table.columns), roles.id)
    if not audio or not roles.text:
        lacks, remedy = (
            ("text", "Name it with --text-field") if audio else ("audio", "Call it path")
        )
        raise UsageError(
            f"{name} has no column of {lacks}, only {', '.join(table.columns)}. {remedy}, or "
            f"--exclude the file if it is no part of the corpus. {_HEADER_HINT}"
        )
    # Elsewhere a duration may be in any unit, and only describes the file.
    has_times = audio == _NEMO_AUDIO or "offset" in table.columns
    transcripts = []
    for row, line in enumerate(table.lines):
        transcript = transcript_in(table, number, row, roles)
        transcript = transcript._replace(audio=table.columns[audio][row], where=f"{name}:{line}")
        transcripts.append(_with_times(transcript, table, row) if has_times else transcript)
    return Manifest(table, [audio, "offset", *filter(None, roles)], transcripts)


def transcript_in(table: Table, number: int, row: int, roles: Roles) -> Transcript:
    """The text, id and speaker in a row, without its audio and its place."""
    text, id, speaker = (table.columns[name][row] if name else "" for name in roles)
    # In JSON, only "" is an empty transcript, as for a recording of noise.
    is_missing = not roles.text or not (
        text or table.delimiter or (roles.text, "") in table.strings
    )
    return Transcript("", None if is_missing else text, "", id, speaker.strip(), row=(number, row))


def parse_chapter(data: bytes, name: str, encoding: str | None) -> Iterator[Transcript]:
    """Reads a LibriSpeech `*.trans.txt`, whose lines are `SPEAKER-CHAPTER-NUMBER TEXT`."""
    for number, line in enumerate(decode_text(data, name, encoding).split("\n"), 1):
        if words := line.split(maxsplit=1):
            id, text = words[0], "".join(words[1:]).strip()
            yield Transcript(id, text, f"{name}:{number}", id, librispeech_speaker(id))


def librispeech_speaker(id: str) -> str:
    """The speaker in an id of LibriSpeech or LibriTTS, or "" for any other id."""
    match = _LIBRISPEECH_ID.fullmatch(id)
    return match[1] if match else ""


def parse_text(data: bytes, name: str, encoding: str | None) -> str:
    """Reads a file that is one transcript. Raises `BadInput` if it is something else."""
    text = decode_input(data, name, encoding).strip()
    if _TIMED.match(text):
        raise BadInput(f"{name}:1 has times before its text; remove them, or write a manifest")
    return text


def parse_fields(data: bytes, name: str, encoding: str | None) -> dict[str, object]:
    """Reads the JSON object that describes one recording. Raises `BadInput` if it is none."""
    try:
        fields = json.loads(decode_input(data, name, encoding))
        json.dumps(fields, ensure_ascii=False).encode()  # half of a \u pair cannot be stored
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name}:{getattr(error, 'lineno', 1)} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadInput(f"{name}:1 is not a JSON object")
    return fields


def _text_names(text_field: str | None) -> Collection[str]:
    return [column_name(text_field)] if text_field else TEXT_NAMES


def _head_text(head: bytes) -> str:
    """Enough to recognise the names of columns, which are ASCII in any encoding."""
    return str(webencodings.decode(head, "utf-8", errors="replace")[0]).replace("\0", "")


def _titles(head: bytes) -> set[str]:
    """The names that may be those of a table's columns."""
    text = _head_text(head)
    titles = re.findall(r'"([^"\n]{1,80})"\s*:', text)
    titles += re.split(r"[,;|\t\r\n]", "\n".join(text.strip().splitlines()[:5]))
    return {column_name(title.strip("\"' ")) for title in titles}


def _is_ljspeech(head: bytes, text_field: str | None) -> bool:
    """Whether the first line is `id|text`, and not a header."""
    lines = (line.strip() for line in _head_text(head).splitlines())
    first = next((line for line in lines if line and not _NO_ROW.match(line)), "")
    cells = {column_name(cell.strip('"')) for cell in first.split("|")}
    is_header = cells & {*_AUDIO, *_ID} and cells & {*_text_names(text_field), *_SPEAKER}
    return bool(re.match(r"[^|,\t{\[]+\|", first)) and not is_header


def _ljspeech_table(text: str, name: str) -> Table:
    """The original has no quoting, and some of its quotation marks are never closed."""
    columns: dict[str, list[str]] = {"file": [], "original_text": [], "text": []}
    lines, width = [], 0
    for number, (id, *texts) in all_rows(_NO_ROW.sub("", text), "|", name):
        while len(texts) > 1 and not texts[-1]:
            texts.pop()
        if len(texts) not in (1, 2):
            raise UsageError(
                f"line {number} of {name} has {len(texts) + 1} fields, and should be id|text or "
                "id|text|normalised text. For other columns, add a header such as path|speaker|text"
            )
        for column, cell in zip(columns, (id, texts[0], texts[-1]), strict=True):
            columns[column].append(cell)
        lines.append(number)
        width = max(width, len(texts))
    if width < 2:
        del columns["original_text"]
    return Table(name, columns, lines, {}, "|", frozenset({("original_text", "is always text")}))


def _with_times(transcript: Transcript, table: Table, row: int) -> Transcript:
    times = []
    for column in ("offset", "duration"):
        cell = table.columns[column][row] if column in table.columns else ""
        try:
            seconds = float(cell or 0)
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < 1e9:
            problem = f"{transcript.where}: the {column} {cell!r} is not a number of seconds"
            return transcript._replace(problem=problem)
        times.append(seconds)
    return transcript._replace(start=times[0], duration=times[1] or None)
