"""shardmill build documents"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import transforms as T
from beam_jobs.cli.job import FileJob
from beam_jobs.cli.main import run_as_module
from beam_jobs.cli.settings import natural, setting
from shardmill.errors import UsageError
from transforms import limits


@dataclass(frozen=True, kw_only=True)
class DocumentJob(FileJob):
    """A job that reads documents, and filters and deduplicates them."""

    text_field: str = setting(
        "text", "the field that holds the text; a.b is b within a", parse=str, metavar="FIELD"
    )
    min_chars: int | None = setting(None, "leave out shorter documents", parse=natural)
    max_chars: int | None = setting(None, "leave out longer documents")
    near_dedup: float | None = setting(
        None,
        "keep one of each cluster of documents whose word 5-grams are this similar; 0.8 if bare",
        parse=float,
        metavar="SIMILARITY",
        bare=0.8,
    )
    decontaminate: Sequence[str] = setting(
        (),
        "leave out documents that share 13 words in a row with one in INPUT; may be repeated",
        parse=str,
        metavar="INPUT",
    )
    decontaminate_field: Sequence[str] = setting(
        (),
        "compare only with these fields of --decontaminate, and not with all; may be repeated",
        parse=str,
        metavar="FIELD,...",
    )
    max_document_bytes: int = setting(limits.MAX_DOCUMENT_BYTES, "a larger document is bad")

    @property
    def files(self) -> dict[str, Any]:
        return super().files | self.named("text_field", "encoding", "max_document_bytes")

    def read(self) -> T.ReadDocuments:
        return T.ReadDocuments(**self.files)

    def steps(self) -> list[T.Step]:
        """Duplicates come last, so that the copy which is kept has passed the filters."""
        steps: list[T.Step] = []
        if self.changed("min_chars", "max_chars"):
            steps.append(T.FilterByLength(self.min_chars, self.max_chars))
        if self.decontaminate:
            steps.append(
                T.Decontaminate(
                    self.decontaminate,
                    text_field=self.decontaminate_field,
                    encoding=self.encoding,
                    # A lower limit is meant for the corpus.
                    max_document_bytes=max(self.max_document_bytes, limits.MAX_DOCUMENT_BYTES),
                )
            )
        elif self.decontaminate_field:
            raise UsageError("--decontaminate-field needs --decontaminate")
        if self.near_dedup is not None:
            steps.append(T.DropDuplicates(self.near_dedup))
        elif self.dedup:
            steps.append(T.DropDuplicates())
        return steps

    def label_steps(self) -> list[T.Step]:
        """--encoding alone is for the documents."""
        options = "label_from", "metadata", "metadata_key", "metadata_columns"
        return super().label_steps() if self.changed(*options) else []


@dataclass(frozen=True, kw_only=True)
class Documents(DocumentJob):
    """JSON Lines, Parquet, Arrow, CSV or text files to filtered, deduplicated documents."""

    keep: Sequence[str] = setting(
        (),
        "fields to keep as columns; TYPE is string, int64, float64 or bool; may be repeated",
        parse=str,
        metavar="[COLUMN=]FIELD[:TYPE],...",
    )

    def read(self) -> T.ReadDocuments:
        return T.ReadDocuments(**self.files, keep=self.keep)


if __name__ == "__main__":
    run_as_module("documents")
