"""Reads and writes a store's shards through the local cache."""

import contextlib
import errno
import fcntl
import os
import time
import uuid
from collections.abc import Iterator

from datalayer.base.arguments import format_size
from datalayer.base.files import ignore_absence, wrap_os_errors
from datalayer.base.progress import Progress, Status
from datalayer.errors import CacheLimitError, StorageError
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import EncodedShard
from datalayer.shards import disk, locks
from datalayer.shards.base import (
    ShardFile,
    ShardStatus,
    damaged_shard,
    missing_shard,
    upload_shard,
    write_shard,
)
from datalayer.shards.cache import CacheDirectory
from datalayer.shards.eviction import EvictionSignal, ShardHolder, eviction_signal_of
from datalayer.shards.integrity import find_damage
from datalayer.stores.base import Store
from datalayer.stores.shared_fs import SharedFsStore

# A download that has not grown for this long belongs to a process that was stopped.
STALLED_AFTER_S = 60.0
# How long a reader waits for somebody to free a disk that cannot hold what it needs.
FULL_DISK_WAIT_S = 60.0
_POLL_S = 0.01
_ATTEMPTS = 5


class CachedShards:
    def __init__(self, store: Store, cache: CacheDirectory) -> None:
        self.store = store
        self.cache = cache
        self._copies = SharedFsStore(cache.folder)
        # Of the thread that holds `room_lock`: the room that it needs, and when the disk last had that much.
        self._needed_bytes, self._had_room_at = 0, 0.0

    @property
    def eviction(self) -> EvictionSignal:
        return eviction_signal_of(self.cache.folder)

    @property
    def cache_limit_bytes(self) -> int:
        return max(1, self.cache.capacity_bytes)

    def is_ready(self, key: DatasetKey, shard: Shard) -> bool:
        return not self.must_download(shard)

    def copy_of(self, shard: Shard) -> tuple[Store, str] | None:
        return None if self.must_download(shard) else (self._copies, self.cache.path(shard.digest).name)

    def must_download(self, shard: Shard) -> bool:
        return not self.cache.path(shard.digest).exists()

    def note_use(self, shard: Shard, when_ns: int | None = None) -> None:
        self.cache.note_use(shard.digest, when_ns)

    def add_holder(self, holder: ShardHolder) -> None:
        self.eviction.add(holder)

    def status(self, key: DatasetKey, shard: Shard) -> ShardStatus:
        with self.cache.wrap_os_errors():
            return ShardStatus(self.cache.path(shard.digest).exists(), self.cache.last_use_ns(shard.digest))

    def require_room(self, size_bytes: int, what: str, other_remedy: str) -> None:
        if size_bytes > self.cache.limit_bytes:
            raise CacheLimitError(
                f"{what} needs {format_size(size_bytes)} in the local cache {self.cache.root}, but its "
                f"limit is {format_size(self.cache.limit_bytes)}. Raise cache_limit (local_cache_limit in "
                f"an experiment file) to at least {size_bytes} bytes, or {other_remedy}."
            )
        if size_bytes > (capacity := self.cache.capacity_bytes):
            raise CacheLimitError(
                f"{what} needs {format_size(size_bytes)} in the local cache {self.cache.root}, but other "
                f"files leave it only {format_size(capacity)} of its disk. Free some space, choose a "
                f"cache_dir on a larger disk, or {other_remedy}."
            )

    def put(self, key: DatasetKey, build: str, encoded: EncodedShard) -> Shard:
        self.require_room(encoded.size_bytes, f"A shard of {key}", "build it with a smaller shard_size")
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._put(key, build, encoded)
            except StorageError as error:
                was_deleted = isinstance(error.__cause__, FileNotFoundError)
                if not was_deleted and not self._ran_out_of_room(error):
                    raise
        return self._put(key, build, encoded)

    def _put(self, key: DatasetKey, build: str, encoded: EncodedShard) -> Shard:
        name, size_bytes = uuid.uuid4().hex, encoded.size_bytes
        with wrap_os_errors("write to", self.cache.folder), contextlib.ExitStack() as stack:
            reservation = stack.enter_context(self.cache.reserve(name, size_bytes))
            if reservation is None:
                with self.room_lock(size_bytes):
                    while (reservation := stack.enter_context(self.cache.reserve(name, size_bytes))) is None:
                        self._wait_for_room()
            shard = write_shard(build, encoded, reservation.path)
            upload_shard(self.store, key, shard, reservation.path)
            if (pin := self.cache.commit(reservation, shard.digest)) is not None:
                os.close(pin)
        return shard

    @contextlib.contextmanager
    def open(self, key: DatasetKey, shard: Shard, wait: bool = False) -> Iterator[ShardFile | None]:
        path, damaged_downloads = self.cache.path(shard.digest), 0
        with self.cache.wrap_os_errors():
            while True:
                descriptor, downloaded = self._pin_or_download(key, shard, wait)
                if descriptor is None:
                    yield None
                    return
                try:
                    reason = find_damage(path, descriptor, shard, flushed=False)
                    if reason is None:
                        yield ShardFile(path, descriptor)
                        return
                    self.cache.discard(descriptor, path)
                finally:
                    os.close(descriptor)
                damaged_downloads += downloaded
                if damaged_downloads == 2:
                    raise damaged_shard(self.store.locate(key.shard(shard)), key, reason)

    @contextlib.contextmanager
    def room_lock(self, size_bytes: int, waits_for_disk: bool = True) -> Iterator[None]:
        """Only its holder may wait for room while it has pins. Two such readers could deadlock."""
        self.eviction.release_local(only_idle=False)
        if not waits_for_disk and self.cache.capacity_bytes < self.cache.limit_bytes:
            self.eviction.signal_others()
            raise CacheLimitError(f"Other files leave the local cache {self.cache.root} no room on its disk.")
        limit = format_size(self.cache.capacity_bytes)
        status = Status(f"downloading, or waiting for other readers to free some of its {limit}")
        with (
            self.cache.wrap_os_errors(),
            locks.exclusive(self.cache.folder / "turn"),
            Progress("The local cache is full", lambda: status),
        ):
            self._needed_bytes, self._had_room_at = size_bytes, time.monotonic()
            yield

    def prefetch(self, key: DatasetKey, shard: Shard) -> bool:
        """Download a shard unless it is cached or being downloaded. False if there is no room."""
        with self.cache.wrap_os_errors(), contextlib.suppress(FileExistsError):
            if not self.cache.path(shard.digest).exists():
                descriptor = self._download(key, shard)
                if descriptor is None:
                    return False
                os.close(descriptor)
        return True

    def _pin_or_download(self, key: DatasetKey, shard: Shard, wait: bool) -> tuple[int | None, bool]:
        """Return a pinned descriptor (None if there is no room), and whether this call downloaded it."""
        while (descriptor := self.cache.pin(shard.digest)) is None:
            try:
                descriptor = self._download(key, shard)
            except FileExistsError:
                self._wait_for_download(shard)
                continue
            if descriptor is not None or not wait:
                return descriptor, True
            self._wait_for_room()
        return descriptor, False

    def _download(self, key: DatasetKey, shard: Shard) -> int | None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            with (
                ignore_absence(),
                self.cache.reserve(shard.digest, shard.size_bytes) as reservation,
            ):
                if reservation is None:
                    return None
                try:
                    if not self.store.download(key.shard(shard), reservation.path):
                        raise missing_shard(self.store.locate(key.shard(shard)), key)
                except StorageError as error:
                    if attempts_left and self._ran_out_of_room(error):
                        continue
                    if locks.is_at(reservation.descriptor, reservation.path):
                        raise
                if (descriptor := self.cache.commit(reservation, shard.digest)) is not None:
                    return descriptor
        raise StorageError(
            f"Something keeps deleting downloads from the local cache {self.cache.folder}. Stop it, or "
            "choose another cache folder."
        )

    def _ran_out_of_room(self, error: StorageError) -> bool:
        """Whether others took the room of a reservation. The next one then evicts more."""
        number = disk.full_disk_errno(error) if str(self.cache.folder) in str(error) else None
        if number == errno.EDQUOT:
            self.cache.note_quota_reached()
        return number is not None

    def _wait_for_download(self, shard: Shard) -> None:
        path = self.cache.part_path(shard.digest, shard.size_bytes)
        descriptor = locks.open_existing(path)
        if descriptor is None:
            return
        try:
            size, grown_at = -1, 0.0
            while locks.is_at(descriptor, path) and not locks.try_lock(descriptor, fcntl.LOCK_SH):
                if size != (size := os.fstat(descriptor).st_size):
                    grown_at = time.monotonic()
                elif time.monotonic() - grown_at > STALLED_AFTER_S:
                    self.cache.discard(descriptor, path)
                time.sleep(_POLL_S)
        finally:
            os.close(descriptor)

    def _wait_for_room(self) -> None:
        """Other readers give room back in time. Other programs may never, so that wait has an end."""
        if self._needed_bytes <= self.cache.capacity_bytes:
            self._had_room_at = time.monotonic()
        elif time.monotonic() - self._had_room_at > FULL_DISK_WAIT_S:
            self.require_room(self._needed_bytes, "This read", "build the dataset with a smaller shard_size")
        self.eviction.signal_others()
        self.eviction.release_local(only_idle=True)
        time.sleep(10 * _POLL_S)
