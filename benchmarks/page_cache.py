"""Puts a folder's files into the page cache, or takes them out."""

import os
from pathlib import Path


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def drop(folder: Path) -> None:
    os.sync()
    for path in files_in(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def flush(folder: Path) -> None:
    """Wait until the files are on the disk."""
    for path in files_in(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def fill(folder: Path) -> None:
    buffer = bytearray(2**20)
    for path in files_in(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
