"""Finds values in the user's sections that could mean two things, such as `no` and `0,01`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from master_config.errors import KeyPath
from master_config.sections.base import Mistake
from master_config.values import USER_SECTIONS, DigitsWithComma, NegativeWord


def ambiguous_values(settings: Mapping[Any, Any]) -> list[Mistake]:
    return [found for key in sorted(USER_SECTIONS) for found in _within(settings.get(key[0]), key)]


def _within(value: object, key: KeyPath) -> Iterator[Mistake]:
    if isinstance(value, NegativeWord):
        advice = f"Write false, or '{value}' in quotes."
        yield key, f"found a bare {value}, which may be a switch or a word. {advice}"
    elif isinstance(value, DigitsWithComma):
        advice = "Write a number as in 0.01 or 10000, a list as in [0, 1], or text in quotes."
        yield key, f"found digits with a comma, which would be text. {advice}"
    elif isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _within(item, (*key, name))
