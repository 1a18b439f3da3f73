"""Selections whose columns are copied only when they are first read, so that unused fields cost nothing."""

from collections.abc import Callable, Sequence

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.threads import all_in_parallel
from datalayer.records.chunks import Column, Lengths
from datalayer.records.selection.base import Selection
from datalayer.records.selection.chunked import ColumnSelection
from datalayer.records.selection.strings import Strings
from datalayer.records.shaped_schema import ShapedSchema

_FIELDS_AT_ONCE = 8


class LazySelection(ColumnSelection):
    """`load` gives a column by its number, and `sizes` the lengths of its strings.

    Several threads may call `load`, unless it reads from `groups` of other selections.
    """

    def __init__(
        self,
        shaped: ShapedSchema,
        count: int,
        load: Callable[[int], Column],
        sizes: Callable[[int], Lengths],
        groups: Sequence[Selection] = (),
    ) -> None:
        super().__init__(shaped.schema, shaped.common_shapes, count)
        self._load, self._sizes, self._groups = load, sizes, groups
        self._loaded: dict[int, Column] = {}

    def column_at(self, number: int) -> Column:
        if number not in self._loaded:
            self._loaded[number] = self._load(number)
        return self._loaded[number]

    def preload(self, fields: Sequence[int]) -> None:
        def load(field: int) -> bool:
            return all(map(self.column_at, (2 * field, 2 * field + 1)))

        missing = [field for field in fields if 2 * field not in self._loaded]
        for group in self._groups:
            group.preload(missing)
        if len(missing) > 1 and not self._groups:
            all_in_parallel(load, missing, _FIELDS_AT_ONCE)

    def data_sizes(self, field: int) -> Lengths:
        return super().data_sizes(field) if 2 * field in self._loaded else self._sizes(2 * field)


def interleaved(shaped: ShapedSchema, groups: Sequence[tuple[Selection, Indices]]) -> Selection:
    """Each group has the bytes of `shaped`, and comes with the rows that its records get."""
    count = sum(len(places) for _, places in groups)

    def merged(each: Sequence[Lengths]) -> Lengths:
        lengths = np.empty(count, np.int64)
        for (_, places), own in zip(groups, each, strict=True):
            lengths[places] = own
        return lengths

    def load(number: int) -> Column:
        columns = []
        for group, _ in groups:
            group.pin()
            columns.append(group.column_at(number))
            group.unpin()
        lengths = merged([column.lengths for column in columns])
        result = Column(np.empty(lengths.sum(), np.uint8), lengths)
        for (_, places), column in zip(groups, columns, strict=True):
            strings = Strings(column.data.data, column.bounds[:-1], np.array(column.lengths))
            strings.copy_to(result.data, result.bounds[places])
        return result

    def sizes(number: int) -> Lengths:
        each = []
        for group, _ in groups:
            group.pin()
            each.append(group.data_sizes(number // 2))
            group.unpin()
        return merged(each)

    return LazySelection(shaped, count, load, sizes, [group for group, _ in groups])
