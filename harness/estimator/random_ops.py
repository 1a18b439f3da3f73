"""Makes a training step's random numbers a function of its batch number, so that a resume continues them.

TensorFlow's usual random operations count their draws inside a kernel, where no checkpoint can reach.
"""

from typing import Any

import tensorflow as tf

from harness.estimator.dataflow import needed_for
from harness.estimator.private import is_in_control_flow, replace_uses

# For each operation, its stateless form and the attribute that holds the dtype.
_STATELESS = {
    "RandomUniform": ("StatelessRandomUniform", "dtype"),
    "RandomUniformInt": ("StatelessRandomUniformInt", None),
    "RandomStandardNormal": ("StatelessRandomNormal", "dtype"),
    "TruncatedNormal": ("StatelessTruncatedNormal", "dtype"),
    "Multinomial": ("StatelessMultinomial", "output_dtype"),
}
_SHUFFLE = "RandomShuffle"


def draw_by_batch(fetches: Any, seed: int) -> Any:
    """Rewires the draws that `fetches` need, in the default graph. Returns the batch number, to be fed."""
    needed = needed_for(fetches)
    batch = tf.compat.v1.placeholder_with_default(tf.constant(0, tf.int64), [], name="batch_number")
    # Operations that the user gave one seed must still draw the same numbers.
    sequences: dict[int, int] = {}
    for op in tf.compat.v1.get_default_graph().get_operations():
        if op.type in (*_STATELESS, _SHUFFLE) and op in needed and not is_in_control_flow(op):
            sequence = sequences.setdefault(op.get_attr("seed2"), len(sequences))
            with tf.device(op.device):
                replace_uses(
                    op.outputs[0], _stateless(op, tf.stack([seed % 2**31 * 2**31 + sequence, batch]))
                )
    return batch


def _stateless(op: Any, seed: Any) -> Any:
    if op.type == _SHUFFLE:
        drawn = tf.random.experimental.stateless_shuffle(op.inputs[0], seed)
    else:
        name, dtype = _STATELESS[op.type]
        inputs = {each.name: value for each, value in zip(op.op_def.input_arg, op.inputs, strict=True)}
        drawn = getattr(tf.raw_ops, name)(
            **inputs, **({dtype: op.get_attr(dtype)} if dtype else {}), seed=seed
        )
    drawn.set_shape(op.outputs[0].shape)
    return drawn
