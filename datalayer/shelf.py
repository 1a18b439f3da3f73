"""Where shards are local files: on their way into a store, and while they are read."""

import contextlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from datalayer.disk import explained, temporary_beside
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Shard
from datalayer.keys import DatasetKey
from datalayer.reading.integrity import find_damage
from datalayer.stores.shared_fs import SharedFsStore


@dataclass(frozen=True)
class ShardFile:
    """An open shard file whose size and digest are right."""

    path: Path
    descriptor: int


class Shelf(Protocol):
    def scratch(self, key: DatasetKey, build: str, size_bytes: int) -> AbstractContextManager[Path]:
        """A path at which to write a new shard of about this size. The file is gone afterwards."""

    def open(self, key: DatasetKey, shard: Shard) -> AbstractContextManager[ShardFile]:
        """Open and check a stored shard. A mapping of it stays valid afterwards."""


def damaged_shard(location: str, key: DatasetKey, reason: str) -> DamagedDataError:
    return DamagedDataError(
        f"The shard {location} of {key} is damaged: {reason}. Restore the file from a backup, or delete "
        f"the dataset's folder ({key.folder} in the storage) and run its factory again."
    )


class InPlaceShelf:
    """Reads and writes shards where a shared file system keeps them."""

    def __init__(self, store: SharedFsStore) -> None:
        self._store = store

    @contextlib.contextmanager
    def scratch(self, key: DatasetKey, build: str, size_bytes: int) -> Iterator[Path]:
        folder = self._store.path(key.build_folder(build))
        with explained("write to", folder), temporary_beside(folder / "shard") as path:
            folder.mkdir(parents=True, exist_ok=True)
            yield path

    @contextlib.contextmanager
    def open(self, key: DatasetKey, shard: Shard) -> Iterator[ShardFile]:
        path = self._store.path(key.shard(shard))
        with explained("read", path):
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                raise damaged_shard(str(path), key, "the file is missing") from None
            try:
                if reason := find_damage(path, descriptor, shard):
                    raise damaged_shard(str(path), key, reason)
                yield ShardFile(path, descriptor)
            finally:
                os.close(descriptor)
