"""Open a Parquet file, and check its footer, which has no checksum."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import BadInput


@contextmanager
def arrow_errors(problem: str) -> Iterator[None]:
    """Turns PyArrow's errors into `BadInput`, whose message begins with `problem`."""
    try:
        yield
    except MemoryError:
        raise
    # Python's own come from values that it cannot hold, such as a date past the year 9999.
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise BadInput(f"{problem}: {str(error).strip()}") from error


def open_table(file: BinaryIO) -> pq.ParquetFile:
    """The open file. Raises `BadInput` if it is not Parquet, or its footer is inconsistent."""
    with arrow_errors("it is not Parquet, or is cut short"):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        names = table.schema_arrow.names
        counts = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
    # PyArrow reads only as many rows as a group claims, without an error.
    if sum(counts) != table.metadata.num_rows or min(counts, default=0) < 0:
        raise BadInput("the Parquet file is damaged: its counts of rows disagree")
    if len(set(names)) < len(names):
        raise BadInput("two of its columns have the same name; rename one")
    return table
