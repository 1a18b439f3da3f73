"""A selection that is copied a group at a time, from several sources or from too many shards to map."""

from collections.abc import Iterable, Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.records import codec
from datalayer.records.casting import cast_selection
from datalayer.records.nulls import Markers
from datalayer.records.selection.base import Bytes, Selection, Shapes
from datalayer.records.spec import Schema
from datalayer.records.values import Array


class CopiedSelection(Selection):
    def __init__(self, schema: Schema, common_shapes: Shapes, count: int) -> None:
        super().__init__(schema, common_shapes, count)
        self._stacked = {
            field: np.empty((count, *shape), schema.fields[field].numpy_dtype)
            for field, shape in enumerate(common_shapes)
            if shape is not None
        }
        # The arrays hold the groups end to end, so that each is copied straight in.
        self._rows, self._filled = np.empty(count, np.int64), 0
        self._encoded = {
            field: ([b""] * count, [b""] * count)
            for field, shape in enumerate(common_shapes)
            if shape is None
        }
        self._markers = {
            field: np.zeros(count, np.uint8) for field, spec in enumerate(schema.fields) if spec.nullable
        }

    def copy_from(self, group: Selection, places: Indices) -> None:
        """Copy all the records of `group` to these rows."""
        if (group.schema is not self.schema and group.schema != self.schema) or any(
            group.common_shapes[field] is None for field in self._stacked
        ):
            group = cast_selection(group, self.shaped_schema)
        group.preload(range(len(self.common_shapes)))
        rows, low, high = slice(0, group.count), self._filled, self._filled + group.count
        self._rows[places], self._filled = np.arange(low, high), high
        for field, array in self._stacked.items():
            if array.size:
                group.fill(field, rows, array[low:high])
        for field, markers in self._markers.items():
            if (found := group.markers(field, rows)) is not None:
                markers[places] = found
        for field, targets in self._encoded.items():
            for target, strings in zip(targets, group.encoded(field, rows), strict=True):
                for place, string in zip(places.tolist(), strings, strict=True):
                    target[place] = bytes(string)

    def fill(self, field: int, rows: slice, out: Array) -> None:
        self._stacked[field].take(self._rows[rows], axis=0, out=out, mode="clip")

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        if field in self._encoded:
            data, layouts = self._encoded[field]
            return data[rows], layouts[rows]
        layout = codec.shape_layout(self.schema.fields[field], self.common_shapes[field] or ())
        markers = self._markers[field][rows].tolist() if field in self._markers else None
        data = [row.tobytes() for row in self.stacked(field, rows)]
        return data, [bytes([byte]) if byte else layout for byte in markers or [0] * len(data)]

    def read_markers(self, field: int, rows: slice) -> Markers:
        return self._markers[field][rows]


def shard_groups(sizes: Iterable[tuple[int, int]], max_bytes: float, max_shards: int) -> list[list[int]]:
    """Cut (shard number, size) pairs into runs within both limits. A shard over the limit is a run alone."""
    runs: list[list[int]] = []
    total = 0
    for number, size_bytes in sizes:
        total += size_bytes
        if not runs or total > max_bytes or len(runs[-1]) == max_shards:
            runs.append([])
            total = size_bytes
        runs[-1].append(number)
    return runs
