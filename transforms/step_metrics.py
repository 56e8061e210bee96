"""What each step takes, gives and leaves out, as Beam counters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from apache_beam.metrics import Metrics

from transforms.batch import Batch, Drop, Failure, Note, Remark


class StepMetrics:
    """The counters of one step, in the namespace `shardmill.NAME`.

    Beam's counters are slow enough to show on small elements, so it is told only on `flush`.
    """

    def __init__(self, name: str) -> None:
        self._namespace = f"shardmill.{name}"
        self.counts: defaultdict[str, int] = defaultdict(int)

    def add_note(self, note: Note) -> None:
        if found := _amount(note):
            self.counts[found[0]] += found[1]

    def flush(self) -> None:
        for name, amount in self.counts.items():
            Metrics.counter(self._namespace, name).inc(amount)
        self.counts.clear()

    def counted(
        self, stream: Callable[[Iterable[Batch]], Iterator[Batch]], batches: Iterable[Batch]
    ) -> Iterator[Batch]:
        """`stream(batches)`, with its rows counted, and the notes that it adds."""
        added: Counter[str] = Counter()

        def taken() -> Iterator[Batch]:
            for batch in batches:
                self.counts["examples_in"] += len(batch)
                for name, amount in filter(None, map(_amount, batch.notes)):
                    added[name] -= amount
                yield batch

        for batch in stream(taken()):
            self.counts["examples_out"] += len(batch)
            for name, amount in filter(None, map(_amount, batch.notes)):
                added[name] += amount
            self.flush()
            yield batch
        self.counts.update(+added)
        self.flush()


def _amount(note: Note) -> tuple[str, int] | None:
    if isinstance(note, Drop):
        # One without an amount only gives a reason, and each document may have its own.
        return (f"dropped {note.what}", int(note.amount)) if note.amount else None
    if isinstance(note, Remark):
        return note.what, int(note.amount)
    return ("bad_inputs", 1) if isinstance(note, Failure) else None
