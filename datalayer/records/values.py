"""Ragged and sparse values in NumPy, and the reading of whatever else users put in a record."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.errors import UsageError
from datalayer.records import dtypes
from datalayer.records.objects import STORABLE
from datalayer.records.spec import MAX_RANK, Field

Array = npt.NDArray[Any]

_MASKED = "a masked array would lose its mask. Store its data and its mask as two fields."
_NO_NUMBERS = {dict, str, bytes, type(None)}
EXACT_IN_FLOAT = 2**53


class NotAnArray(UsageError):
    """No array holds the value exactly. It may be stored as an object."""


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of different lengths, laid out as in `tf.RaggedTensor`.

    Ragged(np.array([1, 2, 3]), (np.array([0, 2, 3]),)).to_list()  # [[1, 2], [3]]
    """

    flat_values: Array
    nested_row_splits: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int | None, ...]:
        ragged = (None,) * len(self.nested_row_splits)
        return (len(self.nested_row_splits[0]) - 1, *ragged, *self.flat_values.shape[1:])

    def to_list(self) -> list[Any]:
        rows: list[Any] = self.flat_values.tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[low:high] for low, high in itertools.pairwise(splits)]
        return rows


@dataclass(frozen=True, eq=False)
class Sparse:
    """The cells of an array that are set, laid out as in `tf.SparseTensor`.

    Sparse(indices=np.array([[0, 2]]), values=np.array([7.0]), dense_shape=np.array([3, 4]))
    """

    indices: Array
    values: Array
    dense_shape: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dense_shape.tolist())


Value = Array | Ragged | Sparse


def elements(value: Value) -> Array:
    """The array that holds a value's elements."""
    if isinstance(value, np.ndarray):
        return value
    return value.flat_values if isinstance(value, Ragged) else value.values


def objects(items: Sequence[Any]) -> Array:
    """A one-dimensional array of these objects. `np.array` would look inside them."""
    return np.fromiter(items, object, len(items))


def to_value(leaf: Any) -> Value:
    """Read a leaf of a user's record. Text becomes an array of objects. Nothing is ever rounded."""
    if hasattr(leaf, "nested_row_splits"):
        ragged = Ragged(_to_array(leaf.flat_values), tuple(map(_to_array, leaf.nested_row_splits)))
        _check_ragged(ragged)
        return ragged
    if hasattr(leaf, "dense_shape") and hasattr(leaf, "indices"):
        sparse = Sparse(_to_array(leaf.indices), _to_array(leaf.values), _to_array(leaf.dense_shape))
        _check_sparse(sparse)
        return sparse
    return _to_array(leaf)


def field_of(value: Value) -> Field:
    """The narrowest field that admits a value."""
    array = elements(value)
    dtype = array.dtype.name
    if array.dtype.hasobject:
        dtype = "bytes" if array.size and isinstance(array.flat[0], bytes) else "str"
    if isinstance(value, Ragged):
        splits: Any = "int32" if value.nested_row_splits[0].dtype == np.int32 else "int64"
        return Field(dtype, value.shape, "ragged", len(value.nested_row_splits), splits)
    return Field(dtype, value.shape, "sparse" if isinstance(value, Sparse) else "dense")


def conformed(field: Field, value: Value) -> Value:
    """The value in the dtype of a field that holds it exactly. An empty array also gets the field's rank."""
    array = elements(value)
    if array.dtype != field.numpy_dtype:
        array = array.astype(field.numpy_dtype) if array.size else np.empty(array.shape, field.numpy_dtype)
    if isinstance(value, Ragged):
        return Ragged(array, value.nested_row_splits)
    if isinstance(value, Sparse):
        return Sparse(value.indices, array, value.dense_shape)
    if array.size or field.shape is None:
        return array
    if field.ragged_rank:
        rows = [math.prod(array.shape[: level + 1]) for level in range(field.ragged_rank)]
        flat = np.empty((0, *(size or 0 for size in field.shape[field.ragged_rank + 1 :])), array.dtype)
        return Ragged(flat, tuple(np.zeros(count + 1, np.int64) for count in rows))
    return array.reshape(*array.shape, *(size or 0 for size in field.shape[array.ndim :]))


def fits_float(integers: Array) -> bool:
    """Whether float64 holds each of them exactly."""
    # One pass is enough if none is negative.
    if not integers.size or integers.view(np.uint64).max() <= EXACT_IN_FLOAT:
        return True
    return bool(integers.min() >= -EXACT_IN_FLOAT and integers.max() <= EXACT_IN_FLOAT)


def _to_array(leaf: Any) -> Array:
    if type(leaf).__name__ == "EagerTensor":
        leaf = leaf.numpy()
    if isinstance(leaf, bytearray | memoryview):
        leaf = bytes(leaf)
    if isinstance(leaf, bytes | str):
        return objects([leaf]).reshape(())
    if isinstance(leaf, tuple | Mapping):
        raise NotAnArray(f"a {type(leaf).__name__}, but a single value was expected. Keep one structure.")
    # `np.ma` is slow to load, so only a subclass is compared with it.
    if isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray and isinstance(leaf, np.ma.MaskedArray):
        raise UsageError(_MASKED)
    if hasattr(leaf, "columns"):
        raise UsageError(
            f"a {type(leaf).__name__} as one record would lose its columns' names and types. Return the "
            "table itself, or one table for each of the factory's parts."
        )
    if isinstance(leaf, list):
        return _list_to_array(leaf)
    try:
        array = np.asarray(leaf)
    except (TypeError, ValueError, RuntimeError, NotImplementedError) as error:
        raise UsageError(f"a {type(leaf).__name__} cannot be stored ({error}). {STORABLE}") from None
    if isinstance(leaf, int) and array.dtype.kind not in "bi":
        raise NotAnArray("the integer does not fit int64.")
    return _checked(array)


def _list_to_array(items: list[Any]) -> Array:
    first: Any = items
    for _ in range(MAX_RANK):
        first = first[0] if isinstance(first, list | tuple) and first else None
        if first is None:
            break
    else:  # Such as a list that holds itself, which the loop below would unfold until memory ran out.
        raise NotAnArray("the list is nested too deep for an array.")
    shape, leaves, types = [len(items)], items, set(map(type, items))
    while types and all(issubclass(kind, list | tuple) for kind in types):
        lengths = set(map(len, leaves))
        if len(lengths) > 1:
            raise NotAnArray("the items of the list differ in shape.")
        shape.append(lengths.pop())
        leaves = list(itertools.chain.from_iterable(leaves))
        types = set(map(type, leaves))
    if types and any(all(issubclass(kind, text) for kind in types) for text in (str, bytes)):
        # Not through NumPy's own text types, which drop trailing NULs and turn numbers into text.
        return objects(leaves).reshape(shape)
    if any(issubclass(kind, np.ma.MaskedArray) for kind in types):
        raise UsageError(_MASKED)
    is_mixed = len(types) > 1 and types <= {bool, int, float, list, tuple} and not types <= {int, float}
    if is_mixed or types & _NO_NUMBERS:
        raise NotAnArray("the list holds values of several types.")
    try:
        array = np.asarray(leaves)
    except (TypeError, ValueError):
        raise NotAnArray("the items of the list differ in shape.") from None
    if array.dtype.kind in "SU":
        array = np.array(leaves, dtype=object)
    elif array.dtype.kind in "fc" and types != {float} and (np.abs(array) >= EXACT_IN_FLOAT).any():
        exact = np.array(leaves, dtype=object)
        if any(isinstance(item, int | np.integer) and abs(int(item)) > EXACT_IN_FLOAT for item in exact.flat):
            raise NotAnArray("the list holds integers that would be rounded.")
    elif array.dtype == np.uint64 and int in types:
        raise NotAnArray("the list's integers do not fit int64.")
    return _checked(array).reshape(*shape, *array.shape[1:])


def _checked(array: Array) -> Array:
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.hasobject and not array.dtype.names:
        kind = bytes if array.size and isinstance(array.flat[0], bytes) else str
        for item in array.flat:
            if not isinstance(item, kind):
                among = f" among {kind.__name__}" if isinstance(array.flat[0], kind) else ""
                raise NotAnArray(f"a value of type {type(item).__name__}{among} is no array's element.")
        return array
    if dtypes.numpy_dtype(array.dtype.name) is None:
        raise UsageError(f"an array of dtype {array.dtype} cannot be stored. {STORABLE}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _check_ragged(value: Ragged) -> None:
    levels = value.nested_row_splits
    fits = bool(levels) and value.flat_values.ndim > 0
    fits = fits and all(level.ndim == 1 and len(level) and level.dtype.kind in "iu" for level in levels)
    if fits:
        totals = [len(level) - 1 for level in levels[1:]] + [len(value.flat_values)]
        fits = all(
            level[0] == 0 and level[-1] == total and (level[1:] >= level[:-1]).all()
            for level, total in zip(levels, totals, strict=True)
        )
    if not fits:
        raise UsageError("the row splits of a ragged value must be integers that rise from 0 to its length.")


def _check_sparse(value: Sparse) -> None:
    fits = value.values.ndim == 1 and value.dense_shape.ndim == 1
    fits = fits and value.indices.shape == (len(value.values), len(value.dense_shape))
    if not fits or value.indices.dtype.kind not in "iu" or value.dense_shape.dtype.kind not in "iu":
        raise UsageError("a sparse value needs integer indices of shape (len(values), len(dense_shape)).")
