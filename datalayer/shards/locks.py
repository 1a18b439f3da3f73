"""`flock` on the files of the cache. The kernel frees a lock when its holder dies."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from datalayer.base.progress import Progress, Status


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_at(descriptor: int, path: Path) -> bool:
    """Whether an open file still has this name. It may have been deleted between opening and locking."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def open_existing(path: Path) -> int | None:
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold a lock file, against other threads too. A long wait for it shows as progress."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            if not try_lock(descriptor, fcntl.LOCK_EX):
                with Progress("Waiting for the local cache", lambda: Status(f"another reader holds {path}")):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            if is_at(descriptor, path):
                yield
                return
        finally:
            # Closing is not enough: a child that was forked meanwhile shares the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@contextlib.contextmanager
def lock_if_unused(path: Path) -> Iterator[bool]:
    """Lock a file for the block. Gives False if it is absent, or if somebody else has it locked."""
    descriptor = open_existing(path)
    if descriptor is None:
        yield False
        return
    try:
        yield try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
