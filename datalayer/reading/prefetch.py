"""Keeps the cache a step ahead of a stream, and lets go of what the stream has passed."""

import functools
import weakref
from collections.abc import Iterable

from datalayer.base.threads import Prefetcher
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.record_map import RecordMap
from datalayer.order.lookahead import shards_around
from datalayer.order.permutation import Order, Span, UniformShuffle
from datalayer.order.windowed import WindowedOrder
from datalayer.reading.mapped_shards import MappedShards
from datalayer.shards.cached import CachedShards

_DOWNLOADS = 6
_SHARE_AHEAD = 0.25
# A shuffled stream that gave its shards up after every pause would have to download them all again.
_PATIENCE_WITH_SHUFFLE_S = 20.0


class ReadAhead:
    def __init__(
        self, manifest: Manifest, layout: RecordMap, provider: CachedShards, mapped_shards: MappedShards
    ) -> None:
        self._manifest, self._layout, self._provider, self._mapped_shards = (
            manifest,
            layout,
            provider,
            mapped_shards,
        )
        self._prefetcher = Prefetcher(
            functools.partial(provider.prefetch, DatasetKey.of_manifest(manifest)), _DOWNLOADS
        )
        self._planned: object = None
        weakref.finalize(self, self._prefetcher.cancel)

    def advance(self, order: Order, span: Span, first: int, count: int) -> None:
        """A rank is about to read `count` records of a pass, after the `first` ones."""
        shuffled = isinstance(order, UniformShuffle | WindowedOrder)
        self._mapped_shards.set_idle_timeout(
            _PATIENCE_WITH_SHUFFLE_S if shuffled and first + count < span.count else None
        )
        limit_bytes = self._provider.cache.limit_bytes
        if isinstance(order, UniformShuffle):
            if self._planned != span:
                self._planned = span
                self._want(range(len(self._manifest.shards)))
        elif first:  # The first batch has the network to itself.
            room_bytes = limit_bytes * _SHARE_AHEAD
            if isinstance(order, WindowedOrder):
                # Other ranks may share the cache, each with a share of the window like ours.
                share = order.bytes_needed(span.world_size) / order.bytes_needed(1)
                room_bytes = share * (limit_bytes - order.bytes_needed(1)) / 2
            self._move_to(*shards_around(order, self._layout, span, first), room_bytes)

    def follow(self, now: list[int], following: list[int], needed_bytes: int, goes_on: bool) -> None:
        """For a stream whose own order is not over this dataset. Without a shuffle, it needs 0 bytes."""
        self._mapped_shards.set_idle_timeout(_PATIENCE_WITH_SHUFFLE_S if needed_bytes and goes_on else None)
        self._move_to(now, following, (self._provider.cache.limit_bytes - needed_bytes) * _SHARE_AHEAD)

    def _move_to(self, now: list[int], following: Iterable[int], room_bytes: float) -> None:
        wanted = list(now)
        for number in following:
            room_bytes -= self._manifest.shards[number].size_bytes
            if room_bytes < 0:
                break
            wanted.append(number)
        if self._planned != wanted:
            self._planned = wanted
            if self._manifest.size_bytes > self._provider.cache.limit_bytes * _SHARE_AHEAD:
                self._mapped_shards.release_all_but(set(wanted))
            self._want(wanted)

    def _want(self, numbers: Iterable[int]) -> None:
        shards = [self._manifest.shards[number] for number in numbers]
        # Or the downloads would push out those that are here already.
        for shard in shards:
            self._provider.cache.note_use(shard.digest)
        self._prefetcher.want(
            shard for shard in shards if not self._provider.cache.path(shard.digest).exists()
        )
