"""Leaving out the documents that overlap an evaluation set."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass

import numpy as np

from shardmill.errors import UsageError
from shardmill.ledger import FILTERED
from shardmill.rows import Rows
from transforms.batch import Batch, Drop, Failure, Note
from transforms.engine.staged import Staged
from transforms.inputs.input import Input, plan_tasks
from transforms.inputs.listing import Inputs
from transforms.inputs.split_folders import TRAIN
from transforms.read.documents import ReadDocuments
from transforms.settings import check_at_least
from transforms.step import Settled
from transforms.steps.text.filters import TextStep
from transforms.steps.text.ngram_index import NgramIndex, build_index

_indexes: dict[str, NgramIndex] = {}  # by digest: the last one that this process has used


@dataclass(eq=False)
class Decontaminate(TextStep):
    """Leaves out each document that shares a run of words with one of an evaluation set.

    Case, punctuation and spacing play no part. The ledger names the document that was matched. The
    evaluation set is read on construction, and a hash of its content is among the settings. Its own
    files are left alone where they are inputs of a split other than `train`.

    Args:
        inputs: The evaluation set, as `ReadDocuments` takes it. At most 10 million words.
        text_field: The field that holds its text.
        words: How many words in a row make a match.
        encoding: As for `ReadDocuments`.

    Takes the column `text`, a string, and changes no columns.

    Example:
        >>> documents | Decontaminate("benchmarks/", text_field="question")
    """

    inputs: Inputs
    _: KW_ONLY
    text_field: str = "text"
    words: int = 13
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_at_least(1, words=self.words)
        reader = ReadDocuments(self.inputs, text_field=self.text_field, encoding=self.encoding)
        reader._split_folders = False
        items = reader.listing().inputs
        self._files = {(item.url, item.member) for item in items}
        tasks = plan_tasks(items, lambda _: None, recipe="")
        batches = (_checked(batch) for task in tasks for batch in reader.batches(task))
        data, documents, self._too_short = build_index(batches, self.words)
        self._index = Staged(data)
        # The settings hold what was read, and not where it was.
        self.inputs, self.digest = f"{documents} documents", self._index.digest
        self._load()  # forked workers then share it

    def settle(self, inputs: Sequence[Input]) -> Settled:
        what = f"documents of --decontaminate have under {self.words} words, and match nothing"
        warns = self._too_short and inputs
        return Settled(self, warnings={inputs[0].split: {what: self._too_short}} if warns else {})

    def depends_on(self, item: Input) -> bool | None:
        """True for a file of the evaluation set that is an input of a held-out split."""
        return (item.split != TRAIN and (item.url, item.member) in self._files) or None

    def for_workers(self) -> "Decontaminate":
        step = copy(self)
        step._files = set()
        return step

    def apply(self, batch: Batch) -> Iterator[Rows | Note]:
        index = self._load()
        matches = index.find(np.asarray(batch.columns["text"]), self.words)
        is_kept = np.ones(len(batch), bool)
        for row, source in matches.items():
            if not self._learnt(batch, batch.source[row]):
                is_kept[row] = False
                reason = f"it shares {self.words} words in a row with {source}"
                yield Drop(batch.source[row], reason, 0, FILTERED)
        yield batch.take(is_kept)

    def _load(self) -> NgramIndex:
        if (index := _indexes.get(self.digest)) is None:
            _indexes.clear()
            index = _indexes[self.digest] = NgramIndex(self._index.read())
        return index


def _checked(batch: Batch) -> Batch:
    for note in batch.notes:
        if isinstance(note, Failure):
            reason = note.reason.replace("--text-field", "--decontaminate-field")
            raise UsageError(f"--decontaminate cannot use {note.source}: {reason}")
    return batch
