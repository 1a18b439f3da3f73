"""Keeps two runs out of one folder."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from harness.errors import UsageError

log = logging.getLogger("harness")


@contextmanager
def locked(folder: Path, wait_s: float) -> Iterator[None]:
    """Holds `folder` for this process. The kernel frees it when the process dies, however it dies."""
    # Raises for a folder that cannot be written, which below would look like one without locks.
    (folder / ".lock").touch()
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", wait_s, fallback_to_soft=False))
        except filelock.Timeout:
            raise UsageError(
                f"another run is using {folder}. Wait for it or stop it, or choose another --output."
            ) from None
        except OSError:
            log.warning("The file system of %s has no locks. Make sure that no other run uses it.", folder)
        yield
