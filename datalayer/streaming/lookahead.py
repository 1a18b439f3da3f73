"""Works out which shards a stream needs, and tells the stored datasets that hold them."""

import numpy as np

from datalayer.order.base import Order, Span
from datalayer.order.length_groups import LengthGroups
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import Footprint, ShardRef, by_dataset
from datalayer.reading.prefetch import SHARE_AHEAD, Demand

# A shuffled stream that gave its shards up after every pause would have to download them all again.
_SHUFFLE_IDLE_TIMEOUT_S = 20.0
_MAX_SAMPLES_PER_GROUP = 64


class Lookahead:
    def __init__(self, footprint: Footprint, order: Order) -> None:
        self._footprint, self._order = footprint, order
        self._all_shards = by_dataset(footprint.shards)
        self._needed_bytes = footprint.size_bytes() if order.is_uniform else order.bytes_needed(1)
        self._in_use: list[StoredDataset] = []
        self._last_demand: Demand | None = None
        self._last_group: tuple[range, tuple[list[ShardRef], list[ShardRef]]] = range(0), ([], [])

    def __reduce__(self) -> tuple[object, ...]:
        return Lookahead, (self._footprint, self._order)

    def require_room(self, world_size: int) -> None:
        """Raise if a local cache cannot hold the shards that one rank needs at once."""
        name = self._footprint.name
        if self._order.is_uniform:
            size_bytes, what = self._needed_bytes, f"A full shuffle of {name}"
            remedy = "use a datalayer.WindowedShuffle (data_layer.shuffle_window in an experiment file)"
        else:
            size_bytes, what = self._order.bytes_needed(world_size), f"The shuffle of {name}"
            remedy = "use a smaller window"
        for dataset in self._all_shards:
            dataset.require_room_for_a_shard()
            dataset.provider.require_room(size_bytes, what, remedy)

    def advance(self, span: Span, first: int, count: int) -> None:
        """A rank is about to read `count` records of a pass, after the `first` ones."""
        if all(dataset.reader.prefetcher.is_finished for dataset in self._all_shards):
            return
        demand, previous = self._demand(span, first), self._in_use
        if not (demand.uniform_pass and demand == self._last_demand):
            now, following = self._all_shards, dict[StoredDataset, list[int]]()
            if not demand.uniform_pass:
                now, following = map(by_dataset, self._around(span, first))
            self._in_use, self._last_demand = list(now | following), demand
            for dataset in dict.fromkeys(previous + self._in_use):
                dataset.reader.prefetcher.move_to(now.get(dataset, []), following.get(dataset, []), demand)
        timeout_s = _SHUFFLE_IDLE_TIMEOUT_S if self._needed_bytes and first + count < span.count else None
        for dataset in previous + self._in_use:
            dataset.reader.mapped_shards.set_idle_timeout(timeout_s)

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
        return Demand(uniform_pass, self._needed_bytes, share_ahead, is_one_dataset and not first)
