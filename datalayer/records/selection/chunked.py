"""A chunk as a selection of all its records, and the other way round."""

import itertools
from collections.abc import Sequence

import numpy as np

from datalayer.records.chunks import Chunk, Column, stacked_columns
from datalayer.records.nulls import Markers, markers_of, with_markers
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.strings import Strings
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.values import Array


class ChunkSelection(Selection):
    def __init__(self, chunk: Chunk) -> None:
        super().__init__(chunk.shaped_schema.schema, chunk.shaped_schema.common_shapes, len(chunk))
        self._columns = chunk.columns

    def fill(self, field: int, rows: slice, out: Array) -> None:
        data = self._columns[2 * field].data.reshape(self.count, -1)
        out.reshape(-1).view(np.uint8)[:] = data[rows].reshape(-1)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        return _strings(self._columns[2 * field], rows), _strings(self._columns[2 * field + 1], rows)

    def strings(self, field: int) -> Strings:
        column = self._columns[2 * field]
        return Strings(column.data.data, column.bounds[:-1], np.array(column.lengths))

    def read_markers(self, field: int, rows: slice) -> Markers:
        return markers_of(self._columns[2 * field + 1].slice(rows.start, rows.stop))


def chunk_of(selection: Selection) -> Chunk:
    """A copy of the selected records."""
    rows, columns = slice(0, selection.count), list[Column]()
    for number, field in enumerate(selection.schema.fields):
        if selection.common_shapes[number] is None:
            columns += map(Column.of_strings, selection.encoded(number, rows))
        else:
            data, layouts = stacked_columns(field, selection.stacked(number, rows))
            markers = selection.markers(number, rows)
            columns += data, layouts if markers is None else with_markers(layouts, markers)
    return Chunk(columns, ShapedSchema(selection.schema, tuple(selection.common_shapes)))


def _strings(column: Column, rows: slice) -> list[memoryview]:
    data, bounds = column.data.data, column.bounds[rows.start : rows.stop + 1].tolist()
    return [data[low:high] for low, high in itertools.pairwise(bounds)]
