"""Packed rows. Each field is put together only when it is asked for."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.segments import Runs, Segments
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array


class TokenColumn(NamedTuple):
    strings: Strings
    """What each segment takes of its record. If that is one token less than its size, `eos` follows."""
    pad: Array
    eos: Array | None


class _PackedRows(Selection):
    """The fields are those with tokens, then the segment ids, then the positions."""

    def __init__(self, schema: Schema, segments: Segments) -> None:
        shapes = [tuple(size or 0 for size in field.shape or ()) for field in schema.fields]
        super().__init__(schema, shapes, len(segments.padding))
        self.segments = segments
        self._latest: tuple[slice, Runs] | None = None

    @abstractmethod
    def write_tokens(self, field: int, rows: slice, out: Array, targets: Indices) -> None:
        """Into the rows `targets` of `out`, which is contiguous."""

    def fill(self, field: int, rows: slice, out: Array) -> None:
        ids_field, latest = len(self.common_shapes) - 2, self._latest
        if field < ids_field:
            self.write_tokens(field, rows, out, np.arange(len(out)))
            return
        if latest is None or latest[0] != rows:
            latest = self._latest = rows, Runs(self.segments.between(rows.start, rows.stop))
        write = latest[1].write_ids if field == ids_field else latest[1].write_positions
        write(out.reshape(-1))

    def columns(self, field: int, bounds: Sequence[int], pool: BufferPool | None = None) -> list[Array]:
        """All in one array, since each takes many calls."""
        whole, first = self.stacked(field, slice(bounds[0], bounds[-1]), pool), bounds[0]
        return [whole[low - first : high - first] for low, high in itertools.pairwise(bounds)]

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self.stacked(field, rows)]
        return data, [b""] * len(data)


class PackedSelection(_PackedRows):
    """Rows of one pack. `holder` has the tokens' bytes."""

    def __init__(
        self, schema: Schema, segments: Segments, tokens: Sequence[TokenColumn], holder: Selection | None
    ) -> None:
        super().__init__(schema, segments)
        self._tokens, self._holder = tokens, holder

    def unpin(self) -> None:
        if self._holder:
            self._holder.unpin()

    def pin(self) -> None:
        if self._holder:
            self._holder.pin()

    def write_tokens(self, field: int, rows: slice, out: Array, targets: Indices) -> None:
        column, bounds = self._tokens[field], self.segments.bounds
        column = column._replace(strings=column.strings.at(slice(bounds[rows.start], bounds[rows.stop])))
        _write_tokens(column, self.segments.between(rows.start, rows.stop), out, targets)


class JoinedPacks(_PackedRows):
    """Rows of several packs that have one schema. Each group comes with the ascending rows that it gets."""

    def __init__(self, groups: Sequence[tuple[PackedSelection, Indices]]) -> None:
        self._groups, each = groups, [group.segments for group, _ in groups]
        order = np.concatenate([places for _, places in groups]).argsort()
        counts = np.concatenate([own.bounds[1:] - own.bounds[:-1] for own in each])
        firsts, counts = (counts.cumsum() - counts)[order], counts[order]
        sizes = np.concatenate([own.sizes for own in each])[ranges(firsts, counts)]
        padding = np.concatenate([own.padding for own in each])[order]
        super().__init__(groups[0][0].schema, Segments(sizes, np.append(0, counts.cumsum()), padding))

    def unpin(self) -> None:
        for group, _ in self._groups:
            group.unpin()

    def pin(self) -> None:
        for group, _ in self._groups:
            group.pin()

    def write_tokens(self, field: int, rows: slice, out: Array, targets: Indices) -> None:
        for group, places in self._groups:
            low, high = places.searchsorted((rows.start, rows.stop)).tolist()
            if low < high:
                group.write_tokens(field, slice(low, high), out, targets[places[low:high] - rows.start])


def _write_tokens(column: TokenColumn, segments: Segments, out: Array, rows: Indices) -> None:
    (strings, pad, eos), (sizes, bounds, padding) = column, segments
    length, counts = out.shape[1], bounds[1:] - bounds[:-1]
    if eos is None:  # Records that were stored side by side make a row that is one slice.
        gaps = np.concatenate([[0], (strings.starts[1:] != (strings.starts + strings.lengths)[:-1]).cumsum()])
        is_slice = (gaps[bounds[:-1]] == gaps[bounds[1:] - 1]) & (padding == 0)
        if is_slice.any():
            strings.at(bounds[:-1][is_slice]).copy_rows_to(out, rows[is_slice])
            if is_slice.all():
                return
            is_left, others = (~is_slice).repeat(counts), ~is_slice
            strings, sizes = strings.at(is_left), sizes[is_left]
            rows, counts, padding = rows[others], counts[others], padding[others]
    totals = length - padding
    ends = sizes.cumsum() + (rows * length + totals - totals.cumsum()).repeat(counts)
    strings.copy_to(out, (ends - sizes) * pad.itemsize)
    if eos is not None:
        out.reshape(-1)[ends[strings.lengths < sizes * pad.itemsize] - 1] = eos
    if padding.any():
        pads = memoryview(pad.tobytes() * int(padding.max()))
        filling = Strings(pads, np.zeros_like(padding), padding * pad.itemsize)
        filling.copy_to(out, (rows * length + totals) * pad.itemsize)
