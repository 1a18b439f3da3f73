"""The cached shards of a machine, and their budget.

    shards/DIGEST.mdb         a shard. Readers pin it with a shared lock
    shards/DIGEST.used        its mtime is the shard's last use
    shards/DIGEST-SIZE.part   SIZE bytes that are reserved, for as long as their writer holds its lock
    shards/usage              an upper bound on the bytes of all these, to save a scan while there is room
    shards/limit              the budget of the last process that added a shard, for `datalayer gc`

Nothing with another name is ever deleted.
"""

import contextlib
import fcntl
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from datalayer.base.files import ignore_absence, make_read_only, wrap_os_errors
from datalayer.shards import disk, locks

_FILE_NAME = re.compile(r"(?P<digest>[0-9a-f]{32})(\.mdb|-(?P<reserved>\d+)\.part)")
_MEASURE_EVERY_S = 1.0


@dataclass(frozen=True)
class CachedFile:
    path: Path
    size_bytes: int
    used_ns: int
    """0 for a reservation, so that an abandoned one goes first."""
    written_bytes: int
    """How much of its size it has taken from the disk so far."""


@dataclass(frozen=True)
class GcResult:
    """What a garbage collection removed, and the bytes that it left."""

    removed: list[CachedFile]
    kept_bytes: int


@dataclass(frozen=True)
class Reservation:
    path: Path
    descriptor: int


def default_root() -> Path:
    return platformdirs.user_cache_path("datalayer")


class CacheDirectory:
    def __init__(self, root: Path, limit_bytes: int | None = None) -> None:
        self.root = root
        self.folder = root / "shards"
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
                with wrap_os_errors("use the local cache", self.folder), ignore_absence():
                    capacity = self._capacity_with(self.files())
            self._note_capacity(capacity, began)
        return capacity

    def note_quota_reached(self) -> None:
        """A quota need not show in the disk's free space, so take what is cached now for all the room."""
        self._quota_bytes = sum(file.written_bytes for file in self.files())
        self._measured = -math.inf, 0

    def last_limit_bytes(self) -> int | None:
        return self._read_number("limit")

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.mdb"

    def part_path(self, digest: str, size_bytes: int) -> Path:
        return self.folder / f"{digest}-{size_bytes}.part"

    def pin(self, digest: str) -> int | None:
        """Open a shard, if it is cached. It is not evicted while the descriptor or a mapping of it lives."""
        descriptor = locks.open_existing(self.path(digest))
        if descriptor is None:
            return None
        if locks.try_lock(descriptor, fcntl.LOCK_SH) and locks.is_at(descriptor, self.path(digest)):
            self.note_use(digest)
            return descriptor
        os.close(descriptor)
        return None

    def note_use(self, digest: str, when_ns: int | None = None) -> None:
        # In a marker file, because readers check a shard again whenever its own times change.
        marker, when_ns = self.path(digest).with_suffix(".used"), when_ns or time.time_ns()
        with contextlib.suppress(OSError):
            if self.path(digest).exists() and when_ns > self.last_use_ns(digest):
                marker.touch()
                os.utime(marker, ns=(when_ns, when_ns))

    def last_use_ns(self, digest: str) -> int:
        with ignore_absence():
            return self.path(digest).with_suffix(".used").stat().st_mtime_ns
        return 0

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

    def discard(self, descriptor: int, path: Path) -> None:
        """Delete a damaged or stalled file, pinned or not, unless it has been replaced already."""
        with self._locked():
            if locks.is_at(descriptor, path):
                _remove(path)

    def collect(self, dry_run: bool = False) -> GcResult:
        """Remove abandoned reservations, and then the least recently used shards until the rest fit."""
        if not self.folder.is_dir():
            return GcResult([], 0)
        with wrap_os_errors("collect garbage in", self.folder), self._locked():
            files = self.files()
            return self._collect(files, self._capacity_with(files), dry_run)

    def files(self) -> list[CachedFile]:
        """The shards and reservations, least recently used first."""
        found = []
        with os.scandir(self.folder) as items:
            for item in items:
                match = _FILE_NAME.fullmatch(item.name)
                with ignore_absence():
                    if not match or not item.is_file(follow_symlinks=False):
                        continue
                    path, stat = Path(item.path), item.stat()
                    if match["reserved"]:
                        size_bytes = int(match["reserved"])
                        found.append(CachedFile(path, size_bytes, 0, min(size_bytes, 512 * stat.st_blocks)))
                    else:
                        used_ns = self.last_use_ns(match["digest"]) or stat.st_mtime_ns
                        found.append(CachedFile(path, stat.st_size, used_ns, stat.st_size))
        return sorted(found, key=lambda file: file.used_ns)

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return locks.exclusive(self.folder / "lock")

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
                        _remove(file.path)
                    removed.append(file)
                    usage -= file.size_bytes
        if not dry_run:
            self._write_number("usage", usage)
        return GcResult(removed, usage)

    def _read_number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except (OSError, ValueError):
            return None

    def _write_number(self, name: str, number: int) -> None:
        # Overwritten at a fixed width: that works on a full disk, and a reader never sees half a number.
        descriptor = os.open(self.folder / name, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, b"%020d" % number)
        finally:
            os.close(descriptor)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".used").unlink(missing_ok=True)
