"""Keeps a checkpoint to what `torch.load(weights_only=True)` reads."""

import copy
import io
from collections import OrderedDict
from typing import Any

import numpy as np
import torch

from harness.errors import HarnessError

_ALWAYS_LOADS = (type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter)


def plain_state(value: Any, name: str) -> Any:
    """`value` with Python's numbers for NumPy's. Refuses the first part of it that would not load again."""
    if type(value) in _ALWAYS_LOADS:
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(plain_state(item, f"{name}[{index}]") for index, item in enumerate(value))
    if type(value) in (dict, OrderedDict):
        # A model's state has its layers' versions as an attribute, which a copy keeps.
        plain = copy.copy(value)
        plain.clear()
        for key, item in value.items():
            plain[plain_state(key, f"a key of {name}")] = plain_state(item, f"{name}[{key!r}]")
        return plain
    if not _loads_again(value):
        raise HarnessError(
            f"{name} has the type {type(value).__name__}, which torch.load(weights_only=True) cannot read, "
            "so no checkpoint could be resumed. Save tensors, numbers and strings, in dicts, lists and "
            "tuples."
        )
    return value


def is_plain(value: Any) -> bool:
    try:
        plain_state(value, "")
    except HarnessError:
        return False
    return True


def _loads_again(value: Any) -> bool:
    file = io.BytesIO()
    try:
        torch.save(value, file)
        file.seek(0)
        torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # An object's own pickling may raise anything.
        return False
    return True
