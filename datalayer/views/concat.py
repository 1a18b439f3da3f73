"""Datasets end to end."""

from collections.abc import Sequence

from datalayer.api.ref import DataRef
from datalayer.base.indices import Indices
from datalayer.order.arithmetic import pieces_at, starts_of
from datalayer.order.permutation import Order
from datalayer.views.base import checked_refs, runs_of
from datalayer.views.footprint import Run
from datalayer.views.joined import Joined


def concat(refs: Sequence[DataRef]) -> DataRef:
    """The records of several datasets, one after the other. Nothing is copied.

    everything = datalayer.concat([january, february])
    """
    return Concatenation(refs)


class Concatenation(Joined):
    def __init__(self, refs: Sequence[DataRef]) -> None:
        sources, form = checked_refs("concat", refs)
        super().__init__(sources, list(map(len, sources)), form, "concatenation")
        self._starts = starts_of(self._counts)

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return pieces_at(self._starts, indices)

    def _shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        draws = self._uniform_draws(seed)
        if any(each.order for each in draws):  # A mix among them keeps its own rules.
            return self._mixed_order(draws, seed, reshuffle)
        return super()._shuffled_order(seed, reshuffle)

    def _runs(self) -> list[Run] | None:
        each = [runs_of(source) for source in self._sources if len(source)]
        return [run for runs in each for run in runs or ()] if all(each) else None
