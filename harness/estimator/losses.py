"""Finds the part of a loss that is a sum over the batch, and so depends on the number of slots."""

from typing import Any

import tensorflow as tf

from harness.estimator.dataflow import computed_from_records

_SUM_PRESERVING_OPS = frozenset({"Identity", "Cast", "Reshape", "Add", "AddV2", "AddN", "Sum"})


def summed_part(loss: Any) -> Any:
    """The terms of `loss` that add up a batch's records, as `tf.compat.v1`'s canned estimators do.

    Means and penalties on the weights do not count. Without any, the result is zero.
    """
    from_records = computed_from_records(loss.graph)

    def terms(tensor: Any) -> list[Any]:
        op = tensor.op
        if op not in from_records or op.type not in _SUM_PRESERVING_OPS:
            return []
        if op.type == "Sum" and op.inputs[0].shape.rank != 0:
            return [tensor]
        return [term for source in op.inputs for term in terms(source)]

    return sum((tf.cast(term, loss.dtype) for term in terms(loss)), tf.zeros([], loss.dtype))


def share_of_global_loss(loss: Any, slots: int) -> Any:
    """A loss whose mean over the ranks is what one process would get for the whole global batch."""
    if slots == 1 or not tf.is_tensor(loss):
        return loss
    if loss.shape.rank != 0:
        # The gradient of a vector is that of its sum.
        loss = tf.reduce_sum(loss)
    return loss + (slots - 1) * summed_part(loss)
