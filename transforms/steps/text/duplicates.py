"""Leaving out documents that repeat others. `engine/compare.py` finds them."""

from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam

from shardmill.errors import UsageError
from shardmill.rows import Rows
from transforms.batch import Batch
from transforms.steps.text.filters import TextStep


@dataclass(eq=False)
class DropDuplicates(TextStep):
    """Leaves out each document that repeats an earlier one, in any file or split.

    Documents in test come first, then those of other held-out splits, then those of train. The
    ledger names what each one matched. It works only within `BuildDataset`, after `ReadDocuments`:
    the build first runs the reader and the earlier steps over all inputs, and compares the rows.

    Args:
        near_dedup: Also keeps only the first of each cluster of near copies: documents that are
            connected by pairs whose word 5-grams have at least this Jaccard similarity, as
            MinHash estimates it. From 0.5 to 1.

    Takes the column `text`, a string, with one row for each document, and changes no columns.

    Example:
        >>> BuildDataset(
        ...     read=ReadDocuments("crawl/"), steps=[DropDuplicates(0.8)], write=WriteShards("out")
        ... )
    """

    near_dedup: float | None = None

    def __post_init__(self) -> None:
        if self.near_dedup is not None and not 0.5 <= self.near_dedup <= 1:
            raise UsageError(f"--near-dedup is a similarity from 0.5 to 1, not {self.near_dedup}")

    def apply(self, batch: Batch) -> Iterator[Rows]:
        yield batch  # the build has taken out the duplicates just before this step

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        raise UsageError("DropDuplicates works only among the steps of BuildDataset")
