"""The folder in which this library keeps a user's cached files."""

import functools
import os
from pathlib import Path

import platformdirs


def user_cache_folder(name: str = "") -> Path:
    """The folder, or one inside it. Readers ask once for each shard, so the answer is remembered."""
    return _folder(name, os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME"))


@functools.lru_cache(maxsize=16)
def _folder(name: str, *variables: str | None) -> Path:
    """platformdirs reads the `variables` itself. They are here so that a change gives a new answer."""
    return platformdirs.user_cache_path("datalayer") / name
