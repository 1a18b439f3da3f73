"""Datasets end to end."""

from collections.abc import Iterator, Sequence

import numpy as np

from datalayer.order import Indices
from datalayer.reading.selection import Selection
from datalayer.ref import DataRef
from datalayer.views.base import View, checked_refs, runs_of
from datalayer.views.footprint import Run


def concat(refs: Sequence[DataRef]) -> DataRef:
    """The records of several datasets, one after the other. Nothing is copied.

    everything = datalayer.concat([january, february])
    """
    return Concatenation(refs)


class Concatenation(View):
    def __init__(self, refs: Sequence[DataRef]) -> None:
        sources, form = checked_refs("concat", refs)
        self._starts = np.cumsum([0, *map(len, sources)])
        super().__init__(sources, int(self._starts[-1]), form, "concatenation")

    def _select(self, indices: Indices) -> Selection:
        return self._gathered(len(indices), self._shares(indices))

    def _shares(self, indices: Indices) -> Iterator[tuple[DataRef, Indices, Indices]]:
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            places = np.flatnonzero(numbers == number)
            yield self._sources[number], places, indices[places] - self._starts[number]

    def _runs(self) -> list[Run] | None:
        each = [runs_of(source) for source in self._sources if len(source)]
        return [run for runs in each for run in runs or ()] if all(each) else None
