"""Converts the batches of one read to tensors that are already stacked, padded or ragged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.errors import UsageError
from datalayer.frameworks.tensorflow.converters import Converter, StackedConverter
from datalayer.frameworks.tensorflow.private.datasets import Padding
from datalayer.records.nesting import describe_path
from datalayer.records.selection.base import Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.spec import Field
from datalayer.records.values import Array


class BatchConverter(ABC):
    """Gives the tensors that all batches of a read share, and then those with one row for each batch."""

    shared: Sequence[Any] = ()
    sliced: Sequence[Any]

    @abstractmethod
    def to_arrays(self, selection: Selection, rows: slice, batch_size: int) -> list[Array]: ...

    @abstractmethod
    def from_tensors(self, shared: Sequence[Any], slices: Sequence[Any]) -> Any:
        """One batch, from its slice of each sliced tensor."""


class _Stacked(BatchConverter):
    def __init__(self, converter: StackedConverter) -> None:
        self._converter = converter
        self.sliced = [tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in converter.specs]

    def to_arrays(self, selection: Selection, rows: slice, batch_size: int) -> list[Array]:
        [array] = self._converter.to_arrays(selection, rows)
        return [array.reshape(len(array) // batch_size, batch_size, *array.shape[1:])]

    def from_tensors(self, shared: Sequence[Any], slices: Sequence[Any]) -> Any:
        return slices[0]


class _Sequences(BatchConverter):
    """Numbers whose first dimension varies. A batch is a range of one flat tensor, reshaped."""

    def __init__(self, number: int, field: Field) -> None:
        self._number, self._dtype = number, field.numpy_dtype
        self._item_shape = tuple(size or 0 for size in (field.shape or ())[1:])
        self._item_size = math.prod(self._item_shape)
        self._item_bytes = self._item_size * self._dtype.itemsize
        self._pool = BufferPool()
        self.shared = [tf.TensorSpec([None], field.dtype)]
        self.sliced = [tf.TensorSpec([None, None], tf.int64)] * 3

    def from_tensors(self, shared: Sequence[Any], slices: Sequence[Any]) -> Any:
        return tf.reshape(tf.slice(shared[0], slices[0], slices[1]), slices[2])

    def _ranges(self, *dimensions: Array) -> list[Array]:
        """The start, size and shape of each batch, given its outer dimensions."""
        shapes = np.stack(np.broadcast_arrays(*dimensions, *self._item_shape), 1).astype(np.int64)
        sizes = shapes.prod(1, keepdims=True)
        return [sizes.cumsum(0) - sizes, sizes, shapes]


class _Padded(_Sequences):
    def __init__(self, number: int, field: Field, path: str, padding: Padding) -> None:
        super().__init__(number, field)
        self._path, self._length, self._value = path, padding.shape[0], padding.value

    def to_arrays(self, selection: Selection, rows: slice, batch_size: int) -> list[Array]:
        strings = selection.strings(self._number).at(rows)
        longest = strings.lengths.reshape(-1, batch_size).max(1) // self._item_bytes
        if self._length is not None:
            if longest.max() > self._length:
                raise UsageError(
                    f"{describe_path(self._path)} has a record of length {longest.max():,}, but "
                    f"padded_shapes allows {self._length:,}. Raise that, or cut the records with map() first."
                )
            longest[:] = self._length
        widths = np.repeat(longest * self._item_bytes, batch_size)
        flat = self._pool.empty((int(longest.sum()) * batch_size * self._item_size,), self._dtype)
        flat.fill(self._value)
        strings.copy_to(flat, np.cumsum(widths) - widths)
        return [flat, *self._ranges(np.array(batch_size), longest)]


class _Ragged(_Sequences):
    def __init__(self, number: int, field: Field, splits_dtype: Any) -> None:
        super().__init__(number, field)
        self._splits_dtype = splits_dtype.as_numpy_dtype
        self.sliced = [*self.sliced, tf.TensorSpec([None, None], splits_dtype)]

    def to_arrays(self, selection: Selection, rows: slice, batch_size: int) -> list[Array]:
        strings = selection.strings(self._number).at(rows)
        ends = np.cumsum(strings.lengths)
        flat = self._pool.empty((int(ends[-1]) // self._dtype.itemsize,), self._dtype)
        strings.copy_to(flat, ends - strings.lengths)
        lengths = strings.lengths.reshape(-1, batch_size) // self._item_bytes
        splits = np.zeros((len(lengths), batch_size + 1), self._splits_dtype)
        splits[:, 1:] = lengths.cumsum(1)
        return [flat, *self._ranges(lengths.sum(1)), splits]

    def from_tensors(self, shared: Sequence[Any], slices: Sequence[Any]) -> Any:
        values = super().from_tensors(shared, slices)
        values.set_shape([None, *self._item_shape])
        return tf.RaggedTensor.from_row_splits(values, slices[3], validate=False)


def batch_converter_for(
    number: int, field: Field, path: str, converter: Converter, spec: Any, padding: Padding | None
) -> BatchConverter | None:
    """The converter of a field to batches of `spec`, or None if TensorFlow must batch it record by record."""
    if isinstance(spec, tf.RaggedTensorSpec):
        fits = spec.ragged_rank == 1 and _is_sequence(field)
        return _Ragged(number, field, spec.row_splits_dtype) if fits else None
    needs_no_padding = padding is None or padding.keeps_shape(converter.specs[0].shape[1:])
    if isinstance(converter, StackedConverter) and field.kind == "dense" and needs_no_padding:
        return _Stacked(converter)
    if padding and _is_sequence(field) and padding.keeps_shape((padding.shape[0], *(field.shape or ())[1:])):
        return _Padded(number, field, path, padding)
    return None


def _is_sequence(field: Field) -> bool:
    numeric = field.is_array and not field.is_text and not tf.as_dtype(field.dtype).is_quantized
    return numeric and bool(field.shape) and all((field.shape or ())[1:])
