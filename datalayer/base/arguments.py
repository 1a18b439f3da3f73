"""Checks of the numbers and sizes that users pass in."""

import itertools
import operator
import re
from collections.abc import Iterable
from typing import Any

from datalayer.errors import UsageError

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?)(b?)|b|bytes)?", re.IGNORECASE)
_LONGEST_LIST = 1_000_000


def whole_number(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    """Return `value` as an int, or say what is wrong with the argument called `name`."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise UsageError(f"{name} is {value!r}, but must be a whole number.")
    if minimum is not None and number < minimum:
        raise UsageError(f"{name} is {number:,}, but must be at least {minimum:,}.")
    if maximum is not None and number > maximum:
        raise UsageError(f"{name} is {number:,}, but must be at most {maximum:,}.")
    return number


def bounded_list(name: str, values: Iterable[Any]) -> list[Any]:
    """The items of an argument that is a short list, and might be given as an endless iterator."""
    listed = list(itertools.islice(values, _LONGEST_LIST + 1))
    if len(listed) > _LONGEST_LIST:
        raise UsageError(f"{name} is endless, or has more than {_LONGEST_LIST:,} items. Pass a shorter list.")
    return listed


def size_in_bytes(name: str, value: Any, minimum: int = 1) -> int:
    """Read a number of bytes, or a size such as "50GB" (powers of 1,000), "50 GiB" or "50g" (of 1,024)."""
    if not isinstance(value, str):
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return whole_number(name, value, minimum)
    match = _SIZE.fullmatch(value.strip())
    if match is None:
        raise UsageError(f'{name} is {value!r}, but must be a number of bytes or a size such as "50GiB".')
    number, prefix, binary, unit = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    base = 1000 if unit and not binary else 1024
    return whole_number(name, int(float(number) * base**power), minimum)


def format_size(size_bytes: float) -> str:
    """Write a size for people: 1536 becomes "1.5 KiB"."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.0f} B" if unit == "B" else f"{size_bytes:.1f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} TiB"
