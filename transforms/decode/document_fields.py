"""The fields of a record: its text, and those that are kept as columns."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.errors import BadInput, UsageError
from transforms.decode.documents import no_field, too_large

TYPES = ("string", "int64", "float64", "bool")

_EXACT_IN_FLOAT = 2**53
_FLOAT = re.compile(r"[-+]?(nan|inf|infinity|\.\d+)", re.ASCII | re.IGNORECASE)  # that JSON lacks
_JSON_NAMES = {
    type(None): "null",
    dict: "an object",
    int: "a number",
    float: "a number",
    bytes: "binary",
}


class Kept(NamedTuple):
    """A field that becomes a column. `dtype` is empty until it has been found in the data."""

    column: str
    field: str
    dtype: str


def parse_keep(given: str | Sequence[str]) -> list[Kept]:
    """Parses items of the form [COLUMN=]FIELD[:TYPE], in a list or joined by commas."""
    kept: list[Kept] = []
    for item in split_fields(given):
        match = re.fullmatch(rf"(?:([^=]+)=)?(.+?)(?::({'|'.join(TYPES)}))?", item, re.DOTALL)
        assert match, "any text is a field"
        column = match[1] or match[2].replace(".", "_")
        if column in ("text", "source", "offset", *(each.column for each in kept)):
            raise UsageError(
                f"there is a column {column!r} already. Give the field another name, as in "
                f"--keep original_{column}={match[2]}"
            )
        kept.append(Kept(column, match[2], match[3] or ""))
    return kept


def split_fields(given: str | Sequence[str]) -> list[str]:
    """Splits a comma-separated string, or each of a list of them, into field names."""
    joined = given if isinstance(given, str) else ",".join(given)
    return [item.strip() for item in joined.split(",") if item.strip()]


def find(record: Mapping[str, Any], field: str) -> Any:
    """The value of a field such as meta.url, or None."""
    if field in record:
        return record[field]
    outer, dot, inner = field.partition(".")
    return find(record[outer], inner) if dot and isinstance(record.get(outer), dict) else None


def text_of(record: Mapping[str, Any], field: str, limit: int) -> str:
    """Raises `BadInput` unless the field holds text of at most `limit` bytes."""
    text = find(record, field)
    if not isinstance(text, str):
        if text is None and field not in record:
            raise BadInput(no_field(field, record))
        found = _JSON_NAMES.get(type(text), f"a {type(text).__name__}")
        raise BadInput(f"its field {field!r} is {found}, not text")
    if (len(text) if text.isascii() else len(_utf8(text, field))) > limit:
        raise too_large(limit)
    return text


def all_texts(records: Sequence[Any], field: str, limit: int) -> list[str] | None:
    """Each record's `text_of`, at less cost. None if any may be bad or is empty."""
    try:
        texts = [find(r, field) for r in records] if "." in field else [r[field] for r in records]
        sizes = [len(text) if str.isascii(text) else len(text.encode()) for text in texts]
    except (KeyError, TypeError, UnicodeEncodeError):
        return None
    return texts if all(sizes) and max(sizes, default=0) <= limit else None


def _utf8(text: str, field: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadInput(
            f"its field {field!r} has half of a \\u escape pair, or is in another --encoding"
        ) from None


def type_of(values: Sequence[Any]) -> str:
    """The narrowest of `TYPES` that holds all these values unchanged."""
    kinds = set(map(type, values))
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {bool}:
        return "bool"
    if kinds == {int} and largest < 2**63:
        return "int64"
    return (
        "float64" if kinds <= {int, float, type(None)} and largest <= _EXACT_IN_FLOAT else "string"
    )


def value_of(record: Mapping[str, Any], kept: Kept) -> Any:
    """A kept field as its column stores it. Raises `BadInput` if that would change it."""
    value = given = find(record, kept.field)
    if kept.dtype == "string":
        if isinstance(value, dict | list | bool):
            value = json.dumps(value, ensure_ascii=False, default=str)
        return "" if value is None else _utf8(str(value), kept.field).decode()
    if isinstance(value, str):  # as every cell of a CSV file is
        try:
            value = json.loads(value.lower().strip() or "null")
        except (ValueError, RecursionError):
            value = float(given) if _FLOAT.fullmatch(given.strip()) else given
    if kept.dtype == "float64" and value is None:
        return math.nan
    fits = type_of([value])
    if fits == kept.dtype or (kept.dtype == "float64" == type_of([value, 0.5])):
        return value
    wider = "float64" if fits == "float64" else "string"
    raise BadInput(
        f"its field {kept.field!r} is {'missing' if given is None else repr(given)[:40]}, and the "
        f"column is {kept.dtype}; pass --keep {kept.field}:{wider}"
    )
