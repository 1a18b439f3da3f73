"""The sizes, stamps and digests of files. A stamp is cheap, and the digest decides where stamps differ."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import xxhash

from datalayer.base.files import CLOCK_TICK_NS, replace_content
from datalayer.base.threads import all_in_parallel
from datalayer.base.user_cache import user_cache_folder

ABSENT = -1
"""In place of a size."""
NO_STAMP = 0

Item = TypeVar("Item")
Result = TypeVar("Result")

_READ_BYTES = 2**18
_THREADS = 16
_FIRST_TIMED_FILES = 16
# A local disk answers in microseconds, and threads would only fight over the interpreter.
_SLOW_CALL_S = 2e-4
_REMEMBERED_BYTES = 2**20
_COST_OF_OPENING_BYTES = 2**14
_MEMO_FOLDER = "digests"
_MEMO_LIFE_S = 30 * 24 * 3600


def stamp_of(found: os.stat_result) -> int:
    """The ctime catches a tool that restores the mtime, and the inode a file that another has replaced."""
    return found.st_mtime_ns + found.st_ctime_ns + found.st_ino


def sizes_and_stamps(folder: str, names: Sequence[str]) -> tuple[list[int], list[int]]:
    """The sizes and the stamps of some files in a folder."""
    try:
        descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    except OSError:
        return [ABSENT] * len(names), [NO_STAMP] * len(names)

    def look(some: Sequence[str]) -> list[int]:
        numbers: list[int] = []
        for name in some:
            try:
                found = os.stat(name, dir_fd=descriptor)
                numbers += (found.st_size, found.st_mtime_ns + found.st_ctime_ns + found.st_ino)
            except OSError:
                numbers += (ABSENT, NO_STAMP)
        return numbers

    try:
        numbers = in_parallel_if_slow(look, names)
    finally:
        os.close(descriptor)
    return numbers[::2], numbers[1::2]


def in_parallel_if_slow(
    work: Callable[[Sequence[Item]], list[Result]], names: Sequence[Item]
) -> list[Result]:
    """The results for all names, in order. On a network file system most of the time is spent waiting."""
    done: list[Result] = []
    low, step = 0, _FIRST_TIMED_FILES
    while low < len(names):
        began, worked = time.monotonic(), time.thread_time()
        done += work(names[low : low + step])
        waited_s = time.monotonic() - began - (time.thread_time() - worked)
        low, was_slow = low + step, waited_s > _SLOW_CALL_S * step
        if was_slow:
            break
        step = min(step * 4, 4096)
    if low >= len(names):
        return done
    size = max(1, min(256, (len(names) - low) // _THREADS))
    results: dict[int, list[Result]] = {}

    def run(start: int) -> bool:
        results[start] = work(names[start : start + size])
        return True

    all_in_parallel(run, range(low, len(names), size), _THREADS)
    return done + [result for start in sorted(results) for result in results[start]]


class Digests:
    """Remembers digests by stamp, in the user's cache folder too, so that a copy is read only once."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, tuple[int, int, str]]] = {}

    def of(self, folder: str, names: Sequence[str]) -> list[tuple[int, int, str]]:
        """Each file's size, stamp and digest. What is no readable file has no digest."""
        memo = user_cache_folder(_MEMO_FOLDER) / xxhash.xxh3_128_hexdigest(
            os.fsencode(os.path.abspath(folder))
        )
        if folder not in self._known:
            self._known[folder] = {}
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._known[folder] = {name: (a, b, c) for name, a, b, c in json.loads(memo.read_bytes())}
        known = self._known[folder]
        old = [name for name in dict.fromkeys(names) if name in known]
        for name, size, stamp in zip(old, *sizes_and_stamps(folder, old), strict=True) if old else ():
            if known[name][:2] != (size, stamp) or stamp == NO_STAMP:
                del known[name]
        new = [name for name in names if name not in known]
        found = read_digests(folder, new)
        known.update(zip(new, found, strict=True))
        if sum(size + _COST_OF_OPENING_BYTES for size, _, _ in found) > _REMEMBERED_BYTES:
            with contextlib.suppress(OSError):
                replace_content(memo, json.dumps([(name, *rest) for name, rest in known.items()]).encode())
        return [known[name] for name in names]


def read_digests(folder: str, names: Sequence[str]) -> list[tuple[int, int, str]]:
    """As `Digests.of`, but every file is read."""
    return in_parallel_if_slow(lambda some: [_read(f"{folder}/{name}") for name in some], names)


def forget_old_digests() -> None:
    with contextlib.suppress(OSError):
        for memo in user_cache_folder(_MEMO_FOLDER).iterdir():
            found = memo.stat()
            if time.time() - max(found.st_atime, found.st_mtime) > _MEMO_LIFE_S:
                memo.unlink()


def _read(path: str) -> tuple[int, int, str]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would wait for its writer.
    except PermissionError:
        with contextlib.suppress(OSError):
            return (found := os.stat(path)).st_size, stamp_of(found), ""
        return ABSENT, NO_STAMP, ""
    except OSError:
        return ABSENT, NO_STAMP, ""
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode):
            return ABSENT, NO_STAMP, ""
        wait_for_next_tick(found.st_ctime_ns)
        hasher, left = xxhash.xxh3_128(), found.st_size
        while left > 0 and (data := os.read(descriptor, min(left, _READ_BYTES))):
            hasher.update(data)
            left -= len(data)
        return found.st_size, stamp_of(found), hasher.hexdigest()
    finally:
        os.close(descriptor)


def wait_for_next_tick(changed_ns: int) -> None:
    """A second change within one tick of the file system's clock would leave the stamp as it is."""
    tick_ns = CLOCK_TICK_NS if changed_ns % 10**9 else 2 * 10**9
    if 0 < (left_ns := changed_ns + tick_ns - time.time_ns()) <= tick_ns:
        time.sleep(left_ns / 1e9)
