"""Local files: atomic writes, and errors that say what to do."""

import collections
import contextlib
import errno
import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from datalayer.errors import DataLayerError, StorageError

CLOCK_TICK_NS = 10**7
"""File systems stamp with a clock that lags by up to this much."""

Result = TypeVar("Result")

_MAX_PIECES = os.sysconf("SC_IOV_MAX")
_STALE_PAUSES_S = (0, 0.01, 0.05, 0.2, 0.5, 1, 2)
_FULL = "Free some space, or choose a place on a larger disk. Existing datasets are untouched."
_DENIED = "Check the permissions there, or choose a folder that you may use."
_ADVICE = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "Raise the file size limit (`ulimit -f`), or pass a smaller shard_size.",
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
    errno.EROFS: "Build the dataset on a machine that may write there, or choose another folder.",
    errno.ENOTDIR: "A part of that path is a file. Choose a folder.",
    errno.EMFILE: "Raise the limit on open files (`ulimit -n`).",
}


@contextlib.contextmanager
def wrap_os_errors(action: str, path: Path | str) -> Iterator[None]:
    """Turn an OSError into a StorageError that says what failed where, and what to do."""
    try:
        yield
    except DataLayerError:
        raise
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "Check that the file system is mounted and healthy.")
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}. {advice}") from error


@contextlib.contextmanager
def ignore_absence() -> Iterator[None]:
    """Leave the block if a file is gone. NFS says ESTALE for one that another machine has removed."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


def retry_stale(action: Callable[[], Result]) -> Result:
    """Repeat an action on a path while NFS says ESTALE, as it does when another machine replaces the file."""
    for pause_s in _STALE_PAUSES_S:
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause_s)
    return action()


def make_read_only(path: Path) -> None:
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        path.chmod(path.stat().st_mode & 0o555)


@contextlib.contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """An unused name in the folder of `path`. A file of that name is removed when the block ends."""
    # Not tempfile's: its files are private to their owner, and teams share a storage.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def replace_content(path: Path, data: bytes) -> None:
    """Write a file so that readers see the old content or the new. It may not survive a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_beside(path) as temporary:
        temporary.write_bytes(data)
        temporary.replace(path)


def write_pieces(descriptor: int, pieces: Iterable[bytes | memoryview]) -> None:
    """Write flat byte strings end to end, with as few calls as the system allows."""
    rest = collections.deque(memoryview(piece) for piece in pieces)
    while rest:
        written = os.writev(descriptor, list(itertools.islice(rest, _MAX_PIECES)))
        while rest and written >= len(rest[0]):
            written -= len(rest.popleft())
        if written:
            rest[0] = rest[0][written:]


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
