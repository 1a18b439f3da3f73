"""Memory to gather into on the way to a framework."""

import collections
import functools
import math
import weakref
from typing import Any

import numpy as np

from datalayer.records.values import Array

# tf.numpy_function copies any array that starts elsewhere.
_ALIGNMENT = 64
_WORTH_KEEPING_BYTES = 2**18
_MOST_KEPT = 4


@functools.cache
def keep_freed_memory() -> None:
    """Has glibc keep some 60 MiB of freed memory for reuse, for copies that no pool of ours can hold.

    It keeps up to twice the largest block that was ever freed, if that was below 32 MiB (see mallopt(3)).
    Until then it may hand each read's strings back to the kernel, which halves their rate.
    """
    np.empty(31 * 2**20, np.uint8)


class BufferPool:
    """Gives aligned arrays, and takes their memory back when the last view of it is gone.

    Fresh memory of this size comes from the kernel, whose zeroing of it costs as much as the gather.
    """

    def __init__(self) -> None:
        self._free: collections.deque[Array] = collections.deque(maxlen=_MOST_KEPT)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size_bytes = math.prod(shape) * dtype.itemsize + _ALIGNMENT
        if size_bytes < _WORTH_KEEPING_BYTES:
            loan = np.empty(size_bytes, np.uint8)
        else:
            memory = self._take(size_bytes)
            # Through a memoryview, so that NumPy makes `loan`, and not `memory`, the base of every view.
            loan = np.frombuffer(memory.data, np.uint8)
            weakref.finalize(loan, self._free.append, memory).atexit = False
        return np.ndarray(shape, dtype, loan, -loan.ctypes.data % _ALIGNMENT)

    def _take(self, size_bytes: int) -> Array:
        while True:
            try:
                memory = self._free.pop()
            except IndexError:
                return np.empty(size_bytes, np.uint8)
            if len(memory) >= size_bytes:
                return memory
