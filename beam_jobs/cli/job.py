"""How a job is declared. The command line and the reference page are made from these fields."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import Any, ClassVar

import transforms as T
from beam_jobs.cli.settings import natural, setting
from shardmill.errors import UsageError
from shardmill.formats import FORMATS
from transforms import limits

# A new job is one module and one line here.
JOBS = {
    "text-chunks": "beam_jobs.text_chunks:TextChunks",
    "audio-chunks": "beam_jobs.audio_chunks:AudioChunks",
    "images": "beam_jobs.images:Images",
    "image-patches": "beam_jobs.image_patches:ImagePatches",
    "random-chunks": "beam_jobs.random_chunks:RandomChunks",
    "song-windows": "beam_jobs.song_windows:SongWindows",
    "piano-rolls": "beam_jobs.piano_rolls:PianoRolls",
    "spectrograms": "beam_jobs.spectrograms:Spectrograms",
    "utterances": "beam_jobs.utterances:Utterances",
    "av-clips": "beam_jobs.av_clips:AvClips",
    "vocoder-features": "beam_jobs.vocoder_features:VocoderFeatures",
    "documents": "beam_jobs.documents:Documents",
    "tokens": "beam_jobs.tokens:Tokens",
    "copy": "beam_jobs.copy:Copy",
}


def job_class(name: str) -> type[Job]:
    """Imports the stock job with this name."""
    found: type[Job] = resolve_name(JOBS[name])
    return found


@dataclass(frozen=True, kw_only=True)
class Job:
    """A reader, steps and a writer, with settings that are also options of `shardmill build`.

    To write a job, subclass `FileJob`, or `Job` itself if it reads no files, as a frozen,
    keyword-only dataclass. Declare each setting with `setting`, and implement `read` and `steps`.
    The class's docstring describes the job in `--help`. The examples have the columns of the last
    step, or of the reader if there is none.

    Args:
        out: The dataset's folder. The other fields are the options of every job, which go to
            `WriteShards` under the same names.

    Example:
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Blocks(FileJob):
        ...     '''Files to blocks of bytes.'''
        ...
        ...     block_size: int = setting(512, "bytes in each block")
        ...
        ...     def read(self):
        ...         return T.ReadBytes(**self.files)
        ...
        ...     def steps(self):
        ...         return [T.CutChunks(self.block_size)]
        >>> pipeline | Blocks(inputs=["corpus/"], out="out/", block_size=64).build()
    """

    takes_inputs: ClassVar[bool] = False
    aliases: ClassVar[tuple[tuple[str, str], ...]] = ()  # other names of options

    out: str
    format: str = setting("tfrecord", "the shards' file format", choices=list(FORMATS))
    compression: str | None = setting(
        None,
        "tfrecord: none (default) or gzip; parquet: snappy (default), none, gzip or zstd",
        parse=str,
        metavar="NAME",
    )
    parquet_tensors: str | None = setting(
        None,
        "how Parquet holds tensors; by default lists, but bytes for one-dimensional uint8",
        choices=["lists", "bytes"],
    )
    shard_size: int | None = setting(
        None, "examples in each shard but the last; by default, one shard for each task"
    )
    num_shards: int | None = setting(None, "this many even shards in each split")
    max_examples: int | None = setting(None, "only the first N examples of each split")
    split: str | None = setting(
        None,
        "assign the inputs to splits by a stable hash, as in train=0.9,test=0.1; or hold out "
        "numbers of groups, as in test=500",
        parse=str,
        metavar="NAME=SHARE,...",
    )
    group_by: str | None = setting(
        None,
        "what --split keeps together: source (default; for utterances, speaker), folder, a column "
        "of --metadata, or the groups of a regular expression",
        parse=str,
        metavar="WHAT",
    )
    stratify: bool = setting(False, "give every class the shares of --split, to within one group")
    labels: str | None = setting(
        None, "every class, in the order of their numbers", parse=str, metavar="NAME,..."
    )
    dedup: bool = setting(False, "leave out inputs whose bytes or text repeat an earlier one's")
    shuffle: bool = setting(False, "put each split's examples in a seeded random order")
    seed: int = setting(0, "governs all randomness", parse=natural)
    max_bad: str = setting("0", "how many inputs may be unreadable", parse=str, metavar="N|P%")
    overwrite: bool = setting(False, "replace the dataset in OUT")
    update: bool = setting(False, "bring OUT up to date, decoding only the inputs that changed")
    append: bool = setting(False, "add the inputs that OUT lacks, and keep every old example")
    allow_removal: bool = setting(
        False, "let --update remove over half of a split, or anything after an --append"
    )
    force_unlock: bool = setting(False, "clear the lock that a dead build left in an object store")

    def read(self) -> Any:
        """The reader, such as `T.ReadAudio(**self.files)`. Every job implements this."""
        raise NotImplementedError

    def steps(self) -> list[T.Step]:
        """The steps that the reader's rows pass through, in order. By default there are none."""
        return []

    def write(self, **more: Any) -> T.WriteShards:
        """The writer. An override can pass `more` arguments of `WriteShards` to this one."""
        return T.WriteShards(**self.named(*(field.name for field in fields(Job))) | more)

    def named(self, *names: str) -> dict[str, Any]:
        """These settings by name, to pass on as in `MyStep(**self.named("size", "hop"))`."""
        return {name: getattr(self, name) for name in names}

    def changed(self, *names: str) -> tuple[str, ...]:
        """Those of these settings that differ from their defaults, spelled as options."""
        changed = (name for name in names if getattr(self, name) != getattr(type(self), name))
        return tuple(f"--{name.replace('_', '-')}" for name in changed)

    def build(self) -> T.BuildDataset:
        """The whole job as a PTransform, to apply to a pipeline."""
        return T.BuildDataset(read=self.read(), steps=self.steps(), write=self.write())


@dataclass(frozen=True, kw_only=True)
class FileJob(Job):
    """A job that reads files. It adds the options that choose files and join labels to them.

    Pass `**self.files` to the reader. `JoinLabels` follows the job's own steps if its options are
    set.

    Args:
        inputs: Files, folders, globs, archives or URLs, each perhaps as `SPLIT=INPUT`.

    Example:
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Waveforms(FileJob):
        ...     def read(self):
        ...         return T.ReadAudio(**self.files, sample_rate=16_000)
    """

    takes_inputs = True

    inputs: Sequence[str]
    max_files: int | None = setting(None, "only the first N files of each split")
    exclude: Sequence[str] = setting(
        (),
        "leave out the inputs with this name, or that match this glob; may be repeated",
        parse=str,
        metavar="PATTERN",
    )
    decode_timeout: int = setting(
        limits.DECODE_TIMEOUT,
        "stop and name a file whose decoder makes no progress for so long; 0 waits for ever",
        parse=natural,
        metavar="SECONDS",
    )
    max_expansion: int = setting(
        limits.MAX_EXPANSION, "a packed file that grows more than N times, past 64 MB, is bad"
    )
    sidecar: Sequence[str] = setting(
        (),
        "add a column from each file's companion, as in caption=.txt or mask=masks/{stem}.png; "
        "may be repeated",
        parse=str,
        metavar="NAME=PATTERN",
    )
    label_from: str | None = setting(
        None,
        "label each example with its file's folder, a column of --metadata or a TFDS ClassLabel",
        parse=str,
        metavar="folder|COLUMN",
    )
    metadata: str | Sequence[str] | None = setting(
        (),
        "a CSV, TSV or JSON Lines table with a row for each file, whose columns join the examples; "
        "may be a glob, and may be repeated",
        parse=str,
        metavar="[SPLIT=]TABLE",
    )
    metadata_key: str | None = setting(
        None,
        "the table's column of paths, or several that make them up; by default the one that fits",
        parse=str,
        metavar="COL[,COL...]",
    )
    metadata_columns: str | None = setting(
        None, "the columns of a table without a header", parse=str, metavar="COL[,COL...]"
    )
    encoding: str | None = setting(
        None,
        "of tables and the recipe, such as windows-1252; by default UTF-8, or UTF-16 with its mark",
        parse=str,
        metavar="NAME",
    )

    @property
    def files(self) -> dict[str, Any]:
        """The arguments that every reader of files takes."""
        names = "inputs", "max_files", "max_expansion", "exclude", "decode_timeout"
        return self.named(*names) | {"sidecars": self.sidecar}

    @property
    def reads_tfds(self) -> bool:
        """Whether an input is a `tfds://` dataset."""
        return any(re.match(r"([\w-]+=)?tfds://", str(location)) for location in self.inputs)

    def build(self) -> T.BuildDataset:
        if self.reads_tfds and not isinstance(self, TfdsJob):
            able = [name for name in JOBS if issubclass(job_class(name), TfdsJob)]
            raise UsageError(f"this job cannot read tfds:// inputs. These can: {', '.join(able)}")
        steps = [*self.steps(), *self.label_steps()]
        return T.BuildDataset(read=self.read(), steps=steps, write=self.write())

    def label_steps(self) -> list[T.Step]:
        """The `JoinLabels` step, if any of its options is set."""
        if self.label_from is None and not self._has_table_options:
            return []
        tables = None if self.metadata == () else self.metadata
        if isinstance(tables, tuple):
            _check_glob_was_quoted(tables, self.inputs)
        more = {"encoding": self.encoding, "columns": self.metadata_columns}
        return [T.JoinLabels(self.label_from, tables, self.metadata_key, **more)]

    @property
    def _has_table_options(self) -> bool:
        options = self.metadata, self.metadata_key, self.metadata_columns, self.encoding
        return any(option not in (None, ()) for option in options)


def _check_glob_was_quoted(tables: Sequence[str], inputs: Sequence[str]) -> None:
    """A shell turns `--metadata *.csv` into one table and more INPUTs, whose rows would be lost."""
    extensions = {os.path.splitext(table)[1] for table in tables} & {".csv", ".tsv", ".jsonl"}
    alike = [path for path in inputs if os.path.splitext(path)[1] in extensions]
    others = [path for path in alike if os.path.isfile(path) and path not in tables]
    if others and len(alike) < len(inputs):
        raise UsageError(
            f"{others[0]} is given as an INPUT. If it is a table, put --metadata before it, or put "
            "the glob in quotes. If it is data, give it as train=FILE."
        )


@dataclass(frozen=True, kw_only=True)
class TfdsJob(FileJob):
    """A job that reads files, or a feature of a dataset that TFDS has prepared."""

    data_dir: str | None = setting(
        None,
        "where tfds:// inputs are; by default $TFDS_DATA_DIR, or else ~/tensorflow_datasets",
        parse=str,
        metavar="FOLDER",
    )
    feature: str | None = setting(
        None,
        "the feature of a tfds:// input to read; by default the one that fits",
        parse=str,
        metavar="KEY",
    )
    max_record_bytes: int = setting(
        limits.MAX_RECORD_BYTES, "a tfds:// shard with a larger record is bad"
    )

    @property
    def files(self) -> dict[str, Any]:
        labels = self.named("label_from") if self.reads_tfds else {}
        return super().files | self.named(*TfdsJob.__annotations__) | labels

    def label_steps(self) -> list[T.Step]:
        if not self.reads_tfds:
            return super().label_steps()
        if self._has_table_options:
            raise UsageError(
                "--metadata has a row for each file, and so cannot describe a tfds:// input; "
                "--label-from takes the name of a ClassLabel feature"
            )
        return []


@dataclass(frozen=True, kw_only=True)
class RecordJob(FileJob):
    """A job that reads records, arrays or pickles."""

    max_record_bytes: int = setting(
        limits.MAX_RECORD_BYTES, "a larger record, array or pickle is bad"
    )
    max_nesting: int = setting(limits.MAX_NESTING, "a pickle that is nested more deeply is bad")

    @property
    def files(self) -> dict[str, Any]:
        return super().files | self.named(*RecordJob.__annotations__)
