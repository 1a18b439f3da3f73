"""Tokens for the values that a factory captures. They are taken at every call, so they must be cheap."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datalayer.stable_values import left_out, token

_MAX_DEPTH = 20
_MOST_ITEMS = 20_000
_MOST_ARRAY_BYTES = 2**30
_SAMPLE = 256


def is_plain(value: Any) -> bool:
    """Whether a value is data, as opposed to code or an object that has no token."""
    if isinstance(value, type) or (callable(value) and not dataclasses.is_dataclass(value)):
        return False
    is_data = isinstance(value, list | tuple | dict | set) or hasattr(type(value), "__array__")
    return is_data or token(value) is not None


def value_tokens(value: Any, home: Path) -> tuple[list[str], bool]:
    """Tokens of which one stays when the code in `home` is moved, and whether they cover all of the value."""
    root = next((folder for folder in (home, *home.parents) if (folder / ".git").exists()), home)
    # The data may move with the code, or stay where it is.
    staying = _Reducer(lambda path: os.path.relpath(path, root) if Path(path).is_relative_to(root) else path)
    forms = [staying.reduced(value)]
    if staying.met_a_path:
        forms.append(_Reducer(lambda path: os.path.relpath(path, home)).reduced(value))
    tokens = [text for text in dict.fromkeys(map(token, forms)) if text is not None]
    is_array = isinstance(value, np.ndarray)
    return tokens, not staying.sampled and (is_array or not left_out(forms[0]))


class _Reducer:
    """Rewrites absolute paths, and takes an even sample of whatever is too large to read at every call."""

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite = rewrite
        self.met_a_path = self.sampled = False

    def reduced(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str | Path):
            is_path = os.path.isabs(value) and "\0" not in str(value)
            self.met_a_path |= is_path
            return self._rewrite(str(value)) if is_path else value
        if depth > _MAX_DEPTH or isinstance(value, type):
            return value
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, dict | list | tuple) and len(value) > _MOST_ITEMS:
            self.sampled = True
            items = value.items() if isinstance(value, dict) else value
            value = [len(value), *itertools.islice(items, 0, None, len(value) // _SAMPLE)]
        if isinstance(value, Mapping):
            # As pairs, since a label map or a list of features depends on their order.
            return [(key, self.reduced(item, depth + 1)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.reduced(item, depth + 1) for item in value]
        if hasattr(type(value), "__array__") and _is_large(value):
            self.sampled = True
            return [tuple(value.shape), value[:: max(1, value.shape[0] // _SAMPLE)]]
        return value


def _is_large(array: Any) -> bool:
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        return array.nbytes > _MOST_ARRAY_BYTES
    # Any other kind of array may be on a disk, or hold objects.
    return math.prod(size or 0 for size in getattr(array, "shape", ())) > _MOST_ITEMS
