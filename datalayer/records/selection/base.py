"""Records that have been picked by index, and can be copied out a field at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.records import codec
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.strings import Strings
from datalayer.records.spec import Schema
from datalayer.records.values import Array, objects

Bytes = bytes | memoryview
Shapes = Sequence[tuple[int, ...] | None]


class Selection(ABC):
    """Fields are given by number, and `rows` is a slice of the selected records."""

    def __init__(self, schema: Schema, common_shapes: Shapes, count: int) -> None:
        self.schema = schema
        self.common_shapes = common_shapes
        self.count = count

    @abstractmethod
    def fill(self, field: int, rows: slice, out: Array) -> None:
        """Copy a field that has a common shape into a contiguous array."""

    @abstractmethod
    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        """A field's data and layouts. They are valid only while the selection is held."""

    def strings(self, field: int) -> Strings:
        """A field's data in all the records. It is valid only while the selection is held."""
        rows = slice(0, self.count)
        if self.common_shapes[field] is None:
            return Strings.of(self.encoded(field, rows)[0])
        return Strings.of([row.tobytes() for row in self.stacked(field, rows)])

    def unpin(self) -> None:  # noqa: B027
        """Allow the cache to evict the shards. Call `pin` before reading again."""

    def pin(self) -> None:  # noqa: B027
        """Keep the shards in the cache, fetching any that were evicted."""

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        """A field that has a common shape, as one new array."""
        shape = (rows.stop - rows.start, *(self.common_shapes[field] or ()))
        dtype = self.schema.fields[field].numpy_dtype
        out = pool.empty(shape, dtype) if pool else np.empty(shape, dtype)
        if out.size:
            self.fill(field, rows, out)
        return out

    def values(self, field: int, rows: slice) -> list[Any]:
        """A field's value in each record, each in memory of its own."""
        spec = self.schema.fields[field]
        if self.common_shapes[field] is not None:
            stacked = self.stacked(field, rows)
            return list(stacked) if stacked.ndim == 1 else [row.copy() for row in stacked]
        data, layouts = self.encoded(field, rows)
        if spec.dtype == "bytes" and not codec.needs_layout(spec):
            return list(map(bytes, data))
        return [codec.decode(spec, *pair) for pair in zip(data, layouts, strict=True)]

    def column(self, field: int, rows: slice) -> Array:
        """A field as it appears in a NumPy batch."""
        if self.schema.fields[field].stacks:
            return self.stacked(field, rows)
        return objects(self.values(field, rows))

    def batch(self, rows: slice) -> Any:
        return self.schema.tree.build([self.column(field, rows) for field in range(len(self.common_shapes))])

    def records(self, rows: slice) -> list[Any]:
        columns = [self.values(field, rows) for field in range(len(self.common_shapes))]
        return list(map(self.schema.tree.build, zip(*columns, strict=True)))
