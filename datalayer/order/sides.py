"""Deals the numbers 0, 1, 2, ... out to sides by fractions.

Each key gives another result. Among the first n numbers a side has exactly `fraction * n` wherever that is
whole. (With three or more sides whose period is too long for a table, wherever all the shares are whole.)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words
from datalayer.order.patterns import PatternTable
from datalayer.order.permutation import hashed
from datalayer.order.strata import StratifiedCut

_SMALL_PERIOD = 100
_LONGEST_TABLE_PERIOD = 1000
_MAX_TABLE_STEPS = 20_000
_MAX_CUT_SINGLY = 8
_LONGEST_PERIOD = 2**50
_ROUNDING_ERROR = Fraction(1, 2**51)


class _Division(Protocol):
    def members(self, side: int, keys: Words, places: Indices) -> Indices: ...

    def below(self, side: int, keys: Words, bounds: Indices) -> Indices: ...


@dataclass(frozen=True)
class Side:
    """The numbers that remain after several divisions. A step is a division, and the side to keep."""

    steps: tuple[tuple[_Division, int], ...]

    def members(self, keys: Words, places: Indices) -> Indices:
        """The numbers at these places on the side."""
        for depth, (division, side) in reversed(list(enumerate(self.steps))):
            places = division.members(side, hashed(keys, np.array([depth])), places)
        return places

    def below(self, keys: Words, bounds: Indices) -> Indices:
        """How many members the side has below each bound."""
        for depth, (division, side) in enumerate(self.steps):
            bounds = division.below(side, hashed(keys, np.array([depth])), bounds)
        return bounds


def weights_of(fractions: Sequence[float]) -> tuple[int, ...]:
    """The smallest whole numbers in the proportion that was meant: 1 - 0.9 counts as a tenth."""
    meant = [_simplest(Fraction(str(fraction))) for fraction in fractions]
    period = math.lcm(*(fraction.denominator for fraction in meant))
    weights = [max(1, round(fraction * min(period, _LONGEST_PERIOD))) for fraction in meant]
    unit = math.gcd(*weights)
    return tuple(weight // unit for weight in weights)


def sides_of(weights: tuple[int, ...]) -> list[Side]:
    """Cuts off the sides with the shortest periods, until a table can do the rest."""
    if len(weights) == 1:
        return [Side(())]
    unit = math.gcd(*weights)
    weights, total = tuple(weight // unit for weight in weights), sum(weights) // unit
    if _is_for_a_table(weights):
        table = PatternTable(weights)
        return [Side(((table, side),)) for side in range(len(weights))]
    by_period = sorted(range(len(weights)), key=lambda side: Fraction(weights[side], total).denominator)
    count = 1 if len(weights) <= _MAX_CUT_SINGLY else len(weights) // 2
    groups = by_period[:count], by_period[count:]
    halves, sides = _TwoSides(Fraction(sum(weights[side] for side in groups[0]), total)), {}
    for half, group in enumerate(groups):
        for side, within in zip(group, sides_of(tuple(weights[side] for side in group)), strict=True):
            sides[side] = Side(((halves, half), *within.steps))
    return [sides[side] for side in range(len(weights))]


def _is_for_a_table(weights: tuple[int, ...]) -> bool:
    """Two sides need no table, but where their strata overlap, a small one is several times as fast."""
    period = sum(weights)
    if len(weights) == 2:
        return min(weights) > 1 and period <= _SMALL_PERIOD
    return period <= _LONGEST_TABLE_PERIOD and period * len(weights) <= _MAX_TABLE_STEPS


class _TwoSides:
    """Side 0 has this share."""

    def __init__(self, share: Fraction) -> None:
        self._smaller = int(share > Fraction(1, 2))
        self._cut = StratifiedCut(min(share, 1 - share).numerator, share.denominator)

    def members(self, side: int, keys: Words, places: Indices) -> Indices:
        members = self._cut.smaller_members if side == self._smaller else self._cut.larger_members
        return members(keys, places)

    def below(self, side: int, keys: Words, bounds: Indices) -> Indices:
        smaller = self._cut.smaller_below(keys, bounds)
        return smaller if side == self._smaller else bounds - smaller


def _simplest(fraction: Fraction) -> Fraction:
    nearby = (fraction.limit_denominator(10**digits) for digits in range(1, 16))
    return next((near for near in nearby if abs(near - fraction) <= _ROUNDING_ERROR), fraction)
