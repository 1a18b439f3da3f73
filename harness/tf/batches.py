"""The size of a batch, by which validation weights it."""

from typing import Any

import tensorflow as tf


def count_records(batch: Any) -> Any:
    """The rows of the first field that has any, as a tensor. A batch of scalars is one record."""
    for field in tf.nest.flatten(batch):
        if isinstance(field, tf.RaggedTensor):
            return field.nrows()
        if field is not None and field.shape.rank != 0:
            return tf.shape(field)[0]
    return tf.constant(1)
