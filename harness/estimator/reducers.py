"""Validation metrics that the user's Python code computes from the batches of all ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from harness.errors import HarnessError

_COLLECTION = "harness_reduced_metrics"


class MetricReducer(ABC):
    """Computes a metric in two steps, so that ranks need not keep every batch. Make it in the `model_fn`.

    Example:
        class Largest(MetricReducer):
            largest = -np.inf

            def accumulate(self, metric):
                self.largest = max(self.largest, metric.max())
                return self.largest

            def cross_slot_reduce(self, per_slot_metrics):
                return max(per_slot_metrics)
    """

    @abstractmethod
    def accumulate(self, metric: Any) -> Any:
        """Takes one batch's value, and returns this rank's picklable state so far."""

    @abstractmethod
    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> Any:
        """The metric, from the last state of each rank that had a batch."""


class _AllBatches(MetricReducer):
    def __init__(self, reduce: Callable[[list[Any]], Any]) -> None:
        self._reduce = reduce
        self._batches: list[Any] = []

    def accumulate(self, metric: Any) -> Any:
        self._batches.append(metric)
        return self._batches

    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> Any:
        return self._reduce([batch for batches in per_slot_metrics for batch in batches])


class ReducedMetric:
    """A reducer's place in the default graph. Left alone, it reduces this process's batches."""

    def __init__(self, metric: Any, reducer: Any, numpy_dtype: Any) -> None:
        if not isinstance(reducer, MetricReducer):
            if isinstance(reducer, type) or not callable(reducer):
                raise HarnessError(
                    f"make_metric's reducer is {reducer!r}, but must be a function of a list of batches, "
                    "or an instance of harness.estimator.MetricReducer."
                )
            reducer = _AllBatches(reducer)
        self._reducer = reducer
        self._metric = metric
        self._dtype = np.dtype(numpy_dtype)
        self.states: list[Any] = []
        tensors = [tf.convert_to_tensor(part) for part in tf.nest.flatten(metric)]
        # The graph holds this object, which keeps the two functions alive.
        tf.compat.v1.add_to_collection(_COLLECTION, self)
        self.ops = (
            tf.numpy_function(self._value, [], tf.as_dtype(self._dtype)),
            tf.group(tf.numpy_function(self._update, tensors, tf.bool)),
        )

    def _update(self, *arrays: Any) -> Any:
        # The arrays are views of buffers that TensorFlow uses again.
        batch = tf.nest.pack_sequence_as(self._metric, [np.array(array) for array in arrays])
        self.states = [self._reducer.accumulate(batch)]
        return np.True_

    def _value(self) -> Any:
        return np.asarray(self._reducer.cross_slot_reduce(self.states), self._dtype)


def reduced_metrics(graph: Any) -> list[ReducedMetric]:
    """What `make_metric` has added to `graph`, in order."""
    return list(graph.get_collection(_COLLECTION))
