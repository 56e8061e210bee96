"""Rewrite: making a shard from rows of pieces or old shards. It decodes no input."""

import uuid
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from transforms.engine import counters, numbering
from transforms.engine.context import REWRITTEN, Context
from transforms.engine.pieces import Piece, PieceReader, write_final
from transforms.engine.shuffle import Buckets, Shuffle, Target
from transforms.engine.spans import Span
from transforms.watchdog import stopping


class Rewrite(NamedTuple):
    """Some shards of one split, each as its number and its spans."""

    target: Target
    shards: Sequence[tuple[int, Sequence[Span]]]
    pieces: Sequence[Piece]  # that hold the spans
    shuffle: Shuffle | None  # if set, the spans refer to its buckets instead


class Placed(NamedTuple):
    """A finished shard, which the commit will give its name."""

    split: str
    number: int
    piece: Piece


def rewrite(job: Rewrite, context: Context) -> Iterator[Placed]:
    """Writes the job's shards into the work folder."""
    split, schema, labels, encoding = job.target
    numbers = numbering.numbers_of(labels)
    reader = Buckets(job.shuffle, context) if job.shuffle else PieceReader(context.out, job.pieces)
    for number, spans in job.shards:
        batches = stopping.checked(chain.from_iterable(map(reader.rows, spans)))
        if not job.shuffle:
            batches = (numbering.conform(rows, schema, numbers) for rows in batches)
        # Two attempts never share a file.
        path = f"{context.run_path}/{REWRITTEN}/{split}-{number}-{uuid.uuid4().hex}"
        piece = write_final(context, path, batches, schema, encoding)
        counters.add_shard(piece.rows, piece.bytes)
        yield Placed(split, number, piece)
