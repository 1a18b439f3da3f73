"""Reads a pandas DataFrame by columns. Its index is no column, and is left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from datalayer.errors import RecordError
from datalayer.sources.arrow import Batch, rows_per_batch, source_of
from datalayer.sources.arrow_columns import check_names
from datalayer.sources.base import Source

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def read(frame: Any) -> Source:
    return source_of(_batches(frame), len(frame))


def _batches(frame: Any) -> Iterator[Batch]:
    names = frame.columns.tolist()
    check_names(names)
    if not len(frame):
        return
    # Each column is converted whole, so that all its batches have one type.
    columns = {name: _column(frame.iloc[:, number], name) for number, name in enumerate(names)}
    step = rows_per_batch(sum(map(_size_bytes, columns.values())), len(frame))
    for low in range(0, len(frame), step):
        yield {name: column[low : low + step] for name, column in columns.items()}


def _column(series: Any, name: Any) -> Any:
    try:
        if series.dtype == object:
            return _objects(series.to_numpy())
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
            # By default Arrow would take a NaN for a null.
            return pa.array(series.to_numpy(), from_pandas=False)
        return pa.array(series)
    except _CONVERSION_ERRORS as error:
        raise RecordError(
            f"column {name}: its values of dtype {series.dtype} cannot be stored ({error}). Give them one "
            "type: numbers, booleans, text, bytes, or lists, arrays or dicts of these."
        ) from None


def _objects(values: Any) -> Any:
    first = values[0]
    # Arrow has no array of several dimensions, and would drop a mask.
    if isinstance(first, np.ndarray) and (first.ndim != 1 or np.ma.isMaskedArray(first)):
        return list(values)
    if isinstance(first, set | frozenset):
        raise TypeError("a set's order differs from run to run")
    kind = pd.api.types.infer_dtype(values, skipna=True)
    # Among floats a NaN is a value. Among anything else it is how pandas marks a gap.
    has_gaps = kind not in ("floating", "mixed-integer-float") and bool(pd.isna(values).any())
    array = pa.array(values, from_pandas=has_gaps)
    if pa.types.is_date(array.type) and any(hasattr(value, "hour") for value in values):
        raise TypeError("times among dates would lose their time of day")
    # Arrow would turn text among bytes into bytes, and True among floats into 1.0.
    if kind in ("mixed", "mixed-integer") and not pa.types.is_nested(array.type):
        raise TypeError("they are of several types")
    return array


def _size_bytes(column: Any) -> int:
    return int(column[0].nbytes * len(column) if isinstance(column, list) else column.nbytes)
