"""Encodes one Arrow column as `datalayer.records.codec` would encode its values, with no Python per row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datalayer.errors import RecordError
from datalayer.records import codec
from datalayer.records.chunks import Column, Lengths
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.records.spec import Field
from datalayer.records.values import Array

_STR = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
_NULL = "a null cannot be stored. Fill the column's nulls, or leave those rows out."

_LayoutPart = tuple[Array, Lengths]
"""Some of the numbers of all records' layouts, and how many of them belong to each record."""


@dataclass(frozen=True)
class _Level:
    """One depth of lists. List i holds the items from splits[i] up to splits[i + 1] of the next depth."""

    splits: Lengths
    fixed_size: int | None


def unsupported(path: str, kind: Any) -> RecordError:
    return RecordError(
        f"column {path}: the type {kind} cannot be stored. Cast it to numbers, booleans, text or bytes, or "
        "to lists or structs of these, or drop the column."
    )


def check_names(names: Sequence[Any], path: str = "") -> None:
    where = f"column {path}" if path else "the table"
    if not names:
        raise RecordError(f"{where} has no column. Give it at least one.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise RecordError(f"{where} has two columns named {twice!r}. Rename or drop one.")


def encode_column(array: Any, name: str, first_record: int) -> tuple[Any, list[Column]]:
    """The spec of a column with at least one row, and two stored columns for each field of that spec."""
    encoder = _ColumnEncoder(len(array), first_record)
    return encoder.visit(array, name, ()), encoder.columns


class _ColumnEncoder:
    def __init__(self, count: int, first_record: int) -> None:
        self._count, self._first_record = count, first_record
        self.columns: list[Column] = []

    def visit(self, array: Any, path: str, levels: tuple[_Level, ...]) -> Any:
        kind = array.type
        if array.null_count:
            raise self._error(path, levels, pc.index(array.is_null(), True).as_py(), _NULL)
        if pa.types.is_dictionary(kind):
            return self.visit(array.dictionary_decode(), path, levels)
        if pa.types.is_struct(kind):
            names = [field.name for field in kind]
            check_names(names, path)
            pairs = zip(names, array.flatten(), strict=True)
            return {name: self.visit(child, f"{path}.{name}", levels) for name, child in pairs}
        if pa.types.is_fixed_size_list(kind):
            return self.visit(array.flatten(), path, (*levels, *_fixed_levels(len(array), [kind.list_size])))
        if isinstance(kind, _LISTS) and not pa.types.is_map(kind):
            return self.visit(array.flatten(), path, (*levels, _Level(_splits(_sizes(array)), None)))
        if isinstance(kind, pa.FixedShapeTensorType):
            if list(kind.permutation or ()) != sorted(kind.permutation or ()):
                raise unsupported(path, kind)
            return self.visit(
                array.storage.flatten(), path, (*levels, *_fixed_levels(len(array), kind.shape))
            )
        if getattr(kind, "extension_name", "").startswith("datasets.features.features.Array"):
            return self._visit_declared(array.storage, path, levels, kind.shape)
        return self._leaf(array, path, levels)

    def _visit_declared(
        self, array: Any, path: str, levels: tuple[_Level, ...], shape: Sequence[int | None]
    ) -> Any:
        """Hugging Face keeps an Array2D or the like as plain lists, which may break the declared shape."""
        for size in shape:
            if array.null_count:
                break
            sizes = _sizes(array)
            if size is not None and (sizes != size).any():
                reason = f"does not have the declared shape {tuple(shape)}. Pad it, or declare a list."
                raise self._error(path, levels, int(np.argmax(sizes != size)), reason)
            array, levels = array.flatten(), (*levels, _Level(_splits(sizes), size))
        return self.visit(array, path, levels)

    def _leaf(self, array: Any, path: str, levels: tuple[_Level, ...]) -> Field:
        dtype, data, offsets = _elements(array, path)
        # For each depth, where each record's items begin.
        bounds: list[Lengths] = [np.arange(self._count + 1)]
        for level in levels:
            bounds.append(level.splits[bounds[-1]])
        field = _field(dtype, levels)
        starts = bounds[-1] * field.numpy_dtype.itemsize if offsets is None else offsets[bounds[-1]]
        lengths = np.diff(starts)
        if lengths.max() > MAX_VALUE_BYTES:
            reason = "takes more than the limit of 1 GiB. Cut it into several records."
            raise self._error(path, (), int(lengths.argmax()), reason)
        self.columns += [Column(data, lengths), _layout(field, levels, bounds, offsets)]
        return field

    def _error(self, path: str, levels: Sequence[_Level], item: int, reason: str) -> RecordError:
        for level in reversed(levels):
            item = int(np.searchsorted(level.splits, item, "right")) - 1
        return RecordError(f"record {self._first_record + item:,}, column {path}: {reason}")


def _elements(array: Any, path: str) -> tuple[str, Array, Lengths | None]:
    """The dtype, a copy of the bytes (a reader may reuse its buffers), and the offsets of any strings."""
    kind, types = array.type, pa.types
    if kind in _STR or kind in _BYTES or types.is_fixed_size_binary(kind):
        dtype, offsets, data = "str" if kind in _STR else "bytes", np.zeros(1, np.int64), b""
        if len(array):
            array = array.cast(pa.large_string() if kind in _STR else pa.large_binary())
            _, offset_buffer, data = array.buffers()
            offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
        return (
            dtype,
            np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].copy(),
            offsets - offsets[0],
        )
    numeric = (types.is_boolean, types.is_integer, types.is_floating)
    if not any(test(kind) for test in (*numeric, types.is_timestamp, types.is_date, types.is_duration)):
        raise unsupported(path, kind)
    values = np.array(array.to_numpy(zero_copy_only=False))
    return values.dtype.name, values.view(np.uint8), None


def _field(dtype: str, levels: Sequence[_Level]) -> Field:
    """The outermost lists have a size if these rows agree on one. Inner lists of free size are ragged."""
    if not levels:
        return Field(dtype)
    sizes = np.diff(levels[0].splits)
    outer = int(sizes[0]) if (sizes == sizes[0]).all() else None
    rank = max((depth for depth, level in enumerate(levels) if level.fixed_size is None), default=0)
    shape = (outer, *[None] * rank, *(level.fixed_size for level in levels[rank + 1 :]))
    return Field(dtype, shape, "ragged" if rank else "dense", rank)


def _layout(field: Field, levels: Sequence[_Level], bounds: Sequence[Lengths], offsets: Any) -> Column:
    count, rank = len(bounds[0]) - 1, field.ragged_rank
    if not codec.needs_layout(field):
        return Column.of_rows(np.empty(0, np.uint8), count)

    def one_per_record(value: Any) -> _LayoutPart:
        return np.broadcast_to(value, count), np.ones(count, np.int64)

    shape = [np.diff(bounds[rank + 1]), *(level.fixed_size for level in levels[rank + 1 :])]
    parts = [one_per_record(len(shape))] if rank or field.is_text else []
    parts += map(one_per_record, shape)
    if field.is_text:
        parts.append((np.diff(offsets), np.diff(bounds[-1])))
    for depth in range(1, rank + 1):
        rows = np.diff(bounds[depth])
        ends = levels[depth].splits[1:] - np.repeat(bounds[depth + 1][:-1], rows)
        parts += [one_per_record(rows + 1), one_per_record(0), (ends, rows)]
    return _interleaved(parts)


def _interleaved(parts: Sequence[_LayoutPart]) -> Column:
    """Join the parts record by record: all numbers of the first record, then those of the second."""
    totals = np.sum([counts for _, counts in parts], axis=0)
    cursors = _splits(totals)[:-1]
    numbers = np.empty(totals.sum(), "<i8")
    for values, counts in parts:
        numbers[np.repeat(cursors - _splits(counts)[:-1], counts) + np.arange(len(values))] = values
        cursors += counts
    return Column(numbers.view(np.uint8), totals * 8)


def _fixed_levels(count: int, shape: Sequence[int]) -> list[_Level]:
    levels = []
    for size in shape:
        levels.append(_Level(np.arange(count + 1) * size, size))
        count *= size
    return levels


def _sizes(lists: Any) -> Lengths:
    return np.asarray(pc.list_value_length(lists), np.int64)


def _splits(sizes: Lengths) -> Lengths:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes)])
