"""Decides which shards of a dataset are mapped, and for how long. A mapped shard is pinned in the cache."""

import collections
import errno
import os
import threading
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from datalayer.base.progress import Progress, Status
from datalayer.base.threads import all_in_parallel, reset_after_fork
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.reading.shard_table import ShardTable
from datalayer.shards.base import ShardProvider, damaged_shard
from datalayer.shards.integrity import stamp_of
from datalayer.shards.writes import shard_writes

# Linux allows a process 65,530 mappings, and a shard and the gap after it are two.
MAX_MAPPED_SHARDS = 8192
_OPENING_THREADS = 8
# A shard that was checked before opens sooner than a thread starts.
_OPENING_ALONE_S = 0.02
_MAX_ALWAYS_RECHECKED = 64
_RECHECK_PAUSE_FACTOR = 50
_LONGEST_RECHECK_PAUSE_S = 2.0
_IDLE_TIMEOUT_S = 0.5


class MappedShard:
    """A shard stays mapped for as long as this object lives."""

    def __init__(self, path: Path, stamp: str) -> None:
        self.path = path
        self.stamp = stamp
        self.used_ns = time.time_ns()

    def changed(self) -> bool:
        try:
            return stamp_of(os.stat(self.path)) != self.stamp
        except OSError as error:
            # The mapping of a deleted file stays good, unless another machine deleted it.
            return error.errno == errno.ESTALE


class HeldShards(dict[int, MappedShard]):
    """The shards of one selection. Unlike a dict, it can be referred to weakly."""


class MappedShards:
    def __init__(self, manifest: Manifest, provider: ShardProvider, table: ShardTable) -> None:
        self._manifest, self._provider, self._table = manifest, provider, table
        self._key = DatasetKey.of_manifest(manifest)
        self.locations = [(provider, self._key)] * len(manifest.shards)
        """Where each shard is stored. Those of a joint dataset lie in several places."""
        self._recent: dict[int, MappedShard] = {}
        self._latest: HeldShards | None = None
        self._idle_timeout_s = _IDLE_TIMEOUT_S
        self._recheck_due, self.writes_seen = 0.0, shard_writes.mark()
        self._lock = threading.Lock()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._provider.cache_limit_bytes is not None:  # The child has no thread to release them.
            self._recent, self._latest = {}, None

    def __len__(self) -> int:
        return len(self._recent)

    def __contains__(self, number: int) -> bool:
        return number in self._recent

    def hold(self, numbers: Sequence[int], can_use_ranges: bool = False) -> HeldShards:
        """Map these shards. Their entries in the table may be used while the result is held.

        A caller that `can_use_ranges` instead gets the CacheLimitError of a full disk without a wait.
        """
        self.recheck(numbers)
        held = self._try_to_hold(numbers, wait=False)
        if held is None:
            shards = [self._manifest.shards[number] for number in numbers]
            size_bytes = sum({shard.digest: shard.size_bytes for shard in shards}.values())
            is_only_way = not (can_use_ranges and all(shard.header for shard in shards))
            with self._provider.room_lock(size_bytes, waits_for_disk=is_only_way):
                held = self._try_to_hold(numbers, wait=True)
        assert held is not None
        self._latest = held
        return held

    def set_idle_timeout(self, idle_timeout_s: float | None) -> None:
        """Set how long a shard must be unused before it may be evicted. None restores the default."""
        self._idle_timeout_s = idle_timeout_s or _IDLE_TIMEOUT_S

    def release(self, only_idle: bool) -> None:
        since_ns = time.time_ns() - self._idle_timeout_s * 1e9
        with self._lock:
            busy = {number for number, mapped in self._recent.items() if mapped.used_ns > since_ns}
        self.release_all_but(busy if only_idle else ())

    def release_all_but(self, numbers: Collection[int]) -> None:
        with self._lock:
            released = {number: mapped for number, mapped in self._recent.items() if number not in numbers}
            for number in released:
                del self._recent[number]
            if self._latest is not None and not self._latest.keys() <= self._recent.keys():
                self._latest = None
        for number, mapped in released.items():
            self._provider.note_use(self._manifest.shards[number], mapped.used_ns)

    def _try_to_hold(self, numbers: Sequence[int], wait: bool) -> HeldShards | None:
        held, now_ns = HeldShards(), time.time_ns()
        with self._lock:
            for number in numbers:
                if mapped := self._recent.pop(number, None):
                    mapped.used_ns = now_ns
                    held[number] = self._recent[number] = mapped
        missing = [number for number in numbers if number not in held]
        try:
            return None if missing and not self._open_all(missing, wait, held) else held
        except BaseException:
            held.clear()  # Otherwise the traceback would keep them pinned.
            raise

    def _open_all(self, numbers: Sequence[int], wait: bool, held: HeldShards) -> bool:
        total = len(held) + len(numbers)

        def open_one(number: int) -> bool:
            if mapped := self._open(number, wait):
                held[number] = mapped
            return mapped is not None

        def status() -> Status:
            return Status(f"{len(held)} of {total} shards", len(held), total)

        self._provider.add_holder(self)
        rest, until = collections.deque(numbers), time.monotonic() + _OPENING_ALONE_S
        while len(rest) == 1 or (rest and time.monotonic() < until and self._is_local(rest[0])):
            if not open_one(rest.popleft()):
                return False
        if not rest:
            return True
        with Progress(f"Opening {self._key.name}", status):
            return all_in_parallel(open_one, rest, _OPENING_THREADS)

    def _is_local(self, number: int) -> bool:
        return not self._provider.must_download(self._manifest.shards[number])

    def recheck(self, numbers: Sequence[int]) -> bool:
        """Forget the shards whose files changed after their check, and say whether there were any.

        Unless a write has been reported, a check of many files is skipped to keep them to 2% of the time.
        """
        began, writes = time.monotonic(), shard_writes.mark()
        many = len(numbers) > _MAX_ALWAYS_RECHECKED
        if writes != self.writes_seen:
            with self._lock:
                numbers = list(self._recent)
        elif many and began < self._recheck_due:
            return False
        changed = [number for number in numbers if (mapped := self._recent.get(number)) and mapped.changed()]
        if many:
            self._recheck_due = began + min(
                _RECHECK_PAUSE_FACTOR * (time.monotonic() - began), _LONGEST_RECHECK_PAUSE_S
            )
        with self._lock:
            for number in changed:
                self._recent.pop(number, None)
            self.writes_seen = writes
        return bool(changed)

    def _open(self, number: int, wait: bool) -> MappedShard | None:
        mapped, (provider, key) = None, self.locations[number]
        while mapped is None:
            with provider.open(key, self._manifest.shards[number], wait) as file:
                if file is None:
                    return None
                shard_writes.watch(file.path.parent)
                stat = os.fstat(file.descriptor)
                mapped = MappedShard(file.path, stamp_of(stat))
                try:
                    self._table.map(number, file, mapped)
                except ValueError as error:
                    if os.fstat(file.descriptor).st_nlink:
                        raise damaged_shard(str(file.path), key, str(error)) from None
                    mapped = None  # LMDB opens it by name, and it was deleted just now.
        with self._lock:
            self._recent[number] = mapped
            while len(self._recent) > MAX_MAPPED_SHARDS:
                del self._recent[next(iter(self._recent))]
        return mapped
