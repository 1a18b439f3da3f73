"""The lengths of a field's values, for `group_by_length`. Checkpoints depend on them, so they are frozen.

array           the size of its first dimension that varies
str, bytes      the number of bytes, in UTF-8
list, dict      the number of items
anything else   0, and so has a null
"""

import contextlib
import math
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.reading.source import RecordSource
from datalayer.records import codec
from datalayer.records.nesting import describe_path, join_path
from datalayer.records.selection.base import Bytes, Selection
from datalayer.records.spec import Field
from datalayer.records.values import Ragged, Sparse
from datalayer.views.fill import Filled
from datalayer.views.joined import Joined
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

_LIST_HEADER_BYTES = 5


@dataclass(frozen=True)
class FieldLengths:
    source: RecordSource
    field: int

    @classmethod
    def named(cls, source: RecordSource, name: Any) -> "FieldLengths":
        """`name` is a key or a path such as "text.tokens". True stands for a record that is one value."""
        paths = source.schema.paths
        path = "" if name is True else join_path("", name) if type(name) is int else name
        if not isinstance(path, str) or path not in paths:
            choice = f"one of {paths}" if paths != [""] else "True, since these records are single values"
            raise UsageError(f"group_by_length is {name!r}, but must name a field. Give {choice}.")
        field = source.schema.fields[paths.index(path)]
        if field.shape == () and not (field.is_text or field.is_object):
            raise UsageError(
                f"group_by_length is {name!r}, but {describe_path(path)} is a {field}, which has no length. "
                "Name the field that is padded: an array, a text or a list."
            )
        return cls(source, paths.index(path))

    @property
    def path(self) -> str:
        return self.source.schema.paths[self.field]

    def __call__(self, indices: Indices) -> Indices:
        shape = self.source.schema.fields[self.field].shape or ()
        return _lengths(self.source, self.field, shape.index(None) if None in shape else 0, indices)


def _lengths(source: RecordSource, field: int, axis: int, indices: Indices) -> Indices:
    """It bypasses the views, which would copy every field."""
    is_nullable, shape = source.schema.fields[field].nullable, source.common_shapes[field]
    if shape is not None and not is_nullable:
        return np.full(len(indices), _size(shape, axis))
    if isinstance(source, Selected):
        return _lengths(source.source, source.numbers[field], axis, indices)
    if isinstance(source, Subset):
        return _lengths(source.source, field, axis, source.in_source(indices))
    if isinstance(source, Filled) and source.source.schema.fields[field].nullable == is_nullable:
        return _lengths(source.source, field, axis, indices)
    lengths = np.zeros(len(indices), np.int64)
    if isinstance(source, Joined):
        path = source.schema.paths[field]
        for inner, places, within in source.by_source(indices):
            if path in inner.schema.paths:
                lengths[places] = _lengths(inner, inner.schema.paths.index(path), axis, within)
            else:
                lengths[places] = _read(source, field, axis, indices[places])
        return lengths
    return _read(source, field, axis, indices)


def _read(source: RecordSource, field: int, axis: int, indices: Indices) -> Indices:
    # In stored order, a read that is spread over many shards comes to each of them once.
    order, step = np.argsort(indices), source.read_size.lazy_records
    lengths = np.empty(len(indices), np.int64)
    for low in range(0, len(indices), step):
        places = order[low : low + step]
        lengths[places] = _selected(source.select(indices[places]), field, axis)
    return lengths


def _selected(selection: Selection, number: int, axis: int) -> Any:
    field, rows = selection.schema.fields[number], slice(0, selection.count)
    if (shape := selection.common_shapes[number]) is not None:
        lengths = np.full(selection.count, _size(shape, axis))
    elif unit_bytes := _unit_bytes(field, axis):
        lengths = selection.data_sizes(number) // unit_bytes
    else:
        pairs = zip(*selection.encoded(number, rows), strict=True)
        return [_encoded_length(field, axis, data, layout) for data, layout in pairs]
    is_null = selection.nulls(number, rows)  # A null may be stored as zeros.
    return lengths if is_null is None else lengths * ~is_null


def _unit_bytes(field: Field, axis: int) -> int:
    """How many bytes of data make one unit of length, or 0 if their number does not tell the length."""
    if field.is_text:
        return int(field.shape == ())
    if not field.is_array or field.shape is None or axis >= len(field.shape):
        return 0
    others = field.shape[:axis] + field.shape[axis + 1 :]
    return math.prod(size or 0 for size in others) * field.numpy_dtype.itemsize


def _encoded_length(field: Field, axis: int, data: Bytes, layout: Bytes) -> int:
    if len(layout) == 1:
        return 0
    if field.is_object:
        unpacker = msgpack.Unpacker(read_size=_LIST_HEADER_BYTES)
        unpacker.feed(data[:_LIST_HEADER_BYTES])
        with contextlib.suppress(ValueError):
            return int(unpacker.read_array_header())
    elif field.is_array and codec.needs_layout(field):
        numbers = np.frombuffer(layout, "<i8").tolist()
        return _size(numbers[1 : 1 + numbers[0]] if field.is_text else numbers, axis)
    return _value_length(codec.decode(field, data, layout), axis)


def _value_length(value: Any, axis: int) -> int:
    if isinstance(value, Ragged) and 0 < axis <= len(value.nested_row_splits):
        return int(np.diff(value.nested_row_splits[axis - 1]).max(initial=0))
    if isinstance(value, np.ndarray | Ragged | Sparse):
        return _size(value.shape, axis)
    if isinstance(value, str):
        return len(codec.encode_text(value))
    return len(value) if isinstance(value, Sized) else 0


def _size(shape: Any, axis: int) -> int:
    return int(shape[axis] or 0) if axis < len(shape) else 0
