"""Keeps two runs out of one folder."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import UsageError

log = logging.getLogger("harness")

_POLL_S = 0.1


@contextmanager
def locked(folder: Path, wait_s: float) -> Iterator[None]:
    """Holds `folder` for this process. The kernel frees it when the process dies, however it dies."""
    descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        deadline = time.monotonic() + wait_s
        while not _try_lock(descriptor, folder):
            if time.monotonic() > deadline:
                raise UsageError(
                    f"another run is using {folder}. Wait for it or stop it, or choose another --output."
                )
            time.sleep(_POLL_S)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, folder: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        log.warning("The file system of %s has no locks. Make sure that no other run uses it.", folder)
    return True
