"""Datasets interleaved in given proportions."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from datalayer.base.arguments import format_size
from datalayer.base.indices import MAX_POSITION, Indices
from datalayer.errors import UsageError
from datalayer.order.base import Order
from datalayer.order.block_cache import BlockCache
from datalayer.order.mix_order import Draws
from datalayer.order.partition import BlockCuts, Partition
from datalayer.order.windowed import FIXED_WINDOW_BYTES, WindowedShuffle, default_shuffle
from datalayer.reading.footprint import Footprint
from datalayer.reading.source import RecordSource
from datalayer.views.base import merged_schema
from datalayer.views.joined import Joined
from datalayer.views.subset import positive_numbers

_MAX_RECORDS = MAX_POSITION // 2**12


class Mixture(Joined):
    def __init__(self, sources: Sequence[RecordSource], weights: Sequence[float] | None) -> None:
        shaped = merged_schema("mix", sources)
        counts = _epoch_counts(list(map(len, sources)), [1] * len(sources) if weights is None else weights)
        super().__init__(sources, counts, shaped, "mix", repr(counts))
        self.repeats = len(self) > sum(map(len, self.used))

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        return self._stored_order.locate(indices)

    @functools.cached_property
    def _stored_order(self) -> "_StoredMix":
        return _StoredMix(list(map(len, self.used)), self.counts)

    def find_footprint(self, name: str) -> Footprint:
        mixed = [source.footprint for source in self.used]
        return Footprint(name, [shard for each in mixed for shard in each.shards], mixed=mixed)

    def shuffled_order(self, seed: int, reshuffle: bool) -> Order:
        return self.mixed_order(self.uniform_draws(seed), seed, reshuffle)

    def windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        # Any rank may draw from any source, so lanes would save no downloads.
        window_bytes = int(shuffle.window or FIXED_WINDOW_BYTES)
        shares = [WindowedShuffle(max(1, window_bytes // len(self.used)), lanes=1)] * len(self.used)
        for number, footprint in enumerate(source.footprint for source in self.used):
            if (
                shuffle == WindowedShuffle()
                and footprint.record_map is not None
                and not footprint.is_version_1
            ):
                shares[number] = default_shuffle(footprint.record_map.sizes, max_lanes=1)
        try:
            draws = [self._windowed_draws(number, share, seed) for number, share in enumerate(shares)]
        except UsageError as error:
            raise UsageError(
                f"This mix divides its window of {format_size(window_bytes)} into "
                f"{len(self.used)} equal ones. {error}"
            ) from None
        return self.mixed_order(draws, seed, reshuffle)

    def _windowed_draws(self, number: int, share: WindowedShuffle, seed: int) -> Draws:
        source, size_bytes = self.used[number], self.used[number].footprint.size_bytes()
        order = source.windowed_order(share, self.seed_of(number, seed), True)
        # A source that fits its window is shuffled whole. All such sources are computed together.
        needed_bytes = min(size_bytes, int(share.window or 0))
        fits = not order.is_mix and size_bytes == needed_bytes
        return Draws(self.counts[number], len(source), None if fits else order, needed_bytes)


class _StoredMix:
    """A mix without a shuffle. It interleaves, for each source, its whole laps and a sample for the rest."""

    def __init__(self, lengths: Sequence[int], counts: Sequence[int]) -> None:
        parts, samples = [], list[tuple[tuple[int, ...], str]]()
        for source, (length, count) in enumerate(zip(lengths, counts, strict=True)):
            rest = count % length
            parts.append((source, length, count - rest, -1))
            if rest:
                parts.append((source, rest, rest, len(samples)))
                samples.append(((rest, length - rest), "rest of a mix"))
        # A part made of whole laps has the sample number -1.
        self._sources, self._lengths, sizes, self._sample_numbers = np.array(parts).T
        self._partition, self._samples = Partition(tuple(sizes.tolist()), "mix"), BlockCuts(samples)
        self._blocks = BlockCache(sum(counts), sum(counts))

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        sources, within = self._blocks.apply(self._pairs, indices).T
        return sources, within

    def _pairs(self, indices: Indices) -> Indices:
        parts, draws = self._partition.find(indices)
        within, samples = draws % self._lengths[parts], self._sample_numbers[parts]
        if len(sampled := np.flatnonzero(samples >= 0)):
            within[sampled] = self._samples.members(samples[sampled], True, within[sampled])
        return np.stack([self._sources[parts], within], axis=1)


def _epoch_counts(lengths: Sequence[int], weights: Sequence[float]) -> list[int]:
    """How many records an epoch has from each dataset."""
    listed = positive_numbers("weights", weights, "[3, 1]", zero_allowed=True)
    if len(listed) != len(lengths):
        raise UsageError(f"mix() got {len(lengths)} datasets and {len(listed)} weights. Give one for each.")
    # Parsed from text, so that 0.3 and 0.1 give exactly what 3 and 1 give.
    pairs = [(length, Fraction(str(weight))) for length, weight in zip(lengths, listed, strict=True)]
    if any(weight and not length for length, weight in pairs):
        raise UsageError("mix() got a dataset without records. Leave it out, or give it the weight 0.")
    scale = max(length / weight for length, weight in pairs if weight)
    counts = [math.floor(scale * weight + Fraction(1, 2)) for _, weight in pairs]
    if sum(counts) > _MAX_RECORDS:
        raise UsageError(
            f"weights of {listed} make an epoch of {sum(counts):,} records. Use less extreme ones."
        )
    return counts
