"""The tokens of fingerprint version 1. Revisions and pins that were stored with them are compared by them.

Frozen: these must stay what they were, with all that they overlook.
"""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import inspect
import itertools
import math
import os
import re
import types
import uuid
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import xxhash

from datalayer.base.hashing import digest
from datalayer.reading.refs import BaseRef
from datalayer.reading.source import RecordSource
from datalayer.streaming.engine import StreamEngine
from datalayer.views.base import made_of

_BY_TEXT = (
    complex,
    range,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    fractions.Fraction,
    uuid.UUID,
    np.dtype,
)
_MAX_DEPTH = 40
_MAX_CYCLES = 10_000
_MAX_REDUCED_DEPTH = 20
_MAX_ITEMS = 20_000
_MAX_ARRAY_BYTES = 2**30
_SAMPLE = 256


class _TooTangledError(Exception):
    """Version 1 never finished with such a value, so no stored token stands for it."""


def token(value: Any) -> str | None:
    try:
        return _token(value, (), [])
    except _TooTangledError:
        return "tangled"


def value_tokens(value: Any, home: Path, root: Path) -> list[str | None]:
    """For a value that code in the folder `home` of the checkout `root` captures."""
    rewrites: list[Callable[[str], str]] = [
        lambda path: os.path.relpath(path, root) if Path(path).is_relative_to(root) else path,
        lambda path: os.path.relpath(path, home),
    ]
    try:
        return [token(_reduced(value, rewrite, (), [])) for rewrite in rewrites]
    except _TooTangledError:
        return []


def part_token(value: Any) -> str:
    return digest(token(value) or "", *(f"{type(leaf).__name__} {token(leaf)}" for leaf in leaves(value)))


def leaves(value: Any) -> Iterator[Any]:
    """All that a part holds, in order. A container also shows as an empty one of its kind."""
    if isinstance(value, Mapping | list | tuple):
        yield {} if isinstance(value, Mapping) else [] if isinstance(value, list) else ()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def _reduced(value: Any, rewrite: Callable[[str], str], ancestors: tuple[int, ...], cycles: list[int]) -> Any:
    """With absolute paths rewritten, and an even sample in place of anything large."""
    if isinstance(value, str | Path):
        return rewrite(str(value)) if os.path.isabs(value) and "\0" not in str(value) else value
    if len(ancestors) > _MAX_REDUCED_DEPTH or isinstance(value, type):
        return value
    if id(value) in ancestors:
        cycles.append(id(value))
        if len(cycles) > _MAX_CYCLES:
            raise _TooTangledError
    ancestors = (*ancestors, id(value))
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict | list | tuple) and len(value) > _MAX_ITEMS:
        items = value.items() if isinstance(value, dict) else value
        value = [len(value), *itertools.islice(items, 0, None, len(value) // _SAMPLE)]
    if isinstance(value, Mapping):
        return [(key, _reduced(item, rewrite, ancestors, cycles)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_reduced(item, rewrite, ancestors, cycles) for item in value]
    if hasattr(type(value), "__array__") and _is_large(value):
        return [tuple(value.shape), value[:: max(1, value.shape[0] // _SAMPLE)]]
    return value


def _is_large(array: Any) -> bool:
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        return array.nbytes > _MAX_ARRAY_BYTES
    # Any other kind of array may be on a disk, or hold objects.
    return math.prod(size or 0 for size in getattr(array, "shape", ())) > _MAX_ITEMS


def _token(value: Any, ancestors: tuple[int, ...], cycles: list[int]) -> str | None:
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = value.item()
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int | float) and not isinstance(value, enum.Enum):
        # A subclass may keep the way it was typed, and a factory may use that: "1.10" is not "1.1".
        plain = repr(int(value) if isinstance(value, int) else float(value))
        return plain if str(value) == plain else f"{plain} ({value!s})"
    if id(value) in ancestors or len(ancestors) > _MAX_DEPTH:
        cycles.append(id(value))
        if len(cycles) > _MAX_CYCLES:
            raise _TooTangledError
        return None
    parts = _parts(value, (*ancestors, id(value)), cycles)
    if parts is None:
        return None
    return "#" + digest(*parts)


def _parts(value: Any, ancestors: tuple[int, ...], cycles: list[int]) -> list[str] | None:
    def each(items: Iterable[Any]) -> list[str]:
        return [_token(item, ancestors, cycles) or "?" for item in items]

    name = type(value).__name__
    if isinstance(value, enum.Enum):
        return ["enum", name, *each([value.name, value.value])]
    if isinstance(value, str | os.PathLike):
        return ["text", os.fsdecode(value)]
    if isinstance(value, bytes | bytearray):
        return ["bytes", hashlib.sha256(value).hexdigest()]
    if isinstance(value, _BY_TEXT):
        return [name, str(value)]
    if isinstance(value, list | tuple | collections.deque | KeysView | ValuesView | ItemsView):
        return ["sequence", *each(value)]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(each(value))]
    if isinstance(value, collections.OrderedDict):
        return ["ordered", *each(value.items())]
    if isinstance(value, Mapping):
        return ["mapping", *sorted(digest(*each(item)) for item in value.items())]
    if isinstance(value, slice):
        return ["slice", *each([value.start, value.stop, value.step])]
    if isinstance(value, re.Pattern):
        return ["pattern", *each([value.pattern, value.flags])]
    if isinstance(value, BaseRef | RecordSource):
        if value.revision is None:  # Two parts of such a dataset must still be told apart.
            return ["view", *each(made_of(value))] if made_of(value) else None
        return ["dataset", value.revision]
    if isinstance(value, functools.partial):
        return ["partial", *each([value.func, value.args, value.keywords])]
    if isinstance(value, StreamEngine):
        name = "stream with positions" if value.with_position else "stream"
        parts = [value.ref, value.order.identity, value.first_span()]
        return [name, *each(parts)] if value.ref.revision and not value.chain else None
    if isinstance(value, types.CodeType):
        return ["code", *each([value.co_code, value.co_names, value.co_consts])]
    if isinstance(value, np.vectorize):
        return ["vectorize", *each([value.pyfunc])]
    if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
        return ["callable", *each(_function_values(value))]
    if isinstance(value, np.ma.MaskedArray):
        return ["masked", *each([value.data, value.mask])]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        return [name, *each([fields])]
    if isinstance(value, types.SimpleNamespace | argparse.Namespace | pydantic.BaseModel):
        return [name, *each([vars(value)])]
    if type(value).__module__.startswith("tensorflow.") and name in ("DType", "TensorShape", "TensorSpec"):
        return [name, repr(value)]
    if hasattr(type(value), "__array__"):
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, NotImplementedError, RuntimeError):  # A symbolic tensor, say.
            return None
        labels = each(getattr(value, "columns", ()))
        if array.dtype.hasobject:
            content = each(array.flat)
        else:
            content = [xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)]
        return ["array", str(array.dtype), str(array.shape), *labels, *content]
    return None


def _function_values(function: Any) -> list[Any]:
    """What tells functions apart: the name, the text of a lambda, and the values that one is bound to."""
    if not isinstance(function, types.FunctionType | types.MethodType | type):
        function = inspect.unwrap(function)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    values = [getattr(function, "__module__", None), name]
    if not inspect.ismodule(owner := getattr(function, "__self__", None)):
        values.append(owner)
    if not isinstance(function, types.FunctionType):
        return values
    values += [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            values.append(None)
    return [*values, function.__code__ if function.__name__ == "<lambda>" else None]
