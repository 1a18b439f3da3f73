"""Gathers a narrow column of which a read wants many scattered rows, as a shuffled table's does.

Each row would wait for memory. Copying the whole column costs less, and leaves it in the processor's cache.
"""

import numpy as np

from datalayer.base.indices import Indices
from datalayer.reading.shard_table import DATA, DATA_BYTES, ColumnTable
from datalayer.records.values import Array

NARROW_BYTES = 16

# A copy of so many bytes in a row takes as long as one wait for memory.
_MAX_BYTES_PER_ROW = 128
_MIN_ROWS_PER_SHARD = 512
_SAMPLE_ROWS = 64


class NarrowColumns:
    """For the records at `rows` of `shards`. `numbers` has each of those shards once."""

    def __init__(self, table: ColumnTable, numbers: list[int], shards: Indices, rows: Indices) -> None:
        self._table, self._numbers, self._shards, self._rows = table, numbers, shards, rows
        is_large = len(rows) >= _MIN_ROWS_PER_SHARD
        self._is_scattered = is_large and (np.diff(rows[:_SAMPLE_ROWS]) < 0).sum() > _SAMPLE_ROWS / 4
        self._places: Indices | None = None

    def try_to_fill(self, column: int, rows: slice, out: Array) -> bool:
        """For an uncompressed column of one width. False if a plain gather is quicker."""
        table, width = self._table, self._table.widths[column]
        is_dense = self._is_scattered and len(out) >= _MIN_ROWS_PER_SHARD * len(self._numbers)
        if width > NARROW_BYTES or not is_dense:
            return False
        starts, sizes = (table.columns[column, entry].take(self._numbers) for entry in (DATA, DATA_BYTES))
        if sizes.sum() > _MAX_BYTES_PER_ROW * len(out):
            return False
        if self._places is None:
            firsts = np.zeros(table.columns.shape[2], np.int64)
            firsts[self._numbers] = (np.cumsum(sizes) - sizes) // width
            self._places = firsts.take(self._shards) + self._rows
        whole = np.concatenate(table.arena.views(starts, sizes)).view(f"V{width}")
        whole.take(self._places[rows], out=np.ndarray(len(out), whole.dtype, out), mode="clip")
        return True
