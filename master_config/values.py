"""The user's own values: scalars that remember their spelling, and containers that cannot change."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

# The sections in which the user chooses the keys.
USER_SECTIONS = {("data",), ("hyperparameters",)}


class _Spelled:
    text: str

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.text,)


class SpelledFloat(_Spelled, float):
    """A number whose `str()` is what was typed, so that version `1.10` does not turn into `1.1`."""

    def __new__(cls, text: str) -> SpelledFloat:
        number = float.__new__(cls, text)
        number.text = text
        return number


class SpelledInt(_Spelled, int):
    """The same for whole numbers such as `007` and `2020_01`."""

    def __new__(cls, text: str) -> SpelledInt:
        number = int.__new__(cls, text, 0 if "x" in text or "o" in text else 10)
        number.text = text
        return number


class NegativeWord(str):
    """A bare `no` or `off`: text that is false in an `if`. A trial gets one only from an old checkpoint."""

    def __bool__(self) -> bool:
        return False


class DigitsWithComma(str):
    """A bare `0,01` or `10,000`, which may be meant as a number or as a list."""


class FrozenDict(Mapping[Any, Any]):
    """A read-only mapping that, unlike `MappingProxyType`, can be pickled."""

    def __init__(self, items: Mapping[Any, Any] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return f"FrozenDict({self._items!r})"


def freeze(value: Any) -> Any:
    """A deep copy of `value` made of `FrozenDict`s and tuples."""
    if isinstance(value, Mapping):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if type(value) in (list, tuple):
        return tuple(map(freeze, value))
    if isinstance(value, SpelledFloat) and "e" in value.text.lower():
        # `1e-3` is meant as a quantity, and some serialisers refuse a subclass of float.
        return float(value)
    if isinstance(value, DigitsWithComma):
        return str(value)
    return copy.deepcopy(value)


def thaw(value: Any) -> Any:
    """A deep copy of `value` made of dicts and lists."""
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return list(map(thaw, value))
    return copy.deepcopy(value)
