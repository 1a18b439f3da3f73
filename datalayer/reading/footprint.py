"""Which stored shards lie behind a source, so that a stream needs, fetches and shuffles only those."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.format.manifest import Segment
from datalayer.format.record_map import RecordMap
from datalayer.order.base import Order, Span
from datalayer.reading.dataset import StoredDataset

# Shards that are pinned all at once must leave the cache room for others.
MAX_PINNED_SHARE = 0.5


class ShardRef(NamedTuple):
    dataset: StoredDataset
    number: int


class Run(NamedTuple):
    """Consecutive records of a source that lie in one shard."""

    shard: ShardRef
    records: int


@dataclass(frozen=True)
class Footprint:
    name: str
    """What messages call the source."""
    shards: list[ShardRef]
    record_map: RecordMap | None = None
    """Where each record is among `shards`. None unless the records follow the order of stored ones."""
    mixed: Sequence["Footprint"] = ()
    """For a mix, the footprints of its sources."""

    @classmethod
    def of_runs(cls, name: str, runs: Sequence[Run]) -> "Footprint":
        shards = list(dict.fromkeys(run.shard for run in runs))
        numbers = {shard: number for number, shard in enumerate(shards)}
        stored = [dataset.manifest.shards[number] for dataset, number in shards]
        segments = [Segment(numbers[shard], 0, records) for shard, records in runs]
        return cls(name, shards, RecordMap(stored, segments))

    def thinned(self, name: str, counts: Indices) -> "Footprint":
        """The footprint of some of the records: this many of each segment."""
        assert self.record_map
        numbers, counts = self.record_map.shards[counts > 0], counts[counts > 0]
        distinct, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        by_first_use = np.argsort(firsts)
        shards = [self.shards[number] for number in distinct[by_first_use].tolist()]
        stored = [dataset.manifest.shards[number] for dataset, number in shards]
        segments = np.stack([np.argsort(by_first_use)[places], np.zeros_like(counts), counts], axis=1)
        return Footprint(name, shards, RecordMap(stored, segments))

    def runs(self) -> list[Run]:
        """All the records in order. Empty without a record map."""
        if self.record_map is None:
            return []
        shards = map(self.shards.__getitem__, self.record_map.shards.tolist())
        return list(map(Run, shards, self.record_map.counts.tolist()))

    @functools.cached_property
    def version_1(self) -> "Footprint":
        """The shards that can only be read whole."""
        return Footprint(
            self.name, [each for each in self.shards if not each.dataset.manifest.shards[each.number].header]
        )

    @property
    def is_version_1(self) -> bool:
        return len(self.version_1.shards) == len(self.shards)

    def size_bytes(self) -> int:
        """The room that the shards take in a cache, which holds equal shards once."""
        stored = (dataset.manifest.shards[number] for dataset, number in self.shards)
        return sum({shard.digest: shard.size_bytes for shard in stored}.values())

    def fits_cache(self, share: float = 1.0) -> bool:
        """Whether all the shards fit in this share of each local cache that has some of them."""
        limits = {dataset.provider.cache_limit_bytes for dataset in by_dataset(self.shards)}
        return all(limit is None or self.size_bytes() <= limit * share for limit in limits)

    def around(self, order: Order, span: Span, first: int) -> tuple[list[ShardRef], list[ShardRef]]:
        """The shards that a rank is reading after `first` records of a pass, and those that come next."""
        if self.record_map is not None:
            numbers, next_numbers = order.shards_around(self.record_map, span, first)
            return [self.shards[n] for n in numbers], [self.shards[n] for n in next_numbers]
        now, following = list[ShardRef](), list[ShardRef]()
        positions = order.source_positions(int(span.positions(first, 1)[0]))
        for source, (own_order, position) in zip(self.mixed, positions, strict=False):
            if own_order is None:
                now += source.shards
            else:
                found = source.around(own_order, Span(position, None), 0)
                now += found[0]
                following += found[1]
        return now, following

    def warm(self) -> None:
        """Bring the shards into the local cache and check them: all, or the first ones if not all fit."""
        for dataset, numbers in by_dataset(self.shards).items():
            dataset.warm(numbers)


def by_dataset(shards: Iterable[ShardRef]) -> dict[StoredDataset, list[int]]:
    numbers: dict[StoredDataset, list[int]] = {}
    for dataset, number in dict.fromkeys(shards):
        numbers.setdefault(dataset, []).append(number)
    return numbers
