"""The element types that a field can have."""

import functools
import re
from typing import Any

import numpy as np

TEXT = ("bytes", "str")
# "object" holds any Python value. "null" is a field that has had only None so far.
OBJECTS = ("object", "null")

_NUMPY = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
_NUMPY |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_TIME = re.compile(r"(datetime64|timedelta64)\[\d{0,6}(Y|M|W|D|h|m|s|ms|us|ns|ps|fs|as)\]")
_NARROW = re.compile(r"bfloat16|float[468]_\w+|u?int[24]")
# TensorFlow's quantized types are plain integers in NumPy.
_QUANTIZED = {"qint8", "quint8", "qint16", "quint16", "qint32"}


@functools.lru_cache(maxsize=256)
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """The NumPy type that holds a field's elements, or None if that type cannot be stored."""
    if name in TEXT or name in OBJECTS:
        return np.dtype(object)
    if name in _NUMPY or _TIME.fullmatch(name):
        return np.dtype(name)
    if name in _QUANTIZED:
        return np.dtype(name[1:])
    if not _NARROW.fullmatch(name):
        return None
    import ml_dtypes  # Here, because it takes longer to import than all the rest of the library.

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


def dtype_name(dtype: Any) -> str:
    """Our name for a type given by name, as a Python type, or as a NumPy or TensorFlow type."""
    if dtype is bytes or dtype is str:
        return str(dtype.__name__)
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    if not isinstance(name, str):
        name = np.dtype(dtype).name if isinstance(dtype, type) else repr(dtype)
    return "bytes" if name == "string" else name
