"""Keeps the cache a step ahead of a stream, and lets go of what the stream has passed."""

import functools
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from datalayer.cache.prefetch import Prefetcher
from datalayer.cache.shelf import CachedShelf
from datalayer.format.manifest import Manifest
from datalayer.keys import DatasetKey
from datalayer.order import Indices, Order, Span
from datalayer.reading.holdings import Holdings

_SHARDS_AHEAD = 6
_SHARE_AHEAD = 0.25
# A shuffled stream that gave its shards up after every pause would have to download them all again.
_PATIENCE_WITH_SHUFFLE_S = 20.0


class ReadAhead:
    def __init__(self, manifest: Manifest, shelf: CachedShelf, holdings: Holdings, firsts: Indices) -> None:
        self._manifest, self._shelf, self._holdings, self._firsts = manifest, shelf, holdings, firsts
        self._prefetcher = Prefetcher(functools.partial(shelf.prefetch, DatasetKey.of_manifest(manifest)))
        self._planned: object = None
        weakref.finalize(self, self._prefetcher.cancel)

    def advance(self, order: Order, span: Span, first: int, count: int) -> None:
        """A rank is about to read `count` records of a pass, after the `first` ones."""
        position = span.start + span.rank + first * span.world_size
        ending = first + count >= span.count
        self._holdings.be_patient(_PATIENCE_WITH_SHUFFLE_S if order.needs_all and not ending else None)
        if order.needs_all:
            if self._planned != span:
                self._planned = span
                self._want(range(len(self._firsts)))
        elif first:  # The first batch has the network to itself.
            ahead = list(self._ahead(order.ranges_from(position, span.stop)))
            if self._planned != ahead:
                self._planned = ahead
                if self._manifest.size_bytes > self._shelf.cache.limit_bytes * _SHARE_AHEAD:
                    self._holdings.release_all_but(ahead)
                self._want(ahead)

    def _ahead(self, ranges: Iterable[tuple[int, int]]) -> Iterator[int]:
        """The shard that is being read, and those after it that a share of the budget holds."""
        room = self._shelf.cache.limit_bytes * _SHARE_AHEAD
        count = 0
        for low, high in ranges:
            first, last = np.searchsorted(self._firsts, [low, high - 1], side="right") - 1
            for number in range(first, last + 1):
                room -= self._manifest.shards[number].size_bytes if count else 0
                if room < 0 or count > _SHARDS_AHEAD:
                    return
                count += 1
                yield number

    def _want(self, numbers: Iterable[int]) -> None:
        shards = [self._manifest.shards[number] for number in numbers]
        # Or the downloads would push out those that are here already.
        for shard in shards:
            self._shelf.cache.note_use(shard.digest)
        self._prefetcher.want(shard for shard in shards if not self._shelf.cache.path(shard.digest).exists())
