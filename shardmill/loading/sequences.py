"""Batch sequences of different lengths for a recurrent model: pad, sort, reverse and mask."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardmill.errors import UsageError

if TYPE_CHECKING:
    import torch
    from torch.nn.utils.rnn import PackedSequence


class TorchSequenceBatch(NamedTuple):
    """A SequenceBatch as tensors on one device."""

    batch: torch.Tensor
    reversed: torch.Tensor
    mask: torch.Tensor
    lengths: torch.Tensor
    indices: torch.Tensor
    packed: PackedSequence  # `reversed`, ready for an RNN

    def to(self, device: torch.device | str) -> TorchSequenceBatch:
        """The same batch on another device."""
        parts: tuple[Any, ...] = self
        return TorchSequenceBatch(*(part.to(device) for part in parts))


class SequenceBatch(NamedTuple):
    """B sequences, longest first, each padded with zeros to the longest length, T.

    Args:
        batch: float32 (B, T, D).
        reversed: float32 (B, T, D): each sequence backwards, then its padding.
        mask: float32 (B, T): 1 within a sequence.
        lengths: int64 (B,).
        indices: int64 (B,): where each sequence came from.

    Example:
        >>> batch_sequences([np.ones((2, 88)), np.ones((5, 88))]).lengths
        array([5, 2])
    """

    batch: np.ndarray
    reversed: np.ndarray
    mask: np.ndarray
    lengths: np.ndarray
    indices: np.ndarray

    def to_torch(self, device: torch.device | str | None = None) -> TorchSequenceBatch:
        """The same as tensors, with `packed`. On the CPU they share memory with the arrays.

        Args:
            device: Where to put them.
        """
        import torch
        from torch.nn.utils.rnn import pack_padded_sequence

        if not self.lengths.all():
            empty = self.indices[self.lengths.argmin()]
            raise UsageError(f"sequence {empty} has no steps, so PyTorch cannot pack it")
        batch, backwards, mask, lengths, indices = (torch.as_tensor(a, device=device) for a in self)
        packed = pack_padded_sequence(backwards, torch.from_numpy(self.lengths), batch_first=True)
        return TorchSequenceBatch(batch, backwards, mask, lengths, indices, packed)


def batch_sequences(
    sequences: Any, indices: Iterable[int] | None = None, *, column: str = "roll"
) -> SequenceBatch:
    """Pads, sorts and reverses some sequences. Those of equal length keep their order.

    Args:
        sequences: A dataset or a list. An item is a (T, D) array, or an example that has one.
        indices: Which items to take, by default all.
        column: Where an example has its array.

    Example:
        >>> batch_sequences(shardmill.load("rolls"), [0, 5, 7]).batch.shape
        (3, 129, 88)
    """
    chosen = range(len(sequences)) if indices is None else indices
    positions = np.fromiter(map(operator.index, chosen), np.int64)
    if not len(positions):
        raise UsageError("a batch needs at least one sequence")
    arrays = [_steps(sequences[position], column) for position in positions.tolist()]
    for position, array in zip(positions, arrays, strict=True):
        if array.ndim != 2 or array.shape[1] != arrays[0].shape[1]:
            width = arrays[0].shape[1] if arrays[0].ndim == 2 else "D"
            raise UsageError(f"sequence {position} has shape {array.shape}, not (T, {width})")
    lengths = np.array([len(array) for array in arrays], np.int64)
    order = np.argsort(-lengths, kind="stable")
    batch = np.zeros((len(arrays), lengths.max(), arrays[0].shape[1]), np.float32)
    backwards = np.zeros(batch.shape, np.float32)
    for row, source in enumerate(order):  # a block copy for each beats one masked assignment
        batch[row, : lengths[source]] = arrays[source]
        backwards[row, : lengths[source]] = arrays[source][::-1]
    mask = np.arange(batch.shape[1]) < lengths[order, None]
    return SequenceBatch(
        batch, backwards, mask.astype(np.float32), lengths[order], positions[order]
    )


def unpack_and_reverse(
    rnn_output: PackedSequence, lengths: torch.Tensor | ArrayLike
) -> torch.Tensor:
    """An RNN's output for reversed sequences as (B, T, H), in forward time, padded with zeros.

    The result is on the output's device, and gradients flow through it.

    Args:
        rnn_output: What the RNN returned for a batch's `packed`.
        lengths: That batch's `lengths`, (B,).

    Example:
        >>> output, _ = rnn(batch.packed)
        >>> hidden = unpack_and_reverse(output, batch.lengths)
    """
    import torch
    from torch.nn.utils.rnn import pad_packed_sequence

    padded, packed_lengths = pad_packed_sequence(rnn_output, batch_first=True)
    given = torch.as_tensor(lengths).tolist()
    if given != packed_lengths.tolist():
        raise UsageError(f"lengths are {given}, but the output has {packed_lengths.tolist()}")
    # A negative step counts from the end, so padding is taken from padding.
    sources = (packed_lengths[:, None] - 1 - torch.arange(padded.shape[1])).to(padded.device)
    return padded[torch.arange(len(padded), device=padded.device)[:, None], sources]


def _steps(item: Any, column: str) -> np.ndarray:
    if not isinstance(item, Mapping):
        return np.asarray(item)
    if column not in item:
        raise UsageError(f"no column {column!r}; the examples have {', '.join(map(str, item))}")
    return np.asarray(item[column])
