"""Brings shards that are read in place into the page cache before a stream needs them.

Left to its page faults, a shuffled stream would wait for the disk once a record.
"""

import contextlib
import os
import weakref
from collections.abc import Callable
from pathlib import Path

from datalayer.base.threads import Prefetcher
from datalayer.format.manifest import Manifest, Shard
from datalayer.format.record_map import RecordMap
from datalayer.order.lookahead import shards_around
from datalayer.order.permutation import Order, Span, UniformShuffle

_THREADS = 2
_STEP_BYTES = 2**23
_SHARE_OF_MEMORY = 0.5


class PageAhead:
    def __init__(self, manifest: Manifest, layout: RecordMap, path_of: Callable[[Shard], Path]) -> None:
        self._shards, self._layout = manifest.shards, layout
        memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self._room_bytes = memory_bytes * _SHARE_OF_MEMORY
        self._fits = manifest.size_bytes <= self._room_bytes
        self._planned: list[int] = []
        self._begun: set[Shard] = set()
        begun = self._begun

        def fetch(shard: Shard) -> bool:
            if shard not in begun:
                begun.add(shard)
                _page_in(path_of(shard))
            return True

        self._prefetcher = Prefetcher(fetch, _THREADS)
        weakref.finalize(self, self._prefetcher.cancel)

    def advance(self, order: Order, span: Span, first: int, count: int) -> None:
        """A rank is about to read `count` records of a pass, after the `first` ones."""
        if self._fits and (len(self._begun) == len(self._shards) or len(self._planned) == len(self._shards)):
            return
        if isinstance(order, UniformShuffle):
            # One that does not fit would only push its own start out again.
            wanted = list(range(len(self._shards))) if self._fits and first else []
        else:
            now, following = shards_around(order, self._layout, span, first)
            wanted = now + following
        self._want(wanted)

    def follow(self, now: list[int], following: list[int], needed_bytes: int, goes_on: bool) -> None:
        """For a stream whose own order is not over this dataset."""
        self._want(now + following if needed_bytes <= self._room_bytes else [])

    def _want(self, wanted: list[int]) -> None:
        if wanted != self._planned:
            self._planned = wanted
            shards = [self._shards[number] for number in wanted]
            if not self._fits:
                self._begun.intersection_update(shards)
            self._prefetcher.want(shard for shard in shards if shard not in self._begun)


def _page_in(path: Path) -> None:
    """`sendfile` reads ahead as a plain read does, but copies nothing. A fault is the reader's to report."""
    with contextlib.suppress(OSError), path.open("rb") as file, open(os.devnull, "wb") as nowhere:
        offset = 0
        while count := os.sendfile(nowhere.fileno(), file.fileno(), offset, _STEP_BYTES):
            offset += count
