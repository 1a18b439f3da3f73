"""The field and the layouts of a column of Arrow lists, as `datalayer.records.codec` defines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datalayer.base.indices import ranges
from datalayer.order.arithmetic import starts_of
from datalayer.records import codec
from datalayer.records.chunks import Column, Lengths
from datalayer.records.spec import Field
from datalayer.records.values import Array

_LayoutPart = tuple[Array, Lengths]
"""Some of the numbers of all records' layouts, and how many of them belong to each record."""


@dataclass(frozen=True)
class Level:
    """One depth of lists. List i holds the items from splits[i] up to splits[i + 1] of the next depth."""

    splits: Lengths
    fixed_size: int | None


def field_of(dtype: str, levels: Sequence[Level]) -> Field:
    """The outermost lists have a size if these rows agree on one. Inner lists of free size are ragged."""
    if not levels:
        return Field(dtype)
    sizes = np.diff(levels[0].splits)
    outer = int(sizes[0]) if (sizes == sizes[0]).all() else None
    rank = max((depth for depth, level in enumerate(levels) if level.fixed_size is None), default=0)
    shape = (outer, *[None] * rank, *(level.fixed_size for level in levels[rank + 1 :]))
    return Field(dtype, shape, "ragged" if rank else "dense", rank)


def layout_column(field: Field, levels: Sequence[Level], bounds: Sequence[Lengths], offsets: Any) -> Column:
    count, rank = len(bounds[0]) - 1, field.ragged_rank
    if not codec.needs_layout(field):
        return Column(np.empty(0, np.uint8), np.broadcast_to(np.int64(0), count))

    def one_per_record(value: Any) -> _LayoutPart:
        return np.broadcast_to(value, count), np.ones(count, np.int64)

    shape = [np.diff(bounds[rank + 1]), *(level.fixed_size for level in levels[rank + 1 :])]
    parts = [one_per_record(len(shape))] if rank or field.is_text else []
    parts += map(one_per_record, shape)
    if field.is_text:
        parts.append((np.diff(offsets), np.diff(bounds[-1])))
    for depth in range(1, rank + 1):
        rows = np.diff(bounds[depth])
        ends = levels[depth].splits[1:] - np.repeat(bounds[depth + 1][:-1], rows)
        parts += [one_per_record(rows + 1), one_per_record(0), (ends, rows)]
    return _interleaved(parts)


def _interleaved(parts: Sequence[_LayoutPart]) -> Column:
    """Join the parts record by record: all numbers of the first record, then those of the second."""
    totals = np.sum([counts for _, counts in parts], axis=0)
    cursors = starts_of(totals)[:-1]
    numbers = np.empty(totals.sum(), "<i8")
    for values, counts in parts:
        numbers[ranges(cursors, counts)] = values
        cursors += counts
    return Column(numbers.view(np.uint8), totals * 8)
