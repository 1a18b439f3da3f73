"""`model.fit`'s `class_weight`, as sample weights in the pipeline."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from harness.errors import HarnessError


def with_class_weight(dataset: Any, class_weight: Mapping[int, float]) -> Any:
    """Turns `(x, y)` batches into `(x, y, weight)`. A class that is not listed weighs 1."""
    spec = dataset.element_spec
    if not (isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[1], tf.TensorSpec)):
        raise HarnessError(
            f"class_weight needs batches of (inputs, one label tensor), but the training batches are {spec}. "
            "Add sample weights in the pipeline instead."
        )
    dtype = keras.backend.floatx()
    classes = tf.constant([int(label) for label in class_weight], tf.int64)
    extra_weights = tf.constant([weight - 1.0 for weight in class_weight.values()], dtype)

    def add_weights(inputs: Any, labels: Any) -> tuple[Any, Any, Any]:
        matches = tf.cast(_class_of(labels)[..., None] == classes, dtype)
        return inputs, labels, 1.0 + tf.reduce_sum(matches * extra_weights, axis=-1)

    return dataset.map(add_weights)


def _class_of(labels: Any) -> Any:
    def rounded(values: Any) -> Any:
        return tf.cast(tf.round(values) if values.dtype.is_floating else values, tf.int64)

    if labels.shape.rank == 1:
        return rounded(labels)
    is_one_hot = tf.shape(labels)[-1] > 1
    return tf.where(is_one_hot, tf.argmax(labels, axis=-1), rounded(labels[..., 0]))
