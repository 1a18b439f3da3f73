"""Reads an iterable of records, or a NumPy array whose rows are the records."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from datalayer.errors import RecordError
from datalayer.reading.refs import BaseRef, source_of
from datalayer.reading.source import RecordSource
from datalayer.records.chunks import CHUNK_BYTES
from datalayer.records.encoder import Encoder
from datalayer.records.spec import Schema
from datalayer.records.values import field_of, to_value
from datalayer.sources.base import ENDLESS_MESSAGE, Source
from datalayer.streaming.engine import StreamEngine

_EXPECTED = "Return a tf.data.Dataset or another iterable of records, or yield them."


def read(records: Any, read_tables: Callable[[Any, Iterator[Any]], Source | None] | None = None) -> Source:
    """`read_tables` gets the first item and an iterator of all, and gives a source if they are tables."""
    _check_iterable(records)
    plain_array = type(records) in (np.ndarray, np.memmap) and records.dtype.isnative
    if plain_array and records.dtype.kind in "biufc" and len(records):
        return _array_source(records)
    dataset = source_of(records) if isinstance(records, BaseRef) else records
    has_schema = isinstance(dataset, RecordSource) or (
        isinstance(dataset, StreamEngine) and not dataset.chain
    )
    encoder = Encoder(dataset.schema if has_schema else None)
    length = len(records) if isinstance(records, Sized) else None
    if length is not None and not isinstance(records, Iterable):
        # Python would call `__getitem__` until it fails, and that may be far beyond `__len__`.
        records = map(records.__getitem__, range(length))
    rest = itertools.chain(records)  # Some iterators start again when they are asked for an iterator.
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    tables = read_tables(first[0], items) if read_tables and first else None
    return tables or Source(encoder.encode_records(items), length, lambda: encoder.count)


def _check_iterable(records: Any) -> None:
    if type(records).__name__ == "DataFrame":
        raise RecordError(
            f"found a DataFrame of {type(records).__module__}, whose columns would become the records. "
            "Convert it with its to_arrow(), to_spark() or to_pandas()."
        )
    if records is None:
        raise RecordError(f"the factory returned None. {_EXPECTED}")
    if _is_endless(records):
        raise RecordError(ENDLESS_MESSAGE)
    # Iterating over these works, but gives characters, keys or whole columns for records.
    if isinstance(records, Mapping):
        raise RecordError(
            "found a dict, whose keys would become the records. For a dict of columns, use "
            "(dict(zip(columns, row)) for row in zip(*columns.values()))."
        )
    if isinstance(records, tuple) and len(records) > 1 and all(getattr(item, "ndim", 0) for item in records):
        raise RecordError(
            f"found a tuple of {len(records)} arrays. If they are columns, such as images and labels, "
            "use zip(*arrays). If each is a record, use list(arrays)."
        )
    if isinstance(records, set | frozenset):
        raise RecordError("found a set, whose order differs from run to run. Use sorted(records).")
    iterable = isinstance(records, Iterable) or hasattr(records, "__getitem__")
    if not iterable or isinstance(records, str | bytes | bytearray) or getattr(records, "ndim", 1) == 0:
        raise RecordError(f"found a value of type {type(records).__name__}. {_EXPECTED}")


def _is_endless(records: Any) -> bool:
    if isinstance(records, itertools.repeat):
        return operator.length_hint(records, -1) == -1
    if isinstance(records, StreamEngine):
        return records.epochs is None
    return isinstance(records, itertools.count | itertools.cycle)


def _array_source(array: Any) -> Source:
    encoder = Encoder(Schema.from_spec(array[0, ...], lambda row: field_of(to_value(row))))
    step = max(1, CHUNK_BYTES // max(array[:1].nbytes, 8))
    chunks = (encoder.encode_batch([array[low : low + step]]) for low in range(0, len(array), step))
    return Source(chunks, len(array))
