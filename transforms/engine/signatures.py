"""The digests and MinHash bands of a dataset's documents, with which an append compares new ones.

The file has a section for each task: a line of JSON that says what it holds, then
its documents as an array, and a line break. The last line is the checksum of all that.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from shardmill.checksums import json_line, with_checksum_line
from shardmill.manifest import read_manifest
from shardmill.storage import Folder
from transforms.engine import matching
from transforms.engine.context import SIGNATURES, Context, damaged
from transforms.steps.text.ngrams import PERMUTATIONS

_OF_TASKS = "compare/signatures"
_BLOCK_BYTES = 4 << 20
_EXPANDED = 2048  # documents at a time


class Section(NamedTuple):
    """The published documents of one task."""

    path: str
    start: int
    stop: int
    build: int  # greater for a later append
    split: str
    files: Sequence[str]


def pack(records: np.ndarray, count: int, near: float | None, orders: Sequence[int]) -> np.ndarray:
    """One item for each of `count` documents, from their records. `orders` are their files'."""
    documents = records["document"]
    packed = np.zeros(count, _item_type(near))
    packed["key"], packed["digest"] = records["key"][:count], records["digest"][:count]
    by_order = np.argsort(known := np.array(orders, np.uint64))
    packed["file"] = by_order[np.searchsorted(known, documents["order"][:count], sorter=by_order)]
    packed["number"] = documents["number"][:count]
    if near:  # each document's bands follow the digests, and a text without words has none
        each = packed["bands"].shape[1]
        has_words = np.isin(documents[:count], documents[count::each])
        packed["bands"][has_words] = records["key"][count:].reshape(-1, each)
        packed["sketch"][has_words] = records["sketch"][count::each]
    return packed


def unpack(
    out: Folder, section: Section, near: float | None, orders: Sequence[int], split: int
) -> Iterator[np.ndarray]:
    """The records of a section's documents, a bounded number at a time."""
    kind, order_of = _item_type(near), np.array(orders, np.uint64)
    for start in range(section.start, section.stop, step := _EXPANDED * kind.itemsize):
        data = out.read_range(section.path, start, min(start + step, section.stop))
        packed = np.frombuffer(data, kind)
        records = np.zeros(len(packed), matching.record_type(near))
        records["key"], records["digest"] = packed["key"], packed["digest"]
        documents = records["document"]
        documents["order"], documents["number"] = order_of[packed["file"]], packed["number"]
        documents["block"], documents["split"] = matching.OLD_BLOCK, split
        has_words = packed["bands"].any(axis=1)
        bands = records[has_words]
        bands["sketch"] = packed["sketch"][has_words]
        bands = bands.repeat(packed["bands"].shape[1])
        bands["key"] = packed["bands"][has_words].ravel()
        yield np.concatenate([records, bands])


def save_section(
    context: Context, task: int, about: tuple[int, str, Sequence[str]], items: IO[bytes]
) -> None:
    """`about` is the build, the split and the files. `items` has what `pack` gave, just written."""
    header = json_line([*about, items.tell()])
    items.seek(0)
    blocks = iter(partial(items.read, _BLOCK_BYTES), b"")
    context.run.write(f"{_OF_TASKS}/{task}", chain([header], blocks, [b"\n"]))


def join_sections(context: Context, tasks: int, old: Sequence[Section]) -> None:
    """Writes the dataset's file: the published sections, and then those of this build's tasks."""
    names = (f"{context.run_path}/{_OF_TASKS}/{task}" for task in range(tasks))

    def blocks(name: str, size: int | None) -> Iterator[bytes]:
        if size is None:
            raise damaged(context.out.locate(name))
        for at in range(0, size, _BLOCK_BYTES):
            yield context.out.read_range(name, at, min(at + _BLOCK_BYTES, size))

    files: Iterable[tuple[str, int | None]] = ((name, context.out.size(name)) for name in names)
    files = chain([(last.path, last.stop + 1) for last in old[-1:]], files)
    content = chain.from_iterable(blocks(*file) for file in files)
    context.run.write(SIGNATURES, with_checksum_line(content))


def published_sections(context: Context) -> list[Section]:
    """Of the dataset that a build appends to. The launcher has checked the file."""
    path, sections = read_manifest(context.out).signatures, []
    with context.out.open(path) as file:
        while isinstance(header := json.loads(file.readline()), list):
            *about, size = header
            sections.append(Section(path, start := file.tell(), start + size, *about))
            file.seek(start + size + 1)
    return sections


def text_bytes(sections: Iterable[Section], near: float | None) -> int:
    """About how much text the sections stand for."""
    return 2000 * sum(each.stop - each.start for each in sections) // _item_type(near).itemsize


def _item_type(near: float | None) -> np.dtype:
    record = matching.record_type(near)
    bands = PERMUTATIONS // matching.band_length(near) if near else 0
    own = [("file", "<u4"), ("number", "<i8"), ("bands", "<u8", (bands,))]
    return np.dtype([*((name, record[name]) for name in ("key", "digest", "sketch")), *own])
