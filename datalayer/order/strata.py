"""Divides the numbers 0, 1, 2, ... in two at random, so that every prefix has its share to within one.

The smaller side's k-th member is drawn from the k-th stratum of `total / count` numbers. Nothing depends on
where the numbers end, and each has exactly the same chance.
"""

from typing import Any

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.order.arithmetic import Flags, Numbers, Words, scaled, starts_of, unit_interval
from datalayer.order.permutation import hashed


class StratifiedCut:
    """The smaller side has `count` of every `total` numbers. Each is one number, or one for each element."""

    def __init__(self, count: Numbers, total: Numbers) -> None:
        self._count, self._total = count, total
        self._has_whole_strata = not np.any(total % count)

    def smaller_members(self, keys: Words, places: Indices) -> Indices:
        """The member that is drawn from each of these strata."""
        count, total = self._count, self._total
        random = unit_interval(hashed(keys, places))
        if self._has_whole_strata:
            return places * (total // count) + (random * (total // count)).astype(np.int64)
        # Measured in units of 1 / count, a stratum shares its first and its last number with its neighbours.
        firsts = scaled(places, total, 0, count)
        before = places * total - firsts * count  # Small, so it is right even if the products overflow.
        steps, tail = np.divmod(before + total, count)
        # Even strata draw freely. An odd one avoids its neighbours' draws, and favours what they left.
        is_odd = (places & 1).astype(bool)
        lost_first = is_odd & (unit_interval(hashed(keys, places - 1)) >= 1 - before / total)
        lost_last = is_odd & (unit_interval(hashed(keys, places + 1)) < (count - tail) / total)
        first_chance = (count - before) * ~lost_first / (total - before * is_odd)
        last_chance = tail * ~lost_last / (total - (count - tail) * is_odd)
        between: Any = (random - first_chance) / np.maximum(1 - first_chance - last_chance, 2.0**-60)
        offsets = 1 + np.minimum(np.clip(between, 0, 1) * (steps - 1), steps - 2).astype(np.int64)
        return firsts + np.where(
            random < first_chance, 0, np.where(random >= 1 - last_chance, steps, offsets)
        )

    def larger_members(self, keys: Words, places: Indices) -> Indices:
        """The numbers at these places among those that no stratum drew."""
        strata = scaled(places, self._count, 0, self._total - self._count)
        members = places + strata
        for stratum in (strata,) if self._has_whole_strata else (strata, strata + 1):
            members += self.smaller_members(keys, stratum) - stratum <= places
        return members

    def smaller_below(self, keys: Words, bounds: Indices) -> Indices:
        """How many members the smaller side has below each bound."""
        strata = scaled(bounds, self._count, 0, self._total)
        return strata + (self.smaller_members(keys, strata) < bounds)

    def locate(self, keys: Words, numbers: Indices) -> tuple[Flags, Indices]:
        """Whether each number is on the smaller side, and its place on its side."""
        strata = scaled(numbers, self._count, 0, self._total)
        drawn = self.smaller_members(keys, strata)
        below, is_smaller = strata + (drawn < numbers), drawn == numbers
        if not self._has_whole_strata:
            is_smaller |= self.smaller_members(keys, strata + 1) == numbers
        return is_smaller, np.where(is_smaller, below, numbers - below)


def locate_runs(
    counts: Indices, totals: Indices, keys: Words, lows: Indices, lengths: Indices
) -> tuple[Flags, Indices]:
    """Whether each number of these runs is on the smaller side, and how many are below each run."""
    firsts = scaled(lows, counts, 0, totals)
    sizes = scaled(lows + lengths - 1, counts, 0, totals) + 2 - firsts
    cut, starts = StratifiedCut(counts.repeat(sizes), totals.repeat(sizes)), starts_of(lengths)
    drawn = cut.smaller_members(keys.repeat(sizes), ranges(firsts, sizes))
    heads, targets = starts_of(sizes)[:-1], drawn + (starts[:-1] - lows).repeat(sizes)
    # A run's first stratum may draw before it, and its last two after it. Those mark a spare place.
    edges = np.stack([heads, heads + sizes - 2, heads + sizes - 1])
    targets[edges[(targets[edges] < starts[:-1]) | (targets[edges] >= starts[1:])]] = starts[-1]
    is_smaller = np.zeros(starts[-1] + 1, bool)
    is_smaller[targets] = True
    return is_smaller[:-1], firsts + (drawn[heads] < lows)
