"""Checks that the values of one field agree with each other, and turns them into columns."""

import dataclasses
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from datalayer.errors import UsageError
from datalayer.records import codec, objects
from datalayer.records.chunks import Column, stacked_columns
from datalayer.records.column_buffer import ColumnBuffer
from datalayer.records.flattening import SchemaMismatch
from datalayer.records.nulls import NONE, Null
from datalayer.records.spec import Field, widen
from datalayer.records.values import (
    EXACT_IN_FLOAT,
    Array,
    NotAnArray,
    Value,
    conformed,
    field_of,
    fits_float,
    to_value,
)
from datalayer.records.widening import NULL, OBJECT, CommonShape

MAX_VALUE_BYTES = 2**30
# Arrays below this size need no check against the limit.
_LONG_BYTES = MAX_VALUE_BYTES // 2

STRUCT_CODES: dict[type, str] = {int: "q", float: "d", bool: "?"}

_PLAIN_TYPES: dict[type, Callable[[Any], bytes]] = {
    **{kind: struct.Struct(f"<{code}").pack for kind, code in STRUCT_CODES.items()},
    bytes: bytes,
    str: codec.encode_text,
}
_ITEM_TYPES = {"int64": int, "float64": float, "bool": bool}


def field_of_leaf(leaf: Any) -> tuple[Field, CommonShape]:
    """The narrowest field for one value, and its common shape."""
    if leaf is None:
        return NULL, None
    try:
        value = to_value(leaf)
    except NotAnArray:
        objects.pack(leaf)
        return OBJECT, None
    field = field_of(value)
    if field.dtype == "int64" and isinstance(value, np.ndarray):
        field = dataclasses.replace(field, fits_float=fits_float(value))
    shape: Any = field.shape if field.stacks else None
    return field, shape


class FieldEncoder:
    """Encodes one field's values. Raises UsageError for a value that does not fit.

    Unless the field is declared, it becomes nullable and its dimensions None as the values need. For any
    other change, which would change the bytes of earlier values, the error is a SchemaMismatch.
    """

    def __init__(self, field: Field, common_shape: CommonShape, declared: bool = False) -> None:
        self.field, self.common_shape = field, common_shape
        self.data = ColumnBuffer()
        self._layouts: list[bytes] = []
        """Those of the first values. The rest have `_layout`."""
        self._declared = declared
        self._shape_is_unknown = declared and common_shape is None
        self._has_mixed_types = self._has_arrays = False
        # A value like the last one that was checked in full is encoded directly.
        self._plain_type: type | None = None
        self._pack: Callable[[Any], bytes] = bytes
        self._dtype: np.dtype[Any] | None = None
        self._shape: tuple[int, ...] | None = None
        self._is_any_vector = False
        self._item_types: set[type] = set()
        self._any_length = False
        self._layout = b""

    @property
    def number_type(self) -> type | None:
        """The type of the last value, if that was a number and the next will most likely be of it too."""
        is_regular = self.field.stacks and not self.field.nullable and not self._has_mixed_types
        return self._plain_type if is_regular else None

    @property
    def width(self) -> int:
        """The bytes of each value, or 0 if they have no common shape."""
        shape = self.common_shape
        return 0 if shape is None else math.prod(shape) * self.field.numpy_dtype.itemsize

    def add(self, leaf: Any) -> int:
        kind = type(leaf)
        if (
            kind is np.ndarray
            and (
                leaf.ndim == 1 and leaf.nbytes < _LONG_BYTES
                if self._is_any_vector
                else leaf.shape == self._shape
            )
            and leaf.dtype == self._dtype
        ):
            buffer = self.data
            try:
                buffer.lengths.append(size := buffer.write(leaf))
                return size
            except (ValueError, BufferError):
                data = leaf.tobytes()
        elif kind is self._plain_type:
            try:
                data = self._pack(leaf)
            except struct.error:
                data = self._encode(leaf)
        elif kind is list and self._item_types and (packed := self._pack_list(leaf)) is not None:
            data = packed
        elif leaf is None or kind is Null:
            return self._add_null(leaf or NONE)
        elif kind is int and self._plain_type is float and abs(leaf) <= EXACT_IN_FLOAT:
            data, self._has_mixed_types = self._pack(leaf), True
        else:
            data = self._encode(leaf)
        size = len(data) + len(self._layout)
        if size > MAX_VALUE_BYTES:
            raise UsageError(f"takes {size:,} bytes, but the limit is 1 GiB. Cut it into several records.")
        self.data.add(data)
        return size

    def take_columns(self, count: int) -> tuple[Column, Column]:
        """The first `count` values. Any after them, of a record that did not fit, are dropped."""
        if self._layouts:
            layouts = Column.of_strings(self._all_layouts()[:count])
        else:
            layouts = Column.of_rows(np.frombuffer(self._layout * count, np.uint8), count)
        columns = self.data.take(count), layouts
        self.discard()
        return columns

    def discard(self) -> None:
        self.data.discard()
        self._layouts = []

    def encode_batch(self, batch: Array) -> tuple[Column, Column]:
        if batch.dtype.hasobject or batch[:1].nbytes > MAX_VALUE_BYTES:
            for leaf in batch:
                self.add(leaf)
            return self.take_columns(len(batch))
        self._checked(batch[0, ...], batch)
        return stacked_columns(self.field, batch)

    def _all_layouts(self) -> list[bytes]:
        self._layouts += [self._layout] * (len(self.data.lengths) - len(self._layouts))
        return self._layouts

    def _pack_list(self, items: list[Any]) -> bytes | None:
        """The bytes of a list of numbers, if it is like the last one."""
        fits = self._any_length or (len(items),) == self.common_shape
        if not fits or {*map(type, items)} != self._item_types:
            return None
        try:
            return struct.pack(f"<{len(items)}{STRUCT_CODES[type(items[0])]}", *items)
        except struct.error:
            return None

    def _add_null(self, null: Null) -> int:
        if not self.field.nullable:
            if self._declared:
                raise UsageError(f"None, but the dataset's spec says {self.field}. Use a fill value.")
            self.field = dataclasses.replace(self.field, nullable=True)
        self._shape_is_unknown = False
        zeros = bytes(self.width)
        self._all_layouts().append(null)
        self.data.add(zeros)
        return len(zeros) + 1

    def _encode(self, leaf: Any) -> bytes:
        if self.field.dtype == "object":
            self._plain_type, self._pack = type(leaf), objects.pack
            return objects.pack(leaf)
        if self.field.dtype == "null" or isinstance(leaf, Mapping):
            raise SchemaMismatch(
                f"a {type(leaf).__name__}, but a single value was expected. Keep one structure."
            )
        try:
            found = to_value(leaf)
        except NotAnArray as error:
            raise SchemaMismatch(str(error)) from None
        value = self._checked(found, leaf)
        self._all_layouts()
        data, self._layout = codec.encode(self.field, value)
        self._plain_type, self._shape, self._is_any_vector, self._item_types = None, None, False, set()
        self._any_length = self.field.shape == (None,) and self.common_shape is None
        if value is not found:
            self._has_mixed_types = True
        elif type(leaf) in _PLAIN_TYPES:
            self._plain_type, self._pack = type(leaf), _PLAIN_TYPES[type(leaf)]
        elif isinstance(leaf, np.number | np.bool_) and leaf.dtype.kind in "biufc":
            self._plain_type, self._pack = type(leaf), _scalar_bytes
        elif (
            isinstance(leaf, np.ndarray) and value is leaf and self.field.is_array and not self.field.is_text
        ):
            self._dtype, self._is_any_vector = leaf.dtype, self._any_length
            self._shape = leaf.shape if leaf.nbytes < _LONG_BYTES else None
        elif type(leaf) is list and len(value.shape) == 1 and self.field.dtype in _ITEM_TYPES:
            self._item_types = {_ITEM_TYPES[self.field.dtype]}
        return data

    def _checked(self, value: Value, leaf: Any) -> Value:
        """The value in the field's dtype and rank."""
        found, field = field_of(value), self.field
        # Python's own values have no dtype to keep to. Arrays of two dtypes or ranks are a mistake.
        is_array = not isinstance(leaf, list | bytes | str | int | float | np.int64)
        is_typed = is_array and not (found.is_empty and found.is_text)
        self._has_arrays = self._has_arrays or (is_typed and not found.is_empty)
        is_strict = self._declared or (self._has_arrays and not field.is_empty)
        error = UsageError if is_strict else SchemaMismatch
        expected = "the dataset's spec says" if self._declared else "earlier records have"
        if (found.kind == "sparse", found.ragged_rank) != (field.kind == "sparse", field.ragged_rank):
            raise error(f"{found}, but {expected} {field}. Give every record the same structure.")
        if found.is_empty and not (is_typed and is_strict):
            value = conformed(field, value)
        # Compared as NumPy types where possible, because a quantized field's values are plain integers.
        elif found.dtype != field.dtype if field.is_text else found.numpy_dtype != field.numpy_dtype:
            is_among_floats = (found.dtype, field.dtype) == ("int64", "float64") and not field.is_empty
            if is_strict or not is_among_floats or not _fits_float(value):
                raise error(f"dtype {found.dtype}, but {expected} {field.dtype}. Convert it to one dtype.")
            value = conformed(field, value)
        shape: Any = value.shape
        if not field.admits(shape):
            if self._declared or len(shape) != len(field.shape or ()):
                remedy = "Pad it, or declare the dimension None." if self._declared else "Keep one rank."
                raise error(f"shape {shape}, but {expected} {field.shape}. {remedy}")
            self.field = widen(field, shape)
        if field.is_array and not field.is_text:
            self.common_shape = shape if self._shape_is_unknown or shape == self.common_shape else None
        self._shape_is_unknown = False
        return value


def _fits_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and fits_float(value)


def _scalar_bytes(scalar: np.generic) -> bytes:
    return scalar.data.tobytes()
