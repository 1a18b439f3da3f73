"""Collects byte strings end to end, in the memory from which their shard is written."""

import io
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from datalayer.base.memory import fresh_mapping
from datalayer.records.chunks import CHUNK_BYTES, Column

# After a column of this size, the next go into blocks. Fresh small pages cost more than writing them does.
_LARGE_COLUMN_BYTES = CHUNK_BYTES // 16
_COLUMNS_IN_A_BLOCK = 8


class ColumnBuffer:
    """Large columns share a block of huge pages, which is used again when all of them are gone."""

    write: Callable[[Any], int]
    """The quick way to add a contiguous buffer: its caller appends the result to `lengths`.

    It raises ValueError, and adds nothing, if `add` is needed.
    """

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._free: list[mmap.mmap] = []
        self._block_bytes = 0
        self._use(io.BytesIO())

    def add(self, data: bytes) -> None:
        try:
            self.write(data)
        except ValueError:  # The block ends before the string does.
            begun = self._bytes[self._start : self._file.tell()]
            self._use(self._block(len(begun) + len(data)))
            self.write(begun)
            self.write(data)
        self.lengths.append(len(data))

    def take(self, count: int) -> Column:
        """The first `count` strings. Any after them are dropped."""
        lengths = np.fromiter(self.lengths, np.int64, count)
        size_bytes = int(lengths.sum())
        if isinstance(self._file, io.BytesIO):
            data = np.frombuffer(self._file.getvalue(), np.uint8)[:size_bytes]
            self._use(io.BytesIO())
            if size_bytes >= _LARGE_COLUMN_BYTES:
                self._block_bytes = _COLUMNS_IN_A_BLOCK * min(size_bytes, CHUNK_BYTES)
                self._use(self._block(0))
        else:
            data = self._bytes[self._start : self._start + size_bytes]
            self._start += size_bytes
        self.discard()
        return Column.of_lengths(data, lengths)

    def discard(self) -> None:
        self.lengths = []
        self._file.seek(self._start)

    def _block(self, least_bytes: int) -> mmap.mmap:
        if 2 * least_bytes > self._block_bytes:  # Later columns may be as large, and need to fit too.
            spare_bytes = min(3 * least_bytes, _COLUMNS_IN_A_BLOCK * CHUNK_BYTES)
            self._block_bytes = max(self._block_bytes, least_bytes + spare_bytes)
        while self._free:
            if len(block := self._free.pop()) >= self._block_bytes:
                block.seek(0)
                return block
        return fresh_mapping(self._block_bytes)

    def _use(self, file: io.BytesIO | mmap.mmap) -> None:
        self._file, self.write, self._start = file, file.write, 0
        if isinstance(file, mmap.mmap):
            # Through a memoryview, so that NumPy makes this array the base of every view of it.
            self._bytes = np.frombuffer(memoryview(file), np.uint8)
            weakref.finalize(self._bytes, self._free.append, file).atexit = False
