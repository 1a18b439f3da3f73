"""Watches how much memory a job takes."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_SAMPLE_EVERY_S = 0.02


@contextlib.contextmanager
def peak_heap() -> Iterator[Callable[[], float]]:
    """Gives a function for this process's peak so far, in MiB above the start.

    Mapped files do not count, since the kernel can drop them.
    """
    done, start_kib = threading.Event(), _heap_kib()
    peak_kib = start_kib

    def sample() -> float:
        nonlocal peak_kib
        peak_kib = max(peak_kib, _heap_kib())
        return (peak_kib - start_kib) / 1024

    def watch() -> None:
        while not done.wait(_SAMPLE_EVERY_S):
            sample()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sample
    finally:
        done.set()


def _heap_kib() -> int:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])
