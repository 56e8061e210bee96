"""The errors that Shardmill raises on purpose. Each message names the file or option at fault."""


class ShardmillError(Exception):
    """A failure with a known cause, which the command line shows without a traceback."""


class UsageError(ShardmillError, ValueError):
    """The call is wrong: a setting, an INPUT or an OUT that cannot work."""


class BadInput(ShardmillError):
    """One input cannot be used. The only error that a build sets aside instead of stopping.

    The message is the cause alone; the build adds the input's name.

    Example:
        >>> raise BadInput("it has no header")  # in a reader's `decode`, or in a step
    """


class BuildError(ShardmillError):
    """A build started and could not finish. Nothing was published."""


class DatasetError(ShardmillError):
    """A dataset is missing, damaged, or written in a newer format."""


class StorageError(ShardmillError):
    """A disk or an object store failed. The data itself may be fine."""


# What to do about a damaged file of a dataset.
REPAIR = "Restore it from a copy, or run the build again with --update."


def install_hint(extra: str) -> str:
    """Shardmill is on no package index, so an extra is installed from the clone."""
    return f"In Shardmill's folder, run: pip install '.[{extra}]'"
