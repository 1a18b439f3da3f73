"""Classifies Arrow's types, and undoes the encodings that only change how an array holds its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datalayer.errors import RecordError
from datalayer.records.chunks import Lengths
from datalayer.records.nesting import MAX_DEPTH
from datalayer.records.spec import MAX_RANK
from datalayer.records.values import Array

_STR = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType, pa.FixedSizeListType)


def is_str(kind: Any) -> bool:
    return kind in _STR


def is_text(kind: Any) -> bool:
    return kind in _STR or kind in _BYTES or pa.types.is_fixed_size_binary(kind)


def is_time(kind: Any) -> bool:
    """Whether NumPy has it as a `datetime64` or a `timedelta64`."""
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind))


def is_numeric(kind: Any) -> bool:
    types = pa.types
    return types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind) or is_time(kind)


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def is_too_deep(kind: Any, structs: int = 1, lists: int = 0) -> bool:
    """Whether a column of this type has more dicts, or more dimensions, than a spec may have."""
    structs, lists = structs + pa.types.is_struct(kind), lists + is_list(kind)
    inner = (is_too_deep(kind.field(number).type, structs, lists) for number in range(kind.num_fields))
    return structs > MAX_DEPTH or lists > MAX_RANK or any(inner)


def declared_shape(kind: Any) -> Sequence[int | None] | None:
    """The shape of Hugging Face's `Array2D` and the like. They are plain lists, which may break it."""
    is_array = getattr(kind, "extension_name", "").startswith("datasets.features.features.Array")
    return kind.shape if is_array else None


def check_names(names: Sequence[Any], path: str = "") -> None:
    where = f"column {path}" if path else "the table"
    if not names and not path:
        raise RecordError(f"{where} has no column. Give it at least one.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise RecordError(f"{where} has two columns named {twice!r}. Rename or drop one.")


def decoded(array: Any) -> Any:
    """The same values without a dictionary, runs, string views or an extension type at the top."""
    kind = array.type
    if kind == pa.string_view() or kind == pa.binary_view():
        return array.cast(pa.large_string() if is_str(kind) else pa.large_binary())
    if pa.types.is_dictionary(kind):
        return picked(array.dictionary, array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return picked(array.values, pa.array(np.searchsorted(array.run_ends.to_numpy(), rows, "right")))
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensor_lists(array)
    name = getattr(kind, "extension_name", None)
    if name is None or name == "arrow.uuid":
        return array
    return pc.not_equal(array.storage, 0) if name == "arrow.bool8" else decoded(array.storage)


def sizes_of(lists: Any) -> Lengths:
    """The lengths of the lists that are not null."""
    return np.asarray(pc.list_value_length(lists).drop_null(), np.int64)


def items_of(lists: Any) -> Any:
    """The items of the lists that are not null, end to end."""
    # Arrow cannot make an empty array of every type.
    return lists.flatten() if pc.max(pc.list_value_length(lists)).as_py() else lists.values[:0]


def text_buffers(array: Any) -> tuple[Array, Lengths]:
    """The bytes of all strings, in the array's own memory, and where each begins and the last one ends."""
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    array = array.cast(pa.large_string() if is_str(array.type) else pa.large_binary())
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def null_rows(array: Any) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False)


def members_of(structs: Any) -> list[Any]:
    """The array of each member. It is null where the struct is, unless it is a union, which has no nulls."""
    members = [structs.field(number) for number in range(structs.type.num_fields)]
    if not structs.null_count:
        return members
    is_null = structs.is_null()
    return [_nulled(member, is_null) for member in members]


def _nulled(array: Any, is_null: Any) -> Any:
    array = array if declared_shape(array.type) else decoded(array)
    if pa.types.is_union(array.type):
        return array
    return pa.StructArray.from_arrays([array], ["member"], mask=is_null).flatten()[0]


def picked(values: Any, indices: Any) -> Any:
    values = decoded(values)
    try:
        return values.take(indices)
    except pa.ArrowNotImplementedError:  # As for lists of string views.
        null = pa.nulls(1, values.type)
        rows = [null if index is None else values.slice(index, 1) for index in indices.to_pylist()]
        return pa.concat_arrays([values.slice(0, 0), *rows])


def _tensor_lists(array: Any) -> Any:
    """Tensors as nested lists of fixed size, whose order is that of the tensors' logical axes."""
    kind, storage = array.type, array.storage
    size, shape = storage.type.list_size, list(kind.shape) or [1]
    items = storage.values.slice(storage.offset * size, len(storage) * size)
    axes = list(kind.permutation or ())
    if axes != sorted(axes):
        order = np.arange(len(items)).reshape(len(storage), *shape).transpose(0, *np.add(axes, 1))
        items, shape = items.take(order.ravel()), list(order.shape[1:])
    for depth in reversed(range(len(shape))):
        count = len(storage) * int(np.prod(shape[:depth]))
        validity = storage.is_valid().buffers()[1] if depth == 0 and storage.null_count else None
        items = pa.Array.from_buffers(pa.list_(items.type, shape[depth]), count, [validity], children=[items])
    return items
