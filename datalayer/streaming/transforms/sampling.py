"""The spec of what a stream's transforms give, for a framework that needs one before the first record."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from datalayer.base.memory import size_of
from datalayer.reading.source import RecordSource
from datalayer.records.flattening import flatten
from datalayer.records.spec import Field, Schema, widen
from datalayer.streaming.transforms.base import Function
from datalayer.streaming.transforms.chain import Chain
from datalayer.streaming.transforms.decoding import DecodeImages
from datalayer.streaming.transforms.detaching import is_view_of
from datalayer.streaming.transforms.mapped import MappedBatch, MappedPass

SAMPLE_RECORDS = 32


class Sample(NamedTuple):
    schema: Schema
    record_bytes: int


def sample(source: RecordSource, chain: Chain) -> Sample:
    """From the dataset's first records, so that every rank and every resume finds the same."""
    declared = chain.steps[-1].declared
    indices = np.arange(min(1 if declared else SAMPLE_RECORDS, len(source)))
    rows = slice(0, len(indices))
    records = source.select(indices).records(rows)
    given = [flatten(source.schema.tree, record) for record in records]
    batch = MappedBatch(MappedPass(source, chain, False, declared), indices, indices, records)
    results = [batch.run(row) for row in indices.tolist()]
    record_bytes = max(1, sum(map(size_of, results)) // len(indices))
    if declared:
        return Sample(declared, record_bytes)
    found = batch.collated(rows)[0].schema
    stored = dict(zip(source.schema.paths, source.schema.fields, strict=True))
    if not any(isinstance(step, Function) for step in chain.steps):
        any_size = (
            step.path for step in chain.steps if isinstance(step, DecodeImages) and not step.out_shape
        )
        stored |= dict.fromkeys(any_size, Field("uint8", (None, None, 3)))
        return Sample(_loosened(found, stored), record_bytes)
    # A function may resize an image, but a vector that it has cut to a length may later be shorter.
    vectors = {path: field for path, field in stored.items() if field.shape == (None,)}
    for before, result in zip(given, results, strict=True):
        vectors |= _moved(source.schema, before, found, flatten(found.tree, result))
    return Sample(_loosened(found, vectors), record_bytes)


def _moved(stored: Schema, before: Sequence[Any], found: Schema, after: Sequence[Any]) -> dict[str, Field]:
    """By their new paths, the arrays of varying shape that came out whole, and the slices of such vectors."""
    return {
        path: field
        for field, whole in zip(stored.fields, before, strict=True)
        if isinstance(whole, np.ndarray) and None in (field.shape or ())
        for path, value in zip(found.paths, after, strict=True)
        if value is whole or (field.shape == (None,) and is_view_of(value, whole))
    }


def _loosened(schema: Schema, varying: dict[str, Field]) -> Schema:
    def loosened(path: str, field: Field) -> Field:
        shape = varying[path].shape if path in varying else None
        return widen(field, shape) if shape and len(shape) == len(field.shape or ()) else field

    return dataclasses.replace(schema, fields=tuple(map(loosened, schema.paths, schema.fields)))
