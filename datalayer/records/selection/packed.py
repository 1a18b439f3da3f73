"""Packed rows. Each field is put together only when it is asked for, and each byte is written once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array

_MOST_KEPT_VIEWS = 2**14


class Segments(NamedTuple):
    """The stretches of records in some rows. None is empty."""

    sizes: Indices
    """In tokens, with the end token."""
    bounds: Indices
    """Where each row's segments begin, and where the last row's end."""
    padding: Indices
    """How many places are left at the end of each row."""


class TokenColumn(NamedTuple):
    strings: Strings
    """What each segment takes of its record. If that is one token less than its size, `eos` follows."""
    pad: Array
    eos: Array | None


_Maker = Callable[[int, int], Array]
"""Gives a field of the rows from one number up to another, as a new flat array."""


class PackedSelection(Selection):
    """The fields are `columns`, then the segment ids, then the positions. `holder` has the columns' bytes."""

    def __init__(
        self,
        schema: Schema,
        length: int,
        segments: Segments,
        columns: Sequence[TokenColumn],
        holder: Selection | None,
    ) -> None:
        super().__init__(schema, [(length,)] * len(schema.fields), len(segments.padding))
        self._length, self._segments, self._columns, self._holder = length, segments, columns, holder
        self._makers: dict[int, _Maker] = {}

    def unpin(self) -> None:
        if self._holder:
            self._holder.unpin()

    def pin(self) -> None:
        if self._holder:
            self._holder.pin()

    def column(self, field: int, rows: slice) -> Array:
        if rows.start == rows.stop:
            return np.empty((0, self._length), self.schema.fields[field].numpy_dtype)
        maker = self._makers.get(field) or self._makers.setdefault(field, self._maker(field))
        return maker(rows.start, rows.stop).reshape(-1, self._length)

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        return super().stacked(field, rows, pool) if pool else self.column(field, rows)

    def fill(self, field: int, rows: slice, out: Array) -> None:
        out[...] = self.column(field, rows)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self.column(field, rows)]
        return data, [b""] * len(data)

    def _maker(self, field: int) -> _Maker:
        if field < len(self._columns):
            return _tokens(self._columns[field], self._segments, self._length)
        if field == len(self._columns):
            return _segment_ids(self._segments)
        return _positions(self._segments, self._length)


def _tokens(column: TokenColumn, segments: Segments, length: int) -> _Maker:
    (strings, pad, eos), (sizes, bounds, padding) = column, segments
    ends, firsts, lasts = strings.starts + strings.lengths, bounds[:-1], bounds[1:] - 1
    # What follows each segment, as a key of `_fillers`.
    fillers = sizes - strings.lengths // pad.itemsize
    fillers[lasts] += 2 * padding
    filler_views = _fillers(length, pad.tobytes(), (pad if eos is None else eos).tobytes())
    gaps = np.concatenate([[0], np.cumsum(strings.starts[1:] != ends[:-1])])
    is_slice = (gaps[firsts] == gaps[lasts]) & (padding == 0) & (eos is None)
    row_starts, others_before = strings.starts[firsts], np.concatenate([[0], np.cumsum(~is_slice)])
    slices = strings.windows(length * pad.itemsize) if is_slice.any() else None

    def make(low: int, high: int) -> Array:
        if slices is not None and others_before[low] == others_before[high]:
            return slices(row_starts[low:high]).view(pad.dtype)
        own, source = slice(bounds[low], bounds[high]), strings.source
        parts: list[Any] = [None] * (2 * (own.stop - own.start))
        parts[::2] = [
            source[a:b] for a, b in zip(strings.starts[own].tolist(), ends[own].tolist(), strict=True)
        ]
        parts[1::2] = map(filler_views.__getitem__, fillers[own].tolist())
        return np.frombuffer(bytearray().join(parts), pad.dtype)

    return make


def _segment_ids(segments: Segments) -> _Maker:
    bounds = segments.bounds
    numbers = np.arange(1, bounds[-1] + 1) - bounds[:-1].repeat(np.diff(bounds))
    ids, _ = _with_padding(segments, numbers.astype(np.int32), np.zeros(len(bounds) - 1, np.int32))
    sizes, starts = _with_padding(segments, segments.sizes, segments.padding)
    return lambda low, high: ids[starts[low] : starts[high]].repeat(sizes[starts[low] : starts[high]])


def _positions(segments: Segments, length: int) -> _Maker:
    sizes, starts = _with_padding(segments, segments.sizes, -segments.padding)
    ramps = _ramps(length).__getitem__
    return lambda low, high: np.frombuffer(
        bytearray().join(map(ramps, sizes[starts[low] : starts[high]].tolist())), np.int32
    )


def _with_padding(segments: Segments, values: Array, of_padding: Array) -> tuple[Array, list[int]]:
    """A value for each segment and each run of padding, and where each row's values begin."""
    is_padded, bounds = segments.padding > 0, segments.bounds
    if is_padded.any():
        values = np.insert(values, bounds[1:][is_padded], of_padding[is_padded])
        bounds = bounds + np.concatenate([[0], np.cumsum(is_padded)])
    return values, bounds.tolist()


class _Views(dict[int, memoryview]):
    """Keeps the views that `make` gives. Making one takes longer than copying a segment does."""

    def __init__(self, make: Callable[[int], memoryview]) -> None:
        self._make = make

    def __missing__(self, key: int) -> memoryview:
        return self._make(key) if len(self) >= _MOST_KEPT_VIEWS else self.setdefault(key, self._make(key))


@functools.lru_cache(maxsize=4)
def _ramps(length: int) -> _Views:
    """For n, the positions from 0 up to n. For -n, so many zeros."""
    ramp, zeros = np.arange(length, dtype=np.int32).data, np.zeros(length, np.int32).data
    return _Views(lambda size: ramp[:size] if size > 0 else zeros[:-size])


@functools.lru_cache(maxsize=16)
def _fillers(length: int, pad: bytes, eos: bytes) -> _Views:
    """For 2n, the pad n times. For 2n + 1, the end token before that."""
    tokens, size = memoryview(eos + pad * length), len(pad)
    return _Views(lambda key: tokens[size * (1 - key % 2) : size * (1 + key // 2)])
