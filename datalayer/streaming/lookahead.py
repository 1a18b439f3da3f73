"""Works out which shards a stream needs, and tells the stored datasets that hold them."""

from collections.abc import Callable

import numpy as np

from datalayer.order.base import Order, Span
from datalayer.order.length_groups import LengthGroups
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import ShardRef, by_dataset
from datalayer.reading.prefetch import SHARE_AHEAD, CachePrefetcher, Demand
from datalayer.reading.source import RecordSource
from datalayer.reading.whole_shards import ShardUse, room_in_memory
from datalayer.stores.bucket import BucketStore
from datalayer.streaming.range_costs import warn_if_wasteful
from datalayer.streaming.ranks import loader_worker

# A shuffled stream that gave its shards up after every pause would have to download them all again.
_SHUFFLE_IDLE_TIMEOUT_S = 20.0
_MAX_SAMPLES_PER_GROUP = 64
# A stream that needs less than this of its shards does not ask for them whole.
_SPARSE_SHARE = 0.25
# The rest of the cache is left to other data, such as a validation set.
_KEPT_SHARE = 0.75
_BUILD_AGAIN = "Only shards that an earlier release built need that room, so you can also build them again"


class Lookahead:
    def __init__(self, source: RecordSource, order: Order, min_bytes: int = 0) -> None:
        """`min_bytes` of shards are in use at once, whatever the order itself needs."""
        self._source, self._footprint = source, source.footprint
        self._order, self._min_bytes = order, min_bytes
        self._all_shards = by_dataset(self._footprint.shards)
        self._needed_bytes = self._footprint.size_bytes() if order.is_uniform else order.bytes_needed(1)
        self._in_use: list[StoredDataset] = []
        self._last_demand: Demand | None = None
        self._last_group: tuple[range, tuple[list[ShardRef], list[ShardRef]]] = range(0), ([], [])
        self._world_size, self._fits_cache, self._fits_memory = 1, True, True
        self._is_sparse: bool | None = None
        self._expected: dict[StoredDataset, frozenset[int]] = {}
        self._has_warned, self._kept_in_epoch = False, 0
        self.is_in_a_bucket = any(isinstance(each.provider.store, BucketStore) for each in self._all_shards)

    def __reduce__(self) -> tuple[object, ...]:
        sizes = {name: vars(self)[name] for name in ("_world_size", "_fits_cache", "_fits_memory")}
        return Lookahead, (self._source, self._order, self._min_bytes), sizes

    def require_room(self, world_size: int) -> None:
        """Find out whether the shards that one rank needs at once fit. Those of format version 1 must."""
        name, version_1 = self._footprint.name, self._footprint.version_1
        if self._order.is_uniform:
            size_bytes, whole_bytes = self._needed_bytes, version_1.size_bytes()
            what = f"A full shuffle of {name}"
            remedy = "use a datalayer.WindowedShuffle (data_layer.shuffle_window in an experiment file)"
        else:
            size_bytes = whole_bytes = self._order.bytes_needed(world_size)
            what = f"The shuffle of {name}"
            remedy = "give the WindowedShuffle a smaller window=, such as half of the cache"
        for dataset in by_dataset(version_1.shards):
            dataset.require_room_for_a_shard()
            dataset.provider.require_room(whole_bytes, what, f"{remedy}. {_BUILD_AGAIN}")
        size_bytes = max(size_bytes, self._min_bytes)
        self._world_size, self._fits_memory = world_size, size_bytes <= room_in_memory()
        self._fits_cache = all(
            max(size_bytes, *(dataset.manifest.shards[n].size_bytes for n in numbers)) <= limit_bytes
            for dataset, numbers in self._all_shards.items()
            if (limit_bytes := dataset.provider.cache_limit_bytes) is not None
        )

    def watch_for_windows(self) -> Callable[[], bool]:
        """For one pass: gives whether its next records should be fetched a window ahead, by ranges."""
        absent = [each for each in self._footprint.shards if each.dataset.manifest.shards[each.number].header]
        for dataset in self._all_shards:
            whole = dataset.reader.whole_shards
            whole.use = whole.use._replace(fits=self._fits(dataset))

        def is_needed() -> bool:
            while absent and absent[-1].dataset.reader.whole_shards.is_ready(absent[-1].number):
                absent.pop()
            return bool(absent) and (self._order.is_uniform or not self._wants_whole_shards())

        return is_needed

    def _wants_whole_shards(self) -> bool:
        is_cached = all(dataset.provider.cache_limit_bytes is not None for dataset in self._all_shards)
        if not self._fits_cache or not (self._fits_memory or (is_cached and self._order.is_uniform)):
            return self._footprint.is_version_1
        if self._is_sparse is None:
            self._is_sparse = (
                not self._footprint.version_1.shards and self._source.share_read() < _SPARSE_SHARE
            )
        return not self._is_sparse

    def advance(self, span: Span, first: int, count: int) -> None:
        """A rank is about to read `count` records of a pass, after the `first` ones."""
        if all(dataset.reader.prefetcher.is_finished for dataset in self._all_shards):
            return
        if not self._wants_whole_shards():
            self._expected = {}
            self._tell_datasets(by_ranges=True)
            self._warn_if_wasteful()
            if first and self._order.is_uniform and not self._fits_cache:
                self._keep_what_fits(int(span.positions(first, 1)[0]) // len(self._source))
            return
        demand, previous = self._demand(span, first), self._in_use
        if not (demand.uniform_pass and demand == self._last_demand):
            now, following = self._all_shards, dict[StoredDataset, list[int]]()
            if not demand.uniform_pass:
                now, following = map(by_dataset, self._around(span, first))
            self._in_use, self._last_demand = list(now | following), demand
            for dataset in dict.fromkeys(previous + self._in_use):
                own, coming = now.get(dataset, []), following.get(dataset, [])
                dataset.reader.prefetcher.move_to(own, coming, demand)
                # Until a uniform shuffle's shards have come, it reads by ranges. So does any first batch.
                waits = not (demand.uniform_pass or demand.can_wait)
                self._expected[dataset] = frozenset(own + coming if waits else ())
        self._tell_datasets(by_ranges=False)
        timeout_s = _SHUFFLE_IDLE_TIMEOUT_S if self._needed_bytes and first + count < span.count else None
        for dataset in previous + self._in_use:
            dataset.reader.mapped_shards.set_idle_timeout(timeout_s)

    def _tell_datasets(self, by_ranges: bool) -> None:
        for dataset in self._all_shards:
            dataset.reader.whole_shards.use = ShardUse(
                self._fits(dataset),
                by_ranges or not self._fits_memory,
                self._expected.get(dataset, frozenset()),
            )

    def _fits(self, dataset: StoredDataset) -> bool:
        overflows = self._order.is_uniform and not self._fits_cache
        return self._fits_memory and not (overflows and dataset.provider.cache_limit_bytes is not None)

    def _keep_what_fits(self, epoch: int) -> None:
        """From its second epoch on, a shuffle keeps its first shards in the cache, and reads ranges there."""
        if epoch in (0, self._kept_in_epoch):
            return
        self._kept_in_epoch, kept_bytes = epoch, 0
        if self._footprint.version_1.shards or self._source.share_read() < _SPARSE_SHARE:
            return
        for dataset, numbers in self._all_shards.items():
            if isinstance(prefetcher := dataset.reader.prefetcher, CachePrefetcher):
                ends = kept_bytes + np.cumsum(dataset.reader.record_map.sizes[numbers])
                count = int((ends <= dataset.reader.whole_shards.room_bytes * _KEPT_SHARE).sum())
                prefetcher.keep(numbers[:count])
                kept_bytes = int(ends[count - 1]) if count else kept_bytes

    def _warn_if_wasteful(self) -> None:
        if self.is_in_a_bucket and self._order.is_uniform and not (self._fits_cache or self._has_warned):
            self._has_warned = True
            if self._source.share_read() >= _SPARSE_SHARE:
                worker = loader_worker()  # Each has windows of its own.
                if not (worker and worker.id):
                    warn_if_wasteful(
                        self._footprint, self._world_size * (worker.num_workers if worker else 1)
                    )

    def _around(self, span: Span, first: int) -> tuple[list[ShardRef], list[ShardRef]]:
        """With length groups, the next record may be any of its group's, so all their shards are in use."""
        order, footprint = self._order, self._footprint
        if not isinstance(order, LengthGroups):
            return footprint.around(order, span, first)
        group, last = order.group_at(int(span.positions(first, 1)[0])), self._last_group
        if last[0] != group:
            samples = min(2 + 2 * len(group) * len(footprint.shards) // order.records, _MAX_SAMPLES_PER_GROUP)
            stop = None if span.stop is None else max(span.stop, group.stop)
            offsets = np.linspace(0, len(group) - 1, samples).astype(int).tolist()
            found = [footprint.around(order.inner, Span(group[offset], stop), 0) for offset in offsets]
            last = self._last_group = group, ([shard for now, _ in found for shard in now], found[-1][1])
        return last[1]

    def _demand(self, span: Span, first: int) -> Demand:
        # Several datasets are read one after the other, so only prefetching makes their downloads overlap.
        is_one_dataset, share_ahead = len(self._all_shards) == 1, SHARE_AHEAD
        if is_one_dataset and (window_bytes := self._order.bytes_needed(span.world_size)):
            # Other ranks may use the same cache, each for a share of the window as large as ours.
            share_ahead = window_bytes / self._needed_bytes / 2
        uniform_pass = span if self._order.is_uniform else None
        can_wait = not first and (is_one_dataset or not self._footprint.version_1.shards)
        return Demand(uniform_pass, self._needed_bytes, share_ahead, can_wait)
