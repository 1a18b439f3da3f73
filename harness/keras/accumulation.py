"""Adds up the gradients of several batches for one update."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


class Accumulator:
    """One rank's sums for one list of variables.

    Only the ranks' mean of each sum matters, so a checkpoint stores that, and any number of ranks can
    resume from it.
    """

    def __init__(
        self, gradients: Sequence[Any], variables: Sequence[Any], batches: int, average: bool
    ) -> None:
        self._batches = batches
        self._divisor = batches if average else 1
        with tf.init_scope():
            self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._sums = [
                None
                if gradient is None
                else tf.Variable(tf.zeros(variable.shape, gradient.dtype), trainable=False)
                for gradient, variable in zip(gradients, variables, strict=True)
            ]

    @property
    def sums(self) -> list[Any]:
        return [total for total in self._sums if total is not None]

    def add(self, gradients: Sequence[Any], update: Callable[[list[Any]], Any]) -> None:
        """Calls `update` with the combined gradients, if these are the last of their group."""
        for total, gradient in zip(self._sums, gradients, strict=True):
            if total is None:
                continue
            if isinstance(gradient, tf.IndexedSlices):
                total.scatter_add(gradient)
            else:
                total.assign_add(gradient)

        def update_and_clear() -> Any:
            update([None if total is None else total / self._divisor for total in self._sums])
            for total in self.sums:
                total.assign(tf.zeros_like(total))
            self.count.assign(0)
            return tf.constant(True)

        tf.cond(self.count.assign_add(1) >= self._batches, update_and_clear, lambda: tf.constant(False))
