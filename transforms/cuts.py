"""Where rows that a step has cut are in their source, so that another step can cut them again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Cut:
    """What is known of all rows once a step has cut them. Distances are in the source's positions.

    Args:
        step: The name of the step that cut them, for errors.
        hops: By the length of a column's first axis, the distance between its entries. Empty if
            the rows are no parts of a sequence.
        span: The distance that a row covers.
        spacing: The least distance between the offsets of two rows of one source.
        may_be_downsampled: Whether a user's function or a model has seen the rows since.
    """

    step: str
    hops: Mapping[int, int] = field(default_factory=dict)
    span: int = 0
    spacing: int = 0
    may_be_downsampled: bool = False

    def positions(self, length: int, starts: np.ndarray) -> np.ndarray | None:
        """How far these entries of an axis of `length` are from their row's offset, if known."""
        if hop := self.hops.get(length):
            # A spectrogram's last frame can be centred just past the last sample.
            return np.minimum(starts * hop, self.span - 1)
        if self.may_be_downsampled and length <= self.span:
            return starts * self.span // max(length, 1)
        return None

    def are_distinct(self, positions: np.ndarray) -> bool:
        """Whether these positions in every row give offsets that only ever increase."""
        return bool((np.diff(positions, append=self.spacing) > 0).all())

    def after_function(self) -> "Cut":
        """The same rows after a function that may keep fewer entries, such as an audio encoder."""
        return replace(self, may_be_downsampled=True)


def windows_cut(step: str, earlier: Cut | None, length: int, stride: int) -> Cut:
    """The rows of a step that takes `length` entries at every `stride`, after an `earlier` cut."""
    length, stride = int(length), int(stride)
    if earlier is None:
        return Cut(step, {length: 1}, length, stride)
    if len(earlier.hops) != 1 or earlier.may_be_downsampled:
        return Cut(step)  # only the data can tell which hop applies
    [(entries, hop)] = earlier.hops.items()
    last = min(max(entries - length, 0) // stride * stride * hop, earlier.span - 1)
    span = min(length * hop, earlier.span - last)
    return Cut(step, {length: hop}, span, min(stride * hop, earlier.spacing - last))
