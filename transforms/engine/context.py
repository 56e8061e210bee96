"""What every stage of one build knows, and where its work files are."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.errors import BuildError, UsageError
from shardmill.formats import Format
from shardmill.manifest import PRIVATE
from shardmill.schema import Schema
from shardmill.storage import Folder

WORK = f"{PRIVATE}/work"
TASKS = f"{WORK}/tasks"  # each task's pieces and result. They outlive a run that fails

# In the folder of the run, from the launcher:
PLAN = "plan.jsonl"  # every input with its tasks, in the order in which outcomes are decided
TASK_LIST = "tasks.jsonl"
UNREAD = "unread.jsonl"  # the ledger's entries for inputs that are in no task
LABELS = "labels.json"  # the class names that were known at launch
HEADER = "header.json"  # of the input results
OLD_SHARDS = "old-shards.json"  # by split, the shards that an update takes rows from
OLD_SOURCES = "old-sources.jsonl"  # the published sources that new ones may be copies of
OLD_UNUSED = "old-unused.jsonl"  # the unused documents of the files that an update keeps
APPEND = "append.json"
OLD_LEDGER = "old-ledger.jsonl"  # for an append, converted from format version 1
OLD_RESULTS = "old-inputs.jsonl"  # likewise
# From the workers:
COMPARED = "compare/done"  # an empty file for each task that was signed, for the progress bar
KEPT_TASKS = "kept-tasks.json"  # planned, but needless once the documents have been compared
LEDGER_PARTS = "ledger"  # a file for each task that has decided its own outcomes
LEDGER = "ledger.jsonl"
INPUT_RESULTS = "inputs.jsonl"
SHARD_STATISTICS = "statistics.jsonl"
SIGNATURES = "signatures.bin"
REWRITE_COUNT = "rewrite-count"  # for the progress bar
REWRITTEN = "rewritten"
SHUFFLE = "shuffle"


@dataclass(frozen=True)
class Context:
    """Travels in the Beam graph, so it holds nothing that grows with the corpus."""

    out: Folder
    token: str  # of the lock
    settings: Mapping[str, Any]  # as in the manifest
    schema: Schema | None  # as declared
    has_plan: bool  # false for `WriteShards` on its own
    splits: Sequence[str]  # of the plan
    format: Format
    encoder: str  # hash of the format, its options and its libraries' versions
    shard_size: int | None
    num_shards: int | None
    skip_examples: int
    max_examples: int | None
    max_sources: int | None
    max_bad: int | str
    seed: int
    shuffle: bool
    dedup: bool
    assigns_splits: bool  # by --split
    has_groups: bool  # by --group-by, or by speaker
    moves_copies: bool  # whether a copy joins the split of its original, or else is left out
    old_examples: Mapping[str, int]  # by split. An update must keep half of each
    warnings: Mapping[str, Mapping[str, int]]  # known at launch, by split
    appends: bool = False  # whether the new shards follow those of a published dataset
    # Whether tasks write parts of the ledger. Not with a limit, an old dataset or a compressed tar,
    # where the outcome or the place of any input may depend on those before it.
    has_ledger_parts: bool = False

    @property
    def run_path(self) -> str:
        """The folder of this run alone, relative to OUT."""
        return f"{WORK}/{self.token}"

    @property
    def run(self) -> Folder:
        return self.out / self.run_path

    @property
    def has_even_shards(self) -> bool:
        """Whether shards are cut by their number of rows. Otherwise they follow the tasks."""
        return bool(self.shard_size or self.num_shards or self.shuffle or not self.has_plan)

    @property
    def has_limit(self) -> bool:
        return bool(self.max_examples or self.max_sources)

    @property
    def compares_inputs(self) -> bool:
        """Whether it matters that an input has a copy."""
        return self.dedup or len(self.splits) > 1

    def lines(self, name: str) -> Iterator[bytes]:
        with self.run.open(name) as file:
            yield from iter(file.readline, b"")

    def read_json(self, name: str) -> Any:
        """A file in the folder of the run, or None if there is none."""
        return json.loads(self.run.read(name) or b"null")


def damaged(url: str) -> BuildError:
    return BuildError(f"the work file {url} is damaged. Run the build again to redo it.")


def bad_allowed(max_bad: int | str, inputs: int) -> float:
    """How many of so many inputs may be bad, given a count or a share such as "2%"."""
    text = str(max_bad).strip()
    if re.fullmatch(r"\d+", text):
        return int(text)
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)%", text) and float(text[:-1]) <= 100:
        return round(float(text[:-1]) * inputs / 100, 9)
    raise UsageError(f"--max-bad is a count such as 5 or a share such as 0.1%, not {max_bad!r}")
