"""Sidecar files as columns."""

import json
import posixpath
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from shardmill.errors import BadInput
from shardmill.media.pillow_files import EXTENSIONS as IMAGES
from shardmill.schema import ENCODED_AUDIO, ENCODED_IMAGE, Column, Schema, Values
from shardmill.storage import faults
from transforms import limits
from transforms.engine.numbering import LABEL, LABEL_NAME, UNLABELLED
from transforms.inputs.encoding import decode_input
from transforms.inputs.input import Input, Part, in_reading_order
from transforms.inputs.opener import Opening, open_ahead

_TEXT = ".txt .text .caption .lab .md .json .jsonl .xml .csv .tsv .yaml .yml .srt .vtt .cls"
_AUDIO = ".wav .flac .mp3 .ogg .opus .m4a"
_COLUMNS = {
    **dict.fromkeys(_TEXT.split(), Column("string")),
    **dict.fromkeys(IMAGES, ENCODED_IMAGE),
    **dict.fromkeys(_AUDIO.split(), ENCODED_AUDIO),
}
_CLASS_NAMES = (LABEL, "cls")  # the second is WebDataset's
_IN_MEMORY = 16 << 20


class Sidecar(NamedTuple):
    """One sidecar's file name and bytes, or the reason why it could not be read."""

    name: str
    data: bytes
    problem: str = ""

    def text(self) -> str:
        """Its text, without the line ends that close it. Raises `BadInput` if it is not text."""
        text = decode_input(self.data, self.name, remedy="Save it as UTF-8").rstrip("\n")
        try:
            if self.name.lower().endswith(".json"):
                json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{self.name} is not valid JSON: {error}") from error
        return text


def column_of(file_name: str) -> Column:
    """The column that a sidecar with this extension gives. An unknown one gives its bytes."""
    return _COLUMNS.get(posixpath.splitext(file_name)[1].lower(), Column("uint8", (None,)))


def sidecar_schema(inputs: Iterable[Input]) -> Schema:
    """The columns that the inputs' sidecars add."""
    files = {name: sidecar.name for item in inputs for name, sidecar in item.sidecars}
    schema = {name: column_of(files[name]) for name in sorted(files)}
    if name := _class_sidecar(schema):
        del schema[name]
        schema |= {LABEL: Column("int64"), LABEL_NAME: Column("string")}
    return schema


def _class_sidecar(schema: Schema) -> str | None:
    return next((name for name in _CLASS_NAMES if schema.get(name) == Column("string")), None)


def sidecar_values(sidecars: dict[str, Sidecar], schema: Schema) -> dict[str, Values]:
    """The values of one row. A WebDataset field that the sample lacks is empty."""
    for sidecar in sidecars.values():
        if sidecar.problem:
            raise BadInput(f"its sidecar {sidecar.name} is bad: {sidecar.problem}")
    values: dict[str, Values] = {}
    for name, column in schema.items():
        sidecar = sidecars.get(name, Sidecar("", b""))
        if column.dtype == "string":
            values[name] = np.array([sidecar.text()], object)
        elif name != LABEL or column.shape:
            values[name] = [np.frombuffer(sidecar.data, np.uint8)]
    if schema.get(LABEL) == Column("int64"):
        name = next((sidecars[n].text().strip() for n in _CLASS_NAMES if n in sidecars), "")
        number = int(name) if name.isdecimal() and len(name) < 18 else UNLABELLED
        values |= {LABEL: np.array([number], np.int64), LABEL_NAME: np.array([name], object)}
    return values


def read_sidecars(inputs: Sequence[Input]) -> Iterator[dict[str, Sidecar]]:
    """Each input's sidecars by column, in turn.

    Those in compressed tars are unpacked first, in one pass, since their order there may differ.
    """
    files = [sidecar for item in inputs for _, sidecar in item.sidecars]
    streamed = in_reading_order(dict.fromkeys(file for file in files if file.is_streamed))
    others = _read([file for file in files if not file.is_streamed])
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool, closing(others):
        places = {}
        for file, sidecar in zip(streamed, _read(streamed), strict=True):
            with faults("write", f"sidecars in {tempfile.gettempdir()}"):
                places[file] = spool.tell(), spool.write(sidecar.data), sidecar.problem

        def take(file: Input) -> Sidecar:
            if not file.is_streamed:
                return next(others)
            start, size, problem = places[file]
            spool.seek(start)
            return Sidecar(file.name, spool.read(size), problem)

        for item in inputs:
            yield {name: take(file) for name, file in item.sidecars}


def _read(files: Sequence[Input]) -> Generator[Sidecar, None, None]:
    for part, opening in open_ahead([Part(file, 0, file.size) for file in files]):
        yield _load(part.input, opening)


def _load(file: Input, opening: Opening) -> Sidecar:
    if file.size > limits.MAX_RECORD_BYTES:
        return Sidecar(file.name, b"", f"it has more than {limits.MAX_RECORD_BYTES:,} bytes")
    try:
        with opening as (stream, _):
            return Sidecar(file.name, stream.read())
    except BadInput as error:
        return Sidecar(file.name, b"", str(error))
