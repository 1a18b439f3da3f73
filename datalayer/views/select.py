"""Some of each record's fields: `select`."""

import dataclasses
from typing import Any

from datalayer.api.ref import DataRef
from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.order.permutation import Order, Span
from datalayer.order.windowed import WindowedShuffle
from datalayer.records.selection.base import Selection
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Node, Schema
from datalayer.views.base import View, runs_of
from datalayer.views.footprint import Run, ShardRef


class Selected(View):
    """Has the records of its source, in their order, so it leaves all questions of order to that."""

    def __init__(self, source: DataRef, fields: Any) -> None:
        self._source, self._fields, schema = source, fields, source._schema
        tree, self._numbers = _pruned(schema.tree, fields)
        form = ShapedSchema(
            Schema(tree, tuple(schema.fields[number] for number in self._numbers)),
            tuple(source._common_shapes[number] for number in self._numbers),
        )
        super().__init__([source], len(source), form, "selection of fields", repr((tree.kind, self._numbers)))

    def _select(self, indices: Indices) -> Selection:
        selection = self._source._select(indices)
        return JoinedFields(self._schema, [(selection, number) for number in self._numbers])

    def _runs(self) -> list[Run] | None:
        return runs_of(self._source)

    @property
    def _index_limit(self) -> int:
        return self._source._index_limit

    def _shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return self._source._shuffled_order(seed, reshuffle)

    def _windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        return self._source._windowed_order(shuffle, seed, reshuffle)

    def _places_around(self, order: Order, span: Span, first: int) -> tuple[list[ShardRef], list[ShardRef]]:
        if isinstance(self._source, View):
            return self._source._places_around(order, span, first)
        return super()._places_around(order, span, first)

    def _check_order(self, order: Order, world_size: int) -> None:
        self._source._check_order(order, world_size)

    def _expect(self, order: Order, span: Span, first: int, count: int) -> None:
        self._source._expect(order, span, first, count)


def _pruned(tree: Node, fields: Any) -> tuple[Node, list[int]]:
    """The nesting of what is selected, and the numbers that its fields have in `tree`."""
    if tree.kind == "field":
        raise UsageError("select() needs records that are dicts or tuples, but these are single values.")
    several = isinstance(fields, list | tuple)
    keys = list(fields) if several else [fields]
    for key in keys:
        if not isinstance(key, str | int) or isinstance(key, bool) or key not in tree.keys:
            raise UsageError(f"The records have no field {key!r}. Choose from {list(tree.keys)}.")
    if not keys or len(set(keys)) < len(keys):
        raise UsageError(f"select() got {fields!r}, but needs one or more of {list(tree.keys)}, each once.")
    numbered = tree.build(range(len(tree.paths())))
    items = list(numbered.values() if isinstance(numbered, dict) else numbered)
    places = [tree.keys.index(key) for key in keys]
    children = tuple(tree.children[place] for place in places)
    numbers = [number for place in places for number in tree.children[place].flatten(items[place])]
    if not numbers:
        raise UsageError(f"select() got {fields!r}, which holds no value. Choose from {list(tree.keys)}.")
    if not several:
        return children[0], numbers
    new_keys = tuple(range(len(keys)) if tree.kind == "tuple" else keys)
    return dataclasses.replace(tree, keys=new_keys, children=children), numbers
