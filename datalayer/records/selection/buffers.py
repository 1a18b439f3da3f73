"""Memory to gather into, which is used again once nobody has it any more."""

import collections
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from datalayer.records.values import Array

# tf.numpy_function copies any array that starts elsewhere.
_ALIGNMENT = 64
_WORTH_KEEPING_BYTES = 2**18
_MOST_FREE_BYTES = 2**27


class BufferPool:
    """Gives aligned arrays, and takes their memory back when the last view of it is gone.

    The kernel zeroes each fresh block of this size, which takes as long as the gather itself. Threads may
    share a pool. `allocate` gives new memory as a flat array of so many bytes, which may be shared or pinned.
    """

    def __init__(self, allocate: Callable[[int], Array] | None = None) -> None:
        self._allocate = allocate or functools.partial(np.empty, dtype=np.uint8)
        self._free: dict[int, collections.deque[Array]] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size_bytes = math.prod(shape) * dtype.itemsize
        if size_bytes < _WORTH_KEEPING_BYTES:
            borrowed = self._allocate(size_bytes + _ALIGNMENT)
        else:
            borrowed = self._borrow(_size_class(size_bytes) + _ALIGNMENT)
        return np.ndarray(shape, dtype, borrowed, -borrowed.ctypes.data % _ALIGNMENT)

    def _borrow(self, size_bytes: int) -> Array:
        free = self._free.setdefault(size_bytes, collections.deque(maxlen=2 + _MOST_FREE_BYTES // size_bytes))
        try:
            memory = free.pop()
        except IndexError:
            memory = self._allocate(size_bytes)
        # Through a memoryview, so that NumPy makes `borrowed`, and not `memory`, the base of every view.
        borrowed = np.frombuffer(memory.data, np.uint8)
        weakref.finalize(borrowed, _give_back, weakref.ref(free), memory).atexit = False
        return borrowed


def _give_back(free: "weakref.ref[collections.deque[Array]]", memory: Array) -> None:
    """The reference is weak, so that a batch which outlives its pool keeps only its own memory."""
    if (found := free()) is not None:
        found.append(memory)


def _size_class(size_bytes: int) -> int:
    """At most a quarter more, so that arrays of about one size share their buffers."""
    step = 1 << (size_bytes.bit_length() - 3)
    return -(-size_bytes // step) * step
