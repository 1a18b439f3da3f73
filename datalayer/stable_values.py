"""Tokens for Python values: equal values give equal tokens, in any process and on any machine."""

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
import os
import re
import types
import uuid
from collections.abc import ItemsView, Iterable, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np
import pydantic
import xxhash

from datalayer.ref import DataRef
from datalayer.stream import Stream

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


def left_out(value: Any) -> list[Any]:
    """The value if it has no token, or else what it holds that has none."""
    found: list[Any] = []
    return found if _token(value, (), found) else [value]


def token(value: Any) -> str | None:
    """A short text that stands for `value`, or None if it has no stable value (a client, an open file).

    Tokens are stored in manifests, so only numbers stay readable: any text may be a secret.
    """
    return _token(value, (), [])


def digest(*parts: str) -> str:
    """A short digest of some texts."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(f"{len(part)}:{part}".encode(errors="surrogatepass"))
    return hasher.hexdigest()[:32]


def _token(value: Any, ancestors: tuple[int, ...], unstable: list[Any]) -> str | None:
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = value.item()
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int | float) and not isinstance(value, enum.Enum):
        # A subclass may keep the way it was typed, and a factory may use that: "1.10" is not "1.1".
        plain = repr(int(value) if isinstance(value, int) else float(value))
        return plain if str(value) == plain else f"{plain} ({value!s})"
    if id(value) in ancestors or len(ancestors) > _MAX_DEPTH:
        return None
    parts = _parts(value, (*ancestors, id(value)), unstable)
    if parts is None:
        unstable.append(value)
        return None
    return "#" + digest(*parts)


def _parts(value: Any, ancestors: tuple[int, ...], unstable: list[Any]) -> list[str] | None:
    def each(items: Iterable[Any]) -> list[str]:
        return [_token(item, ancestors, unstable) or "?" for item in items]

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
    if isinstance(value, DataRef):
        if value.revision is None:  # Two parts of such a dataset must still be told apart.
            return ["view", *each(value._made_of)] if value._made_of else None
        return ["dataset", value.revision]
    if isinstance(value, functools.partial):
        return ["partial", *each([value.func, value.args, value.keywords])]
    if isinstance(value, Stream):
        name = "stream with positions" if value.with_position else "stream"
        parts = [value.ref, value.order.identity, value._first_span()]
        return [name, *each(parts)] if value.ref.revision else None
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
