"""One stored revision, as this process reads it."""

from collections.abc import Sequence
from typing import Any

from datalayer.base.progress import warn
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.reading.copied import shard_groups
from datalayer.reading.mapped_shards import MAX_MAPPED_SHARDS
from datalayer.reading.reader import Reader
from datalayer.shards.base import ShardProvider


class StoredDataset:
    """Opens its reader at the first use, and again after pickling."""

    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self.manifest, self.provider, self.key = manifest, provider, DatasetKey.of_manifest(manifest)
        self._reader: Reader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredDataset, (self.manifest, self.provider)

    @property
    def reader(self) -> Reader:
        # Not a cached_property, whose lock a forked child may inherit in a held state.
        if self._reader is None:
            self.require_room_for_a_shard()
            self._reader = Reader(self.manifest, self.provider)
        return self._reader

    def require_room_for_a_shard(self, only_version_1: bool = True) -> None:
        sizes = (shard.size_bytes for shard in self.manifest.shards if not (only_version_1 and shard.header))
        largest = max(sizes, default=0)
        self.provider.require_room(largest, f"A shard of {self.key}", "build it with a smaller shard_size")

    def warm(self, numbers: Sequence[int]) -> None:
        self.require_room_for_a_shard(only_version_1=False)
        sizes = ((number, self.manifest.shards[number].size_bytes) for number in numbers)
        fitting = shard_groups(sizes, self.reader.whole_shards.room_bytes, len(numbers))[0]
        for low in range(0, len(fitting), MAX_MAPPED_SHARDS):
            self.reader.mapped_shards.hold(fitting[low : low + MAX_MAPPED_SHARDS])
        self.reader.mapped_shards.release(only_idle=False)
        if len(fitting) < len(numbers):
            warn(
                f"The local cache holds only {len(fitting):,} of the {len(numbers):,} shards of {self.key}. "
                "The rest will be downloaded as they are read."
            )
