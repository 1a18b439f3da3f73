"""Reads the records of a factory's tf.data.Dataset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.errors import RecordError
from datalayer.frameworks.tensorflow.endless import is_endless
from datalayer.frameworks.tensorflow.private.datasets import describe
from datalayer.records.chunks import CHUNK_BYTES, Chunk
from datalayer.records.encoder import Encoder
from datalayer.records.selection.user_batch import schema_of_spec
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, Ragged, Sparse, objects
from datalayer.sources.base import ENDLESS_MESSAGE, Source

_BATCH_RECORDS = 8192
# The size of a string is unknown until it has been read.
_TEXT_BATCH_RECORDS = 32


def read(dataset: Any) -> Source:
    cardinality = int(dataset.cardinality())
    if cardinality == tf.data.INFINITE_CARDINALITY or (cardinality < 0 and is_endless(describe(dataset))):
        raise RecordError(ENDLESS_MESSAGE)
    try:
        schema = schema_of_spec(dataset.element_spec)
    except RecordError as error:
        raise RecordError(f"record 0, {error}") from None
    encoder, length = Encoder(schema), cardinality if cardinality >= 0 else None
    if all(f.kind == "dense" and f.shape is not None and None not in f.shape for f in schema.fields):
        return Source(_in_batches(dataset, schema, encoder), length)
    records = (
        schema.tree.build(list(map(_to_numpy, schema.fields, schema.tree.flatten(record))))
        for record in dataset
    )
    return Source(encoder.encode_records(records), length, lambda: encoder.count)


def _in_batches(dataset: Any, schema: Schema, encoder: Encoder) -> Iterator[Chunk]:
    record_bytes = sum(field.numpy_dtype.itemsize * _element_count(field) for field in schema.fields)
    max_records = _TEXT_BATCH_RECORDS if any(field.is_text for field in schema.fields) else _BATCH_RECORDS
    batches = dataset.batch(max(1, min(max_records, CHUNK_BYTES // max(record_bytes, 1)))).prefetch(1)
    for batch in batches:
        yield encoder.encode_batch(list(map(_array, schema.tree.flatten(batch))))


def _element_count(field: Field) -> int:
    return math.prod(size or 0 for size in field.shape or ())


def _to_numpy(field: Field, tensor: Any) -> Any:
    if field.is_array:
        return _array(tensor)
    if field.kind == "sparse":
        return Sparse(_array(tensor.indices), _array(tensor.values), _array(tensor.dense_shape))
    return Ragged(_array(tensor.flat_values), tuple(map(_array, tensor.nested_row_splits)))


def _array(tensor: Any) -> Array:
    value = tensor.numpy()
    if isinstance(value, bytes):
        return objects([value]).reshape(())
    array = np.asarray(value)
    # A quantized tensor comes as an array with one named field.
    return array.view(array.dtype[0]) if array.dtype.names else array
