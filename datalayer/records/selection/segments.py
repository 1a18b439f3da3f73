"""Where the records lie in packed rows, and the segment ids and positions that follow from that."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.records.values import Array

_MAX_KEPT_VIEWS = 2**14

RowBuilder = Callable[[int, int], Array]
"""Gives a field of the rows from one number up to another, as a new flat array."""


class Segments(NamedTuple):
    """The stretches of records in some rows. None is empty."""

    sizes: Indices
    """In tokens, with the end token."""
    bounds: Indices
    """Where each row's segments begin, and where the last row's end."""
    padding: Indices
    """How many places are left at the end of each row."""


def segment_ids(segments: Segments) -> RowBuilder:
    bounds = segments.bounds
    numbers = np.arange(1, bounds[-1] + 1) - bounds[:-1].repeat(np.diff(bounds))
    ids, _ = _with_padding(segments, numbers.astype(np.int32), np.zeros(len(bounds) - 1, np.int32))
    sizes, starts = _with_padding(segments, segments.sizes, segments.padding)
    return lambda low, high: ids[starts[low] : starts[high]].repeat(sizes[starts[low] : starts[high]])


def positions(segments: Segments, length: int) -> RowBuilder:
    sizes, starts = _with_padding(segments, segments.sizes, -segments.padding)
    ramps = _ramps(length).__getitem__
    return lambda low, high: np.frombuffer(
        bytearray().join(map(ramps, sizes[starts[low] : starts[high]].tolist())), np.int32
    )


def _with_padding(segments: Segments, values: Array, of_padding: Array) -> tuple[Array, Indices]:
    """A value for each segment and each run of padding, and where each row's values begin."""
    is_padded, bounds = segments.padding > 0, segments.bounds
    if is_padded.any():
        values = np.insert(values, bounds[1:][is_padded], of_padding[is_padded])
        bounds = bounds + np.concatenate([[0], np.cumsum(is_padded)])
    return values, bounds


class _Ramps(dict[int, memoryview]):
    """For n, the positions from 0 up to n. For -n, so many zeros. Making a view takes as long as its copy."""

    def __init__(self, length: int) -> None:
        self._ramp, self._zeros = np.arange(length, dtype=np.int32).data, np.zeros(length, np.int32).data

    def __missing__(self, size: int) -> memoryview:
        view = self._ramp[:size] if size > 0 else self._zeros[:-size]
        return view if len(self) >= _MAX_KEPT_VIEWS else self.setdefault(size, view)


_ramps = functools.lru_cache(maxsize=4)(_Ramps)
