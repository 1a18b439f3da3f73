"""Values in place of nulls: `fill_nulls`."""

import copy
from collections.abc import Collection, Iterator
from typing import Any

from datalayer.base.hashing import digest
from datalayer.base.indices import Indices
from datalayer.reading.source import RecordSource
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Selection
from datalayer.records.selection.filled import FilledSelection
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.views.field_view import FieldView
from datalayer.views.fill_values import fills_of


class Filled(FieldView):
    def __init__(self, source: RecordSource, given: Any) -> None:
        tree, fields, shapes = source.schema.tree, list(source.schema.fields), list(source.common_shapes)
        fills, recipe = fills_of(source.schema, given), []
        for number, (field, shape, encoded) in fills.items():
            keeps_shape = shapes[number] == shape or (fields[number].dtype == "null" and field.stacks)
            fields[number], shapes[number] = field, shape if keeps_shape else None
            recipe += [str(number), field.dtype, repr(shape), *(part.hex() for part in encoded)]
        self._shaped = ShapedSchema(Schema(tree, tuple(fields)), tuple(shapes))
        super().__init__(source, self._shaped, "fill of nulls", digest(*recipe))
        self._given = copy.deepcopy(given)
        self._fills = {number: fill.encoded for number, fill in fills.items()}
        heights = _highest_nulls(tree, range(len(fields)), fills) if fills else ()
        self._heights = {number: height for number, height in heights if fields[number].nullable}

    def over(self, source: RecordSource) -> "Filled":
        return Filled(source, self._given)

    def select(self, indices: Indices) -> Selection:
        selection = self.source.select(indices)
        return (
            FilledSelection(selection, self._shaped, self._fills, self._heights) if self._fills else selection
        )


def _highest_nulls(node: Node, numbers: range, filled: Collection[int]) -> Iterator[tuple[int, int]]:
    """For each other field, the height of the largest dict around it that has no filled field."""
    if not any(number in filled for number in numbers):
        yield from zip(numbers, node.depths, strict=True)
        return
    for child, span in zip(node.children, node.spans, strict=True):
        yield from _highest_nulls(child, numbers[span], filled)
