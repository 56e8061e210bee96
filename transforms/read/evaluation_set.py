"""All the text of an evaluation set, whatever the fields of its records are called."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, BinaryIO

import numpy as np

from shardmill.errors import BadInput, UsageError
from shardmill.rows import Rows
from transforms.batch import WHOLE_FILE, Batch, Failure, Note
from transforms.decode.document_fields import find
from transforms.decode.documents import field_names
from transforms.inputs.input import Input, Part, plan_tasks
from transforms.read.documents import ReadDocuments


@dataclass(eq=False)
class ReadEvaluationSet(ReadDocuments):
    """Gives a row for each string of a record, at any depth. A list of strings is one text.

    Args:
        fields: Reads only what is in these fields. Each record must have one of them, and each of
            them must be in some record.
    """

    _split_folders = False

    _: KW_ONLY
    fields: Sequence[str] = ()

    def texts(self, items: Sequence[Input]) -> Iterator[Batch]:
        """Reads the files in this process. Raises `UsageError` at the first bad record."""
        self._unseen = set(self.fields)
        for task in plan_tasks(items, lambda _: None, recipe=""):
            for batch in self.batches(task):
                for note in batch.notes:
                    if isinstance(note, Failure):
                        raise UsageError(f"--decontaminate cannot use {note.source}: {note.reason}")
                yield batch
        if self._unseen:
            raise UsageError(f"--decontaminate-field: no record has a field {min(self._unseen)!r}")

    def decode(self, file: BinaryIO, part: Part) -> Iterator[Rows | Note]:
        name = part.input.name
        number, blocks = self._records(file, part)
        for block in blocks:
            texts: list[str] = []
            sources: list[str] = []
            for line, record in zip(*block, strict=True):
                source = name if number == WHOLE_FILE else f"{name}#{number}"
                try:
                    found = [text for text in _strings(self._values(record, number)) if text]
                except BadInput as error:
                    yield Failure(source, f"line {line}: {error}" if line else str(error))
                    return
                texts += found
                sources += [source] * len(found)
                number += 1
            offsets = np.zeros(len(texts), np.int64)
            yield Rows({"text": np.array(texts, object)}, np.array(sources, object), offsets)

    def _fields_to_read(self) -> list[str]:
        return []

    def _values(self, record: Mapping[str, Any] | BadInput, number: int) -> list[Any]:
        if isinstance(record, BadInput):
            raise record
        if number == WHOLE_FILE or not self.fields:
            # In a CSV file without a header, the first row has been taken for the names.
            return [*(record if number == 0 else ()), *record.values()]
        found = {f: value for f in self.fields if (value := find(record, f)) is not None}
        if not found:
            raise BadInput(
                f"it has no {' or '.join(map(repr, self.fields))} (--decontaminate-field); "
                f"its fields are {field_names(record)}"
            )
        self._unseen -= found.keys()
        return list(found.values())


def _strings(values: list[Any]) -> Iterator[str]:
    """The strings within the values, and the keys of objects, which may be a question's choices."""
    for value in values:  # which grows, as recursion would limit the depth
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            is_text = all(isinstance(item, str) for item in value)
            values += [" ".join(value)] if is_text else value
