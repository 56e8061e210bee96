"""Process-wide settings that make a build faster. Only Shardmill's own processes get them."""

import ctypes
import gc
import logging
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Beam imports each of these if it is installed, and works without. None in `sys.modules` hides one.
_OPTIONAL = (
    *("apache_beam.io.gcp.bigquery", "apitools", "google.api_core", "google.auth", "google.cloud"),
    *("boto3", "botocore", "bson", "pandas", "pymongo", "absl", "dill"),
)


def tune_process() -> None:
    """Must run before NumPy is imported."""
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the workers fill the cores
        os.environ.setdefault(threads, "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # one heap for it and NumPy
    gc.set_threshold(100_000)  # collections during Beam's import find nothing
    # glibc would hand each batch's memory back to the kernel, and fault it in for the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def import_beam_for_local_run() -> None:
    """Imports Beam without its optional connectors, which no stock job uses.

    Where they are installed, that saves about a second of each build.
    """
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    logging.disable(logging.WARNING)
    try:
        import apache_beam
    finally:
        logging.disable(logging.NOTSET)
        for name in hidden:
            del sys.modules[name]
    if "IPython" not in sys.modules:  # Beam would import it to find that out
        apache_beam.pipeline.is_in_ipython = lambda: False
