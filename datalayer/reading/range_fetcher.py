"""Fetches byte ranges of a dataset's shards, unchecked, and counts what each shard has cost."""

import math

import numpy as np

from datalayer.base.indices import Indices, distinct
from datalayer.base.memory import fresh_bytes
from datalayer.base.threads import raise_if_cancelled
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.reading.range_plan import Ranges, joined
from datalayer.records.values import Array
from datalayer.shards.base import ShardProvider, damaged_shard, missing_shard
from datalayer.stores.base import IncompleteObject, Store
from datalayer.stores.shared_fs import SharedFsStore

# Ranges this close share a request, which costs about as much as that many bytes.
BUCKET_GAP_BYTES = 2**16
_DISK_GAP_BYTES = 2**13
# A value of this size is worth a request of its own.
LARGE_BYTES = BUCKET_GAP_BYTES // 2
# The wait for a round of requests takes as long as the download of this many bytes.
_ROUND_BYTES = 2**18


class RangeFetcher:
    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self._shards, self._provider, self._key = manifest.shards, provider, DatasetKey.of_manifest(manifest)
        self.gap_bytes = _gap_bytes(provider.store)
        self.spent_bytes = np.zeros(len(manifest.shards), np.int64)
        """For each shard, the bytes that could have been downloaded for what its ranges have cost."""

    def fetch(self, ranges: Ranges, use_copies: bool, spare_bytes: float = math.inf) -> tuple[Array, Indices]:
        """The bytes of ranges that do not overlap, and the offset of each. Neighbours stay together."""
        raise_if_cancelled()
        order, numbers = ranges.in_order(), distinct(ranges.shards).tolist()
        stored = {number: (self._provider.store, self._key.shard(self._shards[number])) for number in numbers}
        copies = {number: self._provider.copy_of(self._shards[number]) for number in numbers if use_copies}
        places = {number: copies.get(number) or stored[number] for number in numbers}
        plans, offsets, size_bytes = [], np.empty(len(order), np.int64), 0
        for store in {id(store): store for store, _ in places.values()}.values():
            own = order[np.isin(ranges.shards[order], [n for n in numbers if places[n][0] is store])]
            requests, within = joined(ranges.at(own), _gap_bytes(store), spare_bytes)
            offsets[own], end = size_bytes + within, size_bytes + int(requests.sizes.sum())
            plans.append((store, requests, slice(size_bytes, end)))
            size_bytes = end
        data = fresh_bytes(size_bytes)
        for store, requests, span in plans:
            keys = [places[number][1] for number in requests.shards.tolist()]
            try:
                store.read_ranges(keys, requests.starts.tolist(), requests.sizes.tolist(), data[span].data)
            except IncompleteObject as error:
                if store is not self._provider.store:  # The copy has been evicted.
                    return self.fetch(ranges, use_copies=False, spare_bytes=spare_bytes)
                if error.is_absent:
                    raise missing_shard(store.locate(error.key), self._key) from None
                raise damaged_shard(store.locate(error.key), self._key, "it is too short") from None
            np.add.at(self.spent_bytes, requests.shards, requests.sizes + self.gap_bytes // 2)
        self.spent_bytes[numbers] += _ROUND_BYTES // len(numbers)
        return data, offsets

    def damaged(self, number: int, reason: str) -> DamagedDataError:
        location = self._provider.store.locate(self._key.shard(self._shards[number]))
        return damaged_shard(location, self._key, reason)


def _gap_bytes(store: Store) -> int:
    return _DISK_GAP_BYTES if isinstance(store, SharedFsStore) else BUCKET_GAP_BYTES
