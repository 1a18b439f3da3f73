"""The exact Python values of an Arrow array, for what no NumPy array can hold.

They equal those of `to_pylist`, which would round nanoseconds. Timestamps, dates and durations are NumPy's,
as they are in a column of their own.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datalayer.order.arithmetic import starts_of
from datalayer.sources import arrow_types
from datalayer.sources.arrow_types import check_names, decoded, null_rows, sizes_of


class InexactValueError(Exception):
    """Python has no value for the item in this row."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def python_values(array: Any, path: str) -> list[Any]:
    array = decoded(array)
    kind, types = array.type, pa.types
    if types.is_union(kind):
        return _union_values(array, path)
    if types.is_map(kind):
        return _with_nones(array, _lists(_map_entries(array), path, as_pairs=True))
    if arrow_types.is_list(kind):
        return _with_nones(array, _lists(array, path, as_pairs=False))
    if types.is_struct(kind):
        return _dicts(array, path)
    if arrow_types.is_time(kind):
        return _with_nones(array, list(array.drop_null().to_numpy(zero_copy_only=False)))
    if types.is_interval(kind):
        return [value and tuple(value) for value in array.to_pylist()]
    if types.is_float16(kind):
        return _with_nones(array, array.drop_null().to_numpy().tolist())
    if kind == pa.time64("ns"):
        _check_microseconds(array)
    return list(array.to_pylist())


def first_bad_text(column: Any) -> int | None:
    """The first row with a string that is not UTF-8."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        for row, value in enumerate(column):
            try:
                value.as_py()
            except UnicodeDecodeError:
                return row
    return None


@contextlib.contextmanager
def rows_of_lists(lists: Any) -> Iterator[None]:
    """Makes an error about one of the lists' items name the row of its list."""
    try:
        yield
    except InexactValueError as error:
        place = np.searchsorted(starts_of(sizes_of(lists)), error.row, "right") - 1
        error.row = int(np.flatnonzero(~null_rows(lists))[place])
        raise


def _map_entries(array: Any) -> Any:
    """A map as the list of structs that it is."""
    kind = pa.list_(array.values.type)
    return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], -1, array.offset, [array.values])


def _with_nones(array: Any, present: list[Any]) -> list[Any]:
    if not array.null_count:
        return present
    values = iter(present)
    return [None if is_null else next(values) for is_null in null_rows(array).tolist()]


def _lists(array: Any, path: str, as_pairs: bool) -> list[Any]:
    splits, flat = starts_of(sizes_of(array)), arrow_types.items_of(array)
    with rows_of_lists(array):
        if as_pairs:
            items = list(
                zip(*(python_values(child, path) for child in arrow_types.members_of(flat)), strict=True)
            )
        else:
            items = python_values(flat, path)
    return [items[low:high] for low, high in itertools.pairwise(splits.tolist())]


def _dicts(array: Any, path: str) -> list[Any]:
    names = [field.name for field in array.type]
    check_names(names, path)
    pairs = zip(names, arrow_types.members_of(array), strict=True)
    members = [python_values(member, f"{path}.{name}") for name, member in pairs]
    rows = zip(null_rows(array).tolist(), *members, strict=True)
    return [None if is_null else dict(zip(names, row, strict=True)) for is_null, *row in rows]


def _union_values(array: Any, path: str) -> list[Any]:
    # From the buffers, because `type_codes` and `offsets` ignore that an array is a slice.
    buffers, count, dense = array.buffers(), len(array), array.type.mode == "dense"
    if not count:
        return []
    codes = np.frombuffer(buffers[1], np.int8, count, array.offset)
    places = np.frombuffer(buffers[2], np.int32, count, array.offset * 4) if dense else np.arange(count)
    values: list[Any] = [None] * count
    for number, code in enumerate(array.type.type_codes):
        rows = np.flatnonzero(codes == code)
        try:
            members = python_values(arrow_types.picked(array.field(number), pa.array(places[rows])), path)
        except InexactValueError as error:
            error.row = int(rows[error.row])
            raise
        for row, value in zip(rows.tolist(), members, strict=True):
            values[row] = value
    return values


def _check_microseconds(times: Any) -> None:
    finer = pc.fill_null(times.view(pa.int64()), 0).to_numpy() % 1000 != 0
    if finer.any():
        raise InexactValueError(
            int(finer.argmax()),
            "a time of day has nanoseconds, but Python's times end at microseconds. Cast the column to "
            "int64, which counts nanoseconds since midnight.",
        )
