"""Turns indices into stored records, from mapped shards or by ranges."""

import contextlib
import functools
from collections.abc import Iterable

import numpy as np

from datalayer.base.indices import Indices, distinct
from datalayer.errors import CacheLimitError, DamagedDataError
from datalayer.format.manifest import Manifest, Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.record_map import RecordMap, Segments
from datalayer.order.arithmetic import grouped
from datalayer.reading import mapped_shards, shard_table
from datalayer.reading.copied import CopiedSelection, shard_groups
from datalayer.reading.mapped_selection import MappedSelection
from datalayer.reading.prefetch import CachePrefetcher, PagePrefetcher
from datalayer.reading.ranged import RangeReader
from datalayer.reading.shard_schemas import ShardSchemas
from datalayer.reading.shard_table import OFFSETS, WIDTH
from datalayer.reading.whole_shards import WholeShards
from datalayer.records.casting import cast_selection
from datalayer.records.chunks import Lengths
from datalayer.records.selection.base import Selection
from datalayer.records.selection.lazy import LazySelection, interleaved
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.shards.base import ShardProvider


class Reader:
    """Reads one revision. Threads may share it."""

    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self.manifest = manifest
        schemas = ShardSchemas(manifest)
        self.table = shard_table.ShardTable(manifest, schemas)
        self.mapped_shards = mapped_shards.MappedShards(manifest, provider, self.table)
        self.record_map = RecordMap(manifest.shards, manifest.segments)
        self.ranges = RangeReader(manifest, provider, schemas)
        self.whole_shards = WholeShards(
            manifest, provider, self.mapped_shards, self.ranges.fetcher.spent_bytes
        )
        self._provider = provider
        self.prefetcher = (
            PagePrefetcher(manifest, provider)
            if provider.cache_limit_bytes is None
            else CachePrefetcher(manifest, provider, self.mapped_shards)
        )

    def select(self, indices: Indices) -> Selection:
        shards, rows, numbers = self._locate(indices)
        by_ranges = self.whole_shards.to_read_by_ranges(numbers.tolist())
        try:
            return self._select_split(shards, rows, numbers, by_ranges)
        except CacheLimitError:  # Others have filled the cache's disk meanwhile.
            possible = [number for number in numbers.tolist() if self.manifest.shards[number].header]
            if len(possible) == len(by_ranges):
                raise
        return self._select_split(shards, rows, numbers, possible)

    def _locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """Each record's shard and row, and the distinct shards."""
        shards, rows = self.record_map.locate(indices)
        few_shards = len(self.record_map.sizes) <= 8 * len(indices)
        return shards, rows, np.flatnonzero(np.bincount(shards)) if few_shards else distinct(shards)

    def _damaged(self, number: int, reason: str) -> DamagedDataError:
        return self.ranges.fetcher.damaged(number, reason)

    def _select_split(
        self, shards: Indices, rows: Indices, numbers: Indices, by_ranges: list[int]
    ) -> Selection:
        if not by_ranges:
            return self._select_whole(shards, rows, numbers)
        shaped, is_ranged = self.manifest.shaped_schema, np.isin(shards, by_ranges)
        ranged, whole = np.flatnonzero(is_ranged), np.flatnonzero(~is_ranged)
        found = self.ranges.select(shards[ranged], rows[ranged])
        groups = [(cast_selection(selection, shaped), ranged[places]) for selection, places in found]
        if len(whole):
            mapped = np.setdiff1d(numbers, by_ranges, assume_unique=True)
            groups.append((self._select_whole(shards[whole], rows[whole], mapped), whole))
            groups[-1][0].unpin()
        is_one = (
            len(groups) == 1
            and groups[0][0].schema is shaped.schema
            and isinstance(groups[0][0], LazySelection)
        )
        return groups[0][0] if is_one else interleaved(shaped, groups)

    def _select_whole(self, shards: Indices, rows: Indices, numbers: Indices) -> Selection:
        sizes, room_bytes = self.record_map.sizes[numbers], self.whole_shards.room_bytes
        if len(numbers) <= mapped_shards.MAX_MAPPED_SHARDS and sizes.sum() <= room_bytes:
            with contextlib.suppress(CacheLimitError):  # Smaller groups may still fit.
                return self._select_mapped(shards, rows, numbers.tolist())
        copied = CopiedSelection(self.manifest.record, self.manifest.common_shapes, len(shards))
        # Cached shards are read first, and those needed longest last, so the cache ends up with the latter.
        last_use = dict(zip(shards.tolist(), range(len(shards)), strict=True))
        stored, must_download = self.manifest.shards, self._provider.must_download
        in_order = sorted(last_use, key=lambda number: (must_download(stored[number]), last_use[number]))
        pairs = ((number, stored[number].size_bytes) for number in in_order)
        for group in shard_groups(pairs, room_bytes / 2, mapped_shards.MAX_MAPPED_SHARDS):
            places = np.flatnonzero(np.isin(shards, group))
            copied.copy_from(self._select_mapped(shards[places], rows[places], group), places)
        return copied

    def _select_mapped(self, shards: Indices, rows: Indices, numbers: list[int]) -> Selection:
        held, tables = self.mapped_shards.hold(numbers, can_use_ranges=True), self.table.tables
        select = functools.partial(MappedSelection, self.mapped_shards, self._damaged)
        if len(tables) == 1 or not self.table.table_numbers[numbers].any():
            return select(tables[0], shards, rows, held)
        # Some shards were written before the schema widened.
        copied = CopiedSelection(self.manifest.record, self.manifest.common_shapes, len(shards))
        for number, places in grouped(self.table.table_numbers.take(shards)):
            copied.copy_from(select(tables[number], shards[places], rows[places], held), places)
        return copied

    def vector_bounds(self, number: int, path: str) -> Lengths:
        """How many elements of a vector come before each record of a shard, and then their total."""
        if self.whole_shards.to_read_by_ranges([number]):
            return self.ranges.vector_bounds(number, path)
        held, records = self.mapped_shards.hold([number]), self.manifest.shards[number].records
        table = self.table.tables[self.table.table_numbers[number]]
        schema = table.shaped_schema.schema
        field = schema.paths.index(path)
        entry, item_bytes = table.columns[2 * field, :, number], schema.fields[field].numpy_dtype.itemsize
        if not entry[OFFSETS]:
            return np.arange(records + 1) * int(entry[WIDTH] // item_bytes)
        bounds = np.frombuffer(table.arena.view(entry[OFFSETS], 8 * (records + 1)), "<i8") // item_bytes
        del held  # Only now may the shard be unmapped.
        return np.asarray(bounds)


def manifest_for_reading(
    key: DatasetKey, shaped: ShapedSchema, shards: Iterable[Shard], segments: Segments | None
) -> Manifest:
    """As much of a manifest as a Reader needs, for shards that are not those of one revision."""
    return Manifest.model_construct(
        **vars(key),
        record=shaped.schema,
        common_shapes=shaped.common_shapes,
        shards=tuple(shards),
        segments=segments,
    )
