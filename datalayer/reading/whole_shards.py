"""Decides which shards of a read are mapped whole, and which are read by ranges."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from datalayer.base.memory import memory_limit_bytes
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.reading.mapped_shards import MappedShards
from datalayer.reading.range_fetcher import BUCKET_GAP_BYTES
from datalayer.records.chunks import Lengths
from datalayer.shards.base import ShardProvider

_SHARE_OF_MEMORY = 0.5
# A shard is fetched whole once its ranges have cost this much of it.
_SHARE_BY_RANGES = 0.25


def room_in_memory() -> float:
    """How many bytes of mapped shards can be expected to stay in memory."""
    return memory_limit_bytes() * _SHARE_OF_MEMORY


class ShardUse(NamedTuple):
    """How the latest stream reads a dataset."""

    fits: bool
    """Whether its shards can all stay mapped. If not, a mapping would wait for the disk or pin the cache."""
    prefers_ranges: bool = False
    expected: frozenset[int] = frozenset()
    """The shards that it is reading through, or is about to."""


class WholeShards:
    def __init__(
        self, manifest: Manifest, provider: ShardProvider, mapped: MappedShards, spent_bytes: Lengths
    ) -> None:
        self._shards, self._key = manifest.shards, DatasetKey.of_manifest(manifest)
        self._provider, self._mapped, self._spent_bytes = provider, mapped, spent_bytes
        self._size_bytes = manifest.size_bytes
        self._all_fit_in_memory = manifest.size_bytes <= room_in_memory()
        self.use = ShardUse(self._all_fit_in_memory)
        self._streak = -1, 0

    @property
    def expected(self) -> frozenset[int]:
        return self.use.expected

    @property
    def room_bytes(self) -> float:
        """What the cache can hold now. There is no limit where shards are read in place."""
        return self._provider.cache_limit_bytes or math.inf

    def is_at_hand(self, number: int) -> bool:
        """Whether mapping it would wait for neither the network nor the disk."""
        return self.use.fits and (
            number in self._mapped or self._provider.is_at_hand(self._key, self._shards[number])
        )

    def to_read_by_ranges(self, numbers: Sequence[int]) -> list[int]:
        if self.use.fits and len(self._mapped) == len(self._shards):
            return []
        # Reads that stay in one shard will probably go on there, even if the others do not fit beside it.
        alone = numbers[0] if len(numbers) == 1 else -1
        if alone != self._streak[0]:
            self._streak = alone, int(self._spent_bytes[alone])
        return [number for number in numbers if not self._is_better_whole(number)]

    def _is_better_whole(self, number: int) -> bool:
        shard = self._shards[number]
        if shard.header is None or self.is_at_hand(number):
            return True
        room_bytes = self.room_bytes
        if number in self.expected:
            return shard.size_bytes <= room_bytes
        streak, spent_before = self._streak
        if self._all_fit_in_memory and self._size_bytes <= room_bytes:
            spent_bytes = int(self._spent_bytes[number])
        elif self.use.prefers_ranges or shard.size_bytes > room_bytes:
            return False
        else:
            spent_bytes = int(self._spent_bytes[number]) - spent_before if number == streak else 0
        # A small shard costs less than its header and one range would.
        return shard.size_bytes * _SHARE_BY_RANGES < spent_bytes + BUCKET_GAP_BYTES
