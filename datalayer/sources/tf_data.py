"""Reads the records of a factory's tf.data.Dataset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.errors import RecordError
from datalayer.frameworks.tensorflow.private import Stage, describe
from datalayer.records.chunks import Chunk
from datalayer.records.encoder import CHUNK_BYTES, Encoder
from datalayer.records.selection.user_batch import schema_of_spec
from datalayer.records.spec import Field, Schema
from datalayer.records.values import Array, Ragged, Sparse, objects

_BATCH_RECORDS = 8192
# The size of a string is unknown until it has been read.
_TEXT_BATCH_RECORDS = 32
_NEVER_END_EARLY = (
    "map",
    "filter",
    "batch",
    "padded_batch",
    "unbatch",
    "prefetch",
    "shuffle",
    "skip",
    "shard",
)


def is_dataset(value: Any) -> bool:
    return isinstance(value, tf.data.Dataset)


def is_infinite(dataset: Any) -> bool:
    def endless(stage: Stage) -> bool:
        if stage.op == "repeat" and stage.count == -1:
            return True
        return stage.op in (*_NEVER_END_EARLY, "flat_map", "interleave", "with_options") and endless(
            stage.inputs[0]
        )

    length = int(dataset.cardinality())
    return length == tf.data.INFINITE_CARDINALITY or (length < 0 and endless(describe(dataset)))


def known_length(dataset: Any) -> int | None:
    length = int(dataset.cardinality())
    return length if length >= 0 else None


def drain(dataset: Any) -> tuple[Encoder, Iterator[Chunk]]:
    try:
        schema = schema_of_spec(dataset.element_spec)
    except RecordError as error:
        raise RecordError(f"record 0, {error}") from None
    encoder = Encoder(schema)
    if all(
        field.kind == "dense" and field.shape is not None and None not in field.shape
        for field in schema.fields
    ):
        return encoder, _in_batches(dataset, schema, encoder)
    records = (
        schema.tree.build(list(map(_to_numpy, schema.fields, schema.tree.flatten(record))))
        for record in dataset
    )
    return encoder, encoder.encode_records(records)


def _in_batches(dataset: Any, schema: Schema, encoder: Encoder) -> Iterator[Chunk]:
    record_bytes = sum(field.numpy_dtype.itemsize * _size(field) for field in schema.fields)
    most = _TEXT_BATCH_RECORDS if any(field.is_text for field in schema.fields) else _BATCH_RECORDS
    batches = dataset.batch(max(1, min(most, CHUNK_BYTES // max(record_bytes, 1)))).prefetch(1)
    for batch in batches:
        yield encoder.encode_batch(list(map(_array, schema.tree.flatten(batch))))


def _size(field: Field) -> int:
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
