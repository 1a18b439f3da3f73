"""What both ways of packing give for some rows, and the pass over the records' lengths that they share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.progress import Progress, Status
from datalayer.reading.source import RecordSource
from datalayer.views.pack_fields import PackedField, read_lengths

TO_THE_END = 2**40
_RECORDS_AT_ONCE = 2**16


class Pieces(NamedTuple):
    """The stretches of records that make up some rows, in order. An end token is part of its record."""

    records: Indices
    starts: Indices
    stops: Indices
    bounds: Indices
    """Where each row's pieces begin, and where the last row's end. Every row has one."""
    totals: Indices
    """How many tokens each row has."""


class Rows(Protocol):
    def __len__(self) -> int: ...

    def pieces(self, rows: Indices) -> Pieces: ...

    def count_before(self, records: Indices) -> Indices:
        """How many rows begin before each of these records, at which segments of the source begin."""


def lengths_between(
    source: RecordSource, fields: Sequence[PackedField], low: int, high: int
) -> Iterator[tuple[int, Indices]]:
    """Runs of records: the index of the first, and their lengths."""
    first = low
    with Progress("Packing", lambda: Status(f"{first:,} of {len(source):,} records", first, len(source))):
        for first in range(low, high, _RECORDS_AT_ONCE):
            yield first, read_lengths(source, fields, np.arange(first, min(first + _RECORDS_AT_ONCE, high)))
