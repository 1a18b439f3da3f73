"""This process's memory limit, the page cache, and buffers that go back to the system when dropped."""

import contextlib
import functools
import mmap
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import numpy.typing as npt

_NUMPY_TYPES = (np.ndarray, np.generic)
_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


@functools.cache
def memory_limit_bytes(proc: Path = Path("/proc/self")) -> int:
    """The machine's RAM, or the limit of this process's control group or of an ancestor, if that is less."""
    limits = (int(text) for path in _limit_files(proc) if (text := _read(path).strip()).isdigit())
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _limit_files(proc: Path) -> Iterator[Path]:
    groups = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        if (kind := file_system.partition(" ")[0]) not in groups:
            continue
        # A container's mount begins at its own group, and hides those above.
        root, folder = mount.split(" ")[3:5]
        inside = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
        for group in (inside, *inside.parents):
            yield Path(folder, group, _LIMIT_FILES[kind])


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def is_in_memory(path: Path, size_bytes: int) -> bool:
    """Whether a file seems to be in the page cache. True where the file system does not tell.

    The pages are picked at random, because asking for one makes the kernel fetch it.
    """
    if not hasattr(os, "RWF_NOWAIT"):  # Python was built for an old glibc, as conda's is.
        return True
    try:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            for _ in range(6):
                os.preadv(file.fileno(), [bytearray(1)], secrets.randbelow(size_bytes), os.RWF_NOWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def size_of(value: Any, depth: int = 8) -> int:
    """Roughly the memory that a record takes. The first item of a list stands for all."""
    if depth and isinstance(value, (dict, tuple)):
        size_bytes = 0
        for item in value.values() if isinstance(value, dict) else value:
            size_bytes += item.nbytes if isinstance(item, _NUMPY_TYPES) else size_of(item, depth - 1)
        return size_bytes
    if depth and isinstance(value, list) and value:
        return len(value) * size_of(value[0], depth - 1)
    own_bytes = getattr(value, "nbytes", None)
    return own_bytes if isinstance(own_bytes, int) else sys.getsizeof(value)


def fresh_bytes(size_bytes: int) -> npt.NDArray[np.uint8]:
    """Memory that goes back to the system once it is dropped. glibc would keep some for each thread."""
    if size_bytes < 2**20:
        return np.empty(size_bytes, np.uint8)
    return np.frombuffer(fresh_mapping(size_bytes), np.uint8)


def fresh_mapping(size_bytes: int) -> mmap.mmap:
    """Private memory, in huge pages where there are any."""
    memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):  # Not every kernel has huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
