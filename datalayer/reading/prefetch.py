"""Fetches a stored dataset's shards before a stream needs them: into the local cache, or into memory."""

import functools
import weakref
from typing import NamedTuple

from datalayer.base.threads import Prefetcher
from datalayer.format.manifest import Manifest, Shard
from datalayer.format.paths import DatasetKey
from datalayer.order.base import Span
from datalayer.reading.mapped_shards import MappedShards
from datalayer.reading.whole_shards import room_in_memory
from datalayer.shards.base import ShardProvider

SHARE_AHEAD = 0.25
_DOWNLOAD_THREADS = 6
_PAGING_THREADS = 2


class Demand(NamedTuple):
    """What a stream's next read asks of all its datasets."""

    uniform_pass: Span | None
    """The pass, if it is a uniform shuffle and so needs all its shards throughout."""
    needed_bytes: int
    """The size of the shards that the shuffle needs at once, for all ranks. 0 in stored order."""
    share_ahead: float
    """How much of the rest of the cache a dataset may fill with the shards that come next."""
    can_wait: bool
    """Whether prefetching would only delay the first batch."""


class CachePrefetcher:
    """Keeps the cache a step ahead of a stream, and releases the shards that the stream has passed."""

    is_finished = False

    def __init__(self, manifest: Manifest, provider: ShardProvider, mapped_shards: MappedShards) -> None:
        self._manifest, self._provider, self._mapped_shards = manifest, provider, mapped_shards
        self._limit_bytes = provider.cache_limit_bytes or 0
        self._planned: object = None
        fetch = functools.partial(provider.prefetch, DatasetKey.of_manifest(manifest))
        self._queue = Prefetcher(fetch, _DOWNLOAD_THREADS)
        weakref.finalize(self, self._queue.cancel)

    def move_to(self, now: list[int], following: list[int], demand: Demand) -> None:
        # Shards of format version 1 are all needed whole for the first batch of a uniform shuffle.
        if demand.can_wait and (not demand.uniform_pass or self._manifest.shards[now[0]].header):
            return
        wanted, room_bytes = list(now), (self._limit_bytes - demand.needed_bytes) * demand.share_ahead
        for number in following:
            room_bytes -= self._manifest.shards[number].size_bytes
            if room_bytes < 0:
                break
            wanted.append(number)
        if self._planned == (wanted, demand.uniform_pass):
            return
        self._planned = wanted, demand.uniform_pass
        if self._manifest.size_bytes > self._limit_bytes * SHARE_AHEAD:
            self._mapped_shards.release_all_but(set(wanted))
        self._download(wanted)

    def keep(self, numbers: list[int]) -> None:
        """Bring these shards into the cache, for a stream that reads by ranges. Nothing pins them."""
        self._planned = None
        self._download(numbers)

    def _download(self, numbers: list[int]) -> None:
        shards = [self._manifest.shards[number] for number in numbers]
        for shard in shards:  # Otherwise the downloads could evict those that are cached already.
            self._provider.note_use(shard)
        self._queue.want(filter(self._provider.must_download, shards))


class PagePrefetcher:
    """Brings shards that are read in place into the page cache.

    Without it, a shuffled stream would wait for the disk once for each record.
    """

    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self._shards, key = manifest.shards, DatasetKey.of_manifest(manifest)
        self._room_bytes = room_in_memory()
        self._fits = manifest.size_bytes <= self._room_bytes
        self._planned: list[int] = []
        self._begun = begun = set[Shard]()

        def fetch(shard: Shard) -> bool:
            if shard not in begun:
                begun.add(shard)
                provider.prefetch(key, shard)
            return True

        self._queue = Prefetcher(fetch, _PAGING_THREADS)
        weakref.finalize(self, self._queue.cancel)

    @property
    def is_finished(self) -> bool:
        """Whether the whole dataset is in memory, or on its way there."""
        return self._fits and len(self._shards) in (len(self._begun), len(self._planned))

    def move_to(self, now: list[int], following: list[int], demand: Demand) -> None:
        wanted = now + following
        # Paging in more than fits would only push the first shards out again.
        if demand.uniform_pass and (demand.can_wait or demand.needed_bytes > self._room_bytes):
            wanted = []
        if wanted != self._planned:
            self._planned = wanted
            shards = [self._shards[number] for number in wanted]
            if not self._fits:
                self._begun.intersection_update(shards)
            self._queue.want(shard for shard in shards if shard not in self._begun)
