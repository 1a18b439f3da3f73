"""Ragged and sparse values in NumPy, and the reading of whatever else users put in a record."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.errors import UsageError
from datalayer.records import dtypes
from datalayer.records.spec import Field

Array = npt.NDArray[Any]

_STORABLE = "Use a number, an array, bytes or str, or a tuple or dict of these."
_NONE = "None cannot be stored. Use a fill value, or leave the record out."
_MASKED = "a masked array would lose its mask. Store its data and its mask as two fields."
_EXACT_INTEGERS = 2**53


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


def _to_array(leaf: Any) -> Array:
    if type(leaf).__name__ == "EagerTensor":
        leaf = leaf.numpy()
    if isinstance(leaf, bytearray | memoryview):
        leaf = bytes(leaf)
    if isinstance(leaf, bytes | str):
        return objects([leaf]).reshape(())
    if leaf is None:
        raise UsageError(_NONE)
    if isinstance(leaf, tuple | Mapping):
        raise UsageError(f"a {type(leaf).__name__}, but a single value was expected. Keep one structure.")
    if isinstance(leaf, np.ma.MaskedArray):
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
        raise UsageError(f"a {type(leaf).__name__} cannot be stored ({error}). {_STORABLE}") from None
    if isinstance(leaf, int) and array.dtype.kind not in "bi":
        raise UsageError("the integer does not fit int64. Store it as np.uint64, a float or str.")
    return _checked(array)


def _list_to_array(items: list[Any]) -> Array:
    if items and isinstance(items[0], bytes | str):
        # Not through NumPy's own text types, which drop trailing NULs and turn numbers into text.
        return _checked(objects(items))
    if _holds_a_mask(items):
        raise UsageError(_MASKED)
    try:
        array = np.asarray(items)
    except (TypeError, ValueError):
        raise UsageError(
            "a list is stored as one array, but its items differ in shape. Use a tuple or dict for "
            "separate fields, or datalayer.Ragged for rows of different lengths."
        ) from None
    if array.dtype.kind in "SU":
        return _checked(np.array(items, dtype=object))
    if array.dtype.kind in "fc" and (np.abs(array) >= _EXACT_INTEGERS).any():
        exact = np.array(items, dtype=object)
        originals = [int(item) if isinstance(item, np.integer) else item for item in exact.flat]
        if all(isinstance(item, int) for item in originals):
            raise UsageError("the list's integers fit no one dtype, and would be rounded. Store them as str.")
        if any(isinstance(a, int) and a != b for a, b in zip(originals, array.ravel().tolist(), strict=True)):
            raise UsageError("the list holds integers that would be rounded. Pass an array of one dtype.")
    return _checked(array)


def _holds_a_mask(items: list[Any]) -> bool:
    if not items or isinstance(items[0], int | float):
        return False
    return any(_holds_a_mask(item) if isinstance(item, list) else np.ma.isMaskedArray(item) for item in items)


def _checked(array: Array) -> Array:
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.hasobject and not array.dtype.names:
        kind = bytes if array.size and isinstance(array.flat[0], bytes) else str
        if any(item is None for item in array.flat):
            raise UsageError(_NONE)
        for item in array.flat:
            if not isinstance(item, kind):
                among = f" among {kind.__name__}" if isinstance(array.flat[0], kind) else ""
                raise UsageError(
                    f"a value of type {type(item).__name__}{among} cannot be stored. {_STORABLE}"
                )
        return array
    if dtypes.numpy_dtype(array.dtype.name) is None:
        raise UsageError(f"an array of dtype {array.dtype} cannot be stored. {_STORABLE}")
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
