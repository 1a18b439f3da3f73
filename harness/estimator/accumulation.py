"""Adds up the gradients of several batches for one update, in a training graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from master_config.sections.experiment import Optimizations


class Accumulator:
    """One rank's sums. `variables` holds them and their counts, in the order in which checkpoints do."""

    def __init__(self, options: Optimizations) -> None:
        self._batches = options.aggregation_frequency
        self._divisor = self._batches if options.average_aggregated_gradients else 1
        self.variables: list[Any] = []

    def add(self, pairs: list[Any], update: Callable[[list[Any]], Any], step: Any) -> Any:
        """An operation that adds a batch's (gradient, variable) pairs, and runs `update` after the last.

        After each other batch it advances `step`, unless that is None.
        """
        count = self._zeros([], tf.float64)
        totals = [self._zeros(variable.shape, variable.dtype.base_dtype) for _, variable in pairs]
        added = [
            total.assign_add(tf.convert_to_tensor(gradient), read_value=False)
            for total, (gradient, _) in zip(totals, pairs, strict=True)
        ]

        def update_and_clear() -> Any:
            with tf.control_dependencies([update([total / self._divisor for total in totals])]):
                return tf.group([held.assign(tf.zeros(held.shape, held.dtype)) for held in [count, *totals]])

        def only_count() -> Any:
            return tf.no_op() if step is None else tf.group(tf.compat.v1.assign_add(step, 1))

        with tf.control_dependencies(added):
            return tf.cond(count.assign_add(1) >= self._batches, update_and_clear, only_count)

    def _zeros(self, shape: Any, dtype: Any) -> Any:
        # Local, so that the model's checkpoint is the same with and without aggregation.
        with tf.init_scope():
            variable = tf.compat.v1.Variable(
                tf.zeros(shape, dtype),
                trainable=False,
                collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
                name="pending_gradient",
                use_resource=True,
            )
        self.variables.append(variable)
        return variable


def step_counted_by(optimizer: Any, arguments: list[Any]) -> Any:
    """The global step, if `apply_gradients` advances it when it is called with these arguments."""
    step = tf.compat.v1.train.get_global_step()
    counters = [*arguments, getattr(optimizer, "_iterations", None)]
    return step if any(counter is step for counter in counters) else None
