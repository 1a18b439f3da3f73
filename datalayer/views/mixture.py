"""Datasets interleaved in given proportions."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from datalayer.arguments import format_size
from datalayer.errors import UsageError
from datalayer.order import MAX_POSITION, Indices, Order, Span
from datalayer.ref import DataRef
from datalayer.views.base import checked_refs, places_of
from datalayer.views.fields import Selected
from datalayer.views.footprint import Place, size_of
from datalayer.views.joined import Joined
from datalayer.views.mix_order import Draws, MixOrder
from datalayer.views.partition import BlockCuts, Partition
from datalayer.views.subsets import Subset, positive_numbers
from datalayer.windowed import WindowedOrder, WindowedShuffle

_LONGEST = MAX_POSITION // 2**12


def mix(refs: Sequence[DataRef], weights: Sequence[float] | None = None) -> DataRef:
    """The records of several datasets, in proportion to `weights`, or in equal numbers. Nothing is copied.

    An epoch has every record at least once, so datasets that are small for their weight repeat in it. A
    shuffled stream uses each dataset up before any of its records comes again.

        both = datalayer.mix([web, books], weights=[3, 1])  # Three of four records are from `web`.
    """
    return Mixture(refs, weights)


class Mixture(Joined):
    def __init__(self, refs: Sequence[DataRef], weights: Sequence[float] | None) -> None:
        sources, form = checked_refs("mix", refs)
        counts = _counts(list(map(len, sources)), [1] * len(sources) if weights is None else weights)
        super().__init__(sources, counts, form, "mix", repr(counts))
        self._repeats = len(self) > sum(map(len, self._used))

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return self._stored_order.locate(indices)

    @functools.cached_property
    def _stored_order(self) -> "_StoredMix":
        return _StoredMix(list(map(len, self._used)), self._counts)

    @functools.cached_property
    def _source_places(self) -> list[list[Place]]:
        return list(map(places_of, self._used))

    @functools.cached_property
    def _as_views(self) -> list[Subset]:
        return [Subset(source, range(len(source))) for source in self._used]

    def _places(self) -> list[Place]:
        return [place for places in self._source_places for place in places]

    def _shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return self._mixed_order(self._uniform_draws(seed), seed, reshuffle)

    def _windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        # Any rank may draw from any source, so lanes would save no downloads.
        share = WindowedShuffle(max(1, int(shuffle.window) // len(self._used)), lanes=1)
        try:
            draws = [self._windowed_draws(number, share, seed) for number in range(len(self._used))]
        except UsageError as error:
            raise UsageError(
                f"This mix divides its window of {format_size(int(shuffle.window))} into "
                f"{len(self._used)} equal ones. {error}"
            ) from None
        return self._mixed_order(draws, seed, reshuffle)

    def _windowed_draws(self, number: int, share: WindowedShuffle, seed: int) -> Draws:
        source, size_bytes = self._used[number], size_of(self._source_places[number])
        order = source._windowed_order(share, self._seed_of(number, seed), True)
        # One that fits its window is shuffled whole, which is done for all such sources in one go.
        fits = isinstance(order, WindowedOrder) and size_bytes <= int(share.window)
        needed_bytes = min(size_bytes, int(share.window))
        return Draws(self._counts[number], len(source), None if fits else order, needed_bytes)

    def _places_around(self, order: Order, span: Span, first: int) -> tuple[list[Place], list[Place]]:
        if not isinstance(order, MixOrder):
            return [], []
        return self._places_at(order, int(span.positions(first, 1)[0]))

    def _places_at(self, order: MixOrder, position: int) -> tuple[list[Place], list[Place]]:
        now, following = list[Place](), list[Place]()
        for number, (source, draws) in enumerate(zip(self._used, order.draws, strict=True)):
            if draws.order is None:
                now += self._source_places[number]
                continue
            while isinstance(source, Selected):
                source = source._source
            about = order.about(number, position)
            if isinstance(source, Mixture) and isinstance(draws.order, MixOrder):
                found = source._places_at(draws.order, about)
            else:
                found = self._as_views[number]._places_around(draws.order, Span(about, None), 0)
            now += found[0]
            following += found[1]
        return now, following


class _StoredMix:
    """A mix without a shuffle. A source has a strand of its whole laps, and one of a sample for the rest."""

    def __init__(self, lengths: Sequence[int], counts: Sequence[int]) -> None:
        strands, samples = [], list[tuple[tuple[int, ...], str]]()
        for source, (length, count) in enumerate(zip(lengths, counts, strict=True)):
            rest = count % length
            strands.append((source, length, count - rest, -1))
            if rest:
                strands.append((source, rest, rest, len(samples)))
                samples.append(((rest, length - rest), "rest of a mix"))
        self._sources, self._lengths, sizes, self._cuts = np.array(strands).T
        self._partition, self._samples = Partition(tuple(sizes.tolist()), "mix"), BlockCuts(samples)

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        strands, draws = self._partition.find(indices)
        within, cuts = draws % self._lengths[strands], self._cuts[strands]
        if len(sampled := np.flatnonzero(cuts >= 0)):
            within[sampled] = self._samples.members(cuts[sampled], True, within[sampled])
        return self._sources[strands], within


def _counts(lengths: Sequence[int], weights: Sequence[float]) -> list[int]:
    """How many records an epoch has from each dataset."""
    listed = positive_numbers("weights", weights, "[3, 1]", zero_allowed=True)
    if len(listed) != len(lengths):
        raise UsageError(f"mix() got {len(lengths)} datasets and {len(listed)} weights. Give one for each.")
    # Through the text, so that 0.3 and 0.1 are exactly as 3 and 1.
    pairs = [(length, Fraction(str(weight))) for length, weight in zip(lengths, listed, strict=True)]
    if any(weight and not length for length, weight in pairs):
        raise UsageError("mix() got a dataset without records. Leave it out, or give it the weight 0.")
    scale = max(length / weight for length, weight in pairs if weight)
    counts = [math.floor(scale * weight + Fraction(1, 2)) for _, weight in pairs]
    if sum(counts) > _LONGEST:
        raise UsageError(
            f"weights of {listed} make an epoch of {sum(counts):,} records. Use less extreme ones."
        )
    return counts
