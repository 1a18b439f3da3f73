"""Record indices, and the limits on the positions of a stream."""

from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.errors import RecordIndexError, UsageError

Indices = npt.NDArray[np.int64]

ORDER_VERSION = 1
"""The version of the arithmetic in `datalayer.order`. Manifests store it."""
MAX_POSITION = 2**62


def checked_indices(indices: Any, length: int) -> Indices:
    """Indices in range(length). As in a list, negative ones count from the end."""
    try:
        array = np.asarray(indices if hasattr(indices, "__len__") else list(indices))
    except (TypeError, ValueError):
        array = np.asarray(None)
    whole = array.dtype.kind in "iu" or all(type(index) is int for index in array.flat)
    if array.ndim != 1 or not whole:
        raise UsageError(f"Record indices must be a list of whole numbers, but are {indices!r:.100}.")
    outside = (array >= length) | (array < -length) if array.dtype.kind != "u" else array >= length
    if outside.any():
        raise RecordIndexError(
            f"There is no record {int(array[outside][0]):,}: indices run from 0 to {length - 1:,}."
        )
    array = array.astype(np.int64)
    return np.where(array < 0, array + length, array)
