"""Following a stream of batches to the result of each input."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from shardmill.errors import UsageError
from shardmill.rows import Rows, runs
from shardmill.schema import Schema, show, to_json
from transforms.batch import Batch, Documents, Failure, Note, Opened, Packed
from transforms.engine import numbering, spans
from transforms.engine.documents import FileDocuments
from transforms.engine.result import InputResult, Source, SourceNote
from transforms.engine.spans import Span
from transforms.engine.unused import Unused
from transforms.spill import DiskDict, Spool, sort

_ROW_OVERHEAD = 100  # about what a shard adds to a row: its source, its offset and framing
_RECORD = re.compile(r"#\d+$")


class Recorder:
    """Notes what batches say of their sources, and decides where a new piece begins.

    Args:
        declared: The schema that every batch must have, if there is one.
        strict: Whether every source must have been opened by a reader. Only then are documents
            counted to their files.
    """

    def __init__(self, declared: Schema | None, *, strict: bool) -> None:
        self.inputs: dict[str, InputResult] = {}
        self._declared = declared
        self._strict = strict
        self._sources: dict[str, Source] = {}
        self._files: dict[str, FileDocuments] = {}
        self._document_notes: Spool[tuple[str, int, SourceNote]] = Spool()  # with file and number
        self._failed: DiskDict[str, None] = DiskDict()
        self._split = ""
        self._piece = self._piece_rows = self._piece_bytes = 0

    def record(self, batches: Iterable[Batch]) -> Iterator[tuple[int, Rows]]:
        """The rows to write, each after the number of its piece."""
        for batch in batches:
            self._split = batch.split
            for note in batch.notes:
                self._note(note)
            if len(rows := self._without_failed(batch)):
                counted = Rows(rows.columns, self._count_to_files(rows.source), rows.offset)
                self._describe(counted)
                yield from self._place(rows, counted.source)

    def finish_documents(self) -> Iterator[tuple[Source, Iterator[Unused]]]:
        """After `record`: each file of documents, and what its `FileDocuments.finish` gives."""
        files = dict(self._files)
        for name, notes in groupby(sort(self._document_notes, itemgetter(0, 1)), itemgetter(0)):
            documents = files.pop(name)
            yield documents.own, documents.finish(each[1:] for each in notes)
        yield from ((documents.own, documents.finish(())) for documents in files.values())

    def _note(self, note: Note) -> None:
        if isinstance(note, Opened):
            source = self._open(note.source, note.file)
            if note.digest and note.source != note.file:
                source.digest = note.digest[2]
            elif note.digest:
                self.inputs[note.file].digests.append(note.digest)
                self.inputs[note.file].sidecars = note.sidecars
            return
        if isinstance(note, Documents | Packed):
            if self._strict or isinstance(note, Packed):
                self._note_documents(note)
            return
        if isinstance(note, Failure):
            self._failed[note.source] = None
        if document := self._document(note.source):
            self._document_notes.append((document[0].own.name, document[1], note))
        else:
            self._source(note.source).note(note)

    def _note_documents(self, note: Documents | Packed) -> None:
        if isinstance(note, Documents):
            if note.source not in self._files:
                self._files[note.source] = FileDocuments(self._source(note.source))
            self._files[note.source].begin(note.numbers, note.lines)
            return
        if self._use_all(note.sources, rows=0):
            return
        for name in note.sources:
            if document := self._document(name):
                document[0].use(document[1], rows=0)
            else:
                self._source(name).used = 1

    def _document(self, name: str) -> tuple[FileDocuments, int] | None:
        """The file and the number of a record that is counted to its file."""
        if not self._files or name in self._sources:
            return None
        file, _, number = name.rpartition("#")
        documents = self._files.get(file)
        is_known = documents and number.isdecimal() and documents.has(int(number))
        return (self._files[file], int(number)) if is_known else None

    def _use_all(self, names: Sequence[str], rows: int) -> Source | None:
        """Counts the documents at once if they are all of one file, and gives that."""
        documents = self._files.get(names[0].rpartition("#")[0]) if names else None
        is_done = (
            documents and self._sources.keys().isdisjoint(names) and documents.use_all(names, rows)
        )
        return documents.own if documents and is_done else None

    def _count_to_files(self, sources: np.ndarray) -> np.ndarray:
        """The rows' sources, with each document's file in its place."""
        if not self._files:
            return sources
        owners = sources.tolist()
        if file := self._use_all(owners, rows=1):
            return np.array([file.name], object).repeat(len(owners))
        for row, name in enumerate(owners):
            if document := self._document(name):
                document[0].use(document[1], rows=1)
                owners[row] = document[0].own.name
        return np.array(owners, object)

    def _open(self, name: str, file: str) -> Source:
        if file not in self.inputs:
            self._sources[file] = Source(file)
            self.inputs[file] = InputResult(self._split, file, [self._sources[file]])
        if name not in self._sources:
            self._sources[name] = Source(name)
            self.inputs[file].sources.append(self._sources[name])
        return self._sources[name]

    def _source(self, name: str) -> Source:
        if source := self._sources.get(name):
            return source
        if self._strict:
            raise UsageError(f"a step has made up the source {name!r}; keep each row's own")
        return self._open(str(name), _RECORD.sub("", name))

    def _without_failed(self, rows: Rows) -> Rows:
        """Leaving these rows out now saves rewriting the piece without them."""
        if not self._failed:
            return rows
        failed = {name for name in set(rows.source) if name in self._failed}
        return rows.take(np.array([name not in failed for name in rows.source])) if failed else rows

    def _describe(self, rows: Rows) -> None:
        schema = rows.schema()
        if self._declared is not None:
            check_declared(schema, self._declared, rows.source[0])
        else:
            # A source's own shapes, so that its neighbours in the batch never show in the result.
            is_ragged = any(column.ragged for column in schema.values())
            found = to_json(schema)
            for start, stop in runs(rows.source):
                own = to_json(rows.take(slice(start, stop)).schema()) if is_ragged else found
                if own not in (known := self._source(rows.source[start]).schemas):
                    known.append(own)
        if numbering.is_labelled(schema):
            for name, label_run in numbering.label_runs(rows, schema):
                self._source(name).labels.append(label_run)

    def _place(self, rows: Rows, sources: np.ndarray) -> Iterator[tuple[int, Rows]]:
        ends = [0, *(rows.row_bytes() + _ROW_OVERHEAD).cumsum().tolist()]
        first = 0  # of the rows that are in the current piece
        for start, stop in runs(sources):
            source = self._source(sources[start])
            while start < stop:
                if not source.runs or source.runs[-1][1] >= spans.RUN_BYTES:
                    source.runs.append([0, 0, 0])
                    if self._piece_bytes >= spans.PIECE_BYTES:
                        if start > first:
                            yield self._piece, rows.take(slice(first, start))
                        first, self._piece = start, self._piece + 1
                        self._piece_rows = self._piece_bytes = 0
                room = spans.RUN_BYTES - source.runs[-1][1]
                end = bisect_left(ends, ends[start] + room, start + 1, stop)
                self._add_rows(source, end - start, ends[end] - ends[start])
                start = end
        yield self._piece, rows.take(slice(first, None)) if first else rows

    def _add_rows(self, source: Source, count: int, size: int) -> None:
        source.runs[-1][0] += count
        source.runs[-1][1] += size
        at = self._piece_rows
        spans.extend(source.spans, [Span(str(self._piece), at, at + count)])
        self._piece_rows += count
        self._piece_bytes += size


def check_declared(found: Schema, declared: Schema, source: str) -> None:
    if found.keys() != declared.keys() or not all(declared[n].admits(found[n]) for n in found):
        raise UsageError(
            f"the steps declare {show(declared)}, but rows of {source} have {show(found)}"
        )
