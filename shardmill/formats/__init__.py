"""The file formats of shards. A new format is one module and one line in `FORMATS`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from shardmill.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

    from shardmill.rows import Rows
    from shardmill.schema import Schema

# Imported on use, so that the command line can list the names without loading PyArrow.
FORMATS = {
    "tfrecord": "shardmill.formats.tfrecord:TFRecord",
    "parquet": "shardmill.formats.parquet:Parquet",
    "arrayrecord": "shardmill.formats.arrayrecord:ArrayRecord",
    "pkl": "shardmill.formats.pkl:Pkl",
}


class Damaged(ValueError):
    """A file is not valid in its format. The caller adds the file's name."""


def too_large(what: str, size: int, container: str) -> UsageError:
    """The error for an example that exceeds a format's 2 GB."""
    return UsageError(
        f"{what} has {size:,} bytes or more, and {container} holds about 2 GB at most; "
        "cut the data into smaller examples"
    )


@dataclass(frozen=True)
class Format:
    """The base class of shard formats. A format's options are its dataclass fields.

    A format stores the schema's columns, and each row's `source` and `offset`.

    Args:
        compression: One of the class's `compressions`.

    Example:
        >>> rows, file = Rows.of("a.txt", [0, 1], x=np.array([1, 3])), io.BytesIO()
        >>> format = choose("tfrecord", compression="gzip")
        >>> index = format.write(file, rows.schema(), [rows])
        >>> next(format.scan(file, rows.schema(), index, 1, ["x"])).columns["x"]
        array([3])
    """

    name: ClassVar[str]
    compressions: ClassVar[tuple[str, ...]]
    # The distributions whose versions can change a shard's bytes.
    libraries: ClassVar[tuple[str, ...]] = ()
    scans_with_index: ClassVar[bool] = False
    # The most bytes of neighbouring rows that a loader reads together.
    block_bytes: ClassVar[int] = 512 << 10

    compression: str = "none"

    def __post_init__(self) -> None:
        if self.compression not in self.compressions:
            raise UsageError(
                f"--compression {self.compression} does not go with {self.name}; "
                f"choose from {', '.join(self.compressions)}"
            )

    @property
    def extension(self) -> str:
        return self.name

    @property
    def has_groups(self) -> bool:
        """Whether rows are stored in groups that can only be decoded whole."""
        return False

    def parse_index(self, file: BinaryIO, schema: "Schema", index: bytes | None) -> Any:
        """The `index` that `group_starts`, `read_records` and `pick` take. Loaders keep it."""
        return index

    def has_checksums(self, index: Any) -> bool:
        """Whether reading with this parsed index checks the bytes that it reads."""
        return True

    def group_starts(self, index: Any) -> "np.ndarray":
        """The first row of each such group in a shard. By default the shard is one group."""
        import numpy as np

        return np.zeros(1, np.int64)

    @property
    def has_records(self) -> bool:
        """Whether it has `read_records` and `decode_records`, to decode across shards."""
        return False

    def read_records(
        self,
        file: BinaryIO,
        schema: "Schema",
        index: Any,
        wanted: "np.ndarray",
        names: Sequence[str],
    ) -> Iterator[Any]:
        """The sorted `wanted` rows of a shard, not yet decoded. Nothing if that needs an index."""
        raise NotImplementedError

    def decode_records(
        self, records: Iterable[Any], schema: "Schema", names: Sequence[str]
    ) -> Iterator["Rows"]:
        """The named columns of what `read_records` gave, for any number of shards."""
        raise NotImplementedError

    def check(self, schema: "Schema") -> None:
        """Raises `UsageError` if the format cannot hold these columns, or examples so large."""

    def check_installed(self) -> None:
        """Raises `UsageError` if the format needs a library that is not there."""

    def write(self, file: BinaryIO, schema: "Schema", batches: Iterable["Rows"]) -> bytes | None:
        """Writes a shard and returns its index, if the format needs one for `pick`.

        The bytes must depend on the rows alone, not on how they are batched.
        """
        raise NotImplementedError

    def scan(
        self, file: BinaryIO, schema: "Schema", index: bytes | None, row: int, names: Sequence[str]
    ) -> Iterator["Rows"]:
        """The named columns of the rows from `row` on, in order, a bounded number at a time."""
        raise NotImplementedError

    def pick(
        self,
        file: BinaryIO,
        schema: "Schema",
        index: Any,
        wanted: "np.ndarray",
        names: Sequence[str],
    ) -> Iterator[tuple["np.ndarray", "Rows"]]:
        """Yields (row numbers, rows) for blocks that hold the `wanted` rows, and maybe others.

        `wanted` is strictly increasing, and so are the numbers. The default scans the shard once.
        """
        import numpy as np

        first = 0
        for rows in self.scan(file, schema, None, 0, names):
            if wanted[0] < (end := first + len(rows)):
                yield np.arange(first, end), rows
                if not len(wanted := wanted[wanted.searchsorted(end) :]):
                    return
            first = end
        raise Damaged(f"it ends after {first} examples")


def choose(name: str, **options: Any) -> Format:
    """The format of this name. An option that is None takes the format's default."""
    if name not in FORMATS:
        raise UsageError(f"--format {name} is unknown; choose from {', '.join(FORMATS)}")
    kind = resolve_name(FORMATS[name])
    given = {key: value for key, value in options.items() if value is not None}
    for key in given.keys() - kind.__dataclass_fields__.keys():
        raise UsageError(f"--{key.replace('_', '-')} does not go with --format {name}")
    chosen: Format = kind(**given)
    return chosen
