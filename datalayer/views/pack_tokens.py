"""Finds the tokens of some packed rows in the records of the source."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import starts_of
from datalayer.reading.source import RecordSource
from datalayer.records.selection.base import Selection
from datalayer.records.selection.lazy import LazySelection, StringSlices, slices_of
from datalayer.records.selection.strings import Strings
from datalayer.views.field_reads import read_fields
from datalayer.views.pack_fields import PackedField, checked_lengths
from datalayer.views.pack_rows import Pieces

_MAX_SKIPPED_ROWS = 2


class Tokens(NamedTuple):
    lengths: Indices
    """For each piece, that of its whole record."""
    strings: list[Strings]
    """For each field, what each piece takes of its record."""
    holder: Selection | None
    """What the strings lie in, unless they are copies."""


def read_tokens(source: RecordSource, fields: Sequence[PackedField], pieces: Pieces, length: int) -> Tokens:
    count = len(pieces.records)
    records = pieces.records
    numbers: Indices | slice = slice(None)
    if pieces.starts.sum() > _MAX_SKIPPED_ROWS * length * len(pieces.totals):
        # A long record may be in many of the rows, and must not be unpacked or copied for each.
        records, numbers = np.unique(records, return_inverse=True)
    lengths, starts, sizes = (np.zeros(count, np.int64) for _ in range(3))
    copies, done = [list[bytes | memoryview]() for _ in fields], 0
    for read in read_fields(source, [field.number for field in fields], records):
        found = [_find(read.selection, field) for field in read.fields]
        own_lengths = checked_lengths(read, fields, [each.sizes for each in found], records)
        if len(read.places) == len(records):
            lengths = own_lengths[numbers]
            strings = _cut(found, fields, numbers, pieces.starts, np.minimum(pieces.stops, lengths))
            return Tokens(lengths, strings, read.selection)
        # One read at a time is copied out, so that none waits for cache room that another has pinned.
        rows = np.full(len(records), -1)
        rows[read.places] = np.arange(len(read.places))
        places = np.flatnonzero(rows[numbers] >= 0)
        rows = rows[numbers][places]
        lengths[places] = own_lengths[rows]
        lows, highs = pieces.starts[places], np.minimum(pieces.stops[places], lengths[places])
        sizes[places] = np.maximum(highs - lows, 0)
        bounds = starts_of(sizes[places])
        for copied, field, each in zip(copies, fields, _cut(found, fields, rows, lows, highs), strict=True):
            data = np.empty(bounds[-1] * field.pad.itemsize, np.uint8)
            each.copy_to(data, bounds[:-1] * field.pad.itemsize)
            copied.append(data.data)
        starts[places], done = done + bounds[:-1], done + int(bounds[-1])
    strings = [
        Strings(memoryview(b"".join(copied)), starts * field.pad.itemsize, sizes * field.pad.itemsize)
        for copied, field in zip(copies, fields, strict=True)
    ]
    return Tokens(lengths, strings, None)


class _Found(NamedTuple):
    sizes: Indices
    cut: Callable[[StringSlices], Strings]


def _find(selection: Selection, field: int) -> _Found:
    if isinstance(selection, LazySelection):  # A row must not download all of a long record.
        return _Found(selection.data_sizes(field), functools.partial(selection.cut, field))
    strings = selection.strings(field)
    return _Found(strings.lengths, functools.partial(slices_of, strings))


def _cut(
    found: Sequence[_Found],
    fields: Sequence[PackedField],
    rows: Indices | slice,
    lows: Indices,
    highs: Indices,
) -> list[Strings]:
    counts = np.maximum(highs - lows, 0)
    return [
        each.cut(StringSlices(rows, lows * field.pad.itemsize, counts * field.pad.itemsize))
        for each, field in zip(found, fields, strict=True)
    ]
