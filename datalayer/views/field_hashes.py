"""Hashes of the values of a field, for `split(key=)`. Equal values have one hash, whatever their type.

The hashes are frozen: a change would move records to another side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words
from datalayer.order.permutation import hashed
from datalayer.reading.source import RecordSource
from datalayer.records.selection.base import Selection
from datalayer.views.joined import Joined
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

_RECORDS_AT_ONCE = 2**16
_NOT_A_NUMBER = 0x7FF8000000000000


def field_hashes(dataset: RecordSource, fields: Sequence[int], indices: Indices) -> Words:
    """One hash of these fields for each record. It bypasses the views, which would copy every field."""
    if isinstance(dataset, Selected):
        return field_hashes(dataset.source, [dataset.numbers[field] for field in fields], indices)
    if isinstance(dataset, Subset):
        return field_hashes(dataset.source, fields, dataset.in_source(indices))
    hashes = np.zeros(len(indices), np.uint64)
    if isinstance(dataset, Joined):
        for source, places, within in dataset.by_source(indices):
            hashes[places] = field_hashes(source, fields, within)
        return hashes
    step = min(dataset.read_size.lazy_records, _RECORDS_AT_ONCE)
    for low in range(0, len(indices), step):
        selection, rows = dataset.select(indices[low : low + step]), slice(low, low + step)
        for field in fields:
            hashes[rows] = hashed(hashes[rows], _column_words(selection, field))
    return hashes


def _column_words(selection: Selection, field: int) -> Indices:
    rows = slice(0, selection.count)
    if selection.common_shapes[field] == ():
        return _number_words(selection.stacked(field, rows))
    return np.fromiter(map(_value_word, selection.values(field, rows)), np.uint64).view(np.int64)


def _value_word(value: Any) -> int:
    if isinstance(value, str | bytes):
        return xxhash.xxh3_64_intdigest(
            value.encode(errors="surrogatepass") if isinstance(value, str) else value
        )
    array = np.asarray(value).ravel()
    if array.dtype.kind in "OSUT":
        words = np.fromiter(map(_value_word, array.tolist()), np.uint64)
    else:
        words = _number_words(array).view(np.uint64)
    return int(words[0]) if len(words) == 1 else xxhash.xxh3_64_intdigest(words.astype("<u8").data)


def _number_words(values: Any) -> Indices:
    """Whole numbers as themselves, times as nanoseconds, and other numbers as the bits of a float64."""
    words: Indices
    if values.dtype.kind in "biu":
        words = values.astype(np.int64)
    elif values.dtype.kind in "mM":
        words = values.astype(f"{values.dtype.kind}8[ns]").view(np.int64)
    elif values.dtype.kind == "c":
        words = _number_words(values.real) + _number_words(values.imag) * 0x2545F4914F6CDD1D
    else:
        values = values.astype(np.float64)
        words = np.where(np.isnan(values), _NOT_A_NUMBER, values.view(np.int64))
        is_whole = (np.floor(values) == values) & (np.abs(values) < 2.0**63)
        words[is_whole] = values[is_whole]
    return words
