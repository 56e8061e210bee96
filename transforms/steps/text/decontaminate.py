"""Leaving out the documents that overlap an evaluation set."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass

import numpy as np

from shardmill.ledger import FILTERED
from shardmill.rows import Rows
from transforms import limits
from transforms.batch import Batch, Drop, Note
from transforms.decode.document_fields import split_fields
from transforms.decode.documents import kind_by_name
from transforms.engine.staged import Staged
from transforms.inputs.input import Input
from transforms.inputs.listing import Inputs
from transforms.inputs.split_folders import TRAIN, describes_corpus
from transforms.read.evaluation_set import ReadEvaluationSet
from transforms.settings import check_at_least
from transforms.step import Settled
from transforms.steps.text.filters import TextStep
from transforms.steps.text.ngram_index import NgramIndex, build_index

_indexes: dict[str, NgramIndex] = {}  # by digest: the last one that this process has used


@dataclass(eq=False)
class Decontaminate(TextStep):
    """Leaves out each document that shares a run of words with one of an evaluation set.

    Case, punctuation and spacing play no part. A document too short for a run is left out if its
    words are those of a whole text of the set. The ledger names the document that was matched. The
    evaluation set is read on construction, and a hash of its content is among the settings. Its own
    files are left alone where they are inputs of a split other than `train`.

    Args:
        inputs: The evaluation set, as `ReadDocuments` takes it. At most 10 million words.
        text_field: The fields to compare with, in a list or joined by commas; by default all. Each
            string within them counts, at any depth, and a list of strings is one text.
        words: How many words in a row make a match.
        encoding: As for `ReadDocuments`.
        max_document_bytes: As for `ReadDocuments`.

    Takes the column `text`, a string, and changes no columns.

    Example:
        >>> documents | Decontaminate("benchmarks/", text_field="question,choices")
    """

    inputs: Inputs
    _: KW_ONLY
    text_field: str | Sequence[str] = ()
    words: int = 13
    encoding: str | None = None
    max_document_bytes: int = limits.MAX_DOCUMENT_BYTES

    def __post_init__(self) -> None:
        check_at_least(1, words=self.words)
        self.text_field = sorted(set(split_fields(self.text_field)))
        reader = ReadEvaluationSet(
            self.inputs,
            fields=self.text_field,
            encoding=self.encoding,
            max_document_bytes=self.max_document_bytes,
        )
        listing = reader.listing()
        self._files = {(item.url, item.member) for item in listing.inputs}
        data, documents, short = build_index(reader.texts(listing.inputs), self.words)
        self._warnings = {
            f"documents of --decontaminate have under {self.words} words, and match only a "
            "document with just those words": short,
            "files of --decontaminate are not read, as their extensions are unknown; name any "
            "that belong to it outright": sum(_may_be_data(e.source) for e in listing.unread),
        }
        self._index = Staged(data)
        # The settings hold what was read, and not where it was.
        self.inputs, self.digest = f"{documents} documents", self._index.digest
        self._load()  # forked workers then share it

    def settle(self, inputs: Sequence[Input]) -> Settled:
        warnings = {what: count for what, count in self._warnings.items() if count}
        return Settled(self, warnings={inputs[0].split: warnings} if warnings and inputs else {})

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
        for row, (source, is_short) in matches.items():
            if not self._learnt(batch, batch.source[row]):
                is_kept[row] = False
                shared = "all its words" if is_short else f"{self.words} words in a row"
                yield Drop(batch.source[row], f"it shares {shared} with {source}", 0, FILTERED)
        yield batch.take(is_kept)

    def _load(self) -> NgramIndex:
        if (index := _indexes.get(self.digest)) is None:
            _indexes.clear()
            index = _indexes[self.digest] = NgramIndex(self._index.read())
        return index


def _may_be_data(unread: str) -> bool:
    """Whether a file that is not read is neither hidden nor a README or the like."""
    return not ("/." in f"/{unread}" or kind_by_name(unread) or describes_corpus(unread))
