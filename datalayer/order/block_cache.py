"""Shares the fixed cost of a mix's arithmetic, a millisecond or two, among many reads."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.threads import reset_after_fork

_LONGEST_BLOCK = 2**15
_KEPT_BLOCKS = 4

_Function = Callable[[Indices], Indices]


class BlockCache:
    """Computes a pure function for a whole block of numbers at once, and keeps the last few blocks.

    A block has evenly spaced numbers, as a rank's positions are. It spans about `length` at most, and ends
    before `limit`.
    """

    def __init__(self, length: int, limit: int) -> None:
        self._length, self._limit = length, limit
        self._blocks: dict[range, Indices] = {}
        self._near_last_read = range(0)
        self.after_fork()
        reset_after_fork(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self._length, self._limit)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def apply(self, function: _Function, numbers: Indices) -> Indices:
        """Equals `function(numbers)`. The function must stay the same, and give a row for each number."""
        step = int(np.diff(numbers).min()) if len(numbers) > 1 else 0
        if step <= 0 or len(numbers) > (size := min(_LONGEST_BLOCK, self._length // step + 1)):
            return function(numbers)
        low, width = int(numbers[0]), step * size
        start = low - low // step % size * step
        # Only a reader that goes on from its last read is likely to use the rest of a block.
        near, self._near_last_read = self._near_last_read, range(start - width, start + 2 * width, step)
        places = (numbers - start) // step
        is_near = near.step == step and low in near and places[-1] < 2 * size
        if not is_near or (places * step + start != numbers).any():
            return function(numbers)
        cut = int(np.searchsorted(places, size))
        found = self._block(function, start, width, step).take(places[:cut], axis=0)
        if cut == len(places):
            return found
        rest = self._block(function, start + width, width, step).take(places[cut:] - size, axis=0)
        return np.concatenate([found, rest])

    def _block(self, function: _Function, start: int, width: int, step: int) -> Indices:
        numbers = range(start, min(start + width, self._limit), step)
        if (block := self._blocks.get(numbers)) is not None:
            return block
        with self._lock:
            if numbers not in self._blocks:
                self._blocks[numbers] = function(start + step * np.arange(len(numbers)))
                if len(self._blocks) > _KEPT_BLOCKS:
                    del self._blocks[next(iter(self._blocks))]
            return self._blocks[numbers]
