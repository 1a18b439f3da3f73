"""Datasets interleaved in given proportions."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from datalayer.arguments import format_size
from datalayer.errors import UsageError
from datalayer.order import MAX_POSITION, Indices, Order, Span
from datalayer.reading.selection import Selection
from datalayer.ref import DataRef
from datalayer.views.base import View, checked_refs
from datalayer.views.footprint import Place
from datalayer.views.partition import Partition
from datalayer.views.subsets import Part, Subset, positive_numbers
from datalayer.windowed import WindowedShuffle

_LONGEST = MAX_POSITION // 2**12


def mix(refs: Sequence[DataRef], weights: Sequence[float] | None = None) -> DataRef:
    """The records of several datasets, in proportion to `weights`, or in equal numbers. Nothing is copied.

    An epoch has every record at least once, so datasets that are small for their weight repeat in it.

        both = datalayer.mix([web, books], weights=[3, 1])  # Three of four records are from `web`.
    """
    return Mixture(refs, weights)


@dataclass(frozen=True)
class _Strand:
    """All the records of `ref`, so many times over."""

    ref: Subset
    laps: int

    @property
    def records(self) -> int:
        return len(self.ref) * self.laps


class Mixture(View):
    def __init__(self, refs: Sequence[DataRef], weights: Sequence[float] | None) -> None:
        sources, form = checked_refs("mix", refs)
        counts = _counts(list(map(len, sources)), [1] * len(sources) if weights is None else weights)
        self._strands = [strand for pair in zip(sources, counts, strict=True) for strand in _strands(*pair)]
        self._partition = Partition(tuple(strand.records for strand in self._strands), "mix")
        super().__init__(sources, sum(counts), form, "mix", repr(counts))

    def _select(self, indices: Indices) -> Selection:
        refs, found = [strand.ref for strand in self._strands], self._partition.locate(indices)
        return self._gathered(
            len(indices), ((refs[n], where, draws % len(refs[n])) for n, where, draws in found)
        )

    def _places(self) -> list[Place]:
        return [place for strand in self._strands for place in strand.ref._places()]

    def _windowed_order(self, shuffle: WindowedShuffle, seed: int, reshuffle: bool) -> Order:
        # Any rank may draw from any strand, so lanes would save no downloads.
        share = WindowedShuffle(max(1, int(shuffle.window) // len(self._strands)), lanes=1)
        try:
            orders = [
                strand.ref._windowed_order(share, seed * len(self._strands) + number, reshuffle)
                for number, strand in enumerate(self._strands)
            ]
        except UsageError as error:
            raise UsageError(
                f"This mix divides its window of {format_size(int(shuffle.window))} into "
                f"{len(self._strands)} equal ones. {error}"
            ) from None
        return _WindowedMix(
            self._partition, tuple(len(strand.ref) for strand in self._strands), tuple(orders)
        )

    def _places_around(self, order: Order, span: Span, first: int) -> tuple[list[Place], list[Place]]:
        now, following = list[Place](), list[Place]()
        if isinstance(order, _WindowedMix):
            position = int(span.positions(first, 1)[0])
            for strand, own in zip(self._strands, order.orders, strict=True):
                about = Span(position * strand.records // len(self), None)
                found = strand.ref._places_around(own, about, 0)
                now, following = now + found[0], following + found[1]
        return now, following


@dataclass(frozen=True)
class _WindowedMix:
    """Keeps each position's strand, and shuffles each lap of a strand in a window of its own."""

    partition: Partition
    lengths: tuple[int, ...]
    orders: tuple[Order, ...] = dataclasses.field(compare=False)

    def indices(self, positions: Indices) -> Indices:
        epochs, offsets = np.divmod(positions, sum(self.partition.sizes))
        result = np.empty_like(positions)
        for number, where, draws in self.partition.locate(offsets):
            in_lap = self.orders[number].indices(epochs[where] * self.partition.sizes[number] + draws)
            result[where] = self.partition.members(number, draws - draws % self.lengths[number] + in_lap)
        return result

    @property
    def identity(self) -> str:
        pairs = zip(self.partition.sizes, self.orders, strict=True)
        return f"mix({', '.join(f'{count} of {order.identity}' for count, order in pairs)})"

    def bytes_needed(self, world_size: int) -> int:
        return sum(order.bytes_needed(1) for order in self.orders if hasattr(order, "bytes_needed"))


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


def _strands(ref: DataRef, count: int) -> list[_Strand]:
    """Whole laps of a dataset, and an even sample of it for what is left over."""
    if not count:
        return []
    laps, rest = divmod(count, len(ref))
    sample = Part(Partition((rest, len(ref) - rest), "rest of a mix"), 0)
    return [_Strand(Subset(ref, range(len(ref))), laps), *[_Strand(Subset(ref, sample), 1)] * bool(rest)]
