"""Some of a dataset's records: `subset`, and the sides of a split."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from datalayer.api.ref import DataRef
from datalayer.base.indices import Indices, checked_indices
from datalayer.errors import UsageError
from datalayer.order.members import Part, Share
from datalayer.records.selection.base import Selection
from datalayer.views.base import View, form_of, places_of, runs_of
from datalayer.views.footprint import Run, ShardRef


class Subset(View):
    def __init__(self, source: DataRef, members: range | Indices | Part | Share) -> None:
        self._source, self._members = source, members
        if isinstance(members, Part | Share):
            length, recipe = len(members), members.recipe
            self._ascends = True
        elif isinstance(members, range):
            length, recipe = len(members), ("subset", repr(members))
            self._ascends = members.step > 0
        else:
            length, recipe = len(members), ("subset", xxhash.xxh3_128_hexdigest(members.astype("<i8").data))
            self._ascends = bool((members[1:] >= members[:-1]).all())
        super().__init__([source], length, form_of(source), *recipe)

    def _in_source(self, indices: Indices) -> Indices:
        if isinstance(self._members, range):
            return self._members.start + indices * self._members.step
        return self._members[indices]

    def _select(self, indices: Indices) -> Selection:
        return self._source._select(self._in_source(indices))

    @property
    def _records_at_hand(self) -> int:
        return self._source._records_at_hand

    def _runs(self) -> list[Run] | None:
        runs = runs_of(self._source) if self._ascends and len(self) else None
        if runs is None:
            return None
        ends = self._count_below(np.cumsum([run.records for run in runs]))
        counts = np.diff(ends, prepend=0).tolist()
        return [Run(run.place, count) for run, count in zip(runs, counts, strict=True) if count]

    def _places(self) -> list[ShardRef]:
        if self._ascends or isinstance(self._members, Part | Share):
            return super()._places()
        members = self._members[::-1] if isinstance(self._members, range) else np.unique(self._members)
        return places_of(Subset(self._source, members))

    def _count_below(self, bounds: Indices) -> Indices:
        """How many members come before each of these records of the source, by bisection."""
        low, high = np.zeros_like(bounds), np.full_like(bounds, len(self))
        while (open_ := np.flatnonzero(low < high)).size:
            middle = (low[open_] + high[open_]) // 2
            is_below = self._in_source(middle) < bounds[open_]
            low[open_[is_below]], high[open_[~is_below]] = middle[is_below] + 1, middle[~is_below]
        return low


def subset(ref: DataRef, which: Any) -> DataRef:
    if isinstance(which, slice):
        try:
            return Subset(ref, range(len(ref))[which])
        except (TypeError, ValueError):
            raise UsageError(
                f"subset() got {which!r}, but needs whole numbers and a step other than 0."
            ) from None
    if isinstance(which, range) and which and min(which[0], which[-1]) >= 0:
        checked_indices([which[0], which[-1]], len(ref))
        return Subset(ref, which)
    if getattr(which, "dtype", None) == np.bool_:
        raise UsageError("subset() got a mask, but needs a slice or indices. Pass np.flatnonzero(mask).")
    return Subset(ref, checked_indices(which, len(ref)))


def positive_numbers(name: str, values: Any, example: str, zero_allowed: bool = False) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, dict) else []
    real = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in listed)
    if not (real and any(listed) and all(0 <= value < math.inf for value in listed)) or (
        not zero_allowed and not all(listed)
    ):
        raise UsageError(f"{name} is {values!r}, but must be a list of positive numbers, such as {example}.")
    return listed
