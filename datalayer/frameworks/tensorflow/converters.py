"""Converts the records of one read to tensors, through a few arrays for each field.

`to_arrays` runs in Python, once for each read. `from_tensors` runs in the graph, once for each record.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.errors import RecordError, UsageError
from datalayer.frameworks.nulls import refuse_nulls
from datalayer.records import codec
from datalayer.records.nesting import describe_path
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, objects


def refuse_what_no_tensor_holds(schema: Schema) -> None:
    for field, path in zip(schema.fields, schema.paths, strict=True):
        if field.dtype == "object":
            raise UsageError(
                f"{describe_path(path)} holds Python objects, such as lists of dicts, which tf.data cannot "
                "carry. Choose the other fields with ref.select([...]), or store it as numbers or text."
            )
    refuse_nulls(schema, "a TensorFlow tensor")


def tensor_spec(field: Field, path: str) -> Any:
    try:
        dtype = tf.string if field.is_text else tf.as_dtype(field.dtype)
    except TypeError:
        raise RecordError(
            f"{describe_path(path)} has dtype {field.dtype}, which TensorFlow lacks. Store it as a number, "
            "or choose the other fields with ref.select([...])."
        ) from None
    if field.kind == "ragged":
        return tf.RaggedTensorSpec(field.shape, dtype, field.ragged_rank, tf.as_dtype(field.row_splits_dtype))
    return (tf.SparseTensorSpec if field.kind == "sparse" else tf.TensorSpec)(field.shape, dtype)


class StackedConverter:
    """A field that is one tensor for any number of records: a common shape, or one string each."""

    def __init__(self, number: int, field: Field, spec: Any, shape: tuple[int, ...]) -> None:
        self._number, self._field = number, field
        self._pool = BufferPool()
        self.specs = [tf.TensorSpec((None, *shape), spec.dtype)]

    def to_arrays(self, selection: Selection, rows: slice) -> list[Array]:
        if self._field.is_text:
            return [objects(list(map(bytes, selection.encoded(self._number, rows)[0])))]
        return [_as_tensor_dtype(selection.stacked(self._number, rows, self._pool), self.specs[0].dtype)]

    def count(self, tensors: Sequence[Any]) -> Any:
        return tf.shape(tensors[0], tf.int64)[0]

    def from_tensors(self, tensors: Sequence[Any], row: Any) -> Any:
        return tensors[0][row]


class FlatConverter:
    """Any other field: the elements and the layouts of all records end to end, with their bounds."""

    def __init__(self, number: int, field: Field, spec: Any) -> None:
        self._number, self._field = number, field
        self.specs = [tf.TensorSpec([None], dtype) for dtype in (spec.dtype, tf.int64, tf.int64, tf.int64)]

    def to_arrays(self, selection: Selection, rows: slice) -> list[Array]:
        field = self._field
        data, layouts = selection.encoded(self._number, rows)
        if field.is_text:
            strings = [_split(*pair) for pair in zip(data, layouts, strict=True)]
            flat, bounds = objects(list(itertools.chain(*strings))), _bounds(strings, 1)
        else:
            flat = _as_tensor_dtype(np.frombuffer(b"".join(data), field.numpy_dtype), self.specs[0].dtype)
            bounds = _bounds(data, field.numpy_dtype.itemsize)
        return [flat, bounds, np.frombuffer(b"".join(layouts), "<i8"), _bounds(layouts, 8)]

    def count(self, tensors: Sequence[Any]) -> Any:
        return tf.size(tensors[1], tf.int64) - 1

    def from_tensors(self, tensors: Sequence[Any], row: Any) -> Any:
        """The graph's version of `codec.decode`."""
        field = self._field
        flat, bounds, layouts, layout_bounds = tensors
        values = flat[bounds[row] : bounds[row + 1]]
        if not codec.needs_layout(field):
            return values if field.shape else values[0]
        rest = layouts[layout_bounds[row] : layout_bounds[row + 1]]
        if field.is_array and not field.is_text:
            return tf.reshape(values, rest)
        shape, rest = _length_prefixed(rest)
        if field.is_text:
            rest = rest[tf.size(values, tf.int64) :]
        values = tf.reshape(values, shape)
        if field.kind == "sparse":
            dense_shape, rest = _length_prefixed(rest)
            indices = tf.reshape(rest, [shape[0], tf.size(dense_shape, tf.int64)])
            return tf.SparseTensor(indices, tf.reshape(values, [-1]), dense_shape)
        levels = []
        for _ in range(field.ragged_rank):
            splits, rest = _length_prefixed(rest)
            levels.append(tf.cast(splits, field.row_splits_dtype))
        return tf.RaggedTensor.from_nested_row_splits(values, levels, validate=False) if levels else values


Converter = StackedConverter | FlatConverter


def converter_for(number: int, field: Field, spec: Any, common_shape: tuple[int, ...] | None) -> Converter:
    if common_shape is not None:
        return StackedConverter(number, field, spec, common_shape)
    if field.is_text and not codec.needs_layout(field):
        return StackedConverter(number, field, spec, ())
    return FlatConverter(number, field, spec)


def _as_tensor_dtype(array: Array, dtype: Any) -> Array:
    return array.view(dtype.as_numpy_dtype) if dtype.is_quantized else array


def _split(data: Bytes, layout: Bytes) -> list[bytes]:
    numbers = np.frombuffer(layout, "<i8")
    rank = int(numbers[0])
    lengths = numbers[1 + rank :][: int(numbers[1 : 1 + rank].prod())]
    bounds = [0, *itertools.accumulate(lengths.tolist())]
    return [bytes(data[low:high]) for low, high in itertools.pairwise(bounds)]


def _bounds(items: Sequence[Any], unit: int) -> Array:
    return np.cumsum([0, *map(len, items)], dtype=np.int64) // unit


def _length_prefixed(numbers: Any) -> tuple[Any, Any]:
    return numbers[1 : 1 + numbers[0]], numbers[1 + numbers[0] :]
