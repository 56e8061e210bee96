"""Shardmill's jobs, its command line, and its runners."""

import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill._lazy import exports

if TYPE_CHECKING:
    from beam_jobs.api import build
    from beam_jobs.cli.job import FileJob, Job
    from beam_jobs.cli.settings import setting

__all__ = ["FileJob", "Job", "build", "setting"]
__getattr__, __dir__ = exports(
    __name__, {"api": ["build"], "cli.job": ["FileJob", "Job"], "cli.settings": ["setting"]}
)


def _check_transforms_is_ours() -> None:
    """`transforms` is a common name for a file, and one beside the user's script comes first."""
    spec = find_spec("transforms")
    if spec and spec.origin and not (Path(spec.origin).parent / "engine" / "commit.py").exists():
        message = f"{spec.origin} hides Shardmill's package `transforms`; rename or move it"
        # Under `python -m` no code of the user's could catch the error.
        raise SystemExit(message) if sys.argv[:1] == ["-m"] else ImportError(message)


_check_transforms_is_ours()
# On import, Beam tells the root logger that it lacks a BigQuery client, which no job uses.
logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))
