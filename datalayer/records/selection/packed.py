"""Packed rows. Each field is put together only when it is asked for, straight into its batch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array

# Up to this many stretches, a call for each costs less than sorting them by width.
_FEW_STRETCHES = 512


@dataclass(frozen=True)
class Segments:
    """The stretches of records in some rows. None is empty."""

    sizes: Indices
    """In tokens, with the end token."""
    targets: Indices
    """Where each begins, in all the rows end to end."""
    bounds: Indices
    """Where each row's segments begin, and where the last row's end."""
    totals: Indices
    """How many tokens each row has before its padding."""


class TokenColumn(NamedTuple):
    strings: Strings
    """What each segment takes of its record. If that is one token less than its size, `eos` follows."""
    pad: Array
    eos: Array | None


class PackedSelection(Selection):
    """The fields are `columns`, then the segment ids, then the positions. `holder` has the columns' bytes."""

    def __init__(
        self, schema: Schema, segments: Segments, columns: Sequence[TokenColumn], holder: Selection | None
    ) -> None:
        super().__init__(schema, [field.shape for field in schema.fields], len(segments.totals))  # type: ignore[misc]
        self._segments, self._columns, self._holder = segments, columns, holder
        self._length = (self.common_shapes[0] or (0,))[0]
        self._is_padded = bool((segments.totals < self._length).any())
        self._slices: dict[int, Indices | None] = {}

    def unpin(self) -> None:
        if self._holder:
            self._holder.unpin()

    def pin(self) -> None:
        if self._holder:
            self._holder.pin()

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        # NumPy repeats and gathers only into an array of its own, so `fill` takes one more copy.
        made = None if pool or rows.start == rows.stop else self._made_at_once(field, rows)
        return super().stacked(field, rows, pool) if made is None else made

    def fill(self, field: int, rows: slice, out: Array) -> None:
        if (made := self._made_at_once(field, rows)) is None:
            self._copy_segments(self._columns[field], rows, out)
        else:
            out[...] = made

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self.stacked(field, rows)]
        return data, [b""] * len(data)

    def _made_at_once(self, field: int, rows: slice) -> Array | None:
        if field >= len(self._columns):
            return self._numbering(rows, is_positions=field > len(self._columns))
        if field not in self._slices:
            self._slices[field] = self._row_slices(self._columns[field])
        starts, (strings, pad, _) = self._slices[field], self._columns[field]
        if starts is None or (starts := starts[rows]).min() < 0:
            return None
        return strings.gathered(starts, self._length * pad.itemsize).view(pad.dtype).reshape(len(starts), -1)

    def _row_slices(self, column: TokenColumn) -> Indices | None:
        """Where each row begins in the column's bytes, or -1 if it is not one slice of them."""
        if column.eos is not None:
            return None
        segments, shifts = (
            self._segments,
            column.strings.starts - self._segments.targets * column.pad.itemsize,
        )
        firsts, breaks = segments.bounds[:-1], np.concatenate([[0], np.cumsum(shifts[1:] != shifts[:-1])])
        is_slice = (breaks[firsts] == breaks[segments.bounds[1:] - 1]) & (segments.totals == self._length)
        return np.where(is_slice, column.strings.starts[firsts], -1)

    def _copy_segments(self, column: TokenColumn, rows: slice, out: Array) -> None:
        segments, (strings, pad, eos) = self._segments, column
        own = slice(segments.bounds[rows.start], segments.bounds[rows.stop])
        targets = segments.targets[own] - rows.start * self._length
        strings = Strings(strings.source, strings.starts[own], strings.lengths[own])
        if self._is_padded:
            out[...] = pad
        if eos is not None:  # Where a segment has none, its last token is copied over this.
            out.reshape(-1)[targets + segments.sizes[own] - 1] = eos
        copy = strings.copy_each_to if len(targets) <= _FEW_STRETCHES else strings.copy_to
        copy(out, targets * pad.itemsize)

    def _numbering(self, rows: slice, is_positions: bool) -> Array:
        numbers, starts, sizes, bounds = self._runs
        own = slice(bounds[rows.start], bounds[rows.stop])
        made: Array = (starts if is_positions else numbers)[own].repeat(sizes[own]).reshape(-1, self._length)
        if is_positions:
            np.subtract(self._columns_of_a_row, made, out=made)
            if self._is_padded:
                np.maximum(made, 0, out=made)
        return made

    @functools.cached_property
    def _columns_of_a_row(self) -> Array:
        return np.arange(self._length, dtype=np.int32)

    @functools.cached_property
    def _runs(self) -> tuple[Array, Array, Indices, Indices]:
        """The segments' ids, first columns, sizes and bounds, with a run of padding after each row."""
        segments = self._segments
        bounds, sizes = segments.bounds, segments.sizes
        rows = np.arange(self.count).repeat(np.diff(bounds))
        numbers = (np.arange(1, len(sizes) + 1) - bounds[rows]).astype(np.int32)
        starts = (segments.targets - rows * self._length).astype(np.int32)
        if not self._is_padded:
            return numbers, starts, sizes, bounds
        ends, padding = bounds[1:], self._length - segments.totals
        numbers, starts = np.insert(numbers, ends, 0), np.insert(starts, ends, self._length)
        return numbers, starts, np.insert(sizes, ends, padding), bounds + np.arange(len(bounds))
