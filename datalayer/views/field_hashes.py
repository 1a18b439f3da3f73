"""Hashes of the values of a field, for `split(key=)`. Equal values have one hash, whatever their type.

The hashes are frozen: a change would move records to another side.
"""

import datetime
import decimal
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words
from datalayer.order.permutation import hashed
from datalayer.reading.source import RecordSource
from datalayer.records.codec import encode_text
from datalayer.records.selection.base import Selection
from datalayer.views.fill_values import numpy_time
from datalayer.views.joined import Joined
from datalayer.views.select import Selected
from datalayer.views.subset import Subset

_RECORDS_AT_ONCE = 2**16
_NOT_A_NUMBER = 0x7FF8000000000000
_NULL = 0x7FF86E756C6C0000
_ALL_DIGITS = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def field_hashes(dataset: RecordSource, fields: Sequence[int], indices: Indices) -> Words:
    """One hash of these fields for each record. It bypasses the views, which would copy every field."""
    if isinstance(dataset, Selected):
        return field_hashes(dataset.source, [dataset.numbers[field] for field in fields], indices)
    if isinstance(dataset, Subset):
        return field_hashes(dataset.source, fields, dataset.in_source(indices))
    if isinstance(dataset, Joined):
        hashes = np.zeros(len(indices), np.uint64)
        for source, places, within in dataset.by_source(indices):
            # A source may have its keys in another order, or lack some.
            if source.schema.paths == dataset.schema.paths:
                hashes[places] = field_hashes(source, fields, within)
            else:
                hashes[places] = _read_hashes(dataset, fields, indices[places])
        return hashes
    return _read_hashes(dataset, fields, indices)


def _read_hashes(dataset: RecordSource, fields: Sequence[int], indices: Indices) -> Words:
    hashes = np.zeros(len(indices), np.uint64)
    step = min(dataset.read_size.lazy_records, _RECORDS_AT_ONCE)
    for low in range(0, len(indices), step):
        selection, rows = dataset.select(indices[low : low + step]), slice(low, low + step)
        for field in fields:
            hashes[rows] = hashed(hashes[rows], _column_words(selection, field))
    return hashes


def _column_words(selection: Selection, field: int) -> Indices:
    rows = slice(0, selection.count)
    if selection.common_shapes[field] == () and selection.schema.fields[field].dtype != "null":
        words, nulls = _number_words(selection.stacked(field, rows)), selection.nulls(field, rows)
        return words if nulls is None else np.where(nulls, _NULL, words)
    return np.fromiter(map(_value_word, selection.values(field, rows)), np.uint64).view(np.int64)


def _value_word(value: Any) -> int:
    if isinstance(value, str | bytes):
        return xxhash.xxh3_64_intdigest(encode_text(value))
    if value is None:
        return _NULL
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return value % 2**64
    if isinstance(value, Mapping):  # The order of keys means nothing, and a missing key is a null.
        pairs = ((_value_word(key), _value_word(item)) for key, item in value.items() if item is not None)
        return xxhash.xxh3_64_intdigest(np.array(sorted(pairs), "<u8").tobytes(), seed=1)
    words = np.concatenate([np.zeros(0, np.uint64), *_element_words(value)])
    return int(words[0]) if len(words) == 1 else xxhash.xxh3_64_intdigest(words.astype("<u8").data)


def _element_words(value: Any) -> Iterator[Words]:
    """A list has the words of the array with the same elements."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUT":
        value = value.ravel().tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _element_words(item)
    elif isinstance(value, np.ndarray | np.number | np.bool_ | np.datetime64 | float | complex):
        yield _number_words(np.ravel(value)).view(np.uint64)
    else:
        yield np.array([_value_word(_plain(value))], np.uint64)


def _plain(value: Any) -> Any:
    """An equal value of a type that a column could have. Where there is none, its text."""
    if isinstance(value, datetime.date | datetime.timedelta):
        return numpy_time(value)
    if isinstance(value, int | decimal.Decimal):
        exact = decimal.Decimal(value)
        if exact.is_nan():
            return np.nan
        if -(2**63) <= exact < 2**64 and exact == int(exact):
            return int(exact)
        # Long ids must not be rounded: many would become one, and make a side far too large.
        return float(exact) if float(exact) == exact else str(exact.normalize(_ALL_DIGITS))
    return value if value is None or isinstance(value, str | bytes | Mapping) else str(value)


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
