"""Reads a pandas column of Python objects. Arrow converts it only if that changes no value."""

import contextlib
import datetime
import decimal
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from datalayer.sources import arrow_types

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)

_NUMBERS = (int, float, np.integer, np.floating)


def object_column(values: Any) -> Any:
    """An Arrow array, or else a list of the values. Either has None for each of pandas' marks of a gap."""
    if pd.api.types.infer_dtype(values, skipna=False) in ("string", "bytes"):
        with contextlib.suppress(UnicodeEncodeError):
            return pa.array(values)
    values = _with_nones(values)
    first = next((value for value in values if value is not None), None)
    # Arrow has no array of several dimensions.
    if not (isinstance(first, np.ndarray) and first.ndim != 1):
        try:
            array = pa.array(values, from_pandas=False)
            kind = _exact_type(values, array.type)
            return array if kind == array.type else pa.array(values, kind, from_pandas=False)
        except CONVERSION_ERRORS:
            pass
    return [_plain(value) for value in values]


def _with_nones(values: Any) -> Any:
    gaps = np.flatnonzero(pd.isna(values))
    if not len(gaps):
        return values
    # Among floats a NaN is a value. Among anything else it is how pandas marks a gap.
    floats = pd.api.types.infer_dtype(np.delete(values, gaps)) in ("floating", "mixed-integer-float", "empty")
    kept = (decimal.Decimal, complex, *((float, np.floating) if floats else ()))
    gaps = gaps[[not isinstance(value, kept) for value in values[gaps]]]
    values = values.copy()
    values[gaps] = None
    return values


def _exact_type(values: Sequence[Any], kind: Any) -> Any:
    """The type that keeps these values, for which Arrow guessed `kind`. Raises TypeError if none does."""
    classes = _classes_of(values)
    if arrow_types.is_list(kind):
        if not classes <= {list, tuple, np.ndarray}:  # A set has no order, and a mask would be lost.
            raise TypeError
        inner = kind.value_type
        dtypes = {value.dtype for value in values if value is not None} if classes == {np.ndarray} else set()
        if len(dtypes) == 1 and not dtypes.pop().hasobject:
            return kind
        if np.ndarray in classes or pa.types.is_nested(inner) or pa.types.is_temporal(inner):
            return pa.list_(_exact_type(_items(values), inner))
        _check_classes(_classes_of(itertools.chain.from_iterable(filter(None, values))), inner)
        return kind
    if pa.types.is_struct(kind):
        dicts = [value for value in values if value is not None]
        if not all(isinstance(key, str) for key in set().union(*dicts)):
            raise TypeError
        return pa.struct(
            {f.name: _exact_type(list(map(dict.get, dicts, itertools.repeat(f.name))), f.type) for f in kind}
        )
    _check_classes(classes, kind)
    if pa.types.is_temporal(kind):
        return _exact_time_type([value for value in values if value is not None], kind)
    return kind


def _classes_of(values: Iterable[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _check_classes(classes: set[type], kind: Any) -> None:
    if len(set(map(_type_group, classes))) > 1:  # Arrow would turn True into 1.0, and a time into its date.
        raise TypeError
    if len(classes) > 1 and (np.float16 in classes or (np.uint64 in classes and pa.types.is_floating(kind))):
        raise TypeError  # Arrow reads these as integers of another type.


def _items(lists: Sequence[Any]) -> list[Any]:
    """The items of all lists. One item stands for all arrays of its dtype."""
    samples, items = {}, list[Any]()
    for value in lists:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if len(value):
                samples[value.dtype] = value[0]
        elif value is not None:
            items += list(value) if type(value) is np.ndarray else value
    return items + list(samples.values())


def _type_group(cls: type) -> Any:
    groups = (bool | np.bool_, np.timedelta64, _NUMBERS, str, bytes | bytearray, datetime.datetime)
    return next((group for group in (*groups, datetime.timedelta) if issubclass(cls, group)), cls)


def _exact_time_type(values: Sequence[Any], kind: Any) -> Any:
    zoned = {getattr(value, "tzinfo", None) is not None for value in values}
    if len(zoned) > 1 or (pa.types.is_time(kind) and True in zoned):
        raise TypeError
    if any(getattr(value, "nanosecond", 0) for value in values):
        return pa.timestamp("ns", kind.tz)
    if pa.types.is_duration(kind) and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.duration("ns")
    return kind


def _plain(value: Any) -> Any:
    """The value without pandas' own types."""
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, pd.Timestamp):
        return value.to_datetime64() if value.nanosecond else value.to_pydatetime()
    if isinstance(value, pd.Timedelta):
        return value.to_timedelta64() if value.nanoseconds else value.to_pytimedelta()
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if type(value) is list else value
