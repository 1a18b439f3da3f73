"""Turns a record's values into plain data of a size that fits on a screen."""

import math
from typing import Any

import numpy as np

from datalayer.records.values import Ragged, Sparse, elements

_MAX_ELEMENTS = 8
_MAX_CHARACTERS = 200
_MAX_BYTES = 32


def preview(value: Any) -> dict[str, Any]:
    """One leaf of a record: its shape, its first elements, and their range if there are more."""
    if not isinstance(value, Ragged | Sparse):
        value = np.array(value, object) if isinstance(value, str | bytes) else np.asarray(value)
    flat = elements(value).reshape(-1)
    shown: dict[str, Any] = {
        "shape": list(value.shape),
        "elements": flat.size,
        "first": list(map(_element, flat[:_MAX_ELEMENTS])),
    }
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
    number = value.item()
    if isinstance(number, int):
        return number
    # Through text, so that a float32 shows as 0.1 and not as 0.10000000149011612.
    return float(str(value)) if isinstance(number, float) and math.isfinite(number) else str(value)


def _shortened(text: str | bytes, limit: int, unit: str) -> str:
    return repr(text[:limit]) + (f"... ({len(text):,} {unit})" if len(text) > limit else "")
