"""Makes a training step's random numbers a function of its batch number, so that a resume continues them.

TensorFlow's usual random operations count their draws inside a kernel, where no checkpoint can reach.
Rewiring a graph takes two of its private names.
"""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
import xxhash


def _drawing(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda op, seed: function(op.inputs[0], seed, *op.inputs[1:], dtype=op.outputs[0].dtype)


def _shuffled(op: Any, seed: Any) -> Any:
    # XLA cannot compile stateless_shuffle.
    keys = tf.random.stateless_uniform([tf.shape(op.inputs[0])[0]], seed, None, None, tf.int64)
    return tf.gather(op.inputs[0], tf.argsort(tf.cast(keys, tf.float64)))


_STATELESS: dict[str, Callable[[Any, Any], Any]] = {
    "RandomUniform": _drawing(tf.random.stateless_uniform),
    "RandomUniformInt": _drawing(tf.random.stateless_uniform),
    "RandomStandardNormal": _drawing(tf.random.stateless_normal),
    "TruncatedNormal": _drawing(tf.random.stateless_truncated_normal),
    "Multinomial": lambda op, seed: tf.random.stateless_categorical(*op.inputs, seed, op.outputs[0].dtype),
    "RandomShuffle": _shuffled,
}


def stateful_draws(operations: Iterable[Any]) -> list[Any]:
    """Those that `draw_by_batch` can replace. Not those inside TensorFlow 1's control flow."""
    return [op for op in operations if op.type in _STATELESS and op._control_flow_context is None]


def draw_by_batch(draws: Iterable[Any], seed: int, batch_number: Any) -> None:
    """Gives whatever uses these operations the numbers of stateless ones instead."""
    sequences: dict[object, int] = {}
    for op in draws:
        # Operations that the user gave one seed must still draw the same numbers.
        is_seeded = op.get_attr("seed") or op.get_attr("seed2")
        sequence = sequences.setdefault(op.get_attr("seed2") if is_seeded else op.name, len(sequences))
        key = xxhash.xxh32_intdigest(f"{seed}/{sequence}".encode()) % 2**31
        with tf.device(op.device):
            drawn = _STATELESS[op.type](op, tf.stack([key, tf.cast(batch_number, tf.int32)]))
        drawn.set_shape(op.outputs[0].shape)
        for user in op.outputs[0].consumers():
            for index, tensor in enumerate(list(user.inputs)):
                if tensor is op.outputs[0]:
                    user._update_input(index, drawn)
