"""A reader of the user's own."""

import pytest

import transforms as T
from shardmill import BuildError, UsageError
from tests.support import write_files
from transforms.inputs.input import Part, Task


@pytest.mark.parametrize("given", [{"log"}, {".LOG"}, ".log"])
def test_extensions_that_could_never_match_are_refused(given):
    class Read(T.FileReader):
        extensions = given

    with pytest.raises(UsageError, match="with their dots"):
        Read("logs")


def test_an_error_in_decode_names_the_file_and_does_not_print_it(tmp_path):
    class Read(T.FileReader):
        def decode(self, file, part):
            yield file.read().decode()

    reader = Read(write_files(tmp_path, {"a.log": b"private " * 999 + b"\xff"}))
    parts = tuple(Part(item, 0, item.size) for item in reader.listing().inputs)
    with pytest.raises(BuildError, match=r"(?s)a\.log: UnicodeDecodeError.*BadInput") as caught:
        list(reader.read(Task("", parts)))
    assert "private" not in str(caught.value)
