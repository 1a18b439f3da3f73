"""The RecordSource of a stored revision."""

import math
from collections.abc import Sequence

from datalayer.base.indices import Indices
from datalayer.format.manifest import Manifest
from datalayer.format.part_table import ReadObject
from datalayer.format.record_map import RecordMap
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import Footprint, ShardRef
from datalayer.reading.mapped_shards import MAX_MAPPED_SHARDS
from datalayer.reading.narrow_columns import NARROW_BYTES
from datalayer.reading.source import ReadSize, RecordSource
from datalayer.reading.whole_shards import room_in_memory
from datalayer.records.selection.base import Selection
from datalayer.shards.base import ShardProvider

_READ_BYTES = 8 * 2**20
_LAZY_READ_BYTES = 64 * 2**20
_READ_RECORDS, _LAZY_READ_RECORDS = 2**14, 2**15
# The more rows of a narrow column a read has, the less each costs. Six long reads must fit in 256 MiB.
_TABLE_READ_BYTES, _TABLE_READ_RECORDS = (16 * 2**20, 40 * 2**20), (2**17, 2**18)


class StoredSource(RecordSource):
    def __init__(
        self, manifest: Manifest, provider: ShardProvider, read_table: ReadObject | None = None
    ) -> None:
        self.manifest, self.revision = manifest, manifest.revision
        self.read_table = read_table or provider.store.read
        self.schema, self.common_shapes = manifest.record, manifest.common_shapes
        # The footprint refers to this and not to the source: a cycle would keep unused shards pinned.
        self.dataset = StoredDataset(manifest, provider)
        shards = [ShardRef(self.dataset, number) for number in range(len(manifest.shards))]
        record_map = RecordMap(manifest.shards, manifest.segments)
        self._footprint = Footprint(str(self.dataset.key), shards, record_map)

    def __len__(self) -> int:
        return self.manifest.records

    def select(self, indices: Indices) -> Selection:
        return self.dataset.reader.select(indices)

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        if paths is None or self.manifest.shards[0].header is None:
            return 1.0
        return self.dataset.reader.ranges.share_of(0, paths)

    @property
    def footprint(self) -> Footprint:
        return self._footprint

    @property
    def read_size(self) -> ReadSize:
        can_map_all = len(self.manifest.shards) <= MAX_MAPPED_SHARDS
        most = (_READ_RECORDS, _LAZY_READ_RECORDS) if can_map_all else (MAX_MAPPED_SHARDS // 4,) * 2
        if (cache_bytes := self.dataset.provider.cache_limit_bytes) is None:
            stays_mapped = can_map_all and self.manifest.size_bytes <= room_in_memory()
            sizes = _READ_BYTES, _LAZY_READ_BYTES if stays_mapped else _READ_BYTES
        elif cache_bytes < self.manifest.size_bytes / max(1, len(self.manifest.shards)):
            sizes = (_READ_BYTES,) * 2  # Shards do not fit, and each read by ranges waits for the network.
        else:  # One read should replace only a small part of the cache.
            sizes = (min(_READ_BYTES, cache_bytes // 16),) * 2
        fits = self.manifest.size_bytes <= min(room_in_memory(), cache_bytes or math.inf)
        if can_map_all and fits and self._is_a_table():
            sizes, most = _TABLE_READ_BYTES, _TABLE_READ_RECORDS
        counts = (size_bytes * len(self) // self.manifest.plain_bytes for size_bytes in sizes)
        records, lazy_records = (max(1, count) for count in map(min, most, counts))
        return ReadSize(records, lazy_records)

    def _is_a_table(self) -> bool:
        widths = self.manifest.shaped_schema.widths
        return len(widths) == len(self.common_shapes) and max(widths.values(), default=0) <= NARROW_BYTES
