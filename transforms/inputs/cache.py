"""The folder that holds downloads, tokenizers and the listings of large archives."""

import os


def cache_folder() -> str:
    """$SHARDMILL_CACHE, or else `shardmill` in the user's cache folder."""
    folder = os.environ.get("SHARDMILL_CACHE") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardmill"
    )
    return os.path.realpath(os.path.expanduser(folder))
