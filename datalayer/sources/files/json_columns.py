"""Encodes parsed JSON a column at a time, with no Python code run for each value.

It gives the schema and the records that `Encoder` gives, and leaves unusual records to that.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np

from datalayer.records import nulls, objects
from datalayer.records.chunks import MAX_ZERO_BYTES, Chunk, Column, Lengths
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.records.nesting import Node
from datalayer.records.shaped_schema import MAX_GATHERED_INNER_FIELDS, ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.records.values import EXACT_IN_FLOAT, Array
from datalayer.records.widening import NULL, OBJECT

_MAX_DEPTH = 8
# Records that each have other keys would fill memory with nulls.
_MAX_CELLS = 2**20
_MARKERS = {NoneType: nulls.NONE[0], nulls.Null: nulls.MISSING[0]}
_NUMBERS = {
    frozenset({bool}): "bool",
    frozenset({int}): "int64",
    frozenset({float}): "float64",
    frozenset({int, float}): "float64",
}
# For what JSON can hold, it gives the bytes of `objects.pack`, several times as fast.
_pack_json = msgspec.msgpack.Encoder().encode


class _UnusualError(Exception):
    pass


class _Leaf(NamedTuple):
    field: Field
    data: Column
    layouts: Column


def encode_columns(records: list[Any]) -> Chunk | None:
    """None if the records need an `Encoder`."""
    try:
        tree, leaves = _encode(records, 0)
    except (_UnusualError, OverflowError, ValueError):
        return None
    if any(len(leaf.data.data) + len(leaf.layouts.data) > MAX_VALUE_BYTES for leaf in leaves):
        return None
    schema = Schema(tree, tuple(leaf.field for leaf in leaves))
    columns = [column for leaf in leaves for column in (leaf.data, leaf.layouts)]
    return Chunk(columns, ShapedSchema(schema, schema.static_shapes))


def _encode(values: list[Any], depth: int) -> tuple[Node, list[_Leaf]]:
    types = _types(values)
    if types.isdisjoint(_MARKERS):
        return _encode_present(values, types, depth)
    marks = bytes(map(_MARKERS.get, map(type, values), itertools.repeat(0)))
    markers = np.frombuffer(marks, np.uint8)
    types = types.difference(_MARKERS)
    if not types:
        return Node(), [_Leaf(NULL, _empty(len(values)), Column.of_rows(markers, len(values)))]
    node, leaves = _encode_present(list(itertools.compress(values, (markers == 0).tobytes())), types, depth)
    return node, [_with_nulls(*pair, markers) for pair in zip(leaves, node.depths, strict=True)]


def _with_nulls(leaf: _Leaf, height: int, markers: nulls.Markers) -> _Leaf:
    """The leaf has only the records that have no marker."""
    present, count = markers == 0, len(markers)
    width = (leaf.data.width or 0) if leaf.field.stacks else 0
    if width * np.count_nonzero(markers) > MAX_ZERO_BYTES:
        raise _UnusualError
    data = leaf.data.spread(present, count, width)
    layouts = nulls.with_markers(
        leaf.layouts.spread(present, count), (markers + np.uint8(2 * height)) * ~present
    )
    return _Leaf(dataclasses.replace(leaf.field, nullable=True), data, layouts)


def _encode_present(values: list[Any], types: frozenset[type], depth: int) -> tuple[Node, list[_Leaf]]:
    if types == {dict}:
        return _encode_dicts(values, depth)
    if types == {list}:
        return Node(), [_encode_lists(values)]
    if types == {str}:
        field, data = Field("str"), _text(values)
    elif types == {bytes}:
        field, data = Field("bytes"), Column.of_strings(values)
    else:
        numbers = _numbers(values, types)
        field, data = Field(numbers.dtype.name), Column.of_rows(numbers.view(np.uint8), len(values))
    return Node(), [_Leaf(field, data, _empty(len(values)))]


def _encode_dicts(records: list[dict[str, Any]], depth: int) -> tuple[Node, list[_Leaf]]:
    keys = list(records[0])
    try:
        if set(map(len, records)) != {len(keys)}:
            raise KeyError
        columns: Iterable[list[Any]] = [list(map(itemgetter(key), records)) for key in keys]
    except KeyError:
        keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        missing = itertools.repeat(nulls.MISSING)
        if depth and len(keys) > max(MAX_GATHERED_INNER_FIELDS, *map(len, records)):
            return Node(), [_whole(records)]
        if len(keys) * len(records) > _MAX_CELLS:
            raise _UnusualError from None
        columns = (list(map(dict.get, records, itertools.repeat(key), missing)) for key in keys)
    if not 0 < len(keys) <= MAX_GATHERED_INNER_FIELDS or depth == _MAX_DEPTH:
        raise _UnusualError
    children = [_encode(column, depth + 1) for column in columns]
    leaves = [leaf for _, own in children for leaf in own]
    if len(leaves) > MAX_GATHERED_INNER_FIELDS:
        raise _UnusualError
    return Node("dict", tuple(keys), tuple(node for node, _ in children)), leaves


def _encode_lists(lists: list[list[Any]]) -> _Leaf:
    items: list[Any] = []
    for each in lists:
        items += each
        if each and type(each[0]) is dict:
            break
    types, count = _types(items), len(lists)
    if dict in types or NoneType in types:
        return _whole(lists)
    sizes = _lengths(lists)
    shape = (int(sizes[0]) if sizes.min() == sizes.max() else None,)
    if types != {str}:
        numbers = _numbers(items, types) if items else np.empty(0, np.float64)
        data = Column(numbers.view(np.uint8), sizes * numbers.itemsize)
        return _Leaf(Field(numbers.dtype.name, shape), data, _empty(count))
    strings, starts = _text(items), np.cumsum(sizes) - sizes
    data = Column(strings.data, strings.bounds[starts + sizes] - strings.bounds[starts])
    # Before the lengths of a list's strings come its rank and its size.
    heads = np.column_stack([np.ones(count, np.int64), sizes]).ravel()
    layouts = np.insert(strings.lengths, np.repeat(starts, 2), heads)
    return _Leaf(Field("str", shape), data, Column(layouts.view(np.uint8), 8 * (sizes + 2)))


def _whole(values: list[Any]) -> _Leaf:
    try:
        packed = list(map(_pack_json, values))
    except (OverflowError, ValueError):  # An integer beyond 64 bits, or a lone surrogate.
        packed = list(map(objects.pack, values))
    return _Leaf(OBJECT, Column.of_strings(packed), _empty(len(values)))


def _numbers(values: list[Any], types: frozenset[type]) -> Array:
    if types not in _NUMBERS:
        raise _UnusualError
    numbers = np.fromiter(values, _NUMBERS[types], len(values))
    if len(types) > 1 and (np.abs(numbers) >= EXACT_IN_FLOAT).any():
        raise _UnusualError
    return numbers


def _text(strings: list[str]) -> Column:
    if all(map(str.isascii, strings)):
        return Column(np.frombuffer("".join(strings).encode(), np.uint8), _lengths(strings))
    return Column.of_strings(list(map(str.encode, strings)))


def _types(values: list[Any]) -> frozenset[type]:
    return frozenset(map(type, values))


def _lengths(values: list[Any]) -> Lengths:
    return np.fromiter(map(len, values), np.int64, len(values))


def _empty(count: int) -> Column:
    return Column.of_rows(np.empty(0, np.uint8), count)
