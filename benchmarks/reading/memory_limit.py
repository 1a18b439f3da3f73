"""Emulates a memory limit for a folder's files, since a control group takes privileges."""

import contextlib
import ctypes
import itertools
import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

_LOOK_EVERY_S = 0.01


@contextlib.contextmanager
def limited_page_cache(files: Sequence[Path], limit_bytes: int) -> Iterator[None]:
    """Evicts the files in turn, one round for each two limits that this process reads from the disk.

    On average a file has then been filling for half a round, so together they hold one limit.
    """
    done = threading.Event()

    def evict_in_turn() -> None:
        due_bytes = disk_bytes() + limit_bytes
        for path in itertools.cycle(files):
            while disk_bytes() < due_bytes:
                if done.wait(_LOOK_EVERY_S):
                    return
            _evict(path)
            due_bytes += 2 * limit_bytes // len(files)

    thread = threading.Thread(target=evict_in_turn)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def disk_bytes() -> int:
    """How much this process has read from the disk."""
    return int(Path("/proc/self/io").read_text().partition("\nread_bytes:")[2].split()[0])


def _evict(path: Path) -> None:
    # The kernel keeps pages that are mapped.
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(str(path)):
            low, high = (int(address, 16) for address in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(low), ctypes.c_size_t(high - low), mmap.MADV_DONTNEED)
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
