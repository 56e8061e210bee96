"""Writing a build's ledger and input results, and checking that it may be published."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, starmap
from typing import IO, Any

from shardmill.checksums import json_line, with_checksum_line
from shardmill.errors import BuildError
from shardmill.ledger import BAD, IGNORED, NOT_READ, Entry, encode_entry
from shardmill.storage import faults
from transforms.engine.context import HEADER, INPUT_RESULTS, LEDGER, Context, bad_allowed
from transforms.engine.result import InputResult

_NAMED = 20
_IN_MEMORY = 8 << 20


@dataclass
class Tally:
    """What the ledger's entries add up to."""

    # By split. None is IGNORED.
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    examples: Counter[str] = field(default_factory=Counter)  # by split
    documents: int = 0  # that have no entry, less one for their file's
    read: list[Entry] = field(default_factory=list)  # the first few
    bad: list[Entry] = field(default_factory=list)  # likewise

    def add_documents(self, result: InputResult) -> None:
        for source in result.sources:
            self.documents += source.used - 1 if source.used and source.failure is None else 0

    def add_entry(self, entry: Entry) -> None:
        self.examples[entry.split] += entry.examples
        if entry.outcome != IGNORED:
            self.outcomes[entry.split][entry.outcome] += 1
        if len(self.read) < _NAMED and entry.outcome not in (IGNORED, NOT_READ):
            self.read.append(entry)
        if entry.outcome == BAD and len(self.bad) < _NAMED:
            self.bad.append(entry)

    def add_all(self, other: Mapping[str, Any]) -> None:
        """Adds another tally, from its `vars` as JSON gives them back."""
        for split, counts in other["outcomes"].items():
            self.outcomes[split].update(counts)
        self.examples.update(other["examples"])
        self.documents += other["documents"]
        self.read += starmap(Entry, other["read"][: _NAMED - len(self.read)])
        self.bad += starmap(Entry, other["bad"][: _NAMED - len(self.bad)])


class Records:
    """Collects the lines of both files in nameless temporary files."""

    def __init__(self) -> None:
        self.tally = Tally()
        new_file = partial(tempfile.SpooledTemporaryFile, _IN_MEMORY)
        self._ledger: dict[str, IO[bytes]] = defaultdict(new_file)  # by split
        self._inputs: IO[bytes] = new_file()

    def add(self, entries: Iterable[Entry], result: InputResult | None) -> None:
        for entry in entries:
            self.tally.add_entry(entry)
            self.add_entries(entry.split, encode_entry(entry))
        if result:
            self.tally.add_documents(result)
            self.add_result(json_line(result.to_json()))

    def add_entries(self, split: str, lines: bytes) -> None:
        _write(self._ledger[split], lines)

    def add_result(self, line: bytes) -> None:
        _write(self._inputs, line)

    def ledger_blocks(self) -> Iterator[bytes]:
        """The ledger's lines, which can be taken only once."""
        return chain.from_iterable(_blocks(file) for _, file in sorted(self._ledger.items()))

    def result_blocks(self) -> Iterator[bytes]:
        """Likewise, the lines of the input results."""
        return _blocks(self._inputs)

    def write_ledger(self, context: Context, old: Iterable[bytes] = ()) -> None:
        """In an append, the `old` lines come first."""
        context.run.write(LEDGER, with_checksum_line(chain(old, self.ledger_blocks())))

    def write_input_results(
        self, context: Context, labels: Sequence[str], old: Iterable[bytes] = ()
    ) -> None:
        header = json_line((context.read_json(HEADER) or {}) | {"labels": labels})
        blocks = chain([header], old, self.result_blocks())
        context.run.write(INPUT_RESULTS, with_checksum_line(blocks))

    def check(self, context: Context) -> None:
        """Fails if the outcomes allow nothing to be published."""
        tally = self.tally
        read = sum(tally.outcomes.values(), Counter[str]())
        del read[NOT_READ]

        def listed(some: list[Entry], count: int) -> str:
            lines = [f"\n  {entry.source}: {entry.reason}" for entry in some]
            if count > len(some):
                lines.append(f"\n  and {count - len(some):,} more in {context.run.locate(LEDGER)}")
            return "".join(lines)

        total = read.total() + tally.documents
        if (bad := read[BAD]) > bad_allowed(context.max_bad, total):
            raise BuildError(
                f"{bad:,} of {total:,} inputs {'is' if bad == 1 else 'are'} bad, and "
                f"--max-bad is {context.max_bad}:{listed(tally.bad, bad)}\n"
                f"Nothing was published. Fix or remove them, or pass --max-bad {bad}, and run "
                "again; the finished work is kept."
            )
        if not (tally.examples.total() or context.appends):
            counts = ", ".join(f"{count:,} {outcome}" for outcome, count in read.items())
            raise BuildError(
                f"there are no examples, so nothing was published. Inputs: {counts or 'none'}."
                + listed(tally.read, read.total())
            )
        for split, before in context.old_examples.items():
            if 2 * tally.examples[split] < before:
                raise BuildError(
                    f"the update would leave {tally.examples[split]:,} of the {before:,} examples "
                    f"in {split}, so nothing was published. See why in {context.run.locate(LEDGER)}"
                    ". If that is intended, pass --allow-removal; the finished work is kept."
                )


def _write(file: IO[bytes], data: bytes) -> None:
    try:
        file.write(data)
    except OSError:  # entering `faults` each time would take longer than the write
        with faults("write", f"the ledger in {tempfile.gettempdir()}"):
            raise


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 1 << 20), b"")
