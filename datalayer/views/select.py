"""Some of each record's fields: `select`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.reading.source import RecordSource
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Selection
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.views.field_view import FieldView


class Selected(FieldView):
    def __init__(self, source: RecordSource, fields: Any) -> None:
        self.fields, schema = fields, source.schema
        tree, self.numbers = _pruned(schema.tree, fields)
        shaped = ShapedSchema(
            Schema(tree, tuple(schema.fields[number] for number in self.numbers)),
            tuple(source.common_shapes[number] for number in self.numbers),
        )
        super().__init__(source, shaped, "selection of fields", repr((tree.kind, self.numbers)))

    def select(self, indices: Indices) -> Selection:
        selection = self.source.select(indices)
        return JoinedFields(self.schema, [(selection, number) for number in self.numbers])

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        pairs = zip(self.schema.paths, self.numbers, strict=True)
        return self.source.share_read(
            [self.source.schema.paths[n] for path, n in pairs if paths is None or path in paths]
        )

    def over(self, source: RecordSource) -> "Selected":
        return Selected(source, self.fields)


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
