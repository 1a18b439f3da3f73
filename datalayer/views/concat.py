"""Datasets end to end."""

from collections.abc import Sequence

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import find_ranges, starts_of
from datalayer.order.base import Order
from datalayer.reading.footprint import Footprint
from datalayer.reading.source import RecordSource
from datalayer.views.base import merged_schema
from datalayer.views.joined import Joined


class Concatenation(Joined):
    def __init__(self, sources: Sequence[RecordSource]) -> None:
        super().__init__(sources, list(map(len, sources)), merged_schema("concat", sources), "concatenation")
        self._starts = starts_of(self.counts)

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return find_ranges(self._starts, indices)

    def shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        draws = self.uniform_draws(seed)
        if any(each.order for each in draws):  # A mix among the sources keeps its own order.
            return self.mixed_order(draws, seed, reshuffle)
        return super().shuffled_order(seed, reshuffle)

    def find_footprint(self, name: str) -> Footprint:
        each = [source.footprint.runs() for source in self.used]
        if each and all(each):
            return Footprint.of_runs(name, [run for runs in each for run in runs])
        return super().find_footprint(name)
