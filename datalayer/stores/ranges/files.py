"""Many ranges of files at once, at the rate of the disk and not of its latency."""

import errno
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from datalayer.base.files import wrap_os_errors
from datalayer.stores.base import IncompleteObject

_STALE_ATTEMPTS = 4
# Linux heeds only as much of one piece of advice as the device reads ahead, which is often this.
_ADVICE_BYTES = 128 << 10


def read_file_ranges(
    root: Path, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
) -> None:
    """As `Store.read_ranges`. One file is open at a time, however many the ranges lie in."""
    places = list(itertools.accumulate(sizes, initial=0))

    def announce(descriptor: int, rows: range) -> bool:
        for row in rows:
            start, left = starts[row], sizes[row]
            while left > _ADVICE_BYTES:
                os.posix_fadvise(descriptor, start, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)
                start, left = start + _ADVICE_BYTES, left - _ADVICE_BYTES
            os.posix_fadvise(descriptor, start, left, os.POSIX_FADV_WILLNEED)
        return True

    def read(descriptor: int, rows: range) -> bool:
        # Otherwise the kernel takes two neighbours for the start of a scan, and reads far ahead.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        for row in rows:
            start, place, end = starts[row], places[row], places[row + 1]
            while place < end:
                if not (count := os.preadv(descriptor, (out[place:end],), start)):
                    return False
                start, place = start + count, place + count
        return True

    files, first = [], 0
    for key, run in itertools.groupby(keys):
        files.append((key, range(first, first := first + len(list(run)))))
    folder = os.fspath(root)
    for step in (announce, read):
        for key, rows in files:
            _in_file(f"{folder}/{key}", key, step, rows)


def _in_file(path: str, key: str, step: Callable[[int, range], bool], rows: range) -> None:
    for attempts_left in reversed(range(_STALE_ATTEMPTS)):
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                is_whole = step(descriptor, rows)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise IncompleteObject.at(path, key, is_absent=True) from None
        except OSError as error:
            # On NFS, another machine has replaced the file since it was looked up.
            if error.errno != errno.ESTALE or not attempts_left:
                with wrap_os_errors("read", path):
                    raise
        else:
            if not is_whole:
                raise IncompleteObject.at(path, key, is_absent=False)
            return
