"""One value of one field as two byte strings: its elements (`data`), and what arranges them (`layout`).

A layout is a list of little-endian int64:

    numeric array   its dimensions
    text array      rank, dimensions, then the length of each string
    ragged          its flat values (as for text; numbers have no lengths), then for each level
                    the number of row splits and the splits
    sparse          its values (likewise), then the rank, the dense shape and the indices

It is empty where the data's length is enough: for a number, a vector of numbers, one string, or an object.
A layout of one byte marks a null.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.records.objects import pack, unpack
from datalayer.records.spec import Field
from datalayer.records.values import Array, Ragged, Sparse, Value, elements, objects


def needs_layout(field: Field) -> bool:
    if not field.is_array or field.shape is None:
        return True
    return len(field.shape) > (0 if field.is_text else 1)


def shape_layout(field: Field, shape: Sequence[int]) -> bytes:
    """The layout of a numeric array."""
    return np.array(shape, "<i8").tobytes() if needs_layout(field) else b""


def encode_text(text: str | bytes) -> bytes:
    # Names of files that are not UTF-8 reach Python as lone surrogates.
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text


def decode_text(field: Field, data: bytes | memoryview) -> str | bytes:
    return str(data, "utf-8", "surrogatepass") if field.dtype == "str" else bytes(data)


def encode(field: Field, value: Value) -> tuple[bytes, bytes]:
    """The data and the layout of a value that the field admits."""
    if field.is_object:
        return pack(value), b""
    array = elements(value)
    if field.is_array and not field.is_text:
        return array.tobytes(), shape_layout(field, array.shape)
    parts: list[Any] = [[array.ndim], array.shape]
    if field.is_text:
        strings = [encode_text(text) for text in array.flat]
        data = b"".join(strings)
        parts.append([len(string) for string in strings])
    else:
        data = array.tobytes()
    if isinstance(value, Ragged):
        for splits in value.nested_row_splits:
            parts += [[len(splits)], splits]
    elif isinstance(value, Sparse):
        parts += [[len(value.dense_shape)], value.dense_shape, value.indices.ravel()]
    if not needs_layout(field):
        return data, b""
    return data, b"".join(np.asarray(part, "<i8").tobytes() for part in parts)


def decode(field: Field, data: bytes | memoryview, layout: bytes | memoryview) -> Any:
    """The value that `encode` was given, in memory of its own. Raises ValueError if the two disagree."""
    if len(layout) == 1:
        return None
    if field.is_object:
        return unpack(data)
    if not needs_layout(field):
        if field.is_text:
            return decode_text(field, data)
        vector = np.frombuffer(data, field.numpy_dtype)
        return vector.copy() if field.shape else vector.reshape(())[()]
    numbers = np.frombuffer(layout, "<i8")
    if field.is_array and not field.is_text:
        return _scalar_or_array(_numbers(field, data, numbers.tolist()))
    cursor = _Cursor(numbers)
    shape = cursor.take_list().tolist()
    if field.is_text:
        bounds = [0, *itertools.accumulate(cursor.take(math.prod(shape)).tolist())]
        array = objects([decode_text(field, data[a:b]) for a, b in itertools.pairwise(bounds)]).reshape(shape)
    else:
        array = _numbers(field, data, shape)
    if field.is_array:
        return _scalar_or_array(array)
    if field.kind == "ragged":
        levels = [cursor.take_list().astype(field.row_splits_dtype) for _ in range(field.ragged_rank)]
        return Ragged(array, tuple(levels))
    dense_shape = cursor.take_list().copy()
    indices = cursor.take(len(array) * len(dense_shape)).reshape(len(array), len(dense_shape))
    return Sparse(indices.copy(), array, dense_shape)


def _numbers(field: Field, data: bytes | memoryview, shape: Sequence[int]) -> Array:
    return np.frombuffer(data, field.numpy_dtype).reshape(shape).copy()


def _scalar_or_array(array: Array) -> Any:
    return array if array.ndim else array[()]


class _Cursor:
    """Reads a layout from front to back."""

    def __init__(self, numbers: Array) -> None:
        self._rest = numbers

    def take(self, count: int) -> Array:
        if not 0 <= count <= len(self._rest):
            raise ValueError("the layout ends too early")
        head, self._rest = self._rest[:count], self._rest[count:]
        return head

    def take_list(self) -> Array:
        """Read a length, and then that many numbers."""
        return self.take(int(self.take(1)[0]))
