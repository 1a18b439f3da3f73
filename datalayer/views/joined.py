"""What `concat` and `mix` share: their records are their sources', and are gathered a source at a time."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from datalayer.api.ref import DataRef
from datalayer.base.indices import Indices
from datalayer.order.arithmetic import grouped, pieces_at, starts_of
from datalayer.order.mix_order import Draws, MixOrder
from datalayer.records.selection.base import Selection
from datalayer.records.selection.copied import CopiedSelection
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.views.base import View, form_of

_SOURCES_A_READ = 64
_MOST_READS_AT_ONCE = 16


class Joined(View):
    """An epoch has `counts` records from each source.

    A shuffle decides afresh in each epoch which records of a source come once more than the others, and
    range(len(self)) has only one such choice. So `_select` also takes indices beyond that range, which name
    the sources' own indices, end to end.
    """

    def __init__(
        self, sources: Sequence[DataRef], counts: Sequence[int], form: ShapedSchema, *recipe: str
    ) -> None:
        super().__init__(sources, sum(counts), form, *recipe)
        self._used = [source for source, count in zip(sources, counts, strict=True) if count]
        self._counts = [count for count in counts if count]
        self._source_starts = len(self) + starts_of([source._index_limit for source in self._used])

    @abstractmethod
    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """For indices in range(len(self)): the source among `_used`, and the index there."""

    @property
    def _index_limit(self) -> int:
        return int(self._source_starts[-1])

    def _select(self, indices: Indices) -> Selection:
        # A source at a time, so that none waits for room in the cache that another holds.
        copied = CopiedSelection(self._schema, self._common_shapes, len(indices))
        for source, places, within in self._shares(indices):
            if len(places) == len(indices) and form_of(source) == self._form:
                return source._select(within)
            copied.copy_from(source._select(within), places)
        return copied

    def _shares(self, indices: Indices) -> Iterator[tuple[DataRef, Indices, Indices]]:
        """Each source that has some of the records, their places in `indices`, and their indices in it."""
        sources, within = pieces_at(self._source_starts, indices)
        if (is_own := sources < 0).any():
            sources[is_own], within[is_own] = self._locate(indices[is_own])
        return ((self._used[number], places, within[places]) for number, places in grouped(sources))

    def _mixed_order(self, draws: Sequence[Draws], seed: int, reshuffle: bool) -> MixOrder:
        return MixOrder(draws, self._source_starts[:-1], seed, reshuffle)

    def _uniform_draws(self, seed: int) -> list[Draws]:
        orders = (source._shuffled_order(self._seed_of(n, seed), True) for n, source in enumerate(self._used))
        return [
            Draws(count, len(source), order if isinstance(order, MixOrder) else None)
            for source, count, order in zip(self._used, self._counts, orders, strict=True)
        ]

    def _seed_of(self, source: int, seed: int) -> int:
        return seed * len(self._used) + source

    @functools.cached_property
    def _reads_at_once(self) -> int:
        # Each source costs a fixed time in each read, so with many of them, a read must be larger.
        return min(1 + len(self._used) // _SOURCES_A_READ, _MOST_READS_AT_ONCE)

    @functools.cached_property
    def _records_per_read(self) -> int:
        return self._reads_at_once * min(s._records_per_read // s._reads_at_once for s in self._sources)
