"""Packed tokens as a causal language model takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardmill.loading.dataset import Dataset
from shardmill.loading.options import PadValue
from shardmill.loading.padding import Padding
from shardmill.rows import Rows
from shardmill.schema import Column
from shardmill.views.view import View

IGNORED_LABEL = -100  # what PyTorch's cross entropy skips

_NAMES = ("input_ids", "labels", "position_ids", "segment_ids")


class Tokens(View):
    """The rows of the job `tokens` as a dict of four int64 arrays, each of the row's length.

    - `input_ids`: the tokens.
    - `labels`: the same, not shifted, but −100 on the filling and on the first token of each piece
      of a document, which nothing before it predicts.
    - `position_ids`: from 0 within each piece, and 0 on the filling.
    - `segment_ids`: the number of the piece from 1, and 0 on the filling.

    Rows of `--pack none` are padded to the longest of their batch, with the same marks.

    Call a Hugging Face causal model as `model(**batch, use_cache=False)`. Only without its cache
    does it find the documents in `position_ids`, and keep them from attending to each other.

    Args:
        dataset: What `load` returned, with the columns `tokens` and `document_lengths`.

    Example:
        >>> batch = next(iter(Tokens(shardmill.load("tokens")).batches(8)))
        >>> batch["labels"].shape
        (8, 2048)
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, ["tokens", "document_lengths"])
        stored = self.schema["tokens"]
        self._always_pads = stored.ragged
        self.schema = dict.fromkeys(_NAMES, Column("int64", stored.shape))

    def _prepare(self, rows: Rows, positions: np.ndarray, epoch: int) -> Rows:
        pairs = zip(rows.columns["tokens"], rows.columns["document_lengths"], strict=True)
        made = [_model_inputs(*pair) for pair in pairs]
        join: Any = list if self._always_pads else np.array
        columns = {name: join([row[n] for row in made]) for n, name in enumerate(_NAMES)}
        return Rows(columns, rows.source, rows.offset)

    def _structure(self, columns: Mapping[str, Any]) -> Any:
        return {name: columns[name] for name in _NAMES}

    def _padding(self, pad: int, pad_value: PadValue, *, transformed: bool = False) -> Padding:
        padding = super()._padding(pad, pad_value, transformed=transformed)
        marks = {"labels": IGNORED_LABEL, "position_ids": 0, "segment_ids": 0}
        return replace(padding, values={**padding.values, **marks})

    def _collate(self, examples: Sequence[Any], padding: Padding) -> Any:
        batch = super()._collate(examples, padding)
        return {name: batch[name] for name in examples[0]} if isinstance(batch, dict) else batch


def _model_inputs(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """(4, tokens), in the order of `_NAMES`."""
    made = np.zeros((4, len(tokens)), np.int64)
    starts, used = lengths.cumsum() - lengths, int(lengths.sum())
    made[:2] = tokens
    made[1, starts] = made[1, used:] = IGNORED_LABEL
    made[2, :used] = np.arange(used) - starts.repeat(lengths)
    made[3, :used] = np.arange(1, len(lengths) + 1).repeat(lengths)
    return made
