"""Encodes one Arrow column as `datalayer.records.codec` would encode its values, with no Python per row."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.order.arithmetic import starts_of
from datalayer.records import nulls
from datalayer.records.chunks import MAX_ZERO_BYTES, Column, Lengths
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.records.nesting import Node
from datalayer.records.spec import Field
from datalayer.records.values import Array
from datalayer.records.widening import NULL, OBJECT
from datalayer.sources import arrow_types
from datalayer.sources.arrow_layouts import Level, field_of, layout_column
from datalayer.sources.arrow_packing import packed
from datalayer.sources.arrow_types import check_names, decoded, null_rows, sizes_of, text_buffers
from datalayer.sources.arrow_values import InexactValueError


class Encoded(NamedTuple):
    """A column of a table, with two stored columns for each of its fields."""

    node: Node
    fields: list[Field]
    columns: list[Column]

    @classmethod
    def of_members(cls, members: dict[Any, "Encoded"], lists: int = 0) -> "Encoded":
        parts = members.values()
        return cls(
            Node("dict", tuple(members), tuple(part.node for part in parts), lists=lists),
            [field for part in parts for field in part.fields],
            [column for part in parts for column in part.columns],
        )


class TooManyRowsError(Exception):
    """Fewer rows at a time will do, as when the zeros for nulls among large arrays would fill the memory."""


class _NoArrayError(Exception):
    """The lists hold a null, or a type that NumPy lacks."""


class ColumnEncoder:
    """Encodes columns with at least one row. A list of structs is a dict of arrays if `splits_structs`.

    Unless it `copies`, the result shares the memory of the arrays, which then must never change.
    """

    def __init__(self, first_record: int, splits_structs: bool, copies: bool = True) -> None:
        self._first_record, self._splits_structs, self._copies = first_record, splits_structs, copies

    def encode(self, array: Any, path: str, outer: nulls.Markers | None = None) -> Encoded:
        """`outer` has the markers of the records in which a struct around this column is null."""
        declared, array = arrow_types.declared_shape(array.type), decoded(array)
        markers = outer
        if array.null_count:
            markers = null_rows(array) * np.uint8(nulls.NONE[0])
            markers = markers if outer is None else np.maximum(markers, outer)
        if (
            pa.types.is_struct(array.type)
            and array.type.num_fields
            and not arrow_types.is_too_deep(array.type)
        ):
            higher = None if markers is None else _raised(markers)
            members = _members(array, path)
            return Encoded.of_members({k: self.encode(v, f"{path}.{k}", higher) for k, v in members.items()})
        if markers is not None and arrow_types.is_numeric(array.type):
            return _nullable_numbers(array, markers)
        if markers is None and arrow_types.is_numeric(array.type):
            return _leaf(array, len(array), (), self._copies)
        rows = np.arange(len(array)) if markers is None else np.flatnonzero(markers == 0)
        try:
            found = self._present_values(array, path, rows, declared)
        except InexactValueError as error:
            raise self._error(error.row, path, str(error)) from None
        for column in found.columns[::2]:
            if len(column.data) > MAX_VALUE_BYTES and column.lengths.max() > MAX_VALUE_BYTES:
                reason = "takes more than the limit of 1 GiB. Cut it into several records."
                raise self._error(int(rows[column.lengths.argmax()]), path, reason)
        return found if markers is None else _with_nulls(found, rows, markers)

    def _present_values(self, array: Any, path: str, rows: Lengths, declared: Any) -> Encoded:
        """The values of `rows`, which are those that are not null."""
        kind = array.type
        if arrow_types.is_numeric(kind) or arrow_types.is_text(kind):
            return _leaf(array.drop_null() if array.null_count else array, len(rows), (), self._copies)
        if not len(rows):
            nothing = Column(np.empty(0, np.uint8), np.empty(0, np.int64))
            return Encoded(Node(), [NULL], [nothing, nothing])
        if arrow_types.is_list(kind) and not arrow_types.is_too_deep(kind):
            try:
                return self._lists(array, path, rows, (), declared)
            except _NoArrayError:
                pass
        values = packed(array, path)
        data, offsets = text_buffers(values if len(rows) == len(values) else values.take(rows))
        no_layouts = Column.of_rows(np.empty(0, np.uint8), len(rows))
        return Encoded(Node(), [OBJECT], [Column(data, np.diff(offsets)), no_layouts])

    def _lists(
        self, array: Any, path: str, rows: Lengths, levels: tuple[Level, ...], declared: Any
    ) -> Encoded:
        while arrow_types.is_list(array.type):
            sizes = sizes_of(array)
            size = declared[0] if declared else getattr(array.type, "list_size", None)
            if declared and size is not None and (sizes != size).any():
                item = int(np.argmax(sizes != size))
                for level in reversed(levels):
                    item = int(np.searchsorted(level.splits, item, "right")) - 1
                reason = f"does not have the declared length {size}. Pad it, or declare a list."
                raise self._error(int(rows[item]), path, reason)
            array, levels = arrow_types.items_of(array), (*levels, Level(starts_of(sizes), size))
            declared = arrow_types.declared_shape(array.type) or (declared and declared[1:])
            array = _without_nulls(array)
        kind = array.type
        if arrow_types.is_numeric(kind) or arrow_types.is_text(kind):
            return _leaf(array, len(rows), levels, self._copies)
        if pa.types.is_null(kind) and len(levels) == 1:  # Only empty lists, which are like Python's.
            return _leaf(pa.array([], pa.float64()), len(rows), levels, copies=False)
        if not (pa.types.is_struct(kind) and kind.num_fields and self._splits_structs):
            raise _NoArrayError
        members = {
            name: self._lists(
                _without_nulls(member),
                f"{path}.{name}",
                rows,
                levels,
                arrow_types.declared_shape(member.type),
            )
            for name, member in _members(array, path).items()
        }
        return Encoded.of_members(members, len(levels))

    def _error(self, row: int, path: str, reason: str) -> RecordError:
        return RecordError(f"record {self._first_record + row:,}, column {path}: {reason}")


def _members(structs: Any, path: str) -> dict[str, Any]:
    names = [field.name for field in structs.type]
    check_names(names, path)
    return dict(zip(names, arrow_types.members_of(structs), strict=True))


def _without_nulls(array: Any) -> Any:
    array = decoded(array)
    if array.null_count:
        raise _NoArrayError
    return array


def _leaf(array: Any, count: int, levels: Sequence[Level], copies: bool) -> Encoded:
    dtype, data, offsets = _elements(array)
    data = data.copy() if copies else data
    if count and not levels and offsets is None:  # Their lengths would take more memory than the numbers.
        return Encoded(Node(), [Field(dtype)], [Column.of_rows(data, count), Column.of_rows(data[:0], count)])
    # For each depth, where each record's items begin.
    bounds: list[Lengths] = [np.arange(count + 1)]
    for level in levels:
        bounds.append(level.splits[bounds[-1]])
    field = field_of(dtype, levels)
    starts = bounds[-1] * field.numpy_dtype.itemsize if offsets is None else offsets[bounds[-1]]
    return Encoded(
        Node(), [field], [Column(data, np.diff(starts)), layout_column(field, levels, bounds, offsets)]
    )


def _elements(array: Any) -> tuple[str, Array, Lengths | None]:
    """The dtype, the bytes, and the offsets of any strings."""
    if arrow_types.is_text(array.type):
        data, offsets = text_buffers(array)
        return "str" if arrow_types.is_str(array.type) else "bytes", data, offsets
    values = np.ascontiguousarray(array.to_numpy(zero_copy_only=False))
    return values.dtype.name, values.view(np.uint8), None


def _nullable_numbers(array: Any, markers: nulls.Markers) -> Encoded:
    """What `_with_nulls` would give, at a fraction of the cost."""
    zero = pa.Array.from_buffers(array.type, 1, [None, pa.py_buffer(bytes(8))])[0]
    dtype, data, _ = _elements(array.fill_null(zero))
    is_null = markers != 0
    columns = [Column.of_rows(data, len(array)), Column(markers[is_null], is_null.astype(np.int64))]
    return Encoded(Node(), [Field(dtype, nullable=True)], columns)


def _with_nulls(present: Encoded, rows: Lengths, markers: nulls.Markers) -> Encoded:
    """Spread the values over their rows, and put a null in each of the others."""
    count, columns = len(markers), []

    for number, (field, depth) in enumerate(zip(present.fields, present.node.depths, strict=True)):
        data, layouts = present.columns[2 * number : 2 * number + 2]
        width = int(np.prod(field.shape)) * field.numpy_dtype.itemsize if field.stacks else 0  # type: ignore[arg-type]
        if width * (count - len(rows)) > MAX_ZERO_BYTES:
            raise TooManyRowsError
        columns += [
            data.spread(rows, count, width),
            nulls.with_markers(layouts.spread(rows, count), _raised(markers, depth)),
        ]
    return Encoded(
        present.node, [dataclasses.replace(field, nullable=True) for field in present.fields], columns
    )


def _raised(markers: nulls.Markers, height: int = 1) -> nulls.Markers:
    """The markers as they are for a field that lies `height` further down."""
    return np.where(markers, markers + np.uint8(nulls.marker(height)[0] - nulls.NONE[0]), markers)
