"""Gives each value of an Arrow array the bytes that `records.objects.pack` would give its Python value.

Lists, structs, text and numbers, which is all that a table of chats holds, need no Python per value.
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datalayer.order.arithmetic import starts_of
from datalayer.records.chunks import Lengths
from datalayer.records.objects import pack
from datalayer.records.values import Array
from datalayer.sources import arrow_types
from datalayer.sources.arrow_types import check_names, decoded, text_buffers
from datalayer.sources.arrow_values import python_values, rows_of_lists

# MessagePack starts a value with a tag and a number. For each kind, from the smallest numbers up: where the
# next form begins, the tag, and the bytes of the number. With none, the number is added to the tag.
_Forms = tuple[tuple[int, int, int], ...]
_STR: _Forms = ((2**5, 0xA0, 0), (2**8, 0xD9, 1), (2**16, 0xDA, 2), (0, 0xDB, 4))
_BYTES: _Forms = ((2**8, 0xC4, 1), (2**16, 0xC5, 2), (0, 0xC6, 4))
_LIST: _Forms = ((2**4, 0x90, 0), (2**16, 0xDC, 2), (0, 0xDD, 4))
_DICT: _Forms = ((2**4, 0x80, 0), (2**16, 0xDE, 2), (0, 0xDF, 4))
_UNSIGNED: _Forms = ((2**7, 0, 0), (2**8, 0xCC, 1), (2**16, 0xCD, 2), (2**32, 0xCE, 4), (0, 0xCF, 8))
_SIGNED: _Forms = (
    (-(2**31), 0xD3, 8),
    (-(2**15), 0xD2, 4),
    (-(2**7), 0xD1, 2),
    (-(2**5), 0xD0, 1),
    *_UNSIGNED,
)
_FLOAT: _Forms = ((0, 0xCB, 8),)
_BOOL: _Forms = ((0, 0xC2, 0),)
# The headers of sizes below this are looked up.
_SMALL = 2**14


def packed(array: Any, path: str) -> Any:
    """An array of large binaries, without nulls."""
    return _joined(_parts(array, path))


def _parts(array: Any, path: str) -> list[Any]:
    """Arrays and constants to be joined row by row. That is put off, since it copies all the text."""
    array = decoded(array)
    kind, types = array.type, pa.types
    if types.is_struct(kind):
        parts = _dicts(array, path)
    elif arrow_types.is_list(kind):
        parts = _lists(array, path)
    elif arrow_types.is_text(kind):
        data, offsets = text_buffers(array)
        forms = _STR if arrow_types.is_str(kind) else _BYTES
        parts = [_size_headers(np.diff(offsets), forms), _binaries(data, offsets)]
    elif types.is_boolean(kind):
        parts = [_headers(array.fill_null(False).to_numpy(zero_copy_only=False).astype(np.int64), _BOOL)]
    elif types.is_integer(kind):
        numbers, is_unsigned = array.fill_null(0).to_numpy(), kind == pa.uint64()
        parts = [_headers(numbers, _UNSIGNED) if is_unsigned else _headers(numbers.astype(np.int64), _SIGNED)]
    elif types.is_floating(kind):
        parts = [_headers(array.to_numpy(zero_copy_only=False).astype(np.float64).view(np.int64), _FLOAT)]
    else:
        return [pa.array(map(pack, python_values(array, path)), pa.large_binary(), size=len(array))]
    return [pc.if_else(array.is_null(), _constant(pack(None)), _joined(parts))] if array.null_count else parts


def _dicts(structs: Any, path: str) -> list[Any]:
    names = [field.name for field in structs.type]
    check_names(names, path)
    if not names:
        return [_size_headers(np.zeros(len(structs), np.int64), _DICT)]
    parts, before = [], _size_headers(np.array([len(names)]), _DICT)[0].as_py()
    for name, member in zip(names, arrow_types.members_of(structs), strict=True):
        parts += [_constant(before + pack(name)), *_parts(member, f"{path}.{name}")]
        before = b""
    return parts


def _lists(lists: Any, path: str) -> list[Any]:
    sizes = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    with rows_of_lists(lists):
        items = _parts(arrow_types.items_of(lists), path)
    headers = _size_headers(sizes, _LIST)
    if len(sizes) and sizes.all():  # Then each header can go in front of its list's first item.
        data, offsets = text_buffers(headers)
        items.insert(0, _binaries(data, np.concatenate([offsets[:1], np.repeat(offsets[1:], sizes)])))
        parts = []
    else:
        parts = [headers]
    data, offsets = text_buffers(_joined(items))
    return [*parts, _binaries(data, offsets[starts_of(sizes)])]


def _size_headers(sizes: Lengths, forms: _Forms) -> Any:
    return _small_headers(forms).take(sizes) if sizes.max(initial=0) < _SMALL else _headers(sizes, forms)


@functools.cache
def _small_headers(forms: _Forms) -> Any:
    return _headers(np.arange(_SMALL), forms)


def _headers(numbers: Array, forms: _Forms) -> Any:
    limits, tags, widths = zip(*forms, strict=True)
    form = np.searchsorted(np.array(limits[:-1], numbers.dtype), numbers, "right")
    width = np.array(widths)[form]
    table = np.empty((len(numbers), 9), np.uint8)
    table[:, 1:] = numbers.astype(">u8").view(np.uint8).reshape(-1, 8)
    table[:, 0] = np.array(tags, np.uint8)[form] + table[:, 8] * (width == 0)
    is_used = np.array([[place == 0 or place > 8 - size for place in range(9)] for size in widths])
    return _binaries(table[is_used[form]], starts_of(width + 1))


def _binaries(data: Array, offsets: Lengths) -> Any:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _constant(data: bytes) -> Any:
    return pa.scalar(data, pa.large_binary())


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _constant(b""))
