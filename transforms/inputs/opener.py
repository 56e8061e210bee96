"""Opening parts of inputs, and hashing what was read."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from typing import IO, BinaryIO, cast

import xxhash

from shardmill.errors import BadInput, BuildError
from shardmill.manifest import PRIVATE
from shardmill.storage import faults, is_local, read_range
from shardmill.storage.buckets import in_bucket
from shardmill.storage.overlap import WIDTH, Item, Result, overlapped
from transforms.inputs import tars, walk
from transforms.inputs.input import IN_TAR, Input, Member, Part
from transforms.inputs.members import Window, content
from transforms.inputs.streams import open_file, watch_storage
from transforms.watchdog.guard import untimed

_IN_MEMORY = 32 << 20
_ON_DISK = 1 << 30
_MAX_DETOUR = 8  # bytes unpacked on the way back to a member's start, for each of its own

_BUCKET_READ = 16 << 20
_CHUNK = 1024  # of items, for `map_reading`

Opened = tuple[BinaryIO, Callable[[], str]]
Opening = AbstractContextManager[Opened]


@contextmanager
def open_part(part: Part) -> Iterator[Opened]:
    """A stream of the part's bytes, and a function that gives their digest.

    The stream is seekable, except for a range of a file; ask for that one's digest last. A
    compressed stream is unpacked from its start: open many of its members by `open_ahead`.
    """
    item, size = part.input, part.stop - part.start
    if item.problem:
        raise BadInput(item.problem)
    if item.member:
        with _Archives() as archives, archives.open(item, item.member) as opened:
            yield opened
    elif part.is_range:
        stream = _Range(part)
        yield cast(BinaryIO, stream), stream.digest
        _check_revision(item)
    elif size <= _IN_MEMORY:
        data = read_range(item.url, 0, size + 1)  # one byte more shows a file that has grown
        if len(data) != size:
            raise changed(item.url)
        yield io.BytesIO(data), partial(xxhash.xxh3_128_hexdigest, data)
    else:
        with ExitStack() as stack:
            file = stack.enter_context(open_file(item.url))
            if is_local(item.url) or size > _ON_DISK:
                digest = _digest(file, item)
                file.seek(0)
            else:  # a copy saves fetching it twice: for the digest, and for the decoder
                file, digest = _copy(file, item, stack)
            try:
                yield file, lambda: digest
            except BadInput:
                _check_revision(item)  # half of one version and half of another is not its fault
                raise
        _check_revision(item)


def _check_revision(item: Input) -> None:
    """A file that takes several reads may have been replaced between them."""
    has_revision = (is_local(item.url) or in_bucket(item.url)) and f"/{PRIVATE}/" not in item.url
    if has_revision and walk.look_at(item.url, "").revision != item.revision:
        raise changed(item.url)


class _Range(io.RawIOBase):
    """A range of a large file. Each block is hashed as it is read, while it is in the cache."""

    def __init__(self, part: Part) -> None:
        self._url, self._at, self._stop = part.input.url, part.start, part.stop
        self._hash = xxhash.xxh3_128()
        self._ahead = io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._ahead.read(size)
        wanted = self._stop - self._at if size < 0 else size - len(data)
        count = max(wanted, _BUCKET_READ) if wanted and in_bucket(self._url) else wanted
        if count := min(count, self._stop - self._at):
            with untimed():
                block = read_range(self._url, self._at, self._at + count)
            if len(block) != count:
                raise changed(self._url)
            self._at += count
            self._hash.update(block)
            self._ahead = io.BytesIO(block)
            data += self._ahead.read(wanted)
        return data

    def digest(self) -> str:
        while self.read(4 << 20):
            pass
        return self._hash.hexdigest()


def open_ahead(parts: Sequence[Part]) -> Iterator[tuple[Part, Opening]]:
    """Each part with its `open_part`, to be entered in turn.

    Small ones in a bucket are fetched before their turn. Members of a compressed stream share
    one pass over it, if they come `in_reading_order`.
    """

    def is_small_object(part: Part) -> bool:
        is_small = part.input.size <= _IN_MEMORY // 2 and not part.is_range
        return is_small and in_bucket(part.input.url) and not part.input.is_streamed

    def prepare(part: Part) -> tuple[Part, Opening]:
        item = part.input
        if item.member and item.is_streamed and not item.problem:
            return part, archives.open(item, item.member)
        if is_small_object(part):
            with suppress(BadInput, BuildError), open_part(part) as in_memory:
                return part, nullcontext(in_memory)
        return part, open_part(part)  # which raises the same again, in the part's turn

    with _Archives() as archives:
        yield from map_reading(prepare, parts, lambda p: p.input.size if is_small_object(p) else 0)


def map_reading(
    read: Callable[[Item], Result], items: Iterable[Item], size_of: Callable[[Item], int]
) -> Iterator[Result]:
    """`map` for a function that reads `size_of(item)` bytes. As many overlap as fit in memory."""
    items = iter(items)
    while chunk := list(islice(items, _CHUNK)):
        largest = max(map(size_of, chunk))
        width = min(_IN_MEMORY // largest, WIDTH) if largest else 1
        yield from overlapped(read, chunk, width) if width > 1 else map(read, chunk)


class _Archives(AbstractContextManager["_Archives"]):
    """Opens members, and leaves each stream where it stands for the member that comes next."""

    def __init__(self) -> None:
        self._file, self._copy = ExitStack(), ExitStack()
        self._url = ""
        self._streams: dict[Member | None, BinaryIO] = {}
        self._last: tuple[Member, BinaryIO, str] | None = None  # a hard link asks for it again

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        self._url, self._streams, self._last = "", {}, None
        with self._file:  # which raises any fault that it has met
            self._copy.close()

    @contextmanager
    def open(self, item: Input, member: Member) -> Iterator[Opened]:
        if item.url != self._url:
            self._close()
            self._url = item.url
        member = member._replace(link=0)
        try:
            if not self._last or self._last[0] != member:
                self._last = None
                self._copy.close()
                self._last = member, *self._load(item, member)
            _, file, digest = self._last
            if isinstance(file, io.BytesIO):
                yield io.BytesIO(file.getvalue()), lambda: digest  # shares the bytes
            else:
                with watch_storage(Window(file, 0, item.size).as_file(), item.url) as view:
                    yield view, lambda: digest
        except BadInput:
            raise
        except Exception:
            self._close()
            raise

    def _load(self, item: Input, member: Member) -> tuple[BinaryIO, str]:
        try:
            file, digest = self._read(item, member)
        except BadInput as error:
            if member.within or member.method == IN_TAR:  # the listing found it valid
                raise changed(item.url) from error
            raise
        if member.within and digest != item.revision:
            raise changed(item.url)
        return file, digest

    def _read(self, item: Input, member: Member) -> tuple[BinaryIO, str]:
        is_verbatim = member.method == IN_TAR and not member.within
        if is_verbatim and item.size <= _IN_MEMORY:  # one request, for no more than is needed
            stored = read_range(item.url, member.offset, member.offset + tars.BLOCK + item.size)
            file = content(io.BytesIO(stored), member._replace(offset=0))
        else:
            file = content(self._stream(member.within), member)
        if item.size <= _IN_MEMORY:
            if len(data := file.read()) != item.size:
                raise changed(item.url)
            return io.BytesIO(data), xxhash.xxh3_128_hexdigest(data)
        detour = sum(layer.offset for layer in member.layers[1:])
        is_huge = item.size > max(_ON_DISK, detour // _MAX_DETOUR)
        if is_huge or (is_verbatim and is_local(item.url)):
            return file, _digest(file, item)
        return _copy(file, item, self._copy)  # decoders seek back and forth

    def _stream(self, within: Member | None) -> BinaryIO:
        if within not in self._streams:
            if within:
                stream = content(self._stream(within.within), within)
                needed = (None, *within.layers)
                self._streams = {k: v for k, v in self._streams.items() if k in needed}
            else:
                stream = self._file.enter_context(open_file(self._url))
            self._streams[within] = stream
        return self._streams[within]


def _copy(file: BinaryIO, item: Input, stack: ExitStack) -> tuple[BinaryIO, str]:
    """A nameless temporary file that lasts as long as `stack`, and its digest."""
    name = f"a copy of {item.name} in {tempfile.gettempdir()}"
    with faults("write", name):
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        digest = _digest(file, item, copy)
        copy.seek(0)
    return stack.enter_context(watch_storage(copy, name)), digest


def _digest(file: BinaryIO, item: Input, copy: IO[bytes] | None = None) -> str:
    digest = xxhash.xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
        if copy:
            copy.write(block)
    if file.tell() != item.size:
        raise changed(item.url)
    return digest.hexdigest()


def changed(url: str) -> BuildError:
    return BuildError(f"{url} changed after it was listed. Run the build again.")
