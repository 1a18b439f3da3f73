"""`pad=`: in each batch, a field of varying shape becomes one dense array."""

import functools
import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from datalayer.errors import UsageError
from datalayer.records.nesting import describe_path
from datalayer.records.selection.base import Selection, masked
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, NotAnArray, Ragged, field_of, to_value
from datalayer.streaming.positions import without_positions
from datalayer.streaming.transforms.mapped import MappedBatch
from datalayer.views.fill_values import cast_exactly, numpy_time, value_kind, values_by_field

# Batches are padded together until they have this size. Each array costs a hundred NumPy calls.
_SHARED_BYTES = 2**24


class Padding:
    """The argument `pad`. The paths in it are those of the record, even if a position stands beside that."""

    def __init__(self, given: Any, with_position: bool) -> None:
        self._given, self._with_position = given, with_position
        self._latest: tuple[Schema, dict[int, Array]] | None = None

    def values(self, schema: Schema) -> dict[int, Array]:
        """The padding of each field that gets some, by the field's number. Raises if one does not fit."""
        if self._given is None:
            return {}
        latest = self._latest
        if latest is None or (latest[0] is not schema and latest[0] != schema):
            skipped = int(self._with_position)
            record = without_positions(schema) if skipped else schema
            values = {number + skipped: value for number, value in _values(record, self._given).items()}
            latest = self._latest = schema, values
        return latest[1]

    def over(self, read: Selection | MappedBatch) -> Selection:
        """The read's records, with padded columns. After a transform, the read must be one batch."""
        selection, _ = read.collated(slice(0, read.count))
        values = self.values(selection.schema)
        return _Padded(selection, values) if values else selection


def _values(schema: Schema, given: Any) -> dict[int, Array]:
    values, seen = {}, set()
    for number, value, is_named in values_by_field("pad=", schema, given):
        field, where = schema.fields[number], describe_path(schema.paths[number])
        if number in seen:
            raise UsageError(f"pad= got two values for {where}. Give one.")
        seen.add(number)
        try:
            padding = _value(field, value, is_named)
        except UsageError as error:
            by_field = "" if isinstance(given, Mapping) else " A dict gives each field its own value."
            raise UsageError(
                f"Cannot pad {where}, a {field}, with {reprlib.repr(value)}: {error}{by_field}"
            ) from None
        if padding is not None:
            values[number] = padding
    return values


def _value(field: Field, given: Any, is_named: bool) -> Array | None:
    """None leaves the field as it is. A value that names no field is for the arrays that can take it."""
    if given is None or field.dtype == "null":
        return None
    if field.is_object or field.kind == "sparse" or (field.is_text and field.shape == ()):
        if is_named:
            raise UsageError("its values are not dense arrays. Leave it out, or make arrays with map().")
        return None
    if field.stacks and not is_named:
        return None
    try:
        value = to_value(numpy_time(given))
    except NotAnArray:
        value = None
    if not isinstance(value, np.ndarray) or value.ndim:
        raise UsageError("that is not a single value. Give one, such as 0, or a dict of them by field.")
    if value.dtype == bool and field.dtype != "bool" and not field.numpy_dtype.hasobject:
        raise UsageError("pad= takes the value to pad with. Give a number, such as 0.")
    is_number = value_kind(field) == value_kind(Field("int64"))
    if not (is_named or is_number) and value_kind(field) != value_kind(field_of(value)):
        return None
    value = cast_exactly(field, value)
    return None if field.stacks else value


class _Padded(JoinedFields):
    def __init__(self, source: Selection, values: dict[int, Array]) -> None:
        super().__init__(source.schema, [(source, field) for field in range(len(source.common_shapes))])
        self._source, self._values = source, values
        self._strings = functools.cache(source.strings)

    def column(self, field: int, rows: slice) -> Array:
        if field not in self._values:
            return self._source.column(field, rows)
        spec, is_null = self.schema.fields[field], self.nulls(field, rows)
        has_nulls, row_shape = is_null is not None and bool(is_null.any()), _row_shape(spec)
        if self.common_shapes[field] is not None and not has_nulls:
            dense = self.stacked(field, rows)
        elif row_shape is not None and not has_nulls:
            (dense,) = self._padded_rows(field, [rows.start, rows.stop], row_shape)
        else:
            where, values = describe_path(self.schema.paths[field]), self.values(field, rows)
            # A null needs elements for its mask to cover.
            dense = _padded_values(spec, where, values, self._values[field], least=int(has_nulls))
        return masked(dense, is_null)

    def columns(self, field: int, bounds: Sequence[int], pool: BufferPool | None = None) -> Iterable[Array]:
        spec = self.schema.fields[field]
        if field not in self._values:
            return self._source.columns(field, bounds, pool)
        if spec.nullable or (row_shape := _row_shape(spec)) is None:
            return (self.column(field, slice(*pair)) for pair in itertools.pairwise(bounds))
        return self._padded_rows(field, bounds, row_shape, pool)

    def _padded_rows(
        self, field: int, bounds: Sequence[int], row_shape: tuple[int, ...], pool: BufferPool | None = None
    ) -> Iterator[Array]:
        """Some batches at a time lie end to end in one array. A value's bytes are the start of its row."""
        value, strings = self._values[field], self._strings(field)
        counts, item_bytes = np.diff(bounds), math.prod(row_shape) * value.itemsize
        longest = np.maximum.reduceat(strings.lengths[: bounds[-1]], bounds[:-1])
        sizes = counts * longest
        edges = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _SHARED_BYTES, prepend=-1, append=-1))
        for low, high in itertools.pairwise(edges.tolist()):
            widths = longest[low:high].repeat(counts[low:high])
            ends = widths.cumsum()
            dense = (pool.empty if pool else np.empty)((int(ends[-1]) // item_bytes, *row_shape), value.dtype)
            dense.fill(value)
            strings.at(slice(bounds[low], bounds[high])).copy_to(dense, ends - widths)
            start = 0
            for count, length in zip(
                counts[low:high].tolist(), (longest[low:high] // item_bytes).tolist(), strict=True
            ):
                yield dense[start : (start := start + count * length)].reshape(count, length, *row_shape)


def _row_shape(field: Field) -> tuple[int, ...] | None:
    """For numbers of which only the first dimension varies, the other dimensions."""
    if not field.is_array or field.is_text or not field.shape or not all(field.shape[1:]):
        return None
    return tuple(size or 0 for size in field.shape[1:])


def _padded_values(field: Field, where: str, values: list[Any], padding: Array, least: int) -> Array:
    present = {
        row: value if isinstance(value, Ragged) else np.asarray(value, padding.dtype)
        for row, value in enumerate(values)
        if value is not None
    }
    shapes = [_bounding_shape(value) for value in present.values()]
    if len(ranks := sorted(set(map(len, shapes)))) > 1:
        raise UsageError(
            f"Cannot pad {where}: a batch has values of {ranks[0]} and of {ranks[-1]} dimensions. Give them "
            "one rank with map(), or name only other fields in a dict for pad=."
        )
    if not shapes:
        shapes = [tuple(size or 0 for size in field.shape or ())]
    dense = np.full((len(values), *np.max(shapes, axis=0, initial=least).astype(int)), padding)
    for row, value in present.items():
        if isinstance(value, Ragged):
            inner = map(slice, value.flat_values.shape[1:])
            dense[row][(*_coordinates(value), *inner)] = value.flat_values
        else:
            corner: tuple[Any, ...] = (row, *map(slice, value.shape), ...)
            dense[corner] = value
    return dense


def _bounding_shape(value: Array | Ragged) -> tuple[int, ...]:
    if not isinstance(value, Ragged):
        return value.shape
    widths = (int(np.diff(splits).max(initial=0)) for splits in value.nested_row_splits)
    return len(value.nested_row_splits[0]) - 1, *widths, *value.flat_values.shape[1:]


def _coordinates(value: Ragged) -> list[Array]:
    """For each level, where in it each of the flat values lies."""
    coordinates = [np.arange(len(value.nested_row_splits[0]) - 1)]
    for splits in value.nested_row_splits:
        counts = np.diff(splits)
        within = np.arange(splits[-1]) - np.repeat(splits[:-1], counts)
        coordinates = [*(np.repeat(outer, counts) for outer in coordinates), within]
    return coordinates
