"""The sink's settings, and its claim on OUT."""

import weakref
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import apache_beam as beam

from shardmill import formats
from shardmill.checksums import json_line
from shardmill.errors import BuildError, UsageError
from shardmill.manifest import MANIFEST, Manifest, fingerprint
from shardmill.storage import Folder, Location, absolute
from transforms.engine import lock, output
from transforms.engine.append import AppendTarget, open_target, plan_append
from transforms.engine.context import LABELS, Context, bad_allowed
from transforms.engine.graph import Publish
from transforms.engine.numbering import KnownLabels, is_labelled, with_label
from transforms.engine.pieces import format_to_json
from transforms.engine.previous import Previous, load_previous
from transforms.engine.small_batches import in_global_window
from transforms.engine.survey import Survey
from transforms.engine.task import write_batch
from transforms.engine.update import Update, check_records_can_move, check_removal, plan_update
from transforms.inputs.input import has_streams
from transforms.inputs.splits import SOURCE, Splitter, parse_shares
from transforms.read.reader import Reader
from transforms.settings import check_at_least, describe, library_versions

# None of these is in the manifest's settings. It lists the labels themselves.
_MODES = ("overwrite", "update", "append")  # what to do with a dataset in OUT
_RUN_OPTIONS = ("out", "labels", "max_bad", *_MODES, "allow_removal", "force_unlock")
_OFF_BY_DEFAULT = ("split", "group_by", "stratify", "dedup", "shuffle")  # recorded only when on


@dataclass
class Launch:
    """A build that a pipeline is about to run, as its launcher sees it."""

    context: Context
    weights: Mapping[str, int] = field(default_factory=dict)  # of the tasks, by id
    resumed: int = 0
    update: Mapping[str, Any] | None = None  # as `Update.summary` gives them

    def release(self) -> None:
        lock.release(self.context.token)


def launches(pipeline: beam.Pipeline) -> list[Launch]:
    """The builds in a pipeline. One that is up to date has nothing to run and is not among them."""
    found: list[Launch] = vars(pipeline).setdefault("_shardmill_launches", [])
    return found


def check_locations(pipeline: beam.Pipeline, locations: Mapping[str, str]) -> None:
    """The pipelines of `beam_jobs.runners` know what their workers can reach."""
    if check := getattr(pipeline, "check_locations", None):
        check(locations)


@dataclass(eq=False)
class WriteShards(beam.PTransform):
    """Writes batches as a dataset, and gives one element: its location.

    On its own it writes every row once and publishes atomically. Within `BuildDataset` it also
    resumes, gives the same bytes on every run, and takes `split`, `dedup`, `update` and `append`.
    It stores any columns, with each row's `source` and `offset`. Rows with a text column
    `label_name` also get `label`, the number of that name.

    Args:
        out: The dataset's folder: a path, or a gs:// or s3:// URL.
        format: "tfrecord", "parquet", "arrayrecord" or "pkl".
        compression: One that the format offers, such as "gzip" or "zstd".
        parquet_tensors: How Parquet stores arrays: as nested lists or as bytes.
        shape_features: For TFRecord: a feature to hold each named column's shape.
        tensor_features: For TFRecord: columns to store as serialized tensors.
        shard_size: Examples in each shard. By default each task's rows are one shard.
        num_shards: Shards in each split, all of one length.
        skip_examples: Examples to leave out at the start of each split.
        max_examples: The most examples in each split.
        max_sources: The most sources in each split.
        split: Shares by split, such as "train=0.9,test=0.1" or a dict. Or numbers of groups, such
            as "test=500", and the rest is train.
        group_by: What stays within one split: "source", "folder", a table's column, or a regular
            expression with a group. By default the source, or the speaker of an utterance.
        stratify: Gives every class the shares of `split`, to within one group.
        labels: The class names in the order of their numbers, as a list or joined by commas.
        dedup: Leaves out inputs with the same bytes as another.
        shuffle: Permutes all examples of each split.
        seed: For `split` and `shuffle`.
        max_bad: How many inputs may be bad: a count, or a share such as "1%".
        overwrite: Replaces a dataset in `out`.
        update: Decodes only the inputs that are new or changed, and removes those that are gone.
        append: Adds the inputs that `out` lacks as new shards. The old inputs need not exist.
        allow_removal: Lets an update remove over half of a split, or anything after an append.
        force_unlock: Takes over the lock of another build in a bucket.

    Example:
        >>> examples | FromExamples() | WriteShards("out", format="parquet", num_shards=8)
    """

    out: Location
    _: KW_ONLY
    format: str = "tfrecord"
    compression: str | None = None
    parquet_tensors: str | None = None
    shape_features: Mapping[str, str] | None = None
    tensor_features: Sequence[str] | None = None
    shard_size: int | None = None
    num_shards: int | None = None
    skip_examples: int = 0
    max_examples: int | None = None
    max_sources: int | None = None
    split: str | Mapping[str, float] | None = None
    group_by: str | None = None
    stratify: bool = False
    labels: str | Sequence[str] | None = None
    dedup: bool = False
    shuffle: bool = False
    seed: int = 0
    max_bad: int | str = 0
    overwrite: bool = False
    update: bool = False
    append: bool = False
    allow_removal: bool = False
    force_unlock: bool = False

    def __post_init__(self) -> None:
        if not str(self.out):
            raise UsageError("OUT is empty: name a folder")
        self.out = absolute(self.out)
        self._format = formats.choose(
            self.format,
            compression=self.compression,
            parquet_tensors=self.parquet_tensors,
            shape_features=self.shape_features,
            tensor_features=self.tensor_features,
        )
        self._format.check_installed()
        check_at_least(0, skip_examples=self.skip_examples, seed=self.seed)
        check_at_least(
            1,
            shard_size=self.shard_size,
            num_shards=self.num_shards,
            max_examples=self.max_examples,
            max_sources=self.max_sources,
        )
        if self.shard_size and self.num_shards:
            raise UsageError("--shard-size and --num-shards exclude each other")
        bad_allowed(self.max_bad, 0)
        if (modes := [name for name in reversed(_MODES) if getattr(self, name)])[1:]:
            raise UsageError(f"--{modes[0]} and --{modes[1]} exclude each other")
        if self.allow_removal and not self.update:
            raise UsageError("--allow-removal needs --update")
        if self.labels is not None:
            self.labels = _class_names(self.labels)
        if (self.group_by or self.stratify) and self.split is None:
            option = "--group-by" if self.group_by else "--stratify"
            raise UsageError(f"{option} needs --split, as in --split train=0.9,test=0.1")
        self._splitter = None
        if self.split is not None:
            self.split = parse_shares(self.split)
            self._splitter = Splitter(self.split, self.group_by, self.seed, self.stratify)

    def locations(self) -> dict[str, str]:
        return {str(self.out): "OUT"}

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        check_locations(batches.pipeline, self.locations())
        for name in ("split", "dedup", "update", "append"):
            if getattr(self, name):
                raise UsageError(f"WriteShards takes {name}= only within BuildDataset")
        batches = in_global_window(batches)
        launch, _ = self.launch(batches.pipeline, None)
        assert launch, "without a survey, no dataset counts as up to date"
        if self.labels:
            launch.context.run.write(LABELS, json_line(KnownLabels(self.labels, is_complete=True)))
        write = beam.Map(write_batch, context=launch.context).with_output_types(tuple[int, bytes])
        return batches | "WritePieces" >> write | "Publish" >> Publish(launch.context, slots=32)

    @property
    def chosen_format(self) -> formats.Format:
        return self._format

    @property
    def splitter(self) -> Splitter | None:
        return self._splitter

    def previous(self, reader: Reader) -> Previous | None:
        """The dataset in OUT, unless there is none or it is to be replaced."""
        out = Folder(str(self.out))
        manifest = output.examine(out, self.overwrite or self.update)
        if self.overwrite:
            return None
        if not manifest and out.size(MANIFEST) is None:
            if not ((self.update or self.append) and output.has_lost_manifest(out)):
                return None
            if self.append:
                raise UsageError(
                    f"{out.url} holds a dataset whose {MANIFEST} is missing. Restore it from a "
                    "backup. If all its inputs still exist, --update repairs it."
                )
        if self.append and manifest:
            return open_target(out, manifest, needs_all=self._has_dependent_splits(reader))
        return load_previous(out, manifest)

    def _has_dependent_splits(self, reader: Reader) -> bool:
        """Whether a new input's split can depend on old inputs other than its copies."""
        if not isinstance(self.split, Mapping):
            return False
        has_counts = all(isinstance(size, int) for size in self.split.values())
        return bool(self.group_by or reader.group_column or self.stratify or has_counts)

    def plan_changes(self, survey: Survey) -> Update | None:
        """How OUT would change, or None if all of it would be written. OUT is left alone.

        For an append, it narrows the survey to the new inputs.
        """
        settings = self._settings(survey)
        if not (previous := survey.previous):
            return None
        if isinstance(previous, AppendTarget):
            return plan_append(previous, survey, settings)
        if not self.update:
            output.check_up_to_date(previous, settings, survey)
            return Update(is_needed=False)
        output.check_settings(previous, settings, survey)
        update = plan_update(previous, survey, settings, self._encoder())
        check_records_can_move(update, survey)
        if not self.allow_removal:
            check_removal(update, previous)
        return update

    def launch(
        self, pipeline: beam.Pipeline, survey: Survey | None
    ) -> tuple[Launch | None, Update | None]:
        """Claims OUT for the pipeline. There is no launch if OUT holds what it would write."""
        out = Folder(str(self.out))
        if any(other.context.out == out for other in launches(pipeline)):
            raise UsageError(f"this pipeline writes to {out.url} twice")
        settings, may_change = self._settings(survey), self.overwrite or self.update or self.append
        token = output.claim(out, may_change=may_change, force_unlock=self.force_unlock)
        if isinstance(token, Manifest):
            if not survey:
                raise output.refuse_existing(out)
            _check_unchanged(out, token, survey)
            self.plan_changes(survey)
            return None, None
        weakref.finalize(pipeline, lock.forget, token)
        try:
            update = None
            if survey and (self.update or self.append):
                _check_unchanged(out, output.examine(out, may_change), survey)
                update = self.plan_changes(survey)
        except BaseException:
            lock.release(token)
            raise
        if update and not update.is_needed:
            lock.release(token)
            return None, None
        launches(pipeline).append(Launch(self._context(token, settings, survey)))
        return launches(pipeline)[-1], update

    def _settings(self, survey: Survey | None) -> dict[str, Any]:
        if survey and survey.schema:
            self._format.check(with_label(survey.schema))
            if self.labels and not is_labelled(survey.schema):
                raise UsageError(
                    "--labels needs labelled examples: it only orders the class names. Add "
                    "--label-from folder, or --metadata TABLE --label-from COLUMN"
                )
        for name in ("dedup", "max_sources") if survey and survey.reader.keeps_sources else ():
            if getattr(self, name):
                flag = name.replace("_", "-")
                raise UsageError(f"--{flag} works on input files, and cannot be used on a dataset")
        unset = (name for name in _OFF_BY_DEFAULT if not getattr(self, name))
        written = describe(self, without=[*_RUN_OPTIONS, *unset])
        if self.group_by == SOURCE and not (survey and survey.reader.group_column):
            del written["group_by"]  # it is the default
        options = {name: v for name, v in vars(self._format).items() if written[name] is None}
        recipe = survey.recipe if survey else {"read": None, "steps": []}
        # With the format's defaults filled in, spelling one out is no change.
        return {**recipe, "write": written | options}

    def _encoder(self) -> str:
        format = self._format
        gzip = zlib.ZLIB_RUNTIME_VERSION if format.compression == "gzip" else None
        return fingerprint([format_to_json(format), library_versions(format.libraries), gzip])

    def _context(self, token: str, settings: Mapping[str, Any], survey: Survey | None) -> Context:
        previous = survey.previous if survey else None
        appends = isinstance(previous, AppendTarget)
        old_examples = dict(previous.examples()) if previous else {}
        splits = {*(survey.splits if survey else ()), *(old_examples if appends else ())}
        warnings = survey.warnings() if survey and survey.splits else {}
        is_limited = self.skip_examples or self.max_examples or self.max_sources
        is_fresh = survey and not (previous or is_limited or has_streams(survey.listing.inputs))
        return Context(
            out=Folder(str(self.out)),
            token=token,
            settings=settings,
            schema=survey.schema if survey else None,
            has_plan=survey is not None,
            splits=sorted(splits),
            format=self._format,
            encoder=self._encoder(),
            shard_size=self.shard_size,
            num_shards=self.num_shards,
            skip_examples=self.skip_examples,
            max_examples=self.max_examples,
            max_sources=self.max_sources,
            max_bad=self.max_bad,
            seed=self.seed,
            shuffle=self.shuffle,
            dedup=self.dedup,
            assigns_splits=self.split is not None,
            has_groups=bool(survey and survey.grouped_by),
            moves_copies=bool(survey and survey.moves_copies),
            old_examples={} if self.allow_removal or appends else old_examples,
            warnings=warnings,
            appends=appends,
            has_ledger_parts=bool(is_fresh),
        )


def _class_names(given: str | Sequence[str]) -> list[str]:
    names = [n.strip() for n in given.split(",")] if isinstance(given, str) else [*map(str, given)]
    if not names or not all(names) or len(set(names)) < len(names):
        raise UsageError(f"--labels lists each class once, as in cat,dog; it got {given!r}")
    return names


def _check_unchanged(out: Folder, manifest: Manifest | None, survey: Survey) -> None:
    """The survey is made before the lock is taken."""
    seen = survey.previous and survey.previous.manifest
    if (manifest and manifest.id) != (seen and seen.id):
        raise BuildError(f"another build has just changed {out.url}. Run this one again.")
