"""One stretch of address space into which all the shards of a dataset are mapped.

With every block at an offset from one base, a single `np.take` gathers a batch from any number of shards.
A mapping needs no open descriptor, so `ulimit -n` does not limit the shards in use.

Memory between the mappings is inaccessible, so a wrong offset crashes and cannot give wrong data. An array
over the whole arena must therefore never leave this class or sit in a local variable, where a debugger
would try to print it.
"""

import collections
import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from datalayer.base.threads import reset_after_fork
from datalayer.format.lmdb_file import PAGE_HEADER_BYTES
from datalayer.records.chunks import Lengths
from datalayer.records.selection.strings import Strings
from datalayer.records.values import Array

_PROT_NONE = 0
_MAP_FIXED = 0x10
_WIDE_ROW_BYTES = 2**15
_RESERVED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_long,
)


class Arena:
    """Reserves addresses, not memory. Offsets given to it must lie in files that it has mapped."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._bytes = memoryview(mmap.mmap(-1, size_bytes, flags=_RESERVED, prot=_PROT_NONE))
        self._address = np.frombuffer(self._bytes, np.uint8).ctypes.data
        self._rows: dict[tuple[int, int], Array] = {}
        self._holders: collections.Counter[int] = collections.Counter()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        # Reentrant, because the garbage collector may release a mapping anywhere.
        self._lock = threading.RLock()

    def map(self, offset: int, size_bytes: int, descriptor: int, holder: object) -> None:
        """Map a file until `holder`, and every other holder of that offset, has been collected."""
        with self._lock:
            self._holders[offset] += 1
            weakref.finalize(holder, self._release, offset, size_bytes).atexit = False
            self._replace(offset, size_bytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor)

    def view(self, offset: int, size_bytes: int) -> memoryview:
        return self._bytes[offset : offset + size_bytes]

    def views(self, offsets: Lengths, lengths: Lengths) -> Sequence[memoryview]:
        return list(map(self._bytes.__getitem__, map(slice, offsets.tolist(), (offsets + lengths).tolist())))

    def strings(self, offsets: Lengths, lengths: Lengths) -> Strings:
        return Strings(self._bytes, offsets, lengths)

    def take_rows(self, row_numbers: Lengths, width: int, out: Array) -> None:
        """Fill `out` from the grid of `width`-byte rows that starts at PAGE_HEADER_BYTES."""
        # In its default mode, `take` gathers into a temporary array first.
        self._grid(width, width).take(row_numbers, out=np.ndarray(len(out), f"V{width}", out), mode="clip")

    def copy_rows(self, offsets: Lengths, width: int, out: Array) -> None:
        """Fill `out` with rows that start anywhere. That takes two copies: `take` has no strided form."""
        if width >= _WIDE_ROW_BYTES:  # For these a loop costs less than the second copy.
            rows = np.ndarray((len(out), width), np.uint8, out)
            for row, offset in zip(rows, offsets.tolist(), strict=True):
                row[:] = np.frombuffer(self._bytes, np.uint8, width, offset)
            return
        target = np.ndarray(len(out), f"V{width}", out)
        step = max(1, 2**18 // width)
        for low in range(0, len(out), step):
            target[low : low + step] = self._grid(width, 1)[offsets[low : low + step] - PAGE_HEADER_BYTES]

    def _release(self, offset: int, size_bytes: int) -> None:
        with self._lock:
            self._holders[offset] -= 1
            if not self._holders[offset]:
                self._replace(offset, size_bytes, _PROT_NONE, _RESERVED, -1)

    def _grid(self, width: int, stride: int) -> Array:
        if (width, stride) not in self._rows:
            count = (self._size_bytes - PAGE_HEADER_BYTES - width) // stride + 1
            self._rows[width, stride] = np.ndarray(
                count, f"V{width}", self._bytes, PAGE_HEADER_BYTES, strides=(stride,)
            )
        return self._rows[width, stride]

    def _replace(self, offset: int, size_bytes: int, protection: int, flags: int, descriptor: int) -> None:
        assert 0 <= offset <= self._size_bytes - size_bytes
        address = self._address + offset
        if _libc.mmap(address, size_bytes, protection, flags | _MAP_FIXED, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
