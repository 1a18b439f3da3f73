"""A selection whose fields are those of other selections of the same records."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from datalayer.records.nulls import Markers
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array


class JoinedFields(Selection):
    """`sources` has, for each field of the schema, a selection and the field's number in it."""

    def __init__(self, schema: Schema, sources: Sequence[tuple[Selection, int]]) -> None:
        shapes = [selection.common_shapes[field] for selection, field in sources]
        super().__init__(schema, shapes, sources[0][0].count)
        self._sources = sources
        self._selections = list(dict.fromkeys(selection for selection, _ in sources))

    def fill(self, field: int, rows: slice, out: Array) -> None:
        selection, number = self._sources[field]
        selection.fill(number, rows, out)

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        selection, number = self._sources[field]
        return selection.stacked(number, rows, pool)

    def columns(self, field: int, bounds: Sequence[int], pool: BufferPool | None = None) -> Iterable[Array]:
        selection, number = self._sources[field]
        spec = self.schema.fields[field]
        if spec.nullable or spec != selection.schema.fields[number]:  # A subclass may fill its nulls.
            return super().columns(field, bounds, pool)
        return selection.columns(number, bounds, pool)

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        selection, number = self._sources[field]
        return selection.encoded(number, rows)

    def read_markers(self, field: int, rows: slice) -> Markers:
        selection, number = self._sources[field]
        markers = selection.markers(number, rows)
        return np.zeros(rows.stop - rows.start, np.uint8) if markers is None else markers

    def strings(self, field: int) -> Strings:
        selection, number = self._sources[field]
        return selection.strings(number)

    def values(self, field: int, rows: slice) -> list[Any]:
        selection, number = self._sources[field]
        return selection.values(number, rows)

    def preload(self, fields: Sequence[int]) -> None:
        wanted: dict[Selection, list[int]] = {}
        for selection, number in map(self._sources.__getitem__, fields):
            wanted.setdefault(selection, []).append(number)
        for selection, numbers in wanted.items():
            selection.preload(numbers)

    def unpin(self) -> None:
        for selection in self._selections:
            selection.unpin()

    def pin(self) -> None:
        for selection in self._selections:
            selection.pin()
