"""Reads what the `take` of a user's DataRef returned, and checks it against the DataRef's spec."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.errors import RecordError, UsageError
from datalayer.records import codec
from datalayer.records.nesting import Node, describe_path
from datalayer.records.nulls import NONE, Markers
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, NotAnArray, Value, elements, field_of, objects, to_value

_DECLARE_NULLS = "Give the DataRef a spec with Field(..., nullable=True) there."


class UserBatchSelection(Selection):
    """`batch` is a batch in the record's structure, or a list of records."""

    def __init__(self, schema: Schema, batch: Any, count: int, source: str) -> None:
        super().__init__(schema, schema.static_shapes, count)
        self._columns: list[Array] = []
        self._markers: list[Markers] = []
        try:
            leaves = _columns_of(schema.tree, batch)
        except RecordError as error:
            raise RecordError(f"{source}.take() does not match its spec: {error}") from None
        for field, path, leaf in zip(schema.fields, schema.paths, leaves, strict=True):
            try:
                _check_length(leaf, count)
                column, is_null = _without_nulls(field, leaf)
                self._columns.append(_checked_column(field, column, is_null))
                self._markers.append(is_null * np.uint8(NONE[0]))
            except UsageError as error:
                raise RecordError(f"{source}.take(), {describe_path(path)}: {error}") from None

    def fill(self, field: int, rows: slice, out: Array) -> None:
        out[...] = self._columns[field][rows]

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        spec, column = self.schema.fields[field], self._columns[field][rows]
        null = (bytes(column[:1].nbytes if spec.stacks else 0), NONE)
        pairs = [
            null if is_null else codec.encode(spec, column[row, ...] if spec.stacks else column[row])
            for row, is_null in enumerate(self._markers[field][rows].tolist())
        ]
        return [data for data, _ in pairs], [layout for _, layout in pairs]

    def read_markers(self, field: int, rows: slice) -> Markers:
        return self._markers[field][rows]


def schema_of_spec(spec: Any) -> Schema:
    """Read a nesting of Fields, or of anything with a dtype and a shape, such as `tf.TensorSpec`."""

    def to_field(leaf: Any) -> Field:
        if isinstance(leaf, Field):
            return leaf
        if not hasattr(leaf, "dtype") or not hasattr(leaf, "shape"):
            raise UsageError(f'a spec has {leaf!r} there, but needs a datalayer.Field("int64", shape).')
        shape = None if getattr(leaf.shape, "rank", 0) is None else tuple(leaf.shape)
        name = type(leaf).__name__
        if name == "RaggedTensorSpec":
            return Field(leaf.dtype, shape, "ragged", leaf.ragged_rank, leaf.row_splits_dtype.name)
        if name.endswith("Spec") and name not in ("TensorSpec", "SparseTensorSpec"):
            raise UsageError(f"a {name} cannot be stored. Convert it to tensors.")
        return Field(leaf.dtype, shape, "sparse" if name == "SparseTensorSpec" else "dense")

    return Schema.from_spec(spec, to_field)


def schema_of_sample(batch: Any) -> Schema:
    """The schema that a `take` of one record suggests. A field that is not stacked may vary in shape."""

    def to_field(column: Any) -> Field:
        if not hasattr(column, "__len__") or len(column) != 1:
            raise UsageError("take([0]) must give one record: an array of length 1 for each field.")
        if np.ma.isMaskedArray(column):
            return dataclasses.replace(to_field(np.ma.getdata(column)), nullable=True)
        if column[0] is None:
            raise UsageError(f"take([0]) gave None, which tells no type. {_DECLARE_NULLS}")
        try:
            field = field_of(to_value(column[0]))
        except NotAnArray:
            return Field("object")
        if isinstance(batch, list) or _is_stacked(column):
            return field
        varying = (None,) * len(field.shape or ())
        return Field(field.dtype, varying, field.kind, field.ragged_rank, field.row_splits_dtype)

    if isinstance(batch, list) and batch:
        tree = Node.of(batch[0])
        return Schema.from_spec(tree.build(_columns_of(tree, batch)), to_field)
    return Schema.from_spec(batch, to_field)


def _columns_of(tree: Node, batch: Any) -> Sequence[Any]:
    if not isinstance(batch, list):
        return tree.flatten(batch)
    rows = [tree.flatten(record) for record in batch]
    return [[row[number] for row in rows] for number in range(len(tree.paths()))]


def _is_stacked(column: Any) -> bool:
    return not isinstance(column, list) and np.asarray(column).dtype.kind not in "OSUT"


def _check_length(column: Any, count: int) -> None:
    found = len(column) if hasattr(column, "__len__") and getattr(column, "ndim", None) != 0 else "no list of"
    if found != count:
        raise UsageError(f"{found} values for {count} indices. Return one for each index, in their order.")


def _without_nulls(field: Field, column: Any) -> tuple[Any, Array]:
    """The column without its mask, and which of its values are masked or None."""
    if np.ma.isMaskedArray(column):
        mask = np.ma.getmaskarray(column).reshape(len(column), math.prod(column.shape[1:]))
        column, is_null = column.filled(np.zeros((), column.dtype).flat[0]), np.asarray(mask.any(axis=1))
        if not mask[is_null].all():
            raise UsageError(
                "only a part of a value is masked. Mask all of it, or call the array's filled()."
            )
    elif (field.stacks and _is_stacked(column)) or (field.is_object and not field.nullable):
        return column, np.zeros(len(column), bool)
    else:
        is_null = np.array([value is None for value in column], bool)
    if is_null.any() and not field.nullable:
        raise UsageError(f"a value is None or masked, but the spec says {field}. {_DECLARE_NULLS}")
    return column, is_null


def _checked_column(field: Field, column: Any, is_null: Array) -> Array:
    if field.is_object:
        return objects(list(column))
    if field.stacks and _is_stacked(column):
        stacked = np.asarray(column)
        _checked_value(field, stacked[0, ...])
        return stacked
    blank = np.zeros([size or 0 for size in field.shape or ()], field.numpy_dtype) if field.stacks else None
    pairs = zip(column, is_null.tolist(), strict=True)
    values = [blank if lacks_one else _checked_value(field, value) for value, lacks_one in pairs]
    return np.array(values, field.numpy_dtype) if field.stacks else objects(values)


def _checked_value(field: Field, leaf: Any) -> Value:
    value = to_value(leaf)
    found = field_of(value)
    fits = found.numpy_dtype == field.numpy_dtype or not elements(value).size
    fits = fits and (found.is_array, found.ragged_rank) == (field.is_array, field.ragged_rank)
    if not fits or not field.admits(value.shape):
        raise UsageError(f"{found}, but the spec says {field}. Convert the values, or correct the spec.")
    return value
