"""Gathers stored records. No Python runs for each record or shard of a field with a common shape."""

import math
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.errors import DamagedDataError
from datalayer.format import compression
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.record_map import RecordMap
from datalayer.order.arithmetic import grouped
from datalayer.reading import mapped_shards, shard_table
from datalayer.reading.copied import CopiedSelection, shard_groups
from datalayer.reading.prefetch import CachePrefetcher, PagePrefetcher
from datalayer.reading.shard_table import (
    DATA,
    DATA_BYTES,
    FRAMES,
    FRAMES_BYTES,
    GRID_ROW,
    OFFSETS,
    STRIDE,
    WIDTH,
)
from datalayer.records import codec
from datalayer.records.chunks import Column, Lengths
from datalayer.records.nulls import Markers, markers_of
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.strings import Strings
from datalayer.records.values import Array
from datalayer.shards.base import ShardProvider, damaged_shard

_RECHECK_AFTER_S = 0.01


class Reader:
    """Reads one revision. Threads may share it."""

    def __init__(self, manifest: Manifest, provider: ShardProvider) -> None:
        self.manifest = manifest
        self.table = shard_table.ShardTable(manifest)
        self.mapped_shards = mapped_shards.MappedShards(manifest, provider, self.table)
        self.layout = RecordMap(manifest.shards, manifest.segments)
        self._provider = provider
        self.room_bytes = provider.cache_limit_bytes or math.inf
        self.prefetcher = (
            PagePrefetcher(manifest, provider)
            if provider.cache_limit_bytes is None
            else CachePrefetcher(manifest, provider, self.mapped_shards)
        )

    def select(self, indices: Indices) -> Selection:
        shards, rows = self.layout.locate(indices)
        few_shards = len(self.layout.sizes) <= 8 * len(indices)
        numbers = np.flatnonzero(np.bincount(shards)) if few_shards else np.unique(shards)
        sizes = self.layout.sizes[numbers]
        if len(numbers) <= mapped_shards.MAX_MAPPED_SHARDS and sizes.sum() <= self.room_bytes:
            return self._select_mapped(shards, rows, numbers.tolist())
        copied = CopiedSelection(self.manifest.record, self.manifest.common_shapes, len(indices))
        # Cached shards are read first, and those needed longest last, so the cache ends up with the latter.
        last_use = dict(zip(shards.tolist(), range(len(shards)), strict=True))
        stored, must_download = self.manifest.shards, self._provider.must_download
        in_order = sorted(last_use, key=lambda number: (must_download(stored[number]), last_use[number]))
        pairs = ((number, stored[number].size_bytes) for number in in_order)
        for group in shard_groups(pairs, self.room_bytes / 2, mapped_shards.MAX_MAPPED_SHARDS):
            places = np.flatnonzero(np.isin(shards, group))
            copied.copy_from(self._select_mapped(shards[places], rows[places], group), places)
        return copied

    def _select_mapped(self, shards: Indices, rows: Indices, numbers: list[int]) -> Selection:
        held, tables = self.mapped_shards.hold(numbers), self.table.tables
        if len(tables) == 1 or not self.table.table_numbers[numbers].any():
            return _StoredSelection(self, tables[0], shards, rows, held)
        # Some shards were written before the schema widened.
        copied = CopiedSelection(self.manifest.record, self.manifest.common_shapes, len(shards))
        for number, places in grouped(self.table.table_numbers.take(shards)):
            copied.copy_from(
                _StoredSelection(self, tables[number], shards[places], rows[places], held), places
            )
        return copied

    def vector_lengths(self, number: int, path: str) -> Lengths:
        """How many elements a vector has in each record of a shard. It is quicker than selecting them all."""
        held, records = self.mapped_shards.hold([number]), self.manifest.shards[number].records
        table = self.table.tables[self.table.table_numbers[number]]
        schema = table.shaped_schema.schema
        field = schema.paths.index(path)
        entry, item_bytes = table.columns[2 * field, :, number], schema.fields[field].numpy_dtype.itemsize
        if not entry[OFFSETS]:
            return np.full(records, entry[WIDTH] // item_bytes)
        sizes = np.diff(np.frombuffer(table.arena.view(entry[OFFSETS], 8 * (records + 1)), "<i8"))
        del held  # Only now may the shard be unmapped.
        return np.asarray(sizes // item_bytes)

    def damaged(self, number: int, reason: str) -> DamagedDataError:
        key = DatasetKey.of_manifest(self.manifest)
        return damaged_shard(key.shard(self.manifest.shards[number]), key, reason)


class _StoredSelection(Selection):
    def __init__(
        self,
        reader: Reader,
        table: shard_table.ColumnTable,
        shards: Indices,
        rows: Indices,
        held: mapped_shards.HeldShards,
    ) -> None:
        super().__init__(table.shaped_schema.schema, table.shaped_schema.common_shapes, len(shards))
        self._reader, self._table, self._widths = reader, table, table.widths
        self._shards, self._rows, self._numbers = shards, rows, list(held)
        self._grid_rows: dict[int, Lengths] = {}
        self._held: mapped_shards.HeldShards | None = held
        self._last_held = weakref.ref(held)
        self._recheck_due = time.monotonic() + _RECHECK_AFTER_S

    def unpin(self) -> None:
        self._held = None

    def pin(self) -> None:
        self._held = self._last_held()
        due = time.monotonic() > self._recheck_due
        if due:
            self._recheck_due = time.monotonic() + _RECHECK_AFTER_S
        if self._held is None or (due and self._reader.mapped_shards.recheck(self._numbers)):
            self._held = None
            self._held = self._reader.mapped_shards.hold(self._numbers)
            self._last_held = weakref.ref(self._held)

    def fill(self, field: int, rows: slice, out: Array) -> None:
        column, table = 2 * field, self._table
        width = self._widths[column]
        if column in table.compressed:
            out.reshape(-1).view(np.uint8)[:] = np.frombuffer(b"".join(self._strings(column, rows)), np.uint8)
        elif column in table.off_grid:
            starts = table.columns[column, DATA].take(self._shards[rows]) + self._rows[rows] * width
            table.arena.copy_rows(starts, width, out)
        else:
            if column not in self._grid_rows:
                self._grid_rows[column] = table.columns[column, GRID_ROW].take(self._shards) + self._rows
            table.arena.take_rows(self._grid_rows[column][rows], width, out)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = self._strings(2 * field, rows)
        if codec.needs_layout(self.schema.fields[field]) or self.schema.fields[field].nullable:
            return data, self._strings(2 * field + 1, rows)
        return data, [b""] * len(data)

    def read_markers(self, field: int, rows: slice) -> Markers:
        column = 2 * field + 1
        if column in self._table.compressed:
            return markers_of(Column.of_strings(self._strings(column, rows)))
        entries = self._table.columns[column].take(self._shards[rows], axis=1)
        starts, lengths = self._extents(entries, self._rows[rows])
        places = np.flatnonzero(lengths == 1)
        markers, found = np.zeros(len(lengths), np.uint8), np.empty(len(places), np.uint8)
        self._table.arena.copy_rows((entries[DATA] + starts)[places], 1, found)
        markers[places] = found
        return markers

    def strings(self, field: int) -> Strings:
        if 2 * field in self._table.compressed:
            return super().strings(field)
        starts, lengths = self._all_extents(2 * field)
        return self._table.arena.strings(
            self._table.columns[2 * field, DATA].take(self._shards) + starts, lengths
        )

    def data_sizes(self, field: int) -> Lengths:
        return self._all_extents(2 * field)[1]

    def values(self, field: int, rows: slice) -> list[Any]:
        try:
            return super().values(field, rows)
        except ValueError as error:
            raise self._reader.damaged(
                int(self._shards[rows.start]), f"a value is unreadable ({error})"
            ) from None

    def _strings(self, column: int, rows: slice) -> Sequence[Bytes]:
        shards, arena = self._shards[rows], self._table.arena
        entries = self._table.columns[column].take(shards, axis=1)
        starts, lengths = self._extents(entries, self._rows[rows])
        packed = entries[FRAMES] != 0
        if not packed.any():
            return arena.views(entries[DATA] + starts, lengths)
        strings: list[Bytes] = list(arena.views(entries[DATA] + starts, lengths * ~packed))
        for shard in np.unique(shards[packed]).tolist():
            places = np.flatnonzero(shards == shard)
            entry = entries[:, places[0]].tolist()
            bounds = np.frombuffer(arena.view(entry[FRAMES], entry[FRAMES_BYTES]), "<i8").reshape(-1, 2)
            frames = arena.view(entry[DATA], entry[DATA_BYTES])
            try:
                found = compression.extract(frames, bounds, starts[places], lengths[places])
            except ValueError as error:
                raise self._reader.damaged(shard, str(error)) from None
            for place, string in zip(places.tolist(), found, strict=True):
                strings[place] = string
        return strings

    def _all_extents(self, column: int) -> tuple[Lengths, Lengths]:
        entries = self._table.columns[column]
        if not entries[OFFSETS, self._numbers].all():
            return self._extents(entries.take(self._shards, axis=1), self._rows)
        bounds = np.empty((self.count, 2), "<i8")
        self._table.arena.copy_rows(entries[OFFSETS].take(self._shards) + 8 * self._rows, 16, bounds)
        return bounds[:, 0], bounds[:, 1] - bounds[:, 0]

    def _extents(self, entries: Lengths, rows: Indices) -> tuple[Lengths, Lengths]:
        """Where each record's string starts in its column's plain bytes, and its length."""
        starts, lengths = rows * entries[STRIDE], entries[WIDTH].copy()
        varying = np.flatnonzero(entries[OFFSETS])
        if len(varying):
            bounds = np.empty((len(varying), 2), "<i8")
            self._table.arena.copy_rows(entries[OFFSETS, varying] + 8 * rows[varying], 16, bounds)
            starts[varying], lengths[varying] = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
        return starts, lengths
