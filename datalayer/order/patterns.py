"""Divides the numbers 0, 1, 2, ... among any number of sides whose weights are small, such as 5 : 3 : 2.

Each period of sum(weights) numbers takes one row of a table. In every row, a side's k-th member lies in its
k-th stratum. In every column, each side has exactly its share.
"""

import functools
import itertools

import numpy as np
import numpy.typing as npt

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words, key_of
from datalayer.order.permutation import hashed

_MIN_ROWS = 400
_FREE = -1


class PatternTable:
    def __init__(self, weights: tuple[int, ...]) -> None:
        self._weights, self._period = weights, sum(weights)
        self._first_strata = [0, *itertools.accumulate(weights)]
        self._drawn = _drawn(weights)

    def members(self, side: int, keys: Words, places: Indices) -> Indices:
        """The numbers at these places on a side."""
        periods, strata = np.divmod(places, self._weights[side])
        rows = (hashed(keys, periods) % np.uint64(self._drawn.shape[1])).view(np.int64)
        members: Indices = periods * self._period + self._drawn[self._first_strata[side] + strata, rows]
        return members

    def below(self, side: int, keys: Words, bounds: Indices) -> Indices:
        """How many members a side has below each bound."""
        periods, offsets = np.divmod(bounds, self._period)
        strata: Indices = periods * self._weights[side] + offsets * self._weights[side] // self._period
        return strata + (self.members(side, keys, strata) < bounds)


@functools.lru_cache(maxsize=8)
def _drawn(weights: tuple[int, ...]) -> npt.NDArray[np.int16]:
    """The number that each stratum draws in each row.

    Join each number to each stratum that it overlaps, by edges in proportion to the overlap. That graph is
    bipartite and regular, so its edges can be coloured with one colour a row (König's theorem).
    """
    period, key = sum(weights), key_of(f"patterns/{weights}")
    repeats = -(-_MIN_ROWS // period)
    number_of = np.full((period, period * repeats), _FREE)
    stratum_of = number_of.copy()
    for number in range(period):
        rows = np.argsort(hashed(hashed(key, np.array([number])), np.arange(period * repeats)))
        for _, stratum, overlap in sorted(_overlaps(weights, number)):
            is_open, is_wanted = stratum_of[number, rows] == _FREE, number_of[stratum, rows] == _FREE
            chosen = rows[is_open & is_wanted][: overlap * repeats]
            missing = overlap * repeats - len(chosen)
            freed = rows[is_open & ~is_wanted][:missing]
            for row, other in zip(freed.tolist(), rows[is_wanted & ~is_open].tolist(), strict=False):
                _swap_rows(number_of, stratum_of, stratum, row, other)
            chosen = np.concatenate([chosen, freed])
            number_of[stratum, chosen], stratum_of[number, chosen] = number, stratum
    return number_of.astype(np.int16)


def _overlaps(weights: tuple[int, ...], number: int) -> list[tuple[float, int, int]]:
    """The strata that a number lies in: where each ends, its index, and the overlap times its weight."""
    period, found = sum(weights), []
    for weight, first in zip(weights, itertools.accumulate(weights, initial=0), strict=False):
        low, high = number * weight, (number + 1) * weight
        for stratum in range(low // period, (high - 1) // period + 1):
            overlap = min(high, (stratum + 1) * period) - max(low, stratum * period)
            found.append(((stratum + 1) / weight, first + stratum, overlap))
    return found


def _swap_rows(number_of: Indices, stratum_of: Indices, stratum: int, row: int, other: int) -> None:
    """Frees `row` at a stratum where `other` is free: swaps them along the path on which they alternate."""
    while stratum != _FREE:
        number = number_of.item(stratum, row)
        number_of[stratum, row], number_of[stratum, other] = number_of.item(stratum, other), number
        if number == _FREE:
            return
        stratum = stratum_of.item(number, other)
        stratum_of[number, other], stratum_of[number, row] = stratum_of.item(number, row), stratum
