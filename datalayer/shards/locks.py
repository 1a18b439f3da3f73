"""`flock` on the files of the cache. The kernel frees a lock when its holder dies."""

import contextlib
import errno
import fcntl
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from datalayer.base.files import ignore_absence, retry_stale
from datalayer.base.progress import Progress, Status


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.EWOULDBLOCK, errno.ESTALE):
            raise
        return False
    return True


def is_at(descriptor: int, path: Path) -> bool:
    """Whether an open file still has this name. It may have been deleted between opening and locking."""
    with ignore_absence():
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def open_existing(path: Path) -> int | None:
    with ignore_absence():
        return os.open(path, os.O_RDONLY)
    return None


def can_lock_read_only(path: Path) -> bool:
    """Whether an exclusive lock works without the right to write. On NFS it does not."""
    with path.open("rb") as file:
        try:
            try_lock(file.fileno(), fcntl.LOCK_EX)
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return False
        fcntl.flock(file, fcntl.LOCK_UN)
    return True


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold a lock file, against other threads too. A long wait for it shows as progress."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = retry_stale(lambda: _open_to_lock(path, os.O_CREAT))
        try:
            if not try_lock(descriptor, fcntl.LOCK_EX):
                status = f"another reader holds {path}"
                with (
                    Progress("Waiting for the local cache", functools.partial(Status, status)),
                    ignore_absence(),
                ):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            if is_at(descriptor, path):
                yield
                return
        finally:
            unlock_and_close(descriptor)


@contextlib.contextmanager
def lock_if_unused(path: Path) -> Iterator[bool]:
    """Lock a file for the block. Gives False if it is absent, or if somebody else has it locked."""
    descriptor, is_locked = None, False
    try:
        with ignore_absence():
            descriptor = _open_to_lock(path)
            is_locked = try_lock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno != errno.EBADF:  # On NFS, a file that only another user may write.
            raise
    try:
        yield is_locked
    finally:
        if descriptor is not None:
            unlock_and_close(descriptor)


def unlock_and_close(descriptor: int) -> None:
    """Closing is not enough: a child that was forked meanwhile shares the lock."""
    with ignore_absence():
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    with ignore_absence():
        os.close(descriptor)


def _open_to_lock(path: Path, flags: int = 0) -> int:
    """For writing if we may, since NFS gives an exclusive lock only then."""
    try:
        return os.open(path, os.O_RDWR | flags, 0o666)
    except PermissionError:
        return os.open(path, os.O_RDONLY | flags, 0o666)
