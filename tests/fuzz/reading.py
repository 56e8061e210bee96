"""Runs a reader over a folder of files, as a build would, but without Beam or an output."""

import tempfile
from pathlib import Path

from shardmill.errors import BadInput, UsageError
from tests.support import read_all, write_files

# A reader reports an input as bad, or refuses the corpus before launch.
REFUSALS = (BadInput, UsageError)


def read(reader_class, files, **options):
    """The examples. Raises `BadInput` if any source is bad, so that seeds are known to be valid."""
    with tempfile.TemporaryDirectory() as folder:
        reader = reader_class(write_files(Path(folder), files), decode_timeout=0, **options)
        examples, bad, _ = read_all(reader)
    for example in examples:
        "".join(value for value in example.values() if isinstance(value, str)).encode()
    "".join(bad.values()).encode()  # as the shards and the report will
    if bad:
        raise BadInput(str(bad))
    return examples
