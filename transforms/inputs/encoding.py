"""The text of a file that a person saved, such as a table or a recipe."""

import re

import webencodings

from shardmill.errors import BadInput, UsageError

_REMEDY = (
    "Save the file as UTF-8, or name its encoding. For Western European text from Windows it is "
    "likely --encoding windows-1252."
)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decodes a file, with every line end as a line feed.

    Args:
        data: The file's bytes.
        name: The file's name, for messages.
        encoding: A label of the WHATWG Encoding Standard; by default UTF-8. A byte order mark
            takes precedence.

    Example:
        >>> decode_text(b"caf\\xe9", "a.csv", "windows-1252")
        'café'
    """
    try:
        return _decode(data, encoding)
    except UnicodeDecodeError as error:
        raise UsageError(f"{name}:{_line_and_cause(error, encoding)}\n{_REMEDY}") from None


def decode_input(
    data: bytes, name: str = "", encoding: str | None = None, *, remedy: str = _REMEDY
) -> str:
    """As `decode_text`, for an input of a build. Raises `BadInput` if it is not text.

    Args:
        data: The file's bytes.
        name: The file's name, if it is not the input that the ledger names.
        encoding: As for `decode_text`.
        remedy: Ends the message.

    Example:
        >>> decode_input(b"a cat\\r\\n", "1.txt")
        'a cat\\n'
    """
    place = f"{name}:" if name else "line "
    try:
        text = _decode(data, encoding)
    except UnicodeDecodeError as error:
        raise BadInput(f"{place}{_line_and_cause(error, encoding)}. {remedy}") from None
    if "\0" in text:
        raise BadInput(
            f"{name or 'it'} has zero bytes, so it is not text in {encoding or 'UTF-8'}. {remedy}"
        )
    return text


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        text: str = webencodings.decode(data, encoding or "utf-8", errors="strict")[0]
    except LookupError:
        raise UsageError(
            f"--encoding takes a name such as windows-1252, shift_jis or gbk, not {encoding!r}"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_and_cause(error: UnicodeDecodeError, encoding: str | None) -> str:
    lines = re.split(rb"\r\n?|\n", error.object[: error.start])
    after = error.object[error.start : error.start + 40].splitlines()[0]
    shown = repr(lines[-1][-40:] + after)[1:]
    return f"{len(lines)}: this is not {encoding or error.encoding.upper()}: {shown}"
