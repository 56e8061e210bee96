"""Thrift's compact protocol, as far as Parquet's footers and page headers use it."""

from typing import Any

from shardmill.formats import varints

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12

# (type, value) for each field's number. The value of a list is (type of its items, items).
Struct = dict[int, tuple[int, Any]]


def encode(kind: int, value: Any) -> bytes:
    """One value of this type.

    Example:
        >>> encode(STRUCT, {1: (I32, 3)})
        b'\\x15\\x06\\x00'
    """
    if kind in (I16, I32, I64):
        return varints.encode((value << 1) ^ (value >> 63))
    if kind == BINARY:
        return varints.encode(len(value)) + bytes(value)
    if kind == LIST:
        inner, items = value
        head = bytes([min(len(items), 15) << 4 | inner])
        head += varints.encode(len(items)) if len(items) >= 15 else b""
        return head + b"".join(encode(inner, item) for item in items)
    if kind == STRUCT:
        parts, previous = [], 0
        for number, (inner, item) in sorted(value.items()):
            if number - previous <= 15:
                parts.append(bytes([(number - previous) << 4 | inner]))
            else:
                parts.append(bytes([inner]) + encode(I16, number))
            parts.append(encode(inner, item))
            previous = number
        return b"".join(parts) + b"\0"
    return bytes(value)  # a byte or a double as it was read; nothing for a field that is a bool


def decode(kind: int, data: bytes, at: int = 0) -> tuple[Any, int]:
    """The value at `at`, and the position after it. Only for data that we have just written."""
    if kind in (I16, I32, I64):
        value, at = varints.decode(data, at)
        return (value >> 1) ^ -(value & 1), at
    if kind == LIST:
        count, inner = divmod(data[at], 16)
        count, at = varints.decode(data, at + 1) if count == 15 else (count, at + 1)
        items = []
        for _ in range(count):
            item, at = decode(inner, data, at)
            items.append(item)
        return (inner, items), at
    if kind == STRUCT:
        fields, number = {}, 0
        while data[at]:
            step, inner = divmod(data[at], 16)
            number, at = (number + step, at + 1) if step else decode(I16, data, at + 1)
            item, at = decode(inner, data, at)
            fields[number] = inner, item
        return fields, at + 1
    if kind == BINARY:
        size, at = varints.decode(data, at)
    else:
        size = {TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}[kind]
    return data[at : at + size], at + size
