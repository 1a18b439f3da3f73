"""Gathers records from mapped shards. No Python runs for each record of a field with a common shape."""

import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datalayer.base.indices import Indices, distinct
from datalayer.errors import DamagedDataError
from datalayer.format import compression
from datalayer.reading import mapped_shards, shard_table
from datalayer.reading.narrow_columns import NarrowColumns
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
from datalayer.shards.writes import shard_writes

_RECHECK_AFTER_S = 0.01


class MappedSelection(Selection):
    def __init__(
        self,
        mapped: mapped_shards.MappedShards,
        damaged: Callable[[int, str], DamagedDataError],
        table: shard_table.ColumnTable,
        shards: Indices,
        rows: Indices,
        held: mapped_shards.HeldShards,
    ) -> None:
        super().__init__(table.shaped_schema.schema, table.shaped_schema.common_shapes, len(shards))
        self._mapped, self._damaged = mapped, damaged
        self._table, self._widths = table, table.widths
        self._shards, self._rows, self._numbers = shards, rows, list(held)
        self._grid_rows: dict[int, Lengths] = {}
        self._located: dict[int, tuple[Lengths, Lengths]] = {}
        self._narrow = NarrowColumns(table, self._numbers, shards, rows)
        self._held: mapped_shards.HeldShards | None = held
        self._last_held = weakref.ref(held)
        self._recheck_due = time.monotonic() + _RECHECK_AFTER_S
        self._writes_seen = mapped.writes_seen

    def unpin(self) -> None:
        self._held = None

    def pin(self) -> None:
        writes = shard_writes.mark()
        self._held = self._last_held() if writes == self._writes_seen else None
        due = time.monotonic() > self._recheck_due
        if due:
            self._recheck_due = time.monotonic() + _RECHECK_AFTER_S
        if self._held is None or (due and self._mapped.recheck(self._numbers)):
            self._held = None
            self._held = self._mapped.hold(self._numbers)
            self._last_held, self._writes_seen = weakref.ref(self._held), writes

    def fill(self, field: int, rows: slice, out: Array) -> None:
        column, table = 2 * field, self._table
        width = self._widths[column]
        if column in table.compressed:
            out.reshape(-1).view(np.uint8)[:] = np.frombuffer(b"".join(self._strings(column, rows)), np.uint8)
        elif self._narrow.try_to_fill(column, rows, out):
            return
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
        return self._table.arena.strings(*self._locate(2 * field))

    def data_sizes(self, field: int) -> Lengths:
        return self._all_extents(2 * field)[1]

    def values(self, field: int, rows: slice) -> list[Any]:
        try:
            return super().values(field, rows)
        except ValueError as error:
            raise self._damaged(int(self._shards[rows.start]), f"a value is unreadable ({error})") from None

    def _strings(self, column: int, rows: slice) -> Sequence[Bytes]:
        shards, arena = self._shards[rows], self._table.arena
        if column not in self._table.compressed:
            if column not in self._located:
                self._located[column] = self._locate(column)
            offsets, lengths = self._located[column]
            return arena.views(offsets[rows], lengths[rows])
        entries = self._table.columns[column].take(shards, axis=1)
        starts, lengths = self._extents(entries, self._rows[rows])
        packed = entries[FRAMES] != 0
        strings: list[Bytes] = list(arena.views(entries[DATA] + starts, lengths * ~packed))
        for shard in distinct(shards[packed]).tolist():
            places = np.flatnonzero(shards == shard)
            entry = entries[:, places[0]].tolist()
            bounds = np.frombuffer(arena.view(entry[FRAMES], entry[FRAMES_BYTES]), "<i8").reshape(-1, 2)
            frames = arena.view(entry[DATA], entry[DATA_BYTES])
            try:
                found = compression.extract(frames, bounds, starts[places], lengths[places])
            except ValueError as error:
                raise self._damaged(shard, str(error)) from None
            for place, string in zip(places.tolist(), found, strict=True):
                strings[place] = string
        return strings

    def _locate(self, column: int) -> tuple[Lengths, Lengths]:
        """Where each record's string of an uncompressed column starts in the arena, and its length."""
        starts, lengths = self._all_extents(column)
        return self._table.columns[column, DATA].take(self._shards) + starts, lengths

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
