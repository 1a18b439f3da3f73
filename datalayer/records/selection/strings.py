"""Copies many byte strings of different lengths, with no Python object for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from datalayer.records.chunks import Column, Lengths
from datalayer.records.values import Array

# From this length on, a call for each string costs less than a second copy of it.
_LONG_BYTES = 2**13
# For fewer strings, a call for each costs less than cutting them into pieces.
_GATHER_FROM_STRINGS = 256
_PIECE_BYTES = (512, 64, 8, 1)
# This much stays in the cache between the two copies, and each step takes the GIL again.
_STEP_BYTES = 2**20


@dataclass(frozen=True)
class Strings:
    """Ranges of `source`, which may be inaccessible between them."""

    source: memoryview
    starts: Lengths
    lengths: Lengths

    @classmethod
    def of(cls, strings: Sequence[bytes | memoryview]) -> "Strings":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(memoryview(b"".join(strings)), np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def of_column(cls, column: Column) -> "Strings":
        return cls(column.data.data, column.bounds[:-1], np.array(column.lengths))

    def _copy_each_to(self, out: Array, targets: Lengths) -> None:
        source, target = self.source, out.reshape(-1).view(np.uint8).data
        for start, length, place in zip(
            self.starts.tolist(), self.lengths.tolist(), targets.tolist(), strict=True
        ):
            target[place : place + length] = source[start : start + length]

    def at(self, picked: Array | slice) -> "Strings":
        return Strings(self.source, self.starts[picked], self.lengths[picked])

    def copy_to(self, out: Array, targets: Lengths) -> None:
        """Put each string at its byte offset in the contiguous array `out`, and touch nothing else.

        NumPy gathers only rows of one width. So each string is copied in pieces of the largest width that
        fits it, and its last piece overlaps the one before.
        """
        if not out.size:
            return
        if len(self.lengths) < _GATHER_FROM_STRINGS:
            self._copy_each_to(out, targets)
            return
        target, is_left = out.reshape(-1).view(np.uint8).data, self.lengths < _LONG_BYTES
        starts, lengths = self.starts, self.lengths
        if not is_left.all():
            self.at(~is_left)._copy_each_to(out, targets[~is_left])
            starts, lengths, targets = starts[is_left], lengths[is_left], targets[is_left]
        for width in _PIECE_BYTES:
            left = np.flatnonzero(lengths < width)
            if len(left) < len(lengths):
                counts = (lengths + (width - 1)) // width
                counts[left] = 0
                ends = counts.cumsum()
                offsets = np.arange(0, ends[-1] * width, width) - ((ends - counts) * width).repeat(counts)
                np.minimum(offsets, (lengths - width).repeat(counts), out=offsets)
                froms, tos = starts.repeat(counts) + offsets, targets.repeat(counts) + offsets
                gather, places = row_gatherer(self.source, width), _windows(target, width)
                for low in range(0, len(offsets), _STEP_BYTES // width):
                    step = slice(low, low + _STEP_BYTES // width)
                    places[tos[step]] = gather(froms[step])
            if not len(left):
                return
            starts, lengths, targets = starts[left], lengths[left], targets[left]


def row_gatherer(source: memoryview, width: int) -> Callable[[Lengths], Array]:
    """A function that gives a new array of the `width` bytes at each of some offsets in `source`."""
    return _windows(source, width).__getitem__


def _windows(buffer: memoryview, width: int) -> Array:
    """Item i is the `width` bytes from offset i on."""
    return np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
