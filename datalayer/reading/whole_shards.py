"""Decides which shards of a read are mapped whole, and which are read by ranges."""

import math
import time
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
# A stream asks whether a shard is in memory, and then its read does. One look at the file serves both.
_TRUST_A_LOOK_S = 1.0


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
        self._reading_alone = -1, 0
        """The shard that the latest reads stayed in, and what its ranges had cost before them."""
        self._is_in_place = provider.cache_limit_bytes is None
        self._in_memory_until: dict[int, float] = {}

    @property
    def expected(self) -> frozenset[int]:
        return self.use.expected

    @property
    def room_bytes(self) -> float:
        """What the cache can hold now. There is no limit where shards are read in place."""
        return self._provider.cache_limit_bytes or math.inf

    def is_ready(self, number: int) -> bool:
        """Whether mapping it would wait for neither the network nor the disk."""
        if not self.use.fits:
            return False
        if number in self._mapped or time.monotonic() < self._in_memory_until.get(number, -math.inf):
            return True
        is_ready = self._provider.is_ready(self._key, self._shards[number])
        if is_ready and self._is_in_place:
            self._in_memory_until[number] = time.monotonic() + _TRUST_A_LOOK_S
        return is_ready

    def to_read_by_ranges(self, numbers: Sequence[int]) -> list[int]:
        if self.use.fits and len(self._mapped) == len(self._shards):
            return []
        # Reads that stay in one shard will probably go on there, even if the others do not fit beside it.
        alone = numbers[0] if len(numbers) == 1 else -1
        if alone != self._reading_alone[0]:
            self._reading_alone = alone, int(self._spent_bytes[alone])
        return [number for number in numbers if not self._is_better_whole(number)]

    def _is_better_whole(self, number: int) -> bool:
        shard = self._shards[number]
        if shard.header is None or self.is_ready(number):
            return True
        room_bytes = self.room_bytes
        if number in self.expected:
            return shard.size_bytes <= room_bytes
        alone, spent_before = self._reading_alone
        if self._all_fit_in_memory and self._size_bytes <= room_bytes:
            spent_bytes = int(self._spent_bytes[number])
        elif self.use.prefers_ranges or shard.size_bytes > room_bytes:
            return False
        else:
            spent_bytes = int(self._spent_bytes[number]) - spent_before if number == alone else 0
        # A small shard costs less than its header and one range would.
        return shard.size_bytes * _SHARE_BY_RANGES < spent_bytes + BUCKET_GAP_BYTES
