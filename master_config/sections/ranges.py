"""Hyperparameters with several possible values: one drawn at random, or all those of a grid.

The arithmetic must never change, since a resumed search has to plan the same trials again.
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

from pydantic import BeforeValidator, Field, model_validator

from master_config.errors import KeyPath, describe
from master_config.sections.base import Section, validation_error
from master_config.sections.fields import Count, Number, Whole
from master_config.values import freeze, thaw


class Range(Section):
    """A hyperparameter with more than one possible value."""

    def draw(self, quantile: Fraction) -> Any:
        """The value for a `quantile` that is uniform from 0 up to, but not including, 1."""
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
        """Evenly spaced values that include both ends. A count of 1 gives the middle."""
        gaps = (self.grid_size or 1) - 1
        fractions = [Fraction(step, gaps) for step in range(gaps + 1)] if gaps else [Fraction(1, 2)]
        return [self._value_at(fraction) for fraction in fractions]

    def draw(self, quantile: Fraction) -> Any:
        return self._value_at(quantile)

    def _value_at(self, fraction: Fraction) -> Any:
        return float(self._between(fraction))

    def _between(self, fraction: Fraction) -> Fraction:
        # From the decimals as typed, so that the middle of 0.1 and 0.5 is 0.3 and not 0.30000000000000004.
        low, high = Fraction(repr(self.minval)), Fraction(repr(self.maxval))
        return low + (high - low) * fraction


class IntRange(_Interval):
    type: Literal["int"]
    minval: Whole
    maxval: Whole

    @property
    def grid_size(self) -> int | None:
        return self.count and min(self.count, self.maxval - self.minval + 1)

    def draw(self, quantile: Fraction) -> int:
        return self.minval + int(quantile * (self.maxval - self.minval + 1))

    def _value_at(self, fraction: Fraction) -> int:
        exact = self._between(fraction)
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
            raise validation_error([(("base",), f"found {self.base}, expected a number above zero.")])
        try:
            self.base**self.minval, self.base**self.maxval
        except OverflowError:
            raise ValueError("the range is too large. minval and maxval are exponents of base.") from None
        return self

    def _value_at(self, fraction: Fraction) -> float:
        exponent = self._between(fraction)
        # The C library's pow may differ in its last digit between the machines that a search runs on.
        with localcontext(Context(prec=40)):
            return float(Decimal(repr(self.base)) ** (Decimal(exponent.numerator) / exponent.denominator))


def _read_options(value: object) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"found {describe(value)}, expected a list of one or more values.")
    return freeze(list(value))


class Categorical(Range):
    type: Literal["categorical"]
    vals: Annotated[tuple[Any, ...], Field(min_length=1), BeforeValidator(_read_options)]

    def draw(self, quantile: Fraction) -> Any:
        return self.vals[int(quantile * len(self.vals))]

    @property
    def grid_size(self) -> int:
        return len(self.vals)

    def grid(self) -> list[Any]:
        return list(self.vals)


def ranges_in(tree: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Range]]:
    """The ranges at any depth, sorted by name so that the order of the file's lines does not matter."""
    if isinstance(tree, Range):
        yield key, tree
    elif isinstance(tree, Mapping):
        for name in sorted(tree, key=str):
            yield from ranges_in(tree[name], (*key, name))


def draw_values(tree: Mapping[str, Any], seed: int, trial_id: int = 1) -> dict[str, Any]:
    """Plain values for one trial. Each draw is seeded by its name, so a new range changes no other."""
    drawn = {key: each.draw(_quantile(seed, trial_id, key)) for key, each in ranges_in(tree)}
    return dict(_substitute(tree, drawn))


def grid_values(tree: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Plain values for every point of the grid. The last name changes fastest."""
    axes = {key: each.grid() for key, each in ranges_in(tree)}
    points = itertools.product(*axes.values())
    return [_substitute(tree, dict(zip(axes, point, strict=True))) for point in points]


def _quantile(seed: int, trial_id: int, key: KeyPath) -> Fraction:
    text = "\0".join(map(str, (seed, trial_id, *key)))
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).digest()
    return Fraction(int.from_bytes(digest[:16], "big"), 2**128)


def _substitute(tree: Any, values: Mapping[KeyPath, Any], key: KeyPath = ()) -> Any:
    if isinstance(tree, Mapping):
        return {name: _substitute(item, values, (*key, name)) for name, item in tree.items()}
    return thaw(values[key] if isinstance(tree, Range) else tree)
