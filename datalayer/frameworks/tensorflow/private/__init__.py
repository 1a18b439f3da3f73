"""The only package that relies on private names of tf.data. Its tests run on every supported TensorFlow."""

from datalayer.frameworks.tensorflow.private.datasets import (
    Padding,
    Stage,
    StreamBacked,
    describe,
    eager_mode,
    op_of,
    paddings_of,
    to_flat_tensors,
)

__all__ = [
    "Padding",
    "Stage",
    "StreamBacked",
    "describe",
    "eager_mode",
    "op_of",
    "paddings_of",
    "to_flat_tensors",
]
