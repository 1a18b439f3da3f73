"""Reads a pandas DataFrame by columns. Its index is no column, and is left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from datalayer.sources.arrow import Batch, column_bytes, rows_per_batch, source_of
from datalayer.sources.arrow_types import check_names
from datalayer.sources.base import Source
from datalayer.sources.pandas_objects import CONVERSION_ERRORS, object_column


def read(frame: Any) -> Source:
    return source_of(batches(frame), len(frame))


def batches(frame: Any) -> Iterator[Batch]:
    if not len(frame):
        return
    names = frame.columns.tolist()
    check_names(names)
    # Each column is converted whole, so that all its batches have one type.
    columns = {name: _column(frame.iloc[:, number]) for number, name in enumerate(names)}
    step = rows_per_batch(sum(map(column_bytes, columns.values())), len(frame))
    for low in range(0, len(frame), step):
        yield Batch({name: column[low : low + step] for name, column in columns.items()}, from_pandas=True)


def _column(series: Any) -> Any:
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _column(series.sparse.to_dense())
    if isinstance(getattr(dtype, "categories", series).dtype, pd.PeriodDtype):
        # Arrow would give each period's number, which means nothing without pandas.
        return pa.array([None if period is pd.NaT else str(period) for period in pd.PeriodIndex(series)])
    if pd.api.types.is_object_dtype(dtype):
        return object_column(series.to_numpy())
    try:
        if isinstance(dtype, np.dtype) and dtype.kind == "f":
            # By default Arrow would take a NaN for a null.
            return pa.array(series.to_numpy(), from_pandas=False)
        if isinstance(dtype, pd.CategoricalDtype) and pd.api.types.is_object_dtype(dtype.categories):
            categories = object_column(dtype.categories.to_numpy())
            if isinstance(categories, list):
                return [None if code < 0 else categories[code] for code in series.cat.codes]
            codes = series.cat.codes.to_numpy()
            return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), categories)
        return pa.array(series)
    except CONVERSION_ERRORS:  # As for complex numbers.
        values = series.to_numpy()
        return object_column(values) if values.dtype.hasobject else list(values)
