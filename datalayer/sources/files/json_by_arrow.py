"""Parses JSON Lines with pyarrow's reader, which runs on all cores, where that gives what `json.loads` does.

The reader is told the types of earlier records, so it guesses nothing, and refuses other types and keys. What
it would still accept or change is checked here.
"""

import collections
from collections.abc import Iterator
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from datalayer.records import objects
from datalayer.records.chunks import Chunk, Column
from datalayer.records.spec import Field
from datalayer.records.values import EXACT_IN_FLOAT, Array

_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "str": pa.string(),
}
_MEMBER_TYPES = {str: pa.string(), NoneType: pa.string(), bool: pa.bool_(), int: pa.int64()}
_CR, _LF = b"\r\n"
# After any other byte, a quotation mark can only close a string.
_BEFORE_OTHER_QUOTES = np.frombuffer(b"\\{[,: ", np.uint8)


def arrow_schema(chunk: Chunk) -> Any:
    """None unless the records are dicts of numbers, strings, flat lists of these, chats, and such dicts."""
    schema = chunk.shaped_schema.schema
    try:
        types = [_type_of(field, chunk.columns[2 * number]) for number, field in enumerate(schema.fields)]
        return pa.schema(_struct_of(schema.tree.build(types))) if schema.tree.is_dict else None
    except (KeyError, UnicodeError):
        return None


def _struct_of(types: Any) -> Any:
    if not isinstance(types, dict):
        return types
    if not types:
        raise KeyError
    return pa.struct([(key, _struct_of(child)) for key, child in types.items()])


def _type_of(field: Field, column: Column) -> Any:
    if field.dtype == "object":
        return _type_of_dicts(column)
    item = _TYPES["null" if field.is_empty else field.dtype]
    return {0: item, 1: pa.list_(item)}[len(field.shape or ())]


def _type_of_dicts(column: Column) -> Any:
    """A guess from the longest value, if that is a list of flat dicts. No floats: 1 could be an int."""
    row = int(column.lengths.argmax())
    items = objects.unpack(column.slice(row, row + 1).data.data) if column.lengths[row] else None
    if not (type(items) is list and items and type(items[0]) is dict and items[0]):
        raise KeyError
    return pa.list_(pa.struct([(key, _MEMBER_TYPES[type(value)]) for key, value in items[0].items()]))


def parse_table(text: bytes, schema: Any) -> Any:
    """A table with a row for each line. None if it might not hold exactly what the lines say."""
    data = np.frombuffer(text, np.uint8)
    lines = _count_lines(data)
    if lines is None:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # The reader lets bytes through that are not UTF-8.
    except pa.ArrowException:
        return None
    columns = [leaf for column in table.columns for array in column.chunks for leaf in _leaves(array)]
    if table.num_rows != lines or not all(map(_is_exact, columns)):
        return None
    items = [column.flatten() for column in columns if _holds_dicts(column.type)]
    # The reader gives a null for a missing key too.
    nulls = sum(
        each.null_count for each in (*columns, *(member for each in items for member in each.flatten()))
    )
    if not nulls and not items:
        return table
    colons, names = np.flatnonzero(data == ord(":")), collections.Counter(_names(pa.struct(schema)))
    if nulls != _count_null_members(data, colons):
        return None
    return table if all(_are_in_order(each, names, data, colons) for each in items) else None


def _holds_dicts(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) and pa.types.is_struct(kind.value_type))


def _names(kind: Any) -> Iterator[str]:
    kind = kind.value_type if pa.types.is_list(kind) else kind
    for field in kind if pa.types.is_struct(kind) else ():
        yield field.name
        yield from _names(field.type)


def _are_in_order(dicts: Any, names: collections.Counter[str], data: Array, colons: Array) -> bool:
    """Whether the text has all keys of each dict, in the type's order. A list's dicts are stored as written.

    The reader refuses a key that comes twice. So one that no other dict has, and is found as often as there
    are dicts, is in each of them.
    """
    places = []
    for name in (field.name for field in dicts.type):
        if names[name] > 1 or not name.isidentifier():
            return False
        found, quoted = colons, f'"{name}"'.encode()
        for back, byte in enumerate(reversed(quoted), 1):
            found = found[data.take(found - back, mode="clip") == byte]
        places.append(found[data.take(found - len(quoted) - 1, mode="clip") != ord("\\")])
    is_whole = all(len(each) == len(dicts) for each in places)
    return is_whole and bool((np.diff(np.column_stack(places).ravel()) > 0).all())


def _count_lines(data: Array) -> int | None:
    """None unless each line begins with { and ends with }.

    Inside a value, { never follows }. So no value spans two such lines, and with as many rows as lines, each
    line holds one.
    """
    controls = np.flatnonzero(data < ord(" "))
    ends = controls[data[controls] == _LF]
    if not len(ends) or ends[-1] != len(data) - 1 or data[0] != ord("{"):
        return None
    has_cr = data[ends - 1] == _CR
    is_plain = len(controls) == len(ends) + has_cr.sum()
    is_closed = (data[ends - 1 - has_cr] == ord("}")).all() and (data[ends[:-1] + 1] == ord("{")).all()
    return len(ends) if is_plain and is_closed else None


def _count_null_members(data: Array, colons: Array) -> int:
    """At most the number of keys whose value is null, in valid JSON."""
    colons = colons[data[colons + 1 + (data[colons + 1] == ord(" "))] == ord("n")]
    return int(((data[colons - 1] == ord('"')) & ~np.isin(data[colons - 2], _BEFORE_OTHER_QUOTES)).sum())


def _leaves(array: Any) -> Iterator[Any]:
    """A struct with nulls is a leaf, and is not exact."""
    if pa.types.is_struct(array.type) and not array.null_count:
        for child in array.flatten():
            yield from _leaves(child)
    else:
        yield array


def _is_exact(array: Any) -> bool:
    if pa.types.is_list(array.type):
        items = array.flatten()
        return not items.null_count and (_holds_dicts(array.type) or _is_exact(items))
    if pa.types.is_floating(array.type):
        # A large one may be a rounded integer, and -0.0 the integer -0. The reader also takes Inf and -NaN.
        numbers = array.drop_null().to_numpy()
        return bool((np.abs(numbers) < EXACT_IN_FLOAT).all() and not np.signbit(numbers[numbers == 0]).any())
    return not pa.types.is_struct(array.type)
