"""A chunk as a selection of all its records, and the other way round."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from datalayer.records.chunks import Chunk, Column, Lengths
from datalayer.records.nulls import Markers, markers_of
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.strings import Strings
from datalayer.records.values import Array


class ColumnSelection(Selection):
    """A selection that has its records as columns in memory."""

    @abstractmethod
    def column_at(self, number: int) -> Column: ...

    def fill(self, field: int, rows: slice, out: Array) -> None:
        data = self.column_at(2 * field).data.reshape(self.count, -1)
        out.reshape(-1).view(np.uint8)[:] = data[rows].reshape(-1)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        return _strings(self.column_at(2 * field), rows), _strings(self.column_at(2 * field + 1), rows)

    def strings(self, field: int) -> Strings:
        return Strings.of_column(self.column_at(2 * field))

    def data_sizes(self, field: int) -> Lengths:
        return np.array(self.column_at(2 * field).lengths)

    def read_markers(self, field: int, rows: slice) -> Markers:
        return markers_of(self.column_at(2 * field + 1).slice(rows.start, rows.stop))


class ChunkSelection(ColumnSelection):
    def __init__(self, chunk: Chunk) -> None:
        super().__init__(chunk.shaped_schema.schema, chunk.shaped_schema.common_shapes, len(chunk))
        self._columns = chunk.columns

    def column_at(self, number: int) -> Column:
        return self._columns[number]


def chunk_of(selection: Selection) -> Chunk:
    """The selected records, in memory that outlives the selection."""
    selection.preload(range(len(selection.common_shapes)))
    columns = list(map(selection.column_at, range(2 * len(selection.common_shapes))))
    return Chunk(columns, selection.shaped_schema)


def _strings(column: Column, rows: slice) -> list[memoryview]:
    data, bounds = column.data.data, column.bounds[rows.start : rows.stop + 1].tolist()
    return [data[low:high] for low, high in itertools.pairwise(bounds)]
