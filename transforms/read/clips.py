"""Clips from video files or from FakeAVCeleb records, whichever the inputs turn out to be."""

import posixpath
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from shardmill.errors import UsageError
from shardmill.formats import framing
from shardmill.media.signatures import packing
from shardmill.rows import Rows
from shardmill.schema import Column, Schema
from shardmill.storage import read_range
from transforms.batch import Batch, Note
from transforms.decode import video_files
from transforms.inputs.input import Input
from transforms.inputs.listing import Listing
from transforms.read import records
from transforms.read.examples import ReadExamples
from transforms.read.reader import Reader
from transforms.read.video import ReadVideo
from transforms.step import Step
from transforms.steps.payloads import AUDIO_KEY, FRAMES_KEY

FAKEAVCELEB: dict[str, Any] = {
    "features": {
        FRAMES_KEY: Column("uint8", (None,)),
        AUDIO_KEY: Column("uint8", (None,)),
        "video_path": Column("string"),
        "label_name": Column("string"),
        "label": Column("int64"),
    },
    "keys": {"label_name": "clip/label/text", "label": "clip/label/index"},
    "defaults": {"label": -1},
}


@dataclass(eq=False)
class ReadClips(ReadVideo, records.RecordReader):
    """Becomes `ReadVideo`, or `ReadExamples` of FakeAVCeleb's features, once inputs are listed.

    A record gives its stored class number in `label`, or -1 if it has none, beside `label_name`.
    """

    extensions = video_files.EXTENSIONS | records.EXTENSIONS

    _: KW_ONLY
    # The options that the job was given and that do nothing to videos, and to records.
    _not_for_videos: tuple[str, ...] = field(default=(), repr=False)
    _not_for_records: tuple[str, ...] = field(default=(), repr=False)

    def output_schema(self) -> None:
        return None

    def settle(self, listing: Listing) -> Reader:
        kinds = {_holds_records(item): item.name for item in listing.inputs if not item.problem}
        if len(kinds) > 1:
            raise UsageError(
                f"the inputs mix videos ({kinds[False]}) and TFRecords ({kinds[True]}); "
                "pick one kind with a glob such as '**/*.mp4'"
            )
        if True in kinds and self._not_for_records:
            raise UsageError(
                f"{self._not_for_records[0]} does nothing to the audio that these records are "
                "said to hold; leave it out, or see --audio-kind"
            )
        if False in kinds and self._not_for_videos:
            raise UsageError(f"{self._not_for_videos[0]} is for records, and the inputs are videos")
        if True in kinds:
            return ReadExamples(**self._settings_of(records.RecordReader), **FAKEAVCELEB)
        return ReadVideo(**self._settings_of(ReadVideo))

    def _settings_of(self, reader: Any) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in fields(reader)}


def _holds_records(item: Input) -> bool:
    """By name if possible, since there may be very many videos; otherwise by content."""
    name = posixpath.basename(item.name).lower()
    if posixpath.splitext(name)[1] in video_files.EXTENSIONS:
        return False
    if "tfrec" in name or item.member or not item.size:
        return "tfrec" in name
    head = read_range(item.url, 0, min(item.size, 16))
    return framing.starts_with_header(head) or packing(head) is not None


@dataclass(eq=False)
class IfColumn(Step):
    """Applies `step` if the rows have `column`, and otherwise passes them on."""

    column: str
    step: Step

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.step.libraries

    @property
    def algorithm_version(self) -> int:  # type: ignore[override]
        return self.step.algorithm_version

    def default_label(self) -> str:
        return str(self.step.default_label())

    def output_schema(self, schema: Schema) -> Schema | None:
        return self.step.output_schema(schema) if self.column in schema else schema

    def apply(self, batch: Batch) -> Iterable[Rows | Note]:
        return self.step.apply(batch) if self.column in batch.columns else [batch]
