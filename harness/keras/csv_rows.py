"""Takes a `CSVLogger`'s file back to a checkpoint, since the rows after that will be written again."""

import os
from pathlib import Path
from typing import Any

import xxhash

Mark = tuple[int, str]


def mark_rows(logger: Any) -> Mark:
    """The length and the digest of what the logger has written so far."""
    content = _content(logger)
    return len(content), xxhash.xxh3_64_hexdigest(content)


def drop_rows_after(logger: Any, mark: Mark) -> None:
    """Leaves a file alone that something else, such as another trial, has written since."""
    size_bytes, digest = mark
    content = _content(logger)
    if len(content) > size_bytes and xxhash.xxh3_64_hexdigest(content[:size_bytes]) == digest:
        os.truncate(logger.filename, size_bytes)


def _content(logger: Any) -> bytes:
    path = Path(logger.filename)
    return path.read_bytes() if path.is_file() else b""
