"""Hyperparameters with several possible values: one drawn at random, or all those of a grid.

The arithmetic here is frozen, since a resumed search must plan the trials that it began with.
It uses no library's generator, which may change between releases.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from master_config.errors import KeyPath, describe
from master_config.sections.base import Section, refusal
from master_config.sections.fields import Count, Number, Whole
from master_config.values import freeze, thaw


class Range(Section):
    """A hyperparameter with more than one possible value."""

    def draw(self, chance: Fraction) -> Any:
        """The value for a `chance` that is uniform from 0 up to, but not including, 1."""
        raise NotImplementedError

    @property
    def grid_size(self) -> int | None:
        raise NotImplementedError

    def grid(self) -> list[Any]:
        raise NotImplementedError


class _Interval(Range):
    type: str
    minval: Number
    maxval: Number
    count: Count | None = None

    @model_validator(mode="after")
    def _is_ordered(self) -> _Interval:
        if self.minval > self.maxval:
            raise ValueError(f"minval {self.minval} is above maxval {self.maxval}. Swap them.")
        return self

    @property
    def grid_size(self) -> int | None:
        return self.count

    def grid(self) -> list[Any]:
        """Evenly spaced values with both ends, or the middle alone."""
        gaps = (self.grid_size or 1) - 1
        shares = [Fraction(step, gaps) for step in range(gaps + 1)] if gaps else [Fraction(1, 2)]
        return [self._value_at(share) for share in shares]

    def draw(self, chance: Fraction) -> Any:
        return self._value_at(chance)

    def _value_at(self, share: Fraction) -> Any:
        return float(self._between(share))

    def _between(self, share: Fraction) -> Fraction:
        # From the decimals as typed, so that the middle of 0.1 and 0.5 is 0.3 and not 0.30000000000000004.
        low, high = Fraction(repr(self.minval)), Fraction(repr(self.maxval))
        return low + (high - low) * share


class IntRange(_Interval):
    type: Literal["int"]
    minval: Whole
    maxval: Whole

    @property
    def grid_size(self) -> int | None:
        return self.count and min(self.count, self.maxval - self.minval + 1)

    def draw(self, chance: Fraction) -> int:
        return self.minval + int(chance * (self.maxval - self.minval + 1))

    def _value_at(self, share: Fraction) -> int:
        exact = self._between(share)
        # Halves round away from zero, as Determined's do.
        return math.floor(abs(exact) + Fraction(1, 2)) * (-1 if exact < 0 else 1)


class DoubleRange(_Interval):
    type: Literal["double"]


class LogRange(_Interval):
    """`minval` and `maxval` are exponents of `base`."""

    type: Literal["log"]
    base: Number = 10.0

    @model_validator(mode="after")
    def _has_real_powers(self) -> LogRange:
        if self.base <= 0:
            raise refusal([(("base",), f"found {self.base}, expected a number above zero.")])
        try:
            self.base**self.minval, self.base**self.maxval
        except OverflowError:
            raise ValueError("the range is too large. minval and maxval are exponents of base.") from None
        return self

    def _value_at(self, share: Fraction) -> float:
        exponent = self._between(share)
        # The C library's pow may differ in its last digit between the machines that a search runs on.
        with localcontext(Context(prec=40)):
            return float(Decimal(repr(self.base)) ** (Decimal(exponent.numerator) / exponent.denominator))


def _read_options(value: object) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"found {describe(value)}, expected a list of one or more values.")
    return freeze(list(value))


class Categorical(Range):
    type: Literal["categorical"]
    vals: Annotated[tuple[Any, ...], BeforeValidator(_read_options)]

    def draw(self, chance: Fraction) -> Any:
        return self.vals[int(chance * len(self.vals))]

    @property
    def grid_size(self) -> int:
        return len(self.vals)

    def grid(self) -> list[Any]:
        return list(self.vals)


def ranges_in(tree: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Range]]:
    """The ranges at any depth, by name, so that the order of the file's lines does not matter."""
    if isinstance(tree, Range):
        yield key, tree
    elif isinstance(tree, Mapping):
        for name in sorted(tree, key=str):
            yield from ranges_in(tree[name], (*key, name))


def draw_values(tree: Mapping[str, Any], seed: int, trial_id: int = 1) -> dict[str, Any]:
    """Plain values for one trial. A draw depends on its own name, so adding a range changes no other."""
    drawn = {key: each.draw(_chance(seed, trial_id, key)) for key, each in ranges_in(tree)}
    return dict(_filled(tree, drawn))


def grid_values(tree: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Plain values for every point of the grid. The last name changes fastest."""
    axes = {key: each.grid() for key, each in ranges_in(tree)}
    return [_filled(tree, dict(zip(axes, point, strict=True))) for point in itertools.product(*axes.values())]


def _chance(seed: int, trial_id: int, key: KeyPath) -> Fraction:
    text = "\0".join(map(str, (seed, trial_id, *key)))
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).digest()
    return Fraction(int.from_bytes(digest[:16], "big"), 2**128)


def _filled(tree: Any, values: Mapping[KeyPath, Any], key: KeyPath = ()) -> Any:
    if isinstance(tree, Mapping):
        return {name: _filled(item, values, (*key, name)) for name, item in tree.items()}
    return thaw(values[key] if isinstance(tree, Range) else tree)
