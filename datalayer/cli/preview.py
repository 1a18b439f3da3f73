"""Turns a record's values into plain data of a size that fits on a screen."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from datalayer.records.spec import Field
from datalayer.records.values import Ragged, Sparse, elements

_MAX_ELEMENTS = 8
_MAX_CHARACTERS = 200
_MAX_BYTES = 32
_MAX_KEYS = 16
_MAX_OBJECT_CHARACTERS = 1000
_MAX_DEPTH = 4


def preview(value: Any, field: Field) -> dict[str, Any]:
    """One leaf of a record: its shape, its first elements with their classes, and the range of all."""
    if value is None:
        return {"shape": [], "elements": 1, "first": [None]}
    if field.dtype == "object":
        items, shape = (value, [len(value)]) if isinstance(value, list) else ([value], [])
        first = [_cut(_notation(item, _MAX_DEPTH)) for item in items[:_MAX_ELEMENTS]]
        return {"shape": shape, "elements": len(items), "first": first}
    if not isinstance(value, Ragged | Sparse):
        value = np.array(value, object) if isinstance(value, str | bytes) else np.asarray(value)
    flat = elements(value).reshape(-1)
    shown: dict[str, Any] = {
        "shape": list(value.shape),
        "elements": flat.size,
        "first": list(map(_element, flat[:_MAX_ELEMENTS])),
    }
    if field.classes is not None:
        names = dict(enumerate(field.classes))
        shown["classes"] = [names.get(number) for number in shown["first"]]
    if flat.size > _MAX_ELEMENTS and flat.dtype.kind not in "Oc":
        with np.errstate(invalid="ignore"):
            shown["range"] = [_element(np.fmin.reduce(flat)), _element(np.fmax.reduce(flat))]
    return shown


def _element(value: Any) -> Any:
    """A JSON number, or else Python's notation, in which no control character is left."""
    if isinstance(value, str):
        return _shortened(value, _MAX_CHARACTERS, "characters")
    if isinstance(value, bytes):
        return _shortened(value, _MAX_BYTES, "bytes")
    if value.dtype.kind in "mM":
        return str(value)
    number = value.item()
    if isinstance(number, int):
        return number
    # Through text, so that a float32 shows as 0.1 and not as 0.10000000149011612.
    return float(str(value)) if isinstance(number, float) and math.isfinite(number) else str(value)


def _notation(value: Any, depth: int) -> str:
    """As `repr`, with every string, list and dict cut short."""
    if isinstance(value, np.ndarray):
        value = list(value[: _MAX_ELEMENTS + 1]) if value.ndim else value[()]
    if isinstance(value, str | bytes | np.generic):
        return str(_element(value))
    if not isinstance(value, Mapping | list | tuple):
        return hex(value) if isinstance(value, int) and value.bit_length() > 2**13 else repr(value)
    if isinstance(value, Mapping):
        pairs = itertools.islice(value.items(), _MAX_KEYS if depth else 0)
        brackets, items = "{}", [f"{_notation(key, 0)}: {_notation(item, depth - 1)}" for key, item in pairs]
    else:
        brackets = "[]" if isinstance(value, list) else "()"
        items = [_notation(item, depth - 1) for item in value[: _MAX_ELEMENTS if depth else 0]]
    return brackets[0] + ", ".join(items + ["..."] * (len(value) > len(items))) + brackets[1]


def _cut(text: str) -> str:
    return text[:_MAX_OBJECT_CHARACTERS] + "..." * (len(text) > _MAX_OBJECT_CHARACTERS)


def _shortened(text: str | bytes, limit: int, unit: str) -> str:
    return repr(text[:limit]) + (f"... ({len(text):,} {unit})" if len(text) > limit else "")
