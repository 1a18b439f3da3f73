"""Parses JSON Lines with pyarrow's reader, which runs on all cores, where that gives what `json.loads` does.

The reader is told the types of earlier records, so it guesses nothing, and refuses other types and keys. What
it would still accept or change is checked here.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from datalayer.records.spec import Field, Schema
from datalayer.records.values import EXACT_IN_FLOAT, Array

_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "str": pa.string(),
}
_CR, _LF = b"\r\n"
# After any other byte, a quotation mark can only close a string.
_BEFORE_OTHER_QUOTES = np.frombuffer(b"\\{[,: ", np.uint8)


@functools.lru_cache(maxsize=8)
def arrow_schema(schema: Schema) -> Any:
    """None unless the records are dicts of numbers, strings, flat lists of these, and such dicts."""
    try:
        return pa.schema(_type_of(schema.spec)) if schema.tree.is_dict else None
    except (KeyError, UnicodeError):
        return None


def _type_of(spec: Any) -> Any:
    if not isinstance(spec, Field):
        if not spec:
            raise KeyError
        return pa.struct([(key, _type_of(child)) for key, child in spec.items()])
    item = _TYPES["null" if spec.is_empty else spec.dtype]
    return {0: item, 1: pa.list_(item)}[len(spec.shape or ())]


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
    # The reader gives a null for a missing key too.
    nulls = sum(column.null_count for column in columns)
    return None if nulls and nulls != _count_null_members(data) else table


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


def _count_null_members(data: Array) -> int:
    """At most the number of keys whose value is null, in valid JSON."""
    colons = np.flatnonzero(data == ord(":"))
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
        return not items.null_count and _is_exact(items)
    if pa.types.is_floating(array.type):
        # A large one may be a rounded integer, and -0.0 the integer -0. The reader also takes Inf and -NaN.
        numbers = array.drop_null().to_numpy()
        return bool((np.abs(numbers) < EXACT_IN_FLOAT).all() and not np.signbit(numbers[numbers == 0]).any())
    return not pa.types.is_struct(array.type)
