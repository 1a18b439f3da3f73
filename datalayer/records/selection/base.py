"""Records that have been picked by index, and can be copied out a field at a time."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.records import codec
from datalayer.records.chunks import Column, Lengths, stacked_columns
from datalayer.records.nulls import MISSING, NONE, Markers, build, with_markers
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.strings import Strings
from datalayer.records.selection.texts import SAMPLE_RECORDS, are_short, decoded_together
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, objects

Bytes = bytes | memoryview
Shapes = Sequence[tuple[int, ...] | None]

# Neighbouring batches share one array up to this size, so keeping one batch keeps that much memory.
_SHARED_BYTES = 2**22
_TEXT = Field("str")


def masked(column: Array, is_null: npt.NDArray[np.bool_] | None) -> Array:
    """A batch's field, with its null rows masked if it is nullable."""
    if is_null is None:
        return column
    mask = np.empty(column.shape, bool)
    mask.T[...] = is_null
    return np.ma.MaskedArray(column, mask)


class Selection(ABC):
    """Fields are given by number, and `rows` is a slice of the selected records."""

    def __init__(self, schema: Schema, common_shapes: Shapes, count: int) -> None:
        self.schema = schema
        self.common_shapes = common_shapes
        self.count = count

    @property
    def shaped_schema(self) -> ShapedSchema:
        return ShapedSchema(self.schema, tuple(self.common_shapes))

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

    def data_sizes(self, field: int) -> Lengths:
        """How many bytes of data a field without a common shape has in each record."""
        return np.fromiter(map(len, self.encoded(field, slice(0, self.count))[0]), np.int64, self.count)

    def read_markers(self, field: int, rows: slice) -> Markers:
        """The markers of a nullable field."""
        layouts = self.encoded(field, rows)[1]
        return np.array([layout[0] if len(layout) == 1 else 0 for layout in layouts], np.uint8)

    def markers(self, field: int, rows: slice) -> Markers | None:
        """None if the field is not nullable."""
        return self.read_markers(field, rows) if self.schema.fields[field].nullable else None

    def nulls(self, field: int, rows: slice) -> npt.NDArray[np.bool_] | None:
        """Which records lack a value, or None if the field is not nullable. Their data is zeros, or empty."""
        markers = self.markers(field, rows)
        return None if markers is None else markers != 0

    def column_at(self, number: int) -> Column:
        """One of the columns that a Chunk of these records has. It outlives the selection."""
        (field, is_layout), rows = divmod(number, 2), slice(0, self.count)
        spec, shape = self.schema.fields[field], self.common_shapes[field]
        if not is_layout and shape is not None:
            return stacked_columns(spec, self.stacked(field, rows))[0]
        if not is_layout:
            strings = self.strings(field)
            column = Column(np.empty(strings.lengths.sum(), np.uint8), strings.lengths)
            strings.copy_to(column.data, column.bounds[:-1])
            return column
        if shape is None and codec.needs_layout(spec):
            return Column.of_strings(self.encoded(field, rows)[1])
        layout = b"" if shape is None else codec.shape_layout(spec, shape)
        layouts = Column.of_rows(np.frombuffer(layout * self.count, np.uint8), self.count)
        markers = self.markers(field, rows)
        return layouts if markers is None else with_markers(layouts, markers)

    def preload(self, fields: Sequence[int]) -> None:  # noqa: B027
        """These fields will be read. If they must be fetched, that is quicker all at once."""

    def unpin(self) -> None:  # noqa: B027
        """Allow the cache to evict the shards. Call `pin` before reading again."""

    def pin(self) -> None:  # noqa: B027
        """Keep the shards in the cache, fetching any that were evicted."""

    def collated(self, rows: slice) -> tuple["Selection", slice]:
        """A selection and its rows, to make one batch from. After a `map`, each batch has its own."""
        return self, rows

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
            values = list(stacked) if stacked.ndim == 1 else [row.copy() for row in stacked]
            if (is_null := self.nulls(field, rows)) is not None:
                for row in np.flatnonzero(is_null).tolist():
                    values[row] = None
            return values
        data, layouts = self.encoded(field, rows)
        if spec.dtype == "bytes" and not codec.needs_layout(spec) and not spec.nullable:
            return list(map(bytes, data))
        return [codec.decode(spec, *pair) for pair in zip(data, layouts, strict=True)]

    def column(self, field: int, rows: slice) -> Array:
        """A field as it appears in a NumPy batch."""
        if not self.schema.fields[field].stacks:
            return objects(self.values(field, rows))
        return masked(self.stacked(field, rows), self.nulls(field, rows))

    def columns(self, field: int, bounds: Sequence[int], pool: BufferPool | None = None) -> Iterable[Array]:
        """As `column`, for the batches between these rows.

        A field that stacks is gathered at once, several batches to an array. Short text is decoded at once.
        Others are made when they are asked for.
        """
        spec, pairs = self.schema.fields[field], list(itertools.pairwise(bounds))
        sample = slice(0, min(self.count, SAMPLE_RECORDS))
        is_short_text = spec == _TEXT and are_short(self.encoded(field, sample)[0])
        if is_short_text and (texts := decoded_together(self.strings(field))):
            return [objects(texts[low:high]) for low, high in pairs]
        if not spec.stacks or spec.nullable:
            return (self.column(field, slice(low, high)) for low, high in pairs)
        row_bytes = math.prod(self.common_shapes[field] or ()) * spec.numpy_dtype.itemsize
        step = max(1, _SHARED_BYTES // max(1, row_bytes * (bounds[1] - bounds[0])))
        columns = []
        for group in (pairs[number : number + step] for number in range(0, len(pairs), step)):
            first = group[0][0]
            whole = self.stacked(field, slice(first, group[-1][1]), pool)
            columns += [whole[low - first : high - first] for low, high in group]
        return columns

    def batches(self, bounds: Sequence[int], pool: BufferPool | None = None) -> Iterator[Any]:
        fields = range(len(self.common_shapes))
        self.preload(fields)
        columns = [self.columns(field, bounds, pool) for field in fields]
        return map(self.schema.tree.build, zip(*columns, strict=True))

    def batch(self, rows: slice) -> Any:
        self.preload(range(len(self.common_shapes)))
        return self.schema.tree.build([self.column(field, rows) for field in range(len(self.common_shapes))])

    def records(self, rows: slice) -> list[Any]:
        self.preload(range(len(self.common_shapes)))
        columns = [self.values(field, rows) for field in range(len(self.common_shapes))]
        tree, leaves = self.schema.tree, list(zip(*columns, strict=True))
        records = list(map(tree.build, leaves))
        if any(field.nullable for field in self.schema.fields):
            markers = np.zeros((len(records), len(columns)), np.uint8)
            for field in range(len(columns)):
                if (found := self.markers(field, rows)) is not None:
                    markers[:, field] = found
            # These records have None for a whole dict or tuple, or are an empty dict.
            highest_plain = (NONE if tree.kind == "field" else MISSING)[0]
            for row in np.flatnonzero(markers.max(axis=1) > highest_plain).tolist():
                records[row] = build(tree, leaves[row], markers[row].tolist())
        return records
