"""The local cache's budget: reserves room for new shards, and evicts the least recently used ones."""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from datalayer.base.files import ignore_absence, make_read_only, wrap_os_errors
from datalayer.shards import disk, locks
from datalayer.shards.cache_files import CachedFile, CacheFiles, remove_file

_MEASURE_EVERY_S = 1.0


@dataclass(frozen=True)
class GcResult:
    """What a garbage collection removed, and the bytes that it left."""

    removed: list[CachedFile]
    kept_bytes: int


@dataclass(frozen=True)
class Reservation:
    path: Path
    descriptor: int


class CacheDirectory(CacheFiles):
    def __init__(self, root: Path, limit_bytes: int | None = None) -> None:
        super().__init__(root)
        self._limit_bytes = limit_bytes
        self._quota_bytes = math.inf
        self._measured = -math.inf, 0

    def __reduce__(self) -> tuple[type, tuple[Path, int | None]]:
        return CacheDirectory, (self.root, self._limit_bytes)

    @property
    def limit_bytes(self) -> int:
        """The budget: by default, half the disk."""
        if self._limit_bytes is None:
            self._limit_bytes = disk.total_and_free_bytes(self.root)[0] // 2
        return self._limit_bytes

    @property
    def capacity_bytes(self) -> int:
        """What the cache can hold now: the budget, or less if other files leave no room for that."""
        good_until, capacity = self._measured
        if (began := time.monotonic()) > good_until:
            capacity = self._capacity_with([])
            if capacity < self.limit_bytes:
                with self.wrap_os_errors(), ignore_absence():
                    capacity = self._capacity_with(self.files())
            self._note_capacity(capacity, began)
        return capacity

    def note_quota_reached(self) -> None:
        """A quota need not show in the disk's free space, so assume that no more fits than is cached now."""
        self._quota_bytes = sum(file.written_bytes for file in self.files())
        self._measured = -math.inf, 0

    def last_limit_bytes(self) -> int | None:
        return self._read_number("limit")

    @contextlib.contextmanager
    def reserve(self, digest: str, size_bytes: int) -> Iterator[Reservation | None]:
        """Reserve room for a shard, to fill and then `commit`. None if pinned shards leave no room.

        Raises FileExistsError if the shard is cached, or somebody else is downloading it.
        """
        path = self.part_path(digest, size_bytes)
        with self._locked():
            with locks.lock_if_unused(path) as abandoned:
                if abandoned:
                    path.unlink()
            if path.exists() or self.path(digest).exists():
                raise FileExistsError(path)
            descriptor = None
            if self._make_room(size_bytes):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        if descriptor is None:
            yield None
            return
        try:
            yield Reservation(path, descriptor)
        finally:
            if locks.is_at(descriptor, path):
                path.unlink(missing_ok=True)
            locks.unlock_and_close(descriptor)

    def commit(self, reservation: Reservation, digest: str) -> int | None:
        """Make a filled reservation a cached shard, and pin it. None if it was deleted meanwhile."""
        with self._locked():
            if not locks.is_at(reservation.descriptor, reservation.path):
                return None
            fcntl.flock(reservation.descriptor, fcntl.LOCK_UN)
            if not self.path(digest).exists():
                if locks.can_lock_read_only(reservation.path):  # Otherwise it could never be evicted.
                    make_read_only(reservation.path)
                reservation.path.rename(self.path(digest))
            return self.pin(digest)

    def collect(self, dry_run: bool = False) -> GcResult:
        """Remove abandoned reservations, and then the least recently used shards until the rest fit."""
        if not self.folder.is_dir():
            return GcResult([], 0)
        with wrap_os_errors("collect garbage in", self.folder), self._locked():
            files = self.files()
            return self._collect(files, self._capacity_with(files), dry_run)

    def _capacity_with(self, files: list[CachedFile]) -> int:
        """Without the files that are cached, this is a lower bound."""
        room_bytes = sum(file.written_bytes for file in files) + disk.total_and_free_bytes(self.folder)[1]
        return int(min(self.limit_bytes, disk.usable_bytes(min(room_bytes, self._quota_bytes))))

    def _note_capacity(self, capacity: int, began: float) -> None:
        """A large cache takes long to measure, so it is measured less often."""
        now = time.monotonic()
        self._measured = now + _MEASURE_EVERY_S * min(1 + 100 * (now - began), 30), capacity

    def _make_room(self, size_bytes: int) -> bool:
        usage, capacity = self._read_number("usage"), self._capacity_with([])
        if usage is None or usage + size_bytes > capacity:
            began, files = time.monotonic(), self.files()
            capacity = self._capacity_with(files)
            self._note_capacity(capacity, began)
            usage = self._collect(files, capacity - size_bytes, dry_run=False).kept_bytes
        fits = usage + size_bytes <= capacity
        if fits:
            self._write_number("usage", usage + size_bytes)
            self._write_number("limit", self.limit_bytes)
        return fits

    def _collect(self, files: list[CachedFile], target_bytes: int, dry_run: bool) -> GcResult:
        usage, removed = sum(file.size_bytes for file in files), []
        for file in files:
            if usage <= target_bytes and file.used_ns:
                break
            with locks.lock_if_unused(file.path) as unused:
                if unused:
                    if not dry_run:
                        remove_file(file.path)
                    removed.append(file)
                    usage -= file.size_bytes
        if not dry_run:
            self._write_number("usage", usage)
        return GcResult(removed, usage)
