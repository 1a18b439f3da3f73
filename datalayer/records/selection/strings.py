"""Copies many byte strings of different lengths, with no Python object for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from datalayer.records.chunks import Lengths
from datalayer.records.values import Array

# From this length on, a call for each string costs less than a second copy of it.
_LONG_BYTES = 2**13
# NumPy lets other threads run only during a gather of more than 500 rows.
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

    def windows(self, width: int) -> Callable[[Lengths], Array]:
        """A function that gives a new array of the `width` bytes at each of some offsets in `source`."""
        return _windows(self.source, width).__getitem__

    def copy_each_to(self, out: Array, targets: Lengths) -> None:
        """As `copy_to`, with a call for each string. That is quicker for few strings, or for long ones."""
        source, target = self.source, out.reshape(-1).view(np.uint8).data
        for start, length, place in zip(
            self.starts.tolist(), self.lengths.tolist(), targets.tolist(), strict=True
        ):
            target[place : place + length] = source[start : start + length]

    def copy_to(self, out: Array, targets: Lengths) -> None:
        """Put each string at its byte offset in the contiguous array `out`, and touch nothing else.

        NumPy gathers only rows of one width. So each string is copied as a head and a tail, which may
        overlap and whose widths are powers of two. All those of one width take one gather.
        """
        if not out.size:
            return
        target = out.reshape(-1).view(np.uint8).data
        long = self.lengths >= _LONG_BYTES
        Strings(self.source, self.starts[long], self.lengths[long]).copy_each_to(out, targets[long])
        short = np.flatnonzero(~long & (self.lengths > 0))
        starts, lengths, targets = self.starts[short], self.lengths[short], targets[short]
        heads = _bit_length(lengths) - 1
        tails = _bit_length(np.maximum(lengths - (1 << heads), 1) - 1)
        shifts = lengths - (1 << tails)
        powers = np.concatenate([heads, tails])
        order = np.argsort(powers.astype(np.uint8), kind="stable")
        starts = np.concatenate([starts, starts + shifts])[order]
        targets = np.concatenate([targets, targets + shifts])[order]
        low = 0
        for power, count in enumerate(np.bincount(powers).tolist()):
            width, high = 1 << power, low + count
            for first in range(low, high, _STEP_BYTES // width):
                step = slice(first, min(first + _STEP_BYTES // width, high))
                _windows(target, width)[targets[step]] = _windows(self.source, width)[starts[step]]
            low = high


def _bit_length(numbers: Lengths) -> Lengths:
    exponents: Lengths = np.frexp(numbers)[1].astype(np.int64)
    return exponents


def _windows(buffer: memoryview, width: int) -> Array:
    """Item i is the `width` bytes from offset i on."""
    return np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
