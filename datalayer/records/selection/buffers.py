"""Memory to gather into on the way to a framework."""

import collections
import math
import weakref
from typing import Any

import numpy as np

from datalayer.records.values import Array

# tf.numpy_function copies any array that starts elsewhere.
_ALIGNMENT = 64
_WORTH_KEEPING_BYTES = 2**18
_MAX_FREE_BUFFERS = 4


class BufferPool:
    """Gives aligned arrays, and takes their memory back when the last view of it is gone.

    The kernel zeroes each fresh block of this size, which takes as long as the gather itself.
    """

    def __init__(self) -> None:
        self._free: collections.deque[Array] = collections.deque(maxlen=_MAX_FREE_BUFFERS)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size_bytes = math.prod(shape) * dtype.itemsize + _ALIGNMENT
        if size_bytes < _WORTH_KEEPING_BYTES:
            borrowed = np.empty(size_bytes, np.uint8)
        else:
            memory = self._take(size_bytes)
            # Through a memoryview, so that NumPy makes `borrowed`, and not `memory`, the base of every view.
            borrowed = np.frombuffer(memory.data, np.uint8)
            weakref.finalize(borrowed, self._free.append, memory).atexit = False
        return np.ndarray(shape, dtype, borrowed, -borrowed.ctypes.data % _ALIGNMENT)

    def _take(self, size_bytes: int) -> Array:
        while True:
            try:
                memory = self._free.pop()
            except IndexError:
                return np.empty(size_bytes, np.uint8)
            if len(memory) >= size_bytes:
                return memory
