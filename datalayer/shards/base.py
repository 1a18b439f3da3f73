"""What the library needs of a shard provider, which stores new shards and opens stored ones as files."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from datalayer.base.files import make_read_only
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import EncodedShard
from datalayer.shards.eviction import ShardHolder
from datalayer.stores.base import Store
from datalayer.stores.shared_fs import SharedFsStore


@dataclass(frozen=True)
class ShardFile:
    """An open shard file whose size and digest are right."""

    path: Path
    descriptor: int


@dataclass(frozen=True)
class ShardStatus:
    cached: bool | None
    """None where shards are read in place."""
    used_ns: int
    """The last use on this machine, or 0."""


class ShardProvider(Protocol):
    @property
    def store(self) -> Store: ...

    @property
    def cache_limit_bytes(self) -> int | None:
        """What the cache can hold now, which falls when others fill its disk. None if there is no cache."""

    def status(self, key: DatasetKey, shard: Shard) -> ShardStatus: ...

    def put(self, key: DatasetKey, build: str, encoded: EncodedShard) -> Shard:
        """Store a new shard."""

    def open(
        self, key: DatasetKey, shard: Shard, wait: bool = False
    ) -> AbstractContextManager[ShardFile | None]:
        """Open and check a stored shard. A mapping of it stays valid afterwards.

        Gives None if a cache has no room for it. With `wait`, inside `room_lock`, it waits for room.
        """

    def is_ready(self, key: DatasetKey, shard: Shard) -> bool:
        """Whether `open` would need neither the network nor a cold disk."""

    def copy_of(self, shard: Shard) -> tuple[Store, str] | None:
        """The store and the key of a copy on this machine, which may be damaged, or evicted at any time."""

    def must_download(self, shard: Shard) -> bool: ...

    def prefetch(self, key: DatasetKey, shard: Shard) -> bool:
        """Make a shard quick to read. False if there is no room for it."""

    def require_room(self, size_bytes: int, what: str, other_remedy: str) -> None:
        """Raise if the cache is smaller than this."""

    def note_use(self, shard: Shard, when_ns: int | None = None) -> None:
        """Tell the cache, which evicts the least recently used shards first."""

    def add_holder(self, holder: ShardHolder) -> None:
        """Ask `holder` to unmap its shards whenever the cache needs their room."""

    def room_lock(self, size_bytes: int, waits_for_disk: bool = True) -> AbstractContextManager[None]:
        """Hold this while waiting for so much room. The wait raises if the disk stays too full."""


def write_shard(build: str, encoded: EncodedShard, path: Path) -> Shard:
    return Shard(
        build, encoded.write(path), encoded.size_bytes, encoded.records, encoded.elements, encoded.header
    )


def upload_shard(store: Store, key: DatasetKey, shard: Shard, path: Path) -> None:
    store.upload(key.shard(shard), path)
    if isinstance(store, SharedFsStore):
        make_read_only(store.path(key.shard(shard)))


def damaged_shard(location: str, key: DatasetKey, reason: str) -> DamagedDataError:
    return DamagedDataError(
        f"The shard {location} of {key} is damaged: {reason}. Restore the file from a backup, or remove "
        "the dataset with `datalayer rm` and run its factory again."
    )


def missing_shard(location: str, key: DatasetKey) -> DamagedDataError:
    return DamagedDataError(
        f"The shard {location} of {key} is missing. If this revision was removed while it was being read, "
        "open the dataset again. If `datalayer verify` misses the shard too, restore it from a backup, or "
        "remove the dataset with `datalayer rm` and run its factory again."
    )
