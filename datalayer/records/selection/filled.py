"""A selection with values in place of some fields' nulls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datalayer.records import codec
from datalayer.records.nulls import Markers, marker
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.selection.strings import Strings
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.values import Array


class FilledSelection(JoinedFields):
    """`fills` has the data and the layout of each filled field's value.

    A dict that was None is there once one of its fields is filled. So the markers of its other fields may
    reach only the `heights` that are given.
    """

    def __init__(
        self,
        source: Selection,
        shaped: ShapedSchema,
        fills: Mapping[int, tuple[bytes, bytes]],
        heights: Mapping[int, int],
    ) -> None:
        super().__init__(shaped.schema, [(source, field) for field in range(len(shaped.common_shapes))])
        self.common_shapes = shaped.common_shapes
        self._source, self._fills, self._heights = source, fills, heights

    def fill(self, field: int, rows: slice, out: Array) -> None:
        if self._source.schema.fields[field].dtype != "null":
            super().fill(field, rows, out)
        if field in self._fills:
            out[self._filled_rows(field, rows)] = self._value(field)

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        if field in self._fills:
            return Selection.stacked(self, field, rows, pool)
        return super().stacked(field, rows, pool)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data, layouts = map(list, super().encoded(field, rows))
        if field in self._fills:
            for row in self._filled_rows(field, rows):
                data[row], layouts[row] = self._fills[field]
        elif field in self._heights:
            markers = self.read_markers(field, rows)
            for row in np.flatnonzero(markers).tolist():
                layouts[row] = markers[row].tobytes()
        return data, layouts

    def read_markers(self, field: int, rows: slice) -> Markers:
        markers = super().read_markers(field, rows)
        if field not in self._heights:
            return markers
        height = self._heights[field]
        return np.where(markers > marker(height, missing=True)[0], np.uint8(marker(height)[0]), markers)

    def strings(self, field: int) -> Strings:
        return Selection.strings(self, field) if field in self._fills else super().strings(field)

    def values(self, field: int, rows: slice) -> list[Any]:
        values = super().values(field, rows)
        if field not in self._fills:
            return values
        return [self._value(field) if value is None else value for value in values]

    def _filled_rows(self, field: int, rows: slice) -> list[int]:
        found: list[int] = np.flatnonzero(super().read_markers(field, rows)).tolist()
        return found

    def _value(self, field: int) -> Any:
        return codec.decode(self.schema.fields[field], *self._fills[field])
