"""The two ways of reading a shard, with every column."""

import numpy as np


def scanned(format, file, schema, index=None, row=0):
    return list(format.scan(file, schema, index, row, list(schema)))


def block_at(format, file, schema, index, row):
    """The block that holds `row`, after the number of its first row."""
    index = format.parse_index(file, schema, index)
    numbers, rows = next(format.pick(file, schema, index, np.array([row]), list(schema)))
    return int(numbers[0]), rows
