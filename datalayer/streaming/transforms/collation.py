"""Turns the records that transforms gave into an ordinary Selection, from which batches are made."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datalayer.errors import RecordError
from datalayer.reading.copied import CopiedSelection
from datalayer.records import codec
from datalayer.records.encoder import Encoder
from datalayer.records.flattening import SchemaMismatch, flattener
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.chunked import ChunkSelection
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array

Unchanged = Mapping[str, tuple[Field, Sequence[Any]]]
"""By path: a stored field, and its values before the transforms."""

_DTYPE_AND_SHAPE = operator.attrgetter("dtype", "shape")


class _Stacked(Selection):
    """One field, as an array that nobody else has. It becomes the batch without another copy."""

    def __init__(self, array: Array) -> None:
        super().__init__(_schema_of(array.dtype, array.shape[1:]), [array.shape[1:]], len(array))
        self._array = array

    def stacked(self, field: int, rows: slice, pool: BufferPool | None = None) -> Array:
        return self._array[rows]

    def fill(self, field: int, rows: slice, out: Array) -> None:
        out[...] = self._array[rows]

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        data = [row.tobytes() for row in self._array[rows]]
        return data, [codec.shape_layout(self.schema.fields[0], self._array.shape[1:])] * len(data)


@functools.lru_cache(maxsize=256)
def _schema_of(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Schema:
    return Schema(Node(), (Field(dtype.name, shape),))


def collate(
    records: Sequence[Any], written: Sequence[Array], before: Unchanged, declared: Schema | None
) -> Selection:
    """`written` are arrays whose rows some of the records' values may be."""
    tree = declared.tree if declared else Node.of(records[0])
    try:
        columns = list(zip(*map(flattener(tree), records), strict=True))
        fields = declared.fields if declared else [None] * len(columns)
        each = zip(columns, fields, map(before.get, tree.paths()), strict=True)
        selections = [_column(column, written, field, stored) for column, field, stored in each]
        if selections and all(selection.schema.tree.kind == "field" for selection in selections):
            schema = Schema(tree, tuple(selection.schema.fields[0] for selection in selections))
            return JoinedFields(declared or schema, [(selection, 0) for selection in selections])
    except (SchemaMismatch, RecordError):
        pass  # Encoded whole, records may differ in structure, and an error names its field.
    return _encoded(records, declared)


def _column(
    values: Sequence[Any],
    written: Sequence[Array],
    field: Field | None,
    stored: tuple[Field, Sequence[Any]] | None,
) -> Selection:
    if field is None and stored and all(map(operator.is_, values, stored[1])):
        field = stored[0]  # So that it has the form that it has without a map, in every batch.
    array = _as_one_array(values, written) if field is None or (field.stacks and not field.nullable) else None
    if array is not None and (
        field is None or (array.dtype, array.shape[1:]) == (field.numpy_dtype, field.shape)
    ):
        return _Stacked(array)
    return _encoded(values, Schema(Node(), (field,)) if field else None)


def _as_one_array(values: Sequence[Any], written: Sequence[Array]) -> Array | None:
    first, kind = values[0], type(values[0])
    is_numpy = kind is np.ndarray or isinstance(first, np.number | np.bool_)
    if not is_numpy or set(map(type, values)) != {kind}:
        return None
    if first.dtype.kind not in "biufc" or not first.dtype.isnative:
        return None
    if kind is np.ndarray and len(set(map(_DTYPE_AND_SHAPE, values))) > 1:
        return None
    for array in written if kind is np.ndarray else ():
        if first.ctypes.data == array.ctypes.data and first.shape == array.shape[1:]:
            return array
    return np.array(values, first.dtype)


def _encoded(records: Sequence[Any], declared: Schema | None) -> Selection:
    chunks = list(Encoder(declared).encode_records(records))
    if len(chunks) == 1:
        return ChunkSelection(chunks[0])
    shaped, low = chunks[-1].shaped_schema, 0
    copied = CopiedSelection(shaped.schema, shaped.common_shapes, len(records))
    for chunk in chunks:
        copied.copy_from(ChunkSelection(chunk), np.arange(low, low + len(chunk)))
        low += len(chunk)
    return copied
