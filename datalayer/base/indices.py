"""Record indices, and the limits on the positions of a stream."""

import itertools
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.errors import RecordIndexError, UsageError

Indices = npt.NDArray[np.int64]

ORDER_VERSION = 1
"""The version of the arithmetic in `datalayer.order`. Manifests store it."""
MAX_POSITION = 2**62

_MAX_INDICES_FROM_ITERATOR = 10**7
_INDICES_AT_ONCE = 2**16


def distinct(numbers: Indices) -> Indices:
    """As `np.unique`, whose first call imports `numpy.ma`. That takes longer than a whole first batch."""
    ascending = np.sort(numbers)
    return np.delete(ascending, np.flatnonzero(ascending[1:] == ascending[:-1]))


def checked_indices(indices: Any, length: int) -> Indices:
    """Indices in range(length). As in a list, negative ones count from the end."""
    if isinstance(indices, Iterable) and not hasattr(indices, "__len__"):
        return _from_iterator(indices, length)
    if isinstance(indices, range) and indices:
        checked_indices([indices[0], indices[-1]], length)
    try:
        # NumPy would unfold a list that holds itself until memory ran out.
        is_nested = isinstance(indices, list | tuple) and not {list, tuple}.isdisjoint(map(type, indices))
        array = np.asarray(None if is_nested else indices)
    except (TypeError, ValueError):
        array = np.asarray(None)
    whole = array.dtype.kind in "iu" or all(type(index) is int for index in array.flat)
    if array.ndim != 1 or not whole:
        raise UsageError(
            f"Record indices must be a list of whole numbers, but are {reprlib.repr(indices):.100}."
        )
    outside = (array >= length) | (array < -length) if array.dtype.kind != "u" else array >= length
    if outside.any():
        raise RecordIndexError(
            f"There is no record {int(array[outside][0]):,}: indices run from 0 to {length - 1:,}."
        )
    array = array.astype(np.int64)
    return np.where(array < 0, array + length, array)


def _from_iterator(indices: Iterable[Any], length: int) -> Indices:
    limit, iterator = max(_MAX_INDICES_FROM_ITERATOR, 2 * length), iter(indices)
    pieces, is_endless = [np.empty(0, np.int64)], isinstance(indices, itertools.count | itertools.cycle)
    while not is_endless and (piece := list(itertools.islice(iterator, _INDICES_AT_ONCE))):
        pieces.append(checked_indices(piece, length))
        is_endless = (len(pieces) - 2) * _INDICES_AT_ONCE + len(piece) > limit
    if is_endless:
        raise UsageError(
            f"Record indices come from an iterator that is endless, or gives more than {limit:,}. Pass a "
            "range, a list or an array."
        )
    return np.concatenate(pieces)


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """range(first, first + count) for each pair, end to end."""
    shifts: Indices = (firsts - counts.cumsum() + counts).repeat(counts)
    return shifts + np.arange(len(shifts))
