"""Pairing a speech corpus's recordings with their transcripts, before launch.

Each recording's input gets its utterances as `facts`, so a worker needs no other file.
"""

import json
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.errors import BadInput, UsageError
from shardmill.ledger import FILTERED, IGNORED, Entry
from transforms.inputs.exclusions import Exclusions
from transforms.inputs.input import Input, Part, in_reading_order
from transforms.inputs.metadata import MetadataColumns, MetadataTable
from transforms.inputs.opener import open_ahead
from transforms.inputs.reached import Reached
from transforms.inputs.sidecars import SidecarFinder
from transforms.inputs.speech import transcripts
from transforms.inputs.speech.recordings import File, Recordings
from transforms.inputs.speech.transcripts import Roles, Transcript
from transforms.inputs.split_folders import describes_corpus, split_in_name, split_of_names
from transforms.inputs.tables import parse_table
from transforms.spill import Spool

_TABLES = frozenset({".csv", ".tsv", ".json", ".jsonl", ".manifest"})
TEXT_EXTENSIONS = _TABLES | {".txt", ".lab"}

_CHAPTER, _LIBRITTS, _JSON = ".trans.txt", ".normalized.txt", ".json"
_SIDECARS = (_LIBRITTS, ".txt", ".lab", _JSON)  # the first that is there gives the text
_COMMON_VOICE_EXTRAS = ("validated.tsv", "invalidated.tsv", "other.tsv", "reported.tsv")
_NO_AUDIO = "transcripts left out, without audio"
_NO_TEXT = "recordings left out, without a transcript"

# For each recording's path: the files beside it by their endings, with their content or error.
_Sidecars = dict[str, dict[str, tuple[File, Any]]]


class Utterance(NamedTuple):
    """One of a recording's `facts`. Times are in seconds."""

    cells: dict[str, Any]  # text, id, speaker and the other fields
    start: float
    duration: float | None  # None reaches to the end


def utterances_of(item: Input) -> list[Utterance]:
    """The utterances that `SpeechCorpus` has given a recording, in the order of their starts."""
    return [Utterance(*fields) for fields in json.loads(item.facts or "[]")]


class SpeechCorpus:
    """The `combine` and `arrange` of one call of `list_inputs`.

    Args:
        audio: The extensions of audio files.
        complete: The extensions of files that hold both audio and text, which are passed on.
        taken: The reader's own columns. A field with such a name gets the prefix `metadata_`.
        exclusions: Applies to recordings and to files of transcripts.
        finder: Gives their sidecars to the recordings that only a table leads to.
        text_field: The tables' column of text, if it has none of the usual names.
        encoding: Of the transcripts, as for `decode_text`.
    """

    def __init__(
        self,
        audio: Collection[str],
        complete: Collection[str],
        taken: Collection[str],
        exclusions: Exclusions,
        finder: SidecarFinder | None,
        *,
        text_field: str | None,
        encoding: str | None,
    ) -> None:
        self.warnings: dict[str, int] = {}
        self.split_tables: dict[str, str] = {}  # the split that each table's name gives
        self._audio, self._complete, self._taken = audio, tuple(complete), taken
        self._exclusions, self._text_field, self._encoding = exclusions, text_field, encoding
        self._finder = finder
        self._recordings = Recordings((), audio)
        self._tables: list[MetadataTable] = []
        # By the recording's path, then by split. With None, the recording's own place decides.
        self._found: dict[str, dict[str | None, list[Transcript]]] = defaultdict(dict)
        self._other_tables: list[str] = []  # the names of tables that list no transcripts
        self._placed: list[Input] = []  # the inputs whose splits come from tables
        self._unpaired: dict[str, tuple[str, str]] = {}  # a warning and a reason, by stand-in URL

    def combine(self, groups: list[Reached]) -> list[Reached]:
        """Reads the transcripts, gives them to the recordings, and sets their files aside."""
        # A file that two INPUTs reach belongs to the one that names it more closely.
        closest_last = sorted(groups, key=lambda g: (-len(g.files) - len(g.links), g.is_named))
        files = [File.of(item, g) for g in closest_last for item in (*g.files, *g.links)]
        texts = {file.path: file for file in files if file.extension in TEXT_EXTENSIONS}
        self._recordings = Recordings((f for f in files if f.path not in texts), self._audio)
        _, excluded = self._exclusions.sift([file.item for file in texts.values()])
        entries = {entry[:2]: entry for entry in excluded}
        links = {(item.name, group) for group in groups for item in group.links}
        for group in groups:
            group.files, group.links = Spool(), Spool()
        reasons = self._read({p: f for p, f in texts.items() if f.item[:2] not in entries})
        columns = self._columns()
        if self._finder:
            self._recordings.find_sidecars(self._finder)
        for path, item, group in (*files, *self._recordings.unlisted.values()):
            if path not in texts:
                if path in self._found and None not in self._found[path]:
                    continue
                item = self._described(item, self._found.get(path, {}).get(None, ()), columns)
                is_link = path in self._recordings.unlisted or (item.name, group) in links
                (group.links if is_link else group.files).append(item)
            elif reason := reasons.get(path, "it holds no transcripts of the audio"):
                entry = entries.get(item[:2]) or Entry(*item[:2], IGNORED, 0, reason)
                group.ignored.append(((item.url, item.member), entry))
        for path, by_split in self._found.items():
            for split in filter(None, by_split):
                item = self._recordings[path].item._replace(split=split)
                self._placed.append(self._described(item, by_split[split], columns))
        return groups

    def arrange(self, inputs: Sequence[Input]) -> Iterator[Input | Entry]:
        """Adds the inputs that tables have placed, and leaves out whatever has no pair."""
        kept, excluded = self._exclusions.sift([*inputs, *self._placed])
        yield from excluded
        left_out: dict[str, list[str]] = defaultdict(list)
        for item in kept:
            if item.url in self._unpaired:
                warning, reason = self._unpaired[item.url]
                left_out[warning].append(reason.rpartition(" has no ")[0])
            elif item.facts or item.problem or item.name.lower().endswith(self._complete):
                yield item
                continue
            else:
                reason = "it has no transcript"
                left_out[_NO_TEXT].append(item.name)
            yield Entry(item.split, item.name, FILTERED, 0, reason)
        self.warnings = {f"{what}, such as {min(s)}": len(s) for what, s in left_out.items()}
        if sum(self.warnings.values()) == len(kept) and not excluded:
            found = "".join(f"\n  {count:,} {what}" for what, count in self.warnings.items())
            if self._other_tables:
                found += (
                    f"\n  {min(self._other_tables)} has neither a header such as path,text nor "
                    "lines of id|text"
                )
            raise UsageError(
                f"INPUT has no recording with a transcript.{found}\nGive a folder or an archive "
                "that holds both (x.txt or *.trans.txt beside x.wav, or metadata.csv beside "
                "wavs/). A table of paths and text is itself an INPUT, not --metadata. For audio "
                "without text, use the job spectrograms or audio-chunks."
                + (" A file that --sidecar names is no transcript." if self._finder else "")
            )

    def _read(self, texts: Mapping[str, File]) -> dict[str, str]:
        """Collects all transcripts. Returns the reasons for ignoring their files, by path."""
        extras = [path for path, file in texts.items() if _is_common_voice_extra(file, texts)]
        reasons = dict.fromkeys(extras, "of Common Voice, only train, dev and test are read")
        owners = {path: found for path in texts if (found := self._owners(path))}
        wanted = {
            file.item: file
            for path, file in texts.items()
            if path not in reasons
            and (path in owners or path.endswith(_CHAPTER) or file.extension in _TABLES)
        }
        lists: dict[str, bytes] = {}
        sidecars: _Sidecars = defaultdict(dict)
        parts = [Part(item, 0, item.size) for item in in_reading_order(wanted)]
        for part, opening in open_ahead(parts):
            file = wanted[part.input]
            content: object = None
            try:
                with opening as (stream, _):
                    head = stream.read(transcripts.HEAD_BYTES)
                    if self._is_list(file, head, is_beside_audio=file.path in owners):
                        lists[file.path] = head + stream.read()
                        owners.pop(file.path, None)
                    elif file.path in owners:
                        is_json = file.extension == _JSON
                        parse = transcripts.parse_fields if is_json else transcripts.parse_text
                        content = parse(head + stream.read(), file.item.name, self._encoding)
                    else:
                        self._other_tables.append(file.item.name)
            except BadInput as error:
                if file.path not in owners:
                    raise UsageError(f"{file.item.name} cannot be read: {error}") from error
                content = error
            for audio in owners.get(file.path, ()):
                sidecars[audio.path][_ending(file.path)] = file, content
        self._add_lists([(texts[path], lists[path]) for path in sorted(lists)])
        self._add_sidecars(sidecars)
        for file in _lone_texts(texts, owners):
            name, reasons[file.path] = file.item.name, ""
            self._add_unpaired(file, name, _NO_AUDIO, f"{name}:1 has no audio beside it", None)
        self._check_no_leak()
        return reasons | dict.fromkeys([*owners, *lists], "its transcripts are with their audio")

    def _owners(self, path: str) -> list[File]:
        return self._recordings.beside(path[: -len(ending)]) if (ending := _ending(path)) else []

    def _is_list(self, file: File, head: bytes, *, is_beside_audio: bool) -> bool:
        if is_beside_audio:  # talk.json may list segments of talk.wav
            return file.extension == _JSON and not file.item.member and b'"audio_filepath"' in head
        if file.path.endswith(_CHAPTER) or file.is_outright:
            return True
        return transcripts.looks_like_manifest(head, file.path, self._text_field)

    def _add_lists(self, lists: Sequence[tuple[File, bytes]]) -> None:
        splits = _table_splits([file for file, _ in lists if not file.path.endswith(_CHAPTER)])
        for file, data in lists:
            name = file.item.name
            if file.path.endswith(_CHAPTER):
                lines = list(transcripts.parse_chapter(data, name, self._encoding))
            else:
                table, used, lines = transcripts.parse_manifest(
                    data, name, len(self._tables), self._text_field, self._encoding
                )
                self._tables.append(MetadataTable(table, file.item.url, None, used))
            if split := splits.get(file.path):
                self.split_tables[name] = split
            for line in lines:
                self._add_line(file, line, split)

    def _add_line(self, table: File, line: Transcript, split: str | None) -> None:
        audio = self._recordings.named_in(table, line.audio) if line.audio else None
        is_listed = audio and audio.path in self._recordings.listed
        if table.group.is_named and (table.is_outright or not is_listed):
            split = table.item.split
        if not audio:
            name = posixpath.join(posixpath.dirname(table.item.name), line.audio)
            reason = f"{line.where} has no audio: {line.audio or 'its path'} is missing"
            self._add_unpaired(table, name if line.audio else line.where, _NO_AUDIO, reason, split)
        elif line.problem:
            bad = Input(
                split or audio.item.split, line.where, line.where, 0, "", None, line.problem
            )
            self._placed.append(bad)
        elif line.text is None:
            reason = f"{line.where} has no text"
            self._add_unpaired(table, line.where, _NO_TEXT, reason, split or audio.item.split)
        else:
            self._found[audio.path].setdefault(split, []).append(line)

    def _add_unpaired(
        self, file: File, name: str, warning: str, reason: str, split: str | None
    ) -> None:
        """A stand-in is listed like a recording, so that it gets a split and can be excluded."""
        url = f"unpaired {len(self._unpaired)}"
        self._unpaired[url] = warning, reason
        item = Input(split or file.item.split, name, url, 0, "", problem=reason)
        (self._placed if split else file.group.files).append(item)

    def _add_sidecars(self, sidecars: _Sidecars) -> None:
        """They count for the recordings that no table lists."""
        sidecars = {path: sidecars[path] for path in sorted(sidecars.keys() - self._found.keys())}
        objects = {path: some[_JSON][1] for path, some in sidecars.items() if _JSON in some}
        objects = {path: fields for path, fields in objects.items() if isinstance(fields, dict)}
        in_json = {}
        if objects:  # as one table, so that each field has one type
            text = "\n".join(json.dumps({"_": 0, **fields}) for fields in objects.values())
            table = parse_table(text.encode(), "the JSON beside the audio")
            roles = Roles.among(table.columns, self._text_field)
            for row, path in enumerate(objects):
                in_json[path] = transcripts.transcript_in(table, len(self._tables), row, roles)
            self._tables.append(MetadataTable(table, "", None, ["_", *filter(None, roles)]))
        for path, some in sidecars.items():
            _check_json_is_free(self._recordings[path].item)
            ending = next(filter(some.__contains__, _SIDECARS))
            file, content = some[ending]
            found = in_json.get(path, Transcript("", None, ""))
            if isinstance(content, str) and not (self._text_field and found.text):
                found = found._replace(text=content)
            if ending == _LIBRITTS:
                name = posixpath.basename(path)
                found = found._replace(speaker=transcripts.librispeech_speaker(name))
            problem = next((str(e) for _, e in some.values() if isinstance(e, BadInput)), "")
            if problem or found.text is not None:
                found = found._replace(where=f"{file.item.name}:1", problem=problem)
                self._found[path][None] = [found]

    def _check_no_leak(self) -> None:
        """Refuses an utterance that tables put in two splits. Then each split is a key once."""
        for path, by_split in self._found.items():
            if len(by_split) == 1:
                continue
            if lines := by_split.pop(None, None):
                by_split.setdefault(self._recordings[path].item.split, []).extend(lines)
            first: dict[float, tuple[str | None, Transcript]] = {}
            for split, line in ((s, line) for s, lines in by_split.items() for line in lines):
                other, twin = first.setdefault(line.start, (split, line))
                if other != split:
                    raise UsageError(
                        f"{line.audio} would be in two splits: in {other} by {twin.where}, and in "
                        f"{split} by {line.where}. Give only tables that share no utterance, as in "
                        "train=train.tsv test=test.tsv."
                    )

    def _columns(self) -> tuple[MetadataColumns, dict[str, str]]:
        """The other fields, and the name that each has in the examples."""
        lines = (t for by_split in self._found.values() for s in by_split.values() for t in s)
        columns = MetadataColumns(self._tables, (), {(t.row,) if t.row else () for t in lines})
        names: dict[str, str] = {}
        for stored in columns.typed:
            names[stored] = stored
            while names[stored] in self._taken or names[stored] in columns.typed.keys() - {stored}:
                names[stored] = f"metadata_{names[stored]}"
        return columns, names

    def _described(
        self,
        item: Input,
        lines: Sequence[Transcript],
        columns: tuple[MetadataColumns, dict[str, str]],
    ) -> Input:
        """The recording with its utterances. A line that is repeated counts once."""
        if not lines or item.problem:
            return item
        by_time: dict[tuple[float, float], Transcript] = {}
        for line in lines:
            twin = by_time.setdefault((line.start, line.duration or 0), line)
            if line.problem:
                return item._replace(problem=line.problem)
            if twin.text != line.text:
                return item._replace(
                    problem=f"{twin.where} and {line.where} give it different transcripts. For "
                    "parts of a recording, give each its offset and duration in seconds"
                )
        lines = [by_time[time] for time in sorted(by_time)]
        stem = posixpath.splitext(posixpath.basename(item.name))[0]
        (typed, names), facts = columns, []
        for line in lines:
            is_part = len(lines) > 1 or line.start
            id = line.id or (f"{stem}-{round(1000 * line.start):08d}" if is_part else stem)
            fields = typed.values((line.row,) if line.row else ())
            cells = {"text": line.text, "id": id, "speaker": line.speaker}
            cells |= {names[name]: value for name, value in fields.items()}
            facts.append(Utterance(cells, line.start, line.duration))
        has_times = any(line.start or line.duration for line in lines)
        cited_at = "\n".join(line.where for line in lines) if has_times else ""
        return item._replace(facts=json.dumps(facts, ensure_ascii=False), cited_at=cited_at)


def _ending(path: str) -> str:
    """The kind of file beside a recording that this could be, or ""."""
    return next(filter(path.lower().endswith, _SIDECARS), "")


def _check_json_is_free(recording: Input) -> None:
    """As a column of text, x.json would not give x.wav its speaker, which --split goes by."""
    own = posixpath.splitext(posixpath.basename(recording.name))[0] + _JSON
    for column, sidecar in recording.sidecars:
        is_beside = posixpath.dirname(sidecar.url) == posixpath.dirname(recording.url)
        if is_beside and sidecar.name == own:
            raise UsageError(
                f"--sidecar {column} would hide the fields of {own}, such as the speaker. Leave it "
                "out: they become columns without it."
            )


def _is_common_voice_extra(file: File, texts: Collection[str]) -> bool:
    """Its validated.tsv holds train, dev and test, and the others hold what did not pass."""
    folder, name = posixpath.split(file.path)
    if name not in _COMMON_VOICE_EXTRAS or (file.is_outright and file.group.is_named):
        return False
    return f"{folder}/train.tsv" in texts or (name != "validated.tsv" and not file.is_outright)


def _table_splits(tables: Sequence[File]) -> dict[str, str]:
    """The split in each table's name or folder, by its path, if the tables name several."""
    labels = {}
    for table in (table for table in tables if not table.group.is_named):
        folder = posixpath.basename(posixpath.dirname(table.path)) if table.is_outright else ""
        parts = reversed([folder, *table.item.name.split("/")])
        if label := next(filter(split_in_name, parts), None):
            labels[table.path] = label
    splits = split_of_names(set(labels.values()))
    return {p: splits[name] for p, name in labels.items()} if len({*splits.values()}) > 1 else {}


def _lone_texts(texts: Mapping[str, File], paired: Collection[str]) -> Iterator[File]:
    """The texts that have no audio, though they are named and placed like the transcripts."""
    kinds = {(_ending(path), path.count("/")) for path in paired if not path.endswith(_JSON)}
    for path, file in texts.items():
        is_other = path.endswith(_CHAPTER) or describes_corpus(path) or path in paired
        if (_ending(path), path.count("/")) in kinds and not is_other:
            yield file
