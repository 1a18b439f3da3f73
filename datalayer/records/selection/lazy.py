"""Selections whose columns are copied only when they are first read, so that unused fields cost nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.memory import fresh_bytes
from datalayer.base.threads import map_in_parallel
from datalayer.records.chunks import Column, Lengths
from datalayer.records.selection.base import Selection
from datalayer.records.selection.chunked import ColumnSelection
from datalayer.records.selection.strings import Strings
from datalayer.records.shaped_schema import ShapedSchema

Found = TypeVar("Found")
_FIELDS_AT_ONCE = 8


class StringSlices(NamedTuple):
    """Pieces of a column's strings: the row of each, its offset in that string, and its length."""

    rows: Indices | slice
    starts: Lengths
    sizes: Lengths


class LazySelection(ColumnSelection):
    """`load` gives a column by its number, `sizes` the lengths of its strings, and `cut` pieces of them.

    Several threads may call `load`, unless a `preload` is given to fetch several fields at once.
    """

    def __init__(
        self,
        shaped: ShapedSchema,
        count: int,
        load: Callable[[int], Column],
        sizes: Callable[[int], Lengths],
        cut: Callable[[int, StringSlices], Column] | None = None,
        preload: Callable[[Sequence[int]], object] | None = None,
    ) -> None:
        super().__init__(shaped.schema, shaped.common_shapes, count)
        self._load, self._sizes, self._cut, self._preload = load, sizes, cut, preload
        self._loaded: dict[int, Column] = {}

    def column_at(self, number: int) -> Column:
        if number not in self._loaded:
            self._loaded[number] = self._load(number)
        return self._loaded[number]

    def preload(self, fields: Sequence[int]) -> None:
        def load(field: int) -> tuple[Column, Column]:
            return self.column_at(2 * field), self.column_at(2 * field + 1)

        missing = [field for field in fields if 2 * field not in self._loaded]
        if missing and self._preload:
            self._preload(missing)
        else:
            map_in_parallel(load, missing, _FIELDS_AT_ONCE)

    def data_sizes(self, field: int) -> Lengths:
        return super().data_sizes(field) if 2 * field in self._loaded else self._sizes(2 * field)

    def cut(self, field: int, slices: StringSlices) -> Strings:
        """Pieces of a field's data, without loading the rest if that can be done."""
        if self._cut is None:
            return slices_of(self.strings(field), slices)
        column = self._cut(2 * field, slices)
        return Strings(column.data.data, column.bounds[:-1], slices.sizes)


def slices_of(strings: Strings, slices: StringSlices) -> Strings:
    return Strings(strings.source, strings.starts[slices.rows] + slices.starts, slices.sizes)


def interleaved(
    shaped: ShapedSchema, groups: Sequence[tuple[Selection, Indices]], threads: int = 1
) -> Selection:
    """Each group has the bytes of `shaped`, and comes with the rows that its records get."""
    count = sum(len(places) for _, places in groups)

    def merged(each: Sequence[Lengths]) -> Lengths:
        lengths = np.empty(count, np.int64)
        for (_, places), own in zip(groups, each, strict=True):
            lengths[places] = own
        return lengths

    def from_each(read: Callable[[Selection], Found]) -> list[Found]:
        def pinned(group: Selection) -> Found:
            group.pin()
            try:
                return read(group)
            finally:
                group.unpin()

        return map_in_parallel(pinned, [group for group, _ in groups], threads)

    def load(number: int) -> Column:
        columns = from_each(lambda group: group.column_at(number))
        lengths = merged([column.lengths for column in columns])
        result = Column(fresh_bytes(int(lengths.sum())), lengths)
        for (_, places), column in zip(groups, columns, strict=True):
            Strings.of_column(column).copy_to(result.data, result.bounds[places])
        return result

    def sizes(number: int) -> Lengths:
        return merged(from_each(lambda group: group.data_sizes(number // 2)))

    def preload(fields: Sequence[int]) -> None:
        map_in_parallel(lambda group: group[0].preload(fields), groups, threads)

    return LazySelection(shaped, count, load, sizes, preload=preload)
