"""Where the records lie in packed rows, and the segment ids and positions that follow from that.

Both are written in blocks of one width, by a few calls that free the GIL. A block is filled as if the run in
which it begins went on to its end. That is wrong only in the first block's width of a run, which is mended.
"""

import functools
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.records.values import Array

_BLOCK = 32
_BLOCK_DTYPE = np.dtype(f"V{4 * _BLOCK}")
# For longer runs, a table of all the blocks of positions would not stay in the cache.
_TABLE_UP_TO = 2**13


class Segments(NamedTuple):
    """The stretches of records in some rows. None is empty."""

    sizes: Indices
    """In tokens, with the end token."""
    bounds: Indices
    """Where each row's segments begin, and where the last row's end."""
    padding: Indices
    """How many places are left at the end of each row."""

    def between(self, low: int, high: int) -> "Segments":
        bounds = self.bounds[low : high + 1]
        return Segments(self.sizes[bounds[0] : bounds[-1]], bounds - bounds[0], self.padding[low:high])


class Runs:
    """The segments and the padding of some rows, end to end."""

    def __init__(self, segments: Segments) -> None:
        sizes, bounds, padding = segments
        ids = np.arange(1, len(sizes) + 1) - bounds[:-1].repeat(bounds[1:] - bounds[:-1])
        if len(padded := padding.nonzero()[0]):
            places = bounds[padded + 1]
            sizes, ids = np.insert(sizes, places, padding[padded]), np.insert(ids, places, 0)
        ends = sizes.cumsum()
        self.ids, self.sizes, self.starts = ids, sizes, ends - sizes
        self._blocks = int(ends[-1]) // _BLOCK
        edges = np.minimum((np.concatenate([[0], ends]) + (_BLOCK - 1)) // _BLOCK, self._blocks)
        self._block_counts = edges[1:] - edges[:-1]
        # Runs that are shorter than a block, or reach beyond the last one, are written place by place.
        is_long = (sizes >= _BLOCK) & (ends <= self._blocks * _BLOCK)
        self._long, self._rest = is_long.nonzero()[0], (~is_long).nonzero()[0]
        self._rest_places = ranges(self.starts[self._rest], sizes[self._rest])

    def write_ids(self, out: Array) -> None:
        """`out` is flat, contiguous and of int32."""
        table = self.ids.astype(np.int32).repeat(_BLOCK).view(_BLOCK_DTYPE)
        self._write(out, table, np.arange(len(table)).repeat(self._block_counts), self._long)
        out[self._rest_places] = self._for_the_rest(self.ids)

    def write_positions(self, out: Array) -> None:
        # What to subtract from a place to get its position. For padding, the result is far below 0.
        origins = np.where(self.ids, self.starts, 2 * len(out) + _BLOCK)
        keys = np.arange(_BLOCK, (self._blocks + 1) * _BLOCK, _BLOCK) - origins.repeat(self._block_counts)
        table = _position_blocks(int(self.sizes.max()).bit_length())
        self._write(out, table, keys, (self.ids[self._long] > 0) * _BLOCK)
        out[self._rest_places] = np.maximum(self._rest_places - self._for_the_rest(origins), 0)

    def _write(self, out: Array, table: Array, keys: Indices, first_keys: Indices) -> None:
        """Each block, and then the start of each long run, is an item of `table`. A key below 0 means 0."""
        if not self._blocks:
            return
        blocks = np.ndarray(self._blocks, _BLOCK_DTYPE, out)
        if table.flags.c_contiguous:
            table.take(keys, out=blocks, mode="clip")
        else:
            blocks[...] = table[np.maximum(keys, 0)]
        _blocks_from_each_place(out)[self.starts[self._long]] = table[first_keys]

    def _for_the_rest(self, values: Indices) -> Indices:
        return values[self._rest].repeat(self.sizes[self._rest])


@functools.lru_cache(maxsize=8)
def _position_blocks(bits: int) -> Array:
    """Item 0 is zeros, and item _BLOCK + n counts up from n, for any n of so many bits."""
    blocks = _blocks_from_each_place(np.maximum(np.arange(-_BLOCK, 2**bits + _BLOCK, dtype=np.int32), 0))
    return blocks.copy() if 2**bits <= 2 * _TABLE_UP_TO else blocks


def _blocks_from_each_place(numbers: Array) -> Array:
    return np.ndarray(len(numbers) - _BLOCK + 1, _BLOCK_DTYPE, numbers, strides=(4,))
