"""Some of a dataset's records: `subset`, the result of a filter, and the sides of a split."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

from datalayer.base.arguments import bounded_list
from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import UsageError
from datalayer.order.members import Mask, Part, Share
from datalayer.reading.dataset import StoredDataset
from datalayer.reading.footprint import Footprint
from datalayer.reading.joint import Starts
from datalayer.reading.source import RecordSource
from datalayer.records.selection.base import Selection
from datalayer.views.base import View, in_stored, stored_datasets_of

_LISTED_AT_ONCE = 2**16


class Subset(View):
    def __init__(self, source: RecordSource, members: range | Indices | Part | Share | Mask) -> None:
        self.source, self.members = source, members
        if isinstance(members, Part | Share | Mask):
            length, recipe = len(members), members.recipe
            self._ascends = True
        elif isinstance(members, range):
            length, recipe = len(members), ("subset", repr(members))
            self._ascends = members.step > 0
        else:
            length, recipe = len(members), ("subset", xxhash.xxh3_128_hexdigest(members.astype("<i8").data))
            self._ascends = bool((members[1:] >= members[:-1]).all())
        super().__init__([source], length, source.shaped_schema, *recipe)

    def in_source(self, indices: Indices) -> Indices:
        if isinstance(self.members, range):
            return self.members.start + indices * self.members.step
        return self.members[indices]

    def select(self, indices: Indices) -> Selection:
        return self.source.select(self.in_source(indices))

    def stored_datasets(self) -> list[StoredDataset]:
        return stored_datasets_of(self.source)

    def in_stored(self, indices: Indices, starts: Starts) -> Indices:
        return in_stored(self.source, self.in_source(indices), starts)

    def share_read(self, paths: Sequence[str] | None = None) -> float:
        own_bytes = self.source.footprint.size_bytes() * len(self) / max(1, len(self.source))
        return self.source.share_read(paths) * min(1.0, own_bytes / max(1, self.footprint.size_bytes()))

    def find_footprint(self, name: str) -> Footprint:
        if not (self._ascends or isinstance(self.members, Part | Share | Mask)):
            ascending = self.members[::-1] if isinstance(self.members, range) else np.unique(self.members)
            return Footprint(name, Subset(self.source, ascending).footprint.shards)
        whole = self.source.footprint
        if not (whole.record_map and len(self)):
            return super().find_footprint(name)
        return whole.thinned(name, np.diff(self._count_below(np.cumsum(whole.record_map.counts)), prepend=0))

    def _count_below(self, bounds: Indices) -> Indices:
        """How many members come before each of these records of the source, by bisection."""
        if len(self) < len(bounds) * len(self).bit_length():  # Listing them is less work.
            pieces = np.array_split(np.arange(len(self)), len(self) // _LISTED_AT_ONCE + 1)
            return np.searchsorted(np.concatenate(list(map(self.in_source, pieces))), bounds)
        low, high = np.zeros_like(bounds), np.full_like(bounds, len(self))
        while (unsettled := np.flatnonzero(low < high)).size:
            middle = (low[unsettled] + high[unsettled]) // 2
            is_below = self.in_source(middle) < bounds[unsettled]
            low[unsettled[is_below]], high[unsettled[~is_below]] = middle[is_below] + 1, middle[~is_below]
        return low


def subset(source: RecordSource, which: Any) -> View:
    if isinstance(which, slice):
        try:
            return Subset(source, range(len(source))[which])
        except (TypeError, ValueError):
            raise UsageError(
                f"subset() got {which!r}, but needs whole numbers and a step other than 0."
            ) from None
    if isinstance(which, range) and which and min(which[0], which[-1]) >= 0:
        checked_indices([which[0], which[-1]], len(source))
        return Subset(source, which)
    if getattr(which, "dtype", None) == np.bool_:
        raise UsageError("subset() got a mask, but needs a slice or indices. Pass np.flatnonzero(mask).")
    return Subset(source, checked_indices(which, len(source)))


def positive_numbers(name: str, values: Any, example: str, zero_allowed: bool = False) -> list[Any]:
    listed = (
        bounded_list(name, values) if isinstance(values, Iterable) and not isinstance(values, dict) else []
    )
    real = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in listed)
    if not (real and any(listed) and all(0 <= value < math.inf for value in listed)) or (
        not zero_allowed and not all(listed)
    ):
        raise UsageError(f"{name} is {values!r}, but must be a list of positive numbers, such as {example}.")
    return listed
