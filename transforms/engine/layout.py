"""Layout: from the tasks' results to the list of shards. It reads and writes no rows."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from shardmill.errors import UsageError
from shardmill.manifest import MAX_SHARDS, Split
from shardmill.schema import Schema, check_names, from_json, show, widen
from transforms.batch import SAME_COLUMNS
from transforms.engine import counters, numbering
from transforms.engine.chosen_rows import follow_plan, take_all
from transforms.engine.context import (
    LABELS,
    OLD_SHARDS,
    REWRITE_COUNT,
    Context,
)
from transforms.engine.pieces import Piece, encoding_of
from transforms.engine.published import Published, check_schema
from transforms.engine.records import Records
from transforms.engine.rewrite import Placed, Rewrite
from transforms.engine.shuffle import Scatter, Target, bucket_spans, plan_scatter, plan_shuffle
from transforms.engine.spans import PUBLISHED, Span, cut_spans, even_edges, extend, piece_edges
from transforms.engine.split_rows import SplitRows

_SHUFFLED_APART = "appended examples are shuffled only among themselves (copy --shuffle mixes all)"
_REWRITE_BYTES = 16 << 20  # smaller shards are rewritten several at a time


class Draft(NamedTuple):
    """The manifest, except for its shards."""

    schema: Schema
    splits: Mapping[str, Split]
    shards: int
    labels: tuple[str, ...]
    split_ids: Mapping[str, str] = {}  # that an append keeps in the shards' names


Job = Draft | Placed | Rewrite | Scatter


def lay_out(elements: Iterable[bytes], context: Context) -> Iterator[Job]:
    """Decides what is published, and writes the ledger. Fails if nothing may be published.

    Tasks leave their results in files, and `elements` are the ids of those with copies. From
    `WriteShards` on its own, they are the results of its batches.
    """
    records, published = Records(), Published(context) if context.appends else None
    if context.has_plan:
        chosen, pieces = follow_plan(records, published, set(map(bytes.decode, elements)), context)
    else:
        chosen, pieces = take_all(filter(None, elements), records, context)
    for name, warnings in context.warnings.items():  # a step may have left a split no inputs
        chosen.setdefault(name, SplitRows(name)).warnings.update(warnings)
    chosen = dict(sorted(chosen.items()))
    records.write_ledger(context, published.ledger_blocks() if published else ())
    records.check(context)
    schema = _schema(list(chosen.values()), published, context)
    labels = _labels(list(chosen.values()), schema, context)
    records.write_input_results(context, labels, published.result_blocks() if published else ())

    encoding = encoding_of(context.encoder, schema, labels)
    old = _old_shards(context, schema, labels, encoding)
    splits, jobs, total = {}, list[Job](), 0
    for name, split in chosen.items():
        target = Target(name, schema, labels, encoding)
        kept = published.shards(name) if published else []
        if kept and split.rows and context.shuffle:
            split.warnings[_SHUFFLED_APART] += split.rows
        counts = records.tally.outcomes[name], split.dropped, split.noted, split.warnings
        splits[name] = Split((), *(dict(sorted(count.items())) for count in counts))
        if published:
            splits[name] = published.with_old_counts(name, splits[name])
        if context.has_even_shards:
            edges = even_edges(split.rows, split.bytes, context.shard_size, context.num_shards)
        else:
            edges = piece_edges(split.pieces)
        if (count := len(kept) + len(edges) - 1) > MAX_SHARDS:
            raise UsageError(
                f"{name} would have {count:,} shards, and the most is {MAX_SHARDS:,}. "
                "`shardmill build copy` can merge them."
            )
        jobs += _kept_jobs(target, kept)
        if split.rows:
            jobs += _jobs(target, split, edges, pieces, old.get(name, []), len(kept), context)
        total += count
    placed = [job.piece for job in jobs if isinstance(job, Placed)]
    context.run.write(REWRITE_COUNT, b"%d" % (total - len(placed)))
    counters.add(counters.SHARDS_PLANNED, total)
    for piece in placed:
        counters.add_shard(piece.rows, piece.bytes)
    yield from jobs
    yield Draft(schema, splits, total, labels, published.split_ids() if published else {})


def _schema(chosen: Sequence[SplitRows], published: Published | None, context: Context) -> Schema:
    if published:
        declared = [context.schema] if context.schema else []
        for found in declared or (from_json(json.loads(t)) for s in chosen for t in s.schemas):
            check_schema(context.out, published.manifest.schema, numbering.with_label(found))
        return published.manifest.schema
    schema = numbering.with_label(context.schema or _common_schema(chosen))
    check_names(schema)
    context.format.check(schema)
    return schema


def _kept_jobs(target: Target, shards: Sequence[Piece]) -> Iterator[Job]:
    """The shards before an append. One without statistics, as in version 1, is written anew."""
    for number, piece in enumerate(shards):
        if piece.statistics:
            yield Placed(target.split, number, piece)
        else:
            yield Rewrite(target, [(number, [Span(piece.path, 0, piece.rows)])], [piece], None)


def _jobs(
    target: Target,
    split: SplitRows,
    edges: Sequence[int],
    pieces: Mapping[str, Piece],
    old: Sequence[Piece],
    first_number: int,
    context: Context,
) -> Iterator[Job]:
    """A shard that is one whole piece needs no more work. The others are rewritten."""
    shuffle, known = None, {**pieces, **{piece.path: piece for piece in old}}
    if context.shuffle:
        shuffle = plan_shuffle(target, split, len(edges) - 1)
        yield from plan_scatter(shuffle, split, pieces, old, context)
        spans = bucket_spans(shuffle)
    else:
        spans = _in_old_shards(split.spans, old)
    others = []
    for number, shard in enumerate(cut_spans(spans, edges), first_number):
        piece = None if shuffle else known[shard[0].file]
        if piece and piece.encoding == target.encoding and shard == [(piece.path, 0, piece.rows)]:
            yield Placed(target.split, number, piece)
        else:
            others.append((number, shard))
    per_job = _REWRITE_BYTES * (len(edges) - 1) // (split.bytes + 1) or 1
    for first in range(0, len(others), per_job):
        shards = others[first : first + per_job]
        files = [] if shuffle else {span.file: None for _, shard in shards for span in shard}
        yield Rewrite(target, shards, [known[file] for file in files], shuffle)


def _in_old_shards(spans: Sequence[Span], old: Sequence[Piece]) -> list[Span]:
    """Replaces each span of the published split with the spans of its shards."""
    kept = sorted(span[1:] for span in spans if span.file == PUBLISHED)
    edges = [edge for rows in kept for edge in rows]
    whole = [Span(piece.path, 0, piece.rows) for piece in old]
    found = dict(zip(kept, cut_spans(whole, edges)[::2], strict=True))
    located: list[Span] = []
    for span in spans:
        extend(located, found[span[1:]] if span.file == PUBLISHED else [span])
    return located


def _old_shards(
    context: Context, schema: Schema, labels: Sequence[str], encoding: str
) -> dict[str, list[Piece]]:
    """By split. They can be published again if new classes are all that encoding has changed."""
    saved = context.read_json(OLD_SHARDS) or {"splits": {}, "labels": []}
    was = encoding_of(context.encoder, schema, saved["labels"])
    same_numbers = list(labels[: len(saved["labels"])]) == saved["labels"]

    def load(piece: Piece) -> Piece:
        return (
            piece._replace(encoding=encoding) if same_numbers and piece.encoding == was else piece
        )

    return {name: [load(Piece(*p)) for p in some] for name, some in saved["splits"].items()}


def _labels(chosen: Sequence[SplitRows], schema: Schema, context: Context) -> tuple[str, ...]:
    """The class names in the order of their numbers. Adds to the splits' warnings."""
    known = numbering.KnownLabels(*context.read_json(LABELS) or ())
    if not numbering.is_labelled(schema):
        if known.is_complete:
            raise UsageError("--labels needs examples with a text column label_name")
        return ()
    labels = known.number({pair for split in chosen for pair in split.labels})
    for split in chosen:
        split.warnings.update(numbering.label_warnings(split.labels, labels))
    return labels


def _common_schema(splits: Iterable[SplitRows]) -> Schema:
    found = [
        (from_json(json.loads(text)), s) for split in splits for text, s in split.schemas.items()
    ]
    common, first = found[0]
    for other, source in found[1:]:
        wide = {name: widen(common[name], other[name]) for name in common if name in other}
        if common.keys() != other.keys() or None in wide.values():
            raise UsageError(
                f"rows of {first!r} have {show(common)}, and rows of {source!r} {show(other)}. "
                + SAME_COLUMNS
            )
        common = cast(Schema, wide)
    return common
