"""Several stored datasets as one, so that a single gather reads a batch from any number of them."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.errors import DamagedDataError
from datalayer.format.record_map import RecordMap
from datalayer.order.arithmetic import starts_of
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import MAX_PINNED_SHARE, Footprint, ShardRef
from datalayer.reading.mapped_shards import MAX_MAPPED_SHARDS
from datalayer.reading.reader import Reader, manifest_for_reading
from datalayer.reading.whole_shards import room_in_memory
from datalayer.records.casting import same_bytes
from datalayer.records.selection.base import Selection
from datalayer.records.shaped_schema import ShapedSchema

Starts = Mapping[StoredDataset, int]
"""The index of each dataset's first record."""


class JointDataset:
    """Has the records of `datasets` end to end. It opens its reader at the first use, and after pickling."""

    def __init__(self, datasets: Sequence[StoredDataset], shaped: ShapedSchema) -> None:
        self._datasets, self._shaped = datasets, shaped
        firsts = starts_of([each.manifest.records for each in datasets]).tolist()
        self.starts: Starts = dict(zip(datasets, firsts, strict=False))
        self._reader: _JointReader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return JointDataset, (self._datasets, self._shaped)

    def can_read(self, footprint: Footprint) -> bool:
        """Whether the datasets' bytes are alike, and these of their shards can stay mapped together."""
        shards = [shard for each in self._datasets for shard in each.manifest.shards]
        providers = [each.provider for each in self._datasets]
        are_in_place = all(each.cache_limit_bytes is None for each in providers)
        return (
            (are_in_place or all(each is providers[0] for each in providers))
            and footprint.fits_cache(MAX_PINNED_SHARE)
            and footprint.size_bytes() <= room_in_memory()
            and len(shards) <= MAX_MAPPED_SHARDS
            and all(shard.header for shard in shards)  # Those of format version 1 do not name their schema.
            and all(same_bytes(each.manifest.shaped_schema, self._shaped) for each in self._datasets)
        )

    def select(self, indices: Indices) -> Selection:
        """Maps the shards whole."""
        if self._reader is None:
            key = *self._datasets, self._shaped
            self._reader = _readers.get(key) or _readers.setdefault(
                key, _JointReader(self._datasets, self._shaped)
            )
        return self._reader.select(indices)


class _JointReader(Reader):
    def __init__(self, datasets: Sequence[StoredDataset], shaped: ShapedSchema) -> None:
        self._owners = [ShardRef(each, n) for each in datasets for n in range(len(each.manifest.shards))]
        record_maps = [RecordMap(each.manifest.shards, each.manifest.segments) for each in datasets]
        segments = [
            np.stack([record_map.shards + first, record_map.first_rows, record_map.counts], axis=1)
            for record_map, first in zip(
                record_maps, starts_of([len(each.sizes) for each in record_maps]), strict=False
            )
        ]
        shards = (dataset.manifest.shards[number] for dataset, number in self._owners)
        manifest = manifest_for_reading(datasets[0].key, shaped, shards, np.concatenate(segments))
        super().__init__(manifest, datasets[0].provider)
        self.mapped_shards.locations = [(dataset.provider, dataset.key) for dataset, _ in self._owners]

    def select(self, indices: Indices) -> Selection:
        return self._select_whole(*self._locate(indices))

    def _damaged(self, number: int, reason: str) -> DamagedDataError:
        dataset, own_number = self._owners[number]
        return dataset.reader.ranges.fetcher.damaged(own_number, reason)


# Views of the same datasets share a reader, since Linux allows a process only so many mappings.
_readers: "weakref.WeakValueDictionary[tuple[object, ...], _JointReader]" = weakref.WeakValueDictionary()
