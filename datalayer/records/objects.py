"""Values that are no array, such as a list of dicts, as MessagePack. Reading one imports and runs nothing."""

import datetime
import decimal
import uuid
import zoneinfo
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from datalayer.errors import UsageError
from datalayer.records import dtypes

STORABLE = "Use a number, an array, bytes, str or None, or a list, tuple or dict of these."

# The stored numbers of MessagePack's extension types.
_INTEGER, _TUPLE, _DECIMAL, _UUID, _DATETIME, _DATE, _TIME, _TIMEDELTA, _SCALAR, _ARRAY, _COMPLEX = range(11)
_TEXT = "surrogatepass"


def pack(value: Any) -> bytes:
    """Raises UsageError for a value that would not come back equal."""
    try:
        return _pack(value)
    except UsageError:
        raise
    except (RecursionError, ValueError):
        raise UsageError("nested hundreds of levels deep, or it holds itself. Flatten it.") from None


def unpack(data: bytes | memoryview) -> Any:
    """Raises ValueError if `pack` did not make the data."""
    return msgpack.unpackb(data, ext_hook=_from_extension, strict_map_key=False, unicode_errors=_TEXT)


def _pack(value: Any) -> bytes:
    # With strict types, a tuple does not become a list, nor a NumPy float a Python one.
    packed: bytes = msgpack.packb(value, default=_to_extension, strict_types=True, unicode_errors=_TEXT)
    return packed


def _to_extension(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _numpy_extension(value)
    if type(value) is int:
        return _extension(_INTEGER, hex(value))
    if isinstance(value, tuple):
        return _extension(_TUPLE, list(value))
    if isinstance(value, decimal.Decimal):
        return _extension(_DECIMAL, str(value))
    if isinstance(value, uuid.UUID):
        return _extension(_UUID, value.bytes)
    if isinstance(value, complex):
        return _extension(_COMPLEX, [value.real, value.imag])
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _time_extension(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    plain: Any = next((kind for kind in (int, float, bytes, list) if isinstance(value, kind)), None)
    if plain:
        return plain(value)
    if hasattr(value, "__array__") and not hasattr(value, "columns"):
        return _numpy_extension(np.asarray(value))
    raise UsageError(f"a value of type {type(value).__name__} cannot be stored. {STORABLE}")


def _numpy_extension(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()
    if value.dtype.kind in "SUT" or value.dtype == object:
        return value.tolist()
    if dtypes.numpy_dtype(value.dtype.name) is None:
        raise UsageError(f"an array of dtype {value.dtype} cannot be stored. {STORABLE}")
    data = value.astype(value.dtype.newbyteorder("=")).tobytes()
    kind = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
    return _extension(kind, [value.dtype.name, list(value.shape), data])


def _time_extension(value: Any) -> Any:
    # pandas' Timestamp and Timedelta have nanoseconds, which their base classes would drop.
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        return _numpy_extension(value.to_numpy())
    if value != value:
        return None
    if isinstance(value, datetime.timedelta):
        return _extension(_TIMEDELTA, [value.days, value.seconds, value.microseconds])
    if isinstance(value, datetime.datetime):
        zone = value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None
        return _extension(_DATETIME, [value.isoformat(), zone])
    return _extension(_DATE if isinstance(value, datetime.date) else _TIME, value.isoformat())


def _extension(kind: int, content: Any) -> Any:
    return msgpack.ExtType(kind, _pack(content))


def _from_extension(kind: int, data: bytes) -> Any:
    content = unpack(data)
    if kind in (_SCALAR, _ARRAY):
        name, shape, elements = content
        array = np.frombuffer(elements, dtypes.numpy_dtype(name)).reshape(shape).copy()
        return array if kind == _ARRAY else array[()]
    if kind not in _READERS:
        raise ValueError(f"it has a value of the unknown kind {kind}")
    return _READERS[kind](content)


def _datetime(content: list[Any]) -> datetime.datetime:
    text, zone = content
    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


_READERS: dict[int, Any] = {
    _INTEGER: lambda text: int(text, 16),
    _TUPLE: tuple,
    _DECIMAL: decimal.Decimal,
    _UUID: lambda data: uuid.UUID(bytes=data),
    _DATETIME: _datetime,
    _DATE: datetime.date.fromisoformat,
    _TIME: datetime.time.fromisoformat,
    _TIMEDELTA: lambda parts: datetime.timedelta(*parts),
    _COMPLEX: lambda parts: complex(*parts),
}
