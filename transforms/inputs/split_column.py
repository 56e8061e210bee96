"""The splits that a table or a corpus gives in a column named split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from shardmill.errors import UsageError
from shardmill.manifest import SPLIT_NAME
from transforms.inputs.input import Input
from transforms.inputs.listing import Listing
from transforms.inputs.shares import Share
from transforms.inputs.split_folders import TRAIN, split_in_name, split_of_names
from transforms.read.reader import Reader
from transforms.spill import Spool
from transforms.step import Step

_COLUMN = "split"
_REMEDY = "Correct the table, or give train=INPUT to put everything in train."

# From an input to its cell, or to one cell for each of its records.
Cells = Callable[[Input], Sequence[str] | None]


def split_cells(listing: Listing, reader: Reader, steps: Sequence[Step]) -> Cells | None:
    """The column of splits in a settled step's table, or else in the reader's own, if any."""
    if cell_of := next(filter(None, (step.table_column(_COLUMN) for step in steps)), None):
        return lambda item: [cell_of(item)]
    if type(reader).has_column is Reader.has_column:  # settling may take long
        return None
    reader = reader.settle(listing)
    return partial(reader.source_values, column=_COLUMN) if reader.has_column(_COLUMN) else None


def move_to_splits(listing: Listing, cells_of: Cells) -> bool:
    """Moves the inputs to the splits in their cells. Returns whether those name any."""
    cells = {item.name: cells_of(item) or () for item in listing.inputs if not item.problem}
    splits = name_splits({cell: name for name, some in reversed(cells.items()) for cell in some})
    if not splits:
        return False
    rest = TRAIN if TRAIN in splits.values() else min(splits.values())  # for what is not read

    def placed(item: Input) -> Iterator[Input]:
        own = [splits[cell] for cell in cells.get(item.name, ())]
        if len(set(own)) < 2:
            yield item._replace(split=own[0] if own else rest)
            return
        for split in set(own):
            yield item._replace(split=split, share=Share.of([each == split for each in own]))

    listing.keep(each for item in listing.inputs for each in placed(item))
    listing.sort()
    listing.unread = Spool(entry._replace(split=rest) for entry in listing.unread)
    return True


def name_splits(cells: Mapping[str, str]) -> dict[str, str]:
    """The split for each value of a column of splits, with the names that split folders get.

    Args:
        cells: For each distinct value, a file that has it.

    Example:
        >>> name_splits({"Train": "a.wav", "dev": "b.wav", "unlabeled": "c.wav"})
        {'Train': 'train', 'dev': 'validation', 'unlabeled': 'unlabeled'}
    """
    if not any(map(split_in_name, cells)):
        if len(cells) < 2:
            return {}
        values = ", ".join(map(repr, sorted(cells)[:5]))
        raise UsageError(
            f"the table's column split has the values {values}, and none is train, validation or "
            f"test. {_REMEDY}"
        )
    known = split_of_names(cells)
    for cell, file in cells.items():
        if cell not in known and not SPLIT_NAME.fullmatch(cell):
            raise UsageError(
                f"the table's column split has {cell!r} for {file}, which is no split. {_REMEDY}"
            )
    return {cell: known.get(cell, cell) for cell in cells}
