"""Checks that the values of one field agree with each other, and turns them into columns."""

import dataclasses
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from datalayer.errors import UsageError
from datalayer.records import codec
from datalayer.records.chunks import Column, stacked_columns
from datalayer.records.spec import Field, widen
from datalayer.records.values import Array, Value, elements, field_of, to_value

MAX_VALUE_BYTES = 2**30

STRUCT_CODES: dict[type, str] = {int: "q", float: "d", bool: "?"}

_PLAIN_TYPES: dict[type, Callable[[Any], bytes]] = {
    **{kind: struct.Struct(f"<{code}").pack for kind, code in STRUCT_CODES.items()},
    bytes: bytes,
    str: codec.encode_text,
}


class FieldEncoder:
    """Encodes one field's values. Raises UsageError for a value that does not fit."""

    def __init__(self, declared: Field | None) -> None:
        self.field = declared or Field("bool")
        self.common_shape: tuple[int, ...] | None = None
        self.data: list[bytes] = []
        self._layouts: list[bytes] = []
        self._declared = declared is not None
        self._first = True
        # An empty list has no dtype, so it neither sets the field's nor conflicts with it.
        self._typed = self._declared
        # A value like the last one that was checked in full is encoded directly.
        self._plain_type: type | None = None
        self._pack: Callable[[Any], bytes] = bytes
        self._array_signature: tuple[Any, ...] = ()
        self._any_length = False
        self._layout = b""

    @property
    def number_type(self) -> type | None:
        """The type of the last value, if that was a number. Others of that type need no check."""
        return None if self.field.is_text else self._plain_type

    def add(self, leaf: Any) -> int:
        kind = type(leaf)
        if kind is self._plain_type:
            try:
                data = self._pack(leaf)
            except struct.error:
                data = self._encode(leaf)
        elif kind is np.ndarray and (leaf.dtype, leaf.ndim if self._any_length else leaf.shape) == (
            self._array_signature
        ):
            data = leaf.tobytes()
        else:
            data = self._encode(leaf)
        size = len(data) + len(self._layout)
        if size > MAX_VALUE_BYTES:
            raise UsageError(f"takes {size:,} bytes, but the limit is 1 GiB. Cut it into several records.")
        self.data.append(data)
        self._layouts.append(self._layout)
        return size

    def take_columns(self) -> tuple[Column, Column]:
        columns = Column.of_strings(self.data), Column.of_strings(self._layouts)
        self.data, self._layouts = [], []
        return columns

    def encode_batch(self, batch: Array) -> tuple[Column, Column]:
        if batch.dtype.hasobject or batch[:1].nbytes > MAX_VALUE_BYTES:
            for leaf in batch:
                self.add(leaf)
            return self.take_columns()
        self._check(batch[0, ...], untyped=False)
        return stacked_columns(self.field, batch)

    def _encode(self, leaf: Any) -> bytes:
        value = to_value(leaf)
        array = elements(value)
        self._check(value, untyped=array.size == 0 and (isinstance(leaf, list) or array.dtype.hasobject))
        data, self._layout = codec.encode(self.field, value)
        self._plain_type, self._array_signature = None, ()
        if type(leaf) in _PLAIN_TYPES:
            self._plain_type, self._pack = type(leaf), _PLAIN_TYPES[type(leaf)]
        elif isinstance(leaf, np.number | np.bool_) and array.dtype.kind in "biufc":
            self._plain_type, self._pack = type(leaf), _scalar_bytes
        elif value is leaf and self._typed and self.field.is_array and not self.field.is_text:
            self._any_length = self.field.shape == (None,) and self.common_shape is None
            if array.dtype == self.field.numpy_dtype:
                self._array_signature = (array.dtype, array.ndim if self._any_length else array.shape)
        return data

    def _check(self, value: Value, untyped: bool) -> None:
        found = field_of(value)
        shape: Any = value.shape
        if self._first and not self._declared:
            self.field = found
        field = self.field
        expected = "the dataset's spec says" if self._declared else "earlier records have"
        if (found.kind == "sparse", found.ragged_rank) != (field.kind == "sparse", field.ragged_rank):
            raise UsageError(f"{found}, but {expected} {field}. Give every record the same structure.")
        if not untyped:
            field = self._with_dtype(found, expected)
        if not field.admits(shape):
            if self._declared or len(shape) != len(field.shape or ()):
                remedy = "Pad it, or declare the dimension None." if self._declared else "Keep one rank."
                raise UsageError(f"shape {shape}, but {expected} {field.shape}. {remedy}")
            field = widen(field, shape)
        if field.is_array and not field.is_text:
            self.common_shape = shape if self._first or shape == self.common_shape else None
        self.field, self._first = field, False

    def _with_dtype(self, found: Field, expected: str) -> Field:
        field = self.field
        if not self._typed:
            if found.is_text != field.is_text:
                raise UsageError(
                    f"dtype {found.dtype}, but the empty values before it were taken for {field.dtype}. "
                    "Give an empty value as an array with a dtype, such as np.array([], dtype=str)."
                )
            self._typed = True
            return dataclasses.replace(field, dtype=found.dtype)
        # Compared as NumPy types where possible, because a quantized field's values are plain integers.
        if found.dtype != field.dtype if field.is_text else found.numpy_dtype != field.numpy_dtype:
            raise UsageError(f"dtype {found.dtype}, but {expected} {field.dtype}. Convert it to one dtype.")
        return field


def _scalar_bytes(scalar: np.generic) -> bytes:
    return scalar.data.tobytes()
