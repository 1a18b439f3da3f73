"""Which stored shards lie behind a view, so that it needs, fetches and shuffles only those."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from datalayer.format.manifest import Segment
from datalayer.format.record_map import RecordMap
from datalayer.reading.stored import StoredRef


class ShardRef(NamedTuple):
    """A shard of a stored dataset."""

    ref: StoredRef
    shard: int


class Run(NamedTuple):
    """Consecutive records of a view that lie in one shard."""

    place: ShardRef
    records: int


class Footprint:
    """The layout of a view that follows the stored order. Its shard numbers index `places`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.places = list(dict.fromkeys(run.place for run in runs))
        numbers = {place: number for number, place in enumerate(self.places)}
        shards = [ref.manifest.shards[shard] for ref, shard in self.places]
        self.layout = RecordMap(shards, [Segment(numbers[place], 0, records) for place, records in runs])

    def at(self, numbers: Iterable[int]) -> list[ShardRef]:
        return [self.places[number] for number in numbers]


def runs_of_stored(ref: StoredRef) -> list[Run]:
    pairs = zip(ref._layout.shards.tolist(), ref._layout.counts.tolist(), strict=True)
    return [Run(ShardRef(ref, shard), records) for shard, records in pairs]


def by_dataset(places: Iterable[ShardRef]) -> dict[StoredRef, list[int]]:
    shards: dict[StoredRef, list[int]] = {}
    for ref, shard in dict.fromkeys(places):
        shards.setdefault(ref, []).append(shard)
    return shards


def size_of(places: Iterable[ShardRef]) -> int:
    """The bytes that these take in a cache, which holds equal shards once."""
    shards = (ref.manifest.shards[shard] for ref, shard in places)
    return sum({shard.digest: shard.size_bytes for shard in shards}.values())
