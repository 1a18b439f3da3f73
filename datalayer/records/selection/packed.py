"""Packed rows. Each field is put together only when it is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.segments import Runs, Segments
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array


class TokenColumn(NamedTuple):
    strings: Strings
    """What each segment takes of its record. If that is one token less than its size, `eos` follows."""
    pad: Array
    eos: Array | None


class PackedSelection(Selection):
    """The fields are `tokens`, then the segment ids, then the positions. `holder` has the tokens' bytes."""

    def __init__(
        self,
        schema: Schema,
        length: int,
        segments: Segments,
        tokens: Sequence[TokenColumn],
        holder: Selection | None,
    ) -> None:
        super().__init__(schema, [(length,)] * len(schema.fields), len(segments.padding))
        self._segments, self._tokens, self._holder = segments, tokens, holder
        self._latest: tuple[slice, Runs] | None = None

    def unpin(self) -> None:
        if self._holder:
            self._holder.unpin()

    def pin(self) -> None:
        if self._holder:
            self._holder.pin()

    def fill(self, field: int, rows: slice, out: Array) -> None:
        segments = self._segments.between(rows.start, rows.stop)
        if field < len(self._tokens):
            column, bounds = self._tokens[field], self._segments.bounds
            strings = column.strings.at(slice(bounds[rows.start], bounds[rows.stop]))
            _write_tokens(column._replace(strings=strings), segments, out, np.arange(len(out)))
            return
        latest = self._latest
        if latest is None or latest[0] != rows:
            latest = self._latest = rows, Runs(segments)
        write = latest[1].write_ids if field == len(self._tokens) else latest[1].write_positions
        write(out.reshape(-1))

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self.stacked(field, rows)]
        return data, [b""] * len(data)


def _write_tokens(column: TokenColumn, segments: Segments, out: Array, rows: Indices) -> None:
    """Into these rows of `out`, which is contiguous."""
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
