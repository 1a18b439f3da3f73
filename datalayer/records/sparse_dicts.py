"""Encodes dicts that each have a few of many keys.

A missing key runs no Python code, and a new key does not start a new chunk.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from datalayer.errors import UsageError
from datalayer.records import nulls
from datalayer.records.chunks import CHUNK_BYTES, MAX_ZERO_BYTES, Column
from datalayer.records.field_encoder import FieldEncoder, field_of_leaf
from datalayer.records.flattening import SchemaMismatch
from datalayer.records.nesting import MAX_DEPTH, Node
from datalayer.records.shaped_schema import MAX_GATHERED_FIELDS, MAX_GATHERED_INNER_FIELDS

# A null's marker, and the length of that.
_NULL_BYTES = 9
# Each field of each chunk costs Python time until its shard is written, so these chunks are large.
_FULL_BYTES = 4 * MAX_ZERO_BYTES


class _Key:
    """The rows that have one key. Those of a dict go on in `children`, and other values to `encoder`."""

    def __init__(self, parents: tuple["_Key", ...], encoder: FieldEncoder | None, is_new: bool) -> None:
        self.parents, self.encoder, self.is_new = parents, encoder, is_new
        self.children: dict[Any, _Key] = {}
        self.rows: list[int] = []
        self.none_rows: list[int] = []
        self.field_count = 0


class SparseDicts:
    """The records of one chunk. The only change of schema that it can make is to add a field."""

    def __init__(self, tree: Node, fields: list[FieldEncoder]) -> None:
        self.count = self._size = self._row_bytes = 0
        self._root = self._key_of(tree, (), iter(fields))

    @classmethod
    def holds(cls, tree: Node) -> bool:
        has_names = tree.kind == "dict" and bool(tree.keys) and isinstance(tree.keys[0], str)
        return has_names and all(child.kind == "field" or cls.holds(child) for child in tree.children)

    @property
    def is_full(self) -> bool:
        return self._size >= CHUNK_BYTES or self.count * self._row_bytes >= _FULL_BYTES

    def add(self, record: Any) -> bool:
        """False if the record needs more than this can do. Then nothing more may be added."""
        try:
            self._add(self._root, record)
        except UsageError:
            return False
        self.count += 1
        return True

    def take(self) -> tuple[Node, list[FieldEncoder], list[tuple[Column, Column]]]:
        """The nesting, and each field's encoder and columns."""
        fields, columns = list[FieldEncoder](), list[tuple[Column, Column]]()

        def walk(key: _Key, markers: nulls.Markers) -> Node:
            markers[self._kept(key.rows)], markers[self._kept(key.none_rows)] = 0, nulls.NONE[0]
            if key.encoder:
                fields.append(key.encoder)
                columns.append(_columns(key.encoder, markers, key.is_new))
                return Node()
            absent = np.where(markers, markers + np.uint8(2), np.uint8(nulls.MISSING[0]))
            children = {
                name: walk(child, absent.copy())
                for name, child in key.children.items()
                if not child.is_new
                or min(child.rows[:1] + child.none_rows[:1], default=self.count) < self.count
            }
            return Node("dict", tuple(children), tuple(children.values()))

        return walk(self._root, np.zeros(self.count, np.uint8)), fields, columns

    def _kept(self, rows: list[int]) -> list[int]:
        return rows[:-1] if rows and rows[-1] == self.count else rows

    def _key_of(self, node: Node, parents: tuple[_Key, ...], fields: Iterator[FieldEncoder]) -> _Key:
        key = _Key(parents, next(fields) if node.kind == "field" else None, is_new=False)
        key.field_count = len(node.depths)
        self._row_bytes += _NULL_BYTES + key.encoder.width if key.encoder else 0
        for name, child in zip(node.keys, node.children, strict=True):
            key.children[name] = self._key_of(child, (*parents, key), fields)
        return key

    def _add(self, key: _Key, value: Any) -> None:
        if value is None:
            key.none_rows.append(self.count)
            return
        if key.encoder:
            if key.encoder.field.dtype == "null" and Node.of(value) == Node():
                key.encoder = self._first_value(value)
            self._size += key.encoder.add(value)
        elif type(value) is dict:
            for name, item in value.items():
                self._add(key.children.get(name) or self._new_key(key, name, item), item)
        else:
            raise SchemaMismatch
        key.rows.append(self.count)

    def _first_value(self, value: Any) -> FieldEncoder:
        field, shape = field_of_leaf(value)
        encoder = FieldEncoder(dataclasses.replace(field, nullable=True), shape)
        self._widen_rows(encoder.width)
        return encoder

    def _widen_rows(self, size_bytes: int) -> None:
        self._row_bytes += size_bytes
        if self.count * self._row_bytes > 2 * _FULL_BYTES:
            raise SchemaMismatch

    def _new_key(self, parent: _Key, name: Any, value: Any) -> _Key:
        parents, is_dict = (*parent.parents, parent), type(value) is dict and bool(value)
        if type(name) is not str or len(parents) > MAX_DEPTH or not (is_dict or Node.of(value) == Node()):
            raise SchemaMismatch
        encoder = None if is_dict else FieldEncoder(*field_of_leaf(value))
        if encoder:
            self._widen_rows(_NULL_BYTES + encoder.width)
            for each in parents:
                each.field_count += 1
                if each.field_count > (MAX_GATHERED_INNER_FIELDS if each.parents else MAX_GATHERED_FIELDS):
                    raise SchemaMismatch
        parent.children[name] = key = _Key(parents, encoder, is_new=True)
        return key


def _columns(encoder: FieldEncoder, markers: nulls.Markers, is_new: bool) -> tuple[Column, Column]:
    count, rows, width = len(markers), np.flatnonzero(markers == 0), encoder.width
    if (is_new or len(rows) < count) and not encoder.field.nullable:
        encoder.field = dataclasses.replace(encoder.field, nullable=True)
    if not len(rows):
        encoder.discard()
        return Column.of_rows(np.zeros(count * width, np.uint8), count), Column.of_rows(markers, count)
    data, layouts = encoder.take_columns(len(rows))

    if len(layouts.data):
        layouts = nulls.with_markers(layouts.spread(rows, count), markers)
    else:
        layouts = Column(markers[markers != 0], (markers != 0).astype(np.int64))
    return data.spread(rows, count, width), layouts
