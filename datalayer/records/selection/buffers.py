"""Memory to gather into, which is used again once nobody has it any more."""

import collections
import math
import weakref
from typing import Any

import numpy as np

from datalayer.records.values import Array

# tf.numpy_function copies any array that starts elsewhere.
_ALIGNMENT = 64
_WORTH_KEEPING_BYTES = 2**16
_MAX_FREE_BYTES = 2**27


class BufferPool:
    """Gives aligned arrays, and takes their memory back when the last view of it is gone.

    The kernel zeroes each fresh block of this size, which takes as long as the gather itself. Threads may
    share a pool.
    """

    def __init__(self) -> None:
        self._free: dict[int, list[Array]] = collections.defaultdict(list)
        self._free_bytes = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size_bytes = math.prod(shape) * dtype.itemsize
        if size_bytes < _WORTH_KEEPING_BYTES:
            borrowed = np.empty(size_bytes + _ALIGNMENT, np.uint8)
        else:
            borrowed = self._borrow(_size_class(size_bytes) + _ALIGNMENT)
        return np.ndarray(shape, dtype, borrowed, -borrowed.ctypes.data % _ALIGNMENT)

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()

    def _borrow(self, size_bytes: int) -> Array:
        try:
            memory = self._free[size_bytes].pop()
            self._free_bytes -= size_bytes
        except IndexError:
            if self._free_bytes >= _MAX_FREE_BYTES:  # It is full of sizes that are no longer asked for.
                self._free, self._free_bytes = collections.defaultdict(list), 0
            memory = np.empty(size_bytes, np.uint8)
        # Through a memoryview, so that NumPy makes `borrowed`, and not `memory`, the base of every view.
        borrowed = np.frombuffer(memory.data, np.uint8)
        # Weakly, so that a batch which outlives its pool keeps only its own memory.
        weakref.finalize(borrowed, BufferPool._give_back, weakref.ref(self), memory).atexit = False
        return borrowed

    @staticmethod
    def _give_back(reference: "weakref.ref[BufferPool]", memory: Array) -> None:
        """A finalizer may run anywhere, so this takes no lock. The count of bytes may be a little off."""
        if (pool := reference()) is not None and pool._free_bytes < _MAX_FREE_BYTES:
            pool._free_bytes += len(memory)
            pool._free[len(memory)].append(memory)


def _size_class(size_bytes: int) -> int:
    """At most a quarter more, so that arrays of about one size share their buffers."""
    step = 1 << (size_bytes.bit_length() - 3)
    return -(-size_bytes // step) * step
