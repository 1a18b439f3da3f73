"""Copies what a function returns, as far as the function could overwrite it in its next call.

That call comes before the result is used, so a reused buffer or dict would make all records alike.
"""

from typing import Any

import numpy as np

_MAX_DEPTH = 8
_CHANGEABLE = (np.ndarray, dict, tuple, list)


def parts_of(record: Any, depth: int = _MAX_DEPTH) -> dict[int, Any]:
    """By their ids, the record and the arrays and containers in it. A list counts as one part."""
    parts = {id(record): record}
    if depth and isinstance(record, (dict, tuple)):
        for item in record.values() if isinstance(record, dict) else record:
            if type(item) is np.ndarray:
                parts[id(item)] = item
            elif isinstance(item, _CHANGEABLE):
                parts |= parts_of(item, depth - 1)
    return parts


def is_view_of(value: Any, whole: Any) -> bool:
    are_arrays = isinstance(value, np.ndarray) and isinstance(whole, np.ndarray)
    return are_arrays and np.may_share_memory(value, whole)


def detached(value: Any, given: dict[int, Any], depth: int = _MAX_DEPTH) -> Any:
    """`given` are the parts of the function's argument. No other call gets them, so they need no copy."""
    kind, is_given = type(value), id(value) in given
    if kind is np.ndarray:
        if is_given or not value.flags.writeable:
            return value
        is_view = value.base is not None and any(is_view_of(value, part) for part in given.values())
        return value if is_view else value.copy("K")
    if not depth or not isinstance(value, _CHANGEABLE):
        return value
    if kind is list:
        if is_given:
            return value
        is_flat = not (value and isinstance(value[0], _CHANGEABLE))
        return list(value) if is_flat else [detached(item, given, depth - 1) for item in value]
    if not (kind is dict or kind is tuple or hasattr(kind, "_make")):
        return value
    items, is_same = list(value.values() if isinstance(value, dict) else value), is_given
    for place, item in enumerate(items):
        if isinstance(item, _CHANGEABLE) and not (type(item) is np.ndarray and id(item) in given):
            items[place] = detached(item, given, depth - 1)
            is_same = is_same and items[place] is item
    if is_same:
        return value
    return dict(zip(value, items, strict=True)) if kind is dict else getattr(kind, "_make", tuple)(items)
