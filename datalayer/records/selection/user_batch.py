"""Reads what the `take` of a user's DataRef returned, and checks it against the DataRef's spec."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.errors import RecordError, UsageError
from datalayer.records import codec
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.spec import Field, Node, Schema, describe_path
from datalayer.records.values import Array, Value, elements, field_of, objects, to_value


class UserBatchSelection(Selection):
    """`batch` is a batch in the record's structure, or a list of records."""

    def __init__(self, schema: Schema, batch: Any, count: int, source: str) -> None:
        super().__init__(schema, static_shapes(schema), count)
        self._columns = []
        try:
            leaves = _columns_of(schema.tree, batch)
        except RecordError as error:
            raise RecordError(f"{source}.take() does not match its spec: {error}") from None
        for field, path, leaf in zip(schema.fields, schema.paths, leaves, strict=True):
            try:
                self._columns.append(_checked_column(field, leaf, count))
            except UsageError as error:
                raise RecordError(f"{source}.take(), {describe_path(path)}: {error}") from None

    def fill(self, field: int, rows: slice, out: Array) -> None:
        out[...] = self._columns[field][rows]

    def encoded(self, field: int, rows: slice) -> tuple[Sequence[Bytes], Sequence[Bytes]]:
        pairs = [codec.encode(self.schema.fields[field], value) for value in self._columns[field][rows]]
        return [data for data, _ in pairs], [layout for _, layout in pairs]


def static_shapes(schema: Schema) -> list[Any]:
    return [field.shape if field.stacks else None for field in schema.fields]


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
        field = field_of(to_value(column[0]))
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


def _checked_column(field: Field, column: Any, count: int) -> Array:
    found = len(column) if hasattr(column, "__len__") and getattr(column, "ndim", None) != 0 else "no list of"
    if found != count:
        raise UsageError(f"{found} values for {count} indices. Return one for each index, in their order.")
    if field.stacks and _is_stacked(column):
        stacked = np.asarray(column)
        _checked_value(field, stacked[0, ...])
        return stacked
    values = [_checked_value(field, value) for value in column]
    return np.array(values, field.numpy_dtype) if field.stacks else objects(values)


def _checked_value(field: Field, leaf: Any) -> Value:
    value = to_value(leaf)
    found = field_of(value)
    fits = found.numpy_dtype == field.numpy_dtype or not elements(value).size
    fits = fits and (found.is_array, found.ragged_rank) == (field.is_array, field.ragged_rank)
    if not fits or not field.admits(value.shape):
        raise UsageError(f"{found}, but the spec says {field}. Convert the values, or correct the spec.")
    return value
