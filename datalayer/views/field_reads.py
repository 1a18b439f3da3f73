"""Reads some fields of a dataset from below its views, which would copy every field."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices
from datalayer.reading.source import RecordSource
from datalayer.records.selection.base import Selection
from datalayer.views.joined import Joined
from datalayer.views.select import Selected
from datalayer.views.subset import Subset


class FieldRead(NamedTuple):
    """Some of the records. `selection` is valid until the next read is asked for."""

    selection: Selection
    fields: Sequence[int]
    """The numbers that the fields have in `selection`."""
    places: Indices
    """Where its records stand among those that were asked for, in ascending order."""


def read_fields(dataset: RecordSource, fields: Sequence[int], indices: Indices) -> Iterator[FieldRead]:
    """The fields have the dataset's dtypes in every read."""
    if isinstance(dataset, Selected):
        yield from read_fields(dataset.source, [dataset.numbers[field] for field in fields], indices)
    elif isinstance(dataset, Subset):
        yield from read_fields(dataset.source, fields, dataset.in_source(indices))
    elif isinstance(dataset, Joined):
        for source, places, within in dataset.by_source(indices):
            if has_same_fields(source, dataset, fields):
                reads = read_fields(source, fields, within)
            else:
                reads = _reads(dataset, fields, indices[places])
            yield from (read._replace(places=places[read.places]) for read in reads)
    else:
        yield from _reads(dataset, fields, indices)


def has_same_fields(source: RecordSource, joined: Joined, fields: Sequence[int]) -> bool:
    """Whether one of the sources has these fields at the same numbers, and needs no conversion."""
    ours, theirs = joined.schema, source.schema
    if ours.tree != theirs.tree:
        return False
    pairs = ((ours.fields[field], theirs.fields[field]) for field in fields)
    return all((one.dtype, one.kind) == (other.dtype, other.kind) for one, other in pairs)


def _reads(dataset: RecordSource, fields: Sequence[int], indices: Indices) -> Iterator[FieldRead]:
    step = dataset.read_size.lazy_records
    # Neighbours go in one read, where they share requests. Otherwise each read would sweep all the shards.
    order = np.argsort(indices) if len(indices) > step else np.arange(len(indices))
    for low in range(0, len(indices), step):
        places = np.sort(order[low : low + step])
        selection = dataset.select(indices[places])
        yield FieldRead(selection, fields, places)
        selection.unpin()
