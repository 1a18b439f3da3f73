"""Reads and writes shards where a shared file system keeps them, with no cache."""

import contextlib
import os
from collections.abc import Iterator

from datalayer.base.files import retry_stale, temporary_beside, wrap_os_errors
from datalayer.base.memory import is_in_memory
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import EncodedShard
from datalayer.shards.base import (
    ShardFile,
    ShardStatus,
    damaged_shard,
    missing_shard,
    upload_shard,
    write_shard,
)
from datalayer.shards.eviction import ShardHolder
from datalayer.shards.integrity import find_damage, last_checked_ns
from datalayer.stores.shared_fs import SharedFsStore

_PAGE_IN_BYTES = 2**23


class InPlaceShards:
    cache_limit_bytes = None

    def __init__(self, store: SharedFsStore) -> None:
        self.store = store

    def status(self, key: DatasetKey, shard: Shard) -> ShardStatus:
        return ShardStatus(None, last_checked_ns(self.store.path(key.shard(shard))))

    def put(self, key: DatasetKey, build: str, encoded: EncodedShard) -> Shard:
        folder = self.store.path(key.build_folder(build))
        with wrap_os_errors("write to", folder), temporary_beside(folder / "shard") as path:
            folder.mkdir(parents=True, exist_ok=True)
            shard = write_shard(build, encoded, path)
            encoded.release()
            upload_shard(self.store, key, shard, path)
        return shard

    @contextlib.contextmanager
    def open(self, key: DatasetKey, shard: Shard, wait: bool = False) -> Iterator[ShardFile]:
        path = self.store.path(key.shard(shard))
        with wrap_os_errors("read", path):
            try:
                descriptor = retry_stale(lambda: os.open(path, os.O_RDONLY))
            except FileNotFoundError:
                raise missing_shard(str(path), key) from None
            try:
                if reason := find_damage(path, descriptor, shard):
                    raise damaged_shard(str(path), key, reason)
                yield ShardFile(path, descriptor)
            finally:
                os.close(descriptor)

    def prefetch(self, key: DatasetKey, shard: Shard) -> bool:
        """Fill the page cache with `sendfile`, which copies nothing. The reader reports any error."""
        path = self.store.path(key.shard(shard))
        with contextlib.suppress(OSError), path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            offset = 0
            while count := os.sendfile(nowhere.fileno(), file.fileno(), offset, _PAGE_IN_BYTES):
                offset += count
        return True

    def is_ready(self, key: DatasetKey, shard: Shard) -> bool:
        return is_in_memory(self.store.path(key.shard(shard)), shard.size_bytes)

    def copy_of(self, shard: Shard) -> None:
        return None

    def must_download(self, shard: Shard) -> bool:
        return False

    def require_room(self, size_bytes: int, what: str, other_remedy: str) -> None:
        pass

    def note_use(self, shard: Shard, when_ns: int | None = None) -> None:
        pass

    def add_holder(self, holder: ShardHolder) -> None:
        pass

    def room_lock(
        self, size_bytes: int, waits_for_disk: bool = True
    ) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
