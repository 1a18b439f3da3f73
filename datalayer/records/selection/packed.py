"""Packed rows. Each field is put together only when it is asked for, and each byte is written once.

That is quickest a few rows at a time, in memory that was just freed and so is still in the processor's cache.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.segments import RowBuilder, Segments, positions, segment_ids
from datalayer.records.selection.strings import Strings, row_gatherer
from datalayer.records.spec import Schema
from datalayer.records.values import Array

_TOKENS_AT_ONCE = 2**16
# Rows that are each one slice take one gather. For wider ones, that saves nothing.
_GATHERED_UP_TO_BYTES = 2**16


class TokenSlices(NamedTuple):
    """The slices of some buffers that, end to end, are one field of some rows."""

    buffers: Sequence[memoryview]
    table: Indices
    """For each slice: the number of its buffer, its start and its stop."""
    bounds: Indices
    """Where each row's slices begin, and where the last row's end."""

    @classmethod
    def of(cls, strings: Strings, segments: Segments, pad: Array, eos: Array | None) -> "TokenSlices":
        """`strings` has what each segment takes of its record. If that is one token short, `eos` follows."""
        (sizes, bounds, padding), width = segments, pad.itemsize
        fillers = (pad if eos is None else eos).tobytes() + pad.tobytes() * int(padding.max(initial=0))
        starts, stops = strings.starts, strings.starts + strings.lengths
        filler_starts, filler_stops = width + strings.lengths - sizes * width, np.full(len(sizes), width)
        filler_stops[bounds[1:] - 1] += padding * width
        # Records that were stored side by side are one slice.
        is_edge = np.empty(len(sizes) + 1, bool)
        is_edge[1:-1] = (starts[1:] != stops[:-1]) | (filler_starts[:-1] < width)
        is_edge[bounds] = True
        edges = np.flatnonzero(is_edge)
        firsts, lasts = edges[:-1], edges[1:] - 1
        zeros = np.zeros_like(firsts)
        pairs = zeros, starts[firsts], stops[lasts], zeros + 1, filler_starts[lasts], filler_stops[lasts]
        table = np.stack(pairs, axis=1).reshape(-1, 3)
        kept = np.flatnonzero(table[:, 1] < table[:, 2])
        rows = kept.searchsorted(2 * edges.searchsorted(bounds))
        return cls([strings.source, memoryview(fillers)], table.take(kept, axis=0), rows)

    def builder(self, dtype: np.dtype[np.generic], length: int) -> RowBuilder:
        width, firsts = length * dtype.itemsize, self.table[self.bounds[:-1]]
        is_slice = (
            (firsts[:, 0] == 0) & (firsts[:, 2] - firsts[:, 1] == width) & (width < _GATHERED_UP_TO_BYTES)
        )
        others_before = np.append(0, (~is_slice).cumsum())
        gather = row_gatherer(self.buffers[0], width) if is_slice.any() else None

        def make(low: int, high: int) -> Array:
            if gather and others_before[low] == others_before[high]:
                return gather(firsts[low:high, 1]).view(dtype)
            numbers, starts, stops = self.table[self.bounds[low] : self.bounds[high]].T.tolist()
            buffers = map(self.buffers.__getitem__, numbers)
            parts: Iterator[Any] = map(operator.getitem, buffers, map(slice, starts, stops))
            return np.frombuffer(bytearray().join(parts), dtype)

        return make


class PackedSelection(Selection):
    """The fields are `tokens`, then the segment ids, then the positions. `holders` have the tokens' bytes."""

    def __init__(
        self,
        schema: Schema,
        length: int,
        segments: Segments,
        tokens: Sequence[TokenSlices],
        holders: Sequence[Selection],
    ) -> None:
        super().__init__(schema, [(length,)] * len(schema.fields), len(segments.padding))
        self._length, self._segments, self._tokens, self._holders = length, segments, tokens, holders
        self._builders: dict[int, RowBuilder] = {}

    @classmethod
    def joined(cls, groups: Sequence["PackedSelection"], places: Sequence[Indices]) -> "PackedSelection":
        """The rows of several packs that have one schema, each at its place."""
        first, order = groups[0], np.concatenate(places).argsort()
        each = [group._segments for group in groups]
        sizes, bounds = _reordered([own.sizes for own in each], [own.bounds for own in each], order)
        segments = Segments(sizes, bounds, np.concatenate([own.padding for own in each])[order])
        tokens = []
        for parts in zip(*(group._tokens for group in groups), strict=True):
            buffers, tables = list[memoryview](), []
            for part in parts:
                tables.append(np.add(part.table, (len(buffers), 0, 0)))
                buffers += part.buffers
            tokens.append(TokenSlices(buffers, *_reordered(tables, [part.bounds for part in parts], order)))
        holders = [holder for group in groups for holder in group._holders]
        return cls(first.schema, first._length, segments, tokens, holders)

    def unpin(self) -> None:
        for holder in self._holders:
            holder.unpin()

    def pin(self) -> None:
        for holder in self._holders:
            holder.pin()

    def column(self, field: int, rows: slice) -> Array:
        if rows.start == rows.stop:
            return np.empty((0, self._length), self.schema.fields[field].numpy_dtype)
        builder = self._builders.get(field) or self._builders.setdefault(field, self._builder(field))
        return builder(rows.start, rows.stop).reshape(-1, self._length)

    def columns(self, field: int, bounds: Sequence[int], pool: BufferPool | None = None) -> Iterator[Array]:
        step = max(1, _TOKENS_AT_ONCE // (self._length * (bounds[1] - bounds[0])))
        # Each array is let go just before one takes its place. If a batch's fields were all freed at once,
        # malloc would give their pages back to the system, and getting them again takes longer than the rest.
        latest: list[Array] = []
        for number in range(0, len(bounds) - 1, step):
            edges = bounds[number : number + step + 1]
            del latest[:-1]
            latest.append(self.column(field, slice(edges[0], edges[-1])))
            for low, high in itertools.pairwise(edges):
                yield latest[-1][low - edges[0] : high - edges[0]]

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        return super().stacked(field, rows, pool) if pool else self.column(field, rows)

    def fill(self, field: int, rows: slice, out: Array) -> None:
        step = max(1, _TOKENS_AT_ONCE // self._length)
        for low in range(rows.start, rows.stop, step):
            part = self.column(field, slice(low, min(low + step, rows.stop)))
            out[low - rows.start :][: len(part)] = part

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self.column(field, rows)]
        return data, [b""] * len(data)

    def _builder(self, field: int) -> RowBuilder:
        if field < len(self._tokens):
            return self._tokens[field].builder(self.schema.fields[field].numpy_dtype, self._length)
        if field == len(self._tokens):
            return segment_ids(self._segments)
        return positions(self._segments, self._length)


def _reordered(
    items: Sequence[Indices], bounds: Sequence[Indices], order: Indices
) -> tuple[Indices, Indices]:
    """For groups of rows with some items each: the items with the rows in this order, and their bounds."""
    counts = np.concatenate([own[1:] - own[:-1] for own in bounds])
    firsts, counts = (counts.cumsum() - counts)[order], counts[order]
    return np.concatenate(items).take(ranges(firsts, counts), axis=0), np.append(0, counts.cumsum())
