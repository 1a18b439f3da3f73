"""Metrics that the user's own code computes from the values of all ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.job.metrics import Metrics
from harness.pytorch.batches import map_leaves, on_cpu
from harness.pytorch.metrics import as_metrics, require_dict


class MetricReducer(ABC):
    """Computes a metric in two steps, so that ranks need not keep every value. Add your own `update`.

    Example:
        class Count(MetricReducer):
            def reset(self):
                self.count = 0

            def update(self, mistakes):
                self.count += int(mistakes)

            def per_slot_reduce(self):
                return self.count

            def cross_slot_reduce(self, per_slot_metrics):
                return sum(per_slot_metrics)
    """

    @abstractmethod
    def reset(self) -> None:
        """Called before the batches of each report."""

    @abstractmethod
    def per_slot_reduce(self) -> Any:
        """This rank's picklable state."""

    @abstractmethod
    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> Any:
        """The metric, or a dict of metrics, from the state of each rank that had a batch."""


class AllValues(MetricReducer):
    """Gives a function the list of all values that the ranks passed to `update`."""

    def __init__(self, reduce: Callable[[list[Any]], Any]) -> None:
        self._reduce = reduce
        self._values: list[Any] = []

    def update(self, value: Any) -> None:
        self._values.append(map_leaves(_snapshot, value))

    def reset(self) -> None:
        self._values = []

    def per_slot_reduce(self) -> list[Any]:
        return self._values

    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> Any:
        values = [value for values in per_slot_metrics for value in values]
        # A reducer that only validation updates has nothing to say about training.
        return self._reduce(values) if values else None


@dataclass(frozen=True)
class WrappedReducer:
    reducer: MetricReducer
    name: str | None
    for_training: bool
    for_validation: bool


def as_reducer(reducer: Any) -> MetricReducer:
    if isinstance(reducer, MetricReducer):
        return reducer
    if isinstance(reducer, type) or not callable(reducer):
        raise HarnessError(
            f"wrap_reducer got {reducer!r}, but needs a function of a list of values, or an instance of "
            "harness.pytorch.MetricReducer."
        )
    return AllValues(reducer)


def reset_all(reducers: Sequence[WrappedReducer]) -> None:
    for each in reducers:
        each.reducer.reset()


def with_reduced(
    metrics: Metrics, reducers: Sequence[WrappedReducer], collective: Collective, had_batches: bool = True
) -> Metrics:
    """`metrics` and those of `reducers`. Every rank must call it."""
    if not reducers:
        return metrics
    own = [map_leaves(on_cpu, each.reducer.per_slot_reduce()) for each in reducers] if had_batches else None
    by_rank = [states for states in collective.gather(own) if states is not None]
    for each, *states in zip(reducers, *by_rank, strict=True):
        if (result := each.reducer.cross_slot_reduce(states)) is None:
            continue
        if each.name is None:
            reduced = as_metrics(require_dict(result, "a reducer without a name"))
        else:
            reduced = as_metrics({each.name: result})
        if twice := sorted(reduced.keys() & metrics.keys()):
            raise HarnessError(
                f"a reducer gives the metric {twice[0]!r}, and so does the trial or another reducer. "
                "Rename one of them."
            )
        metrics = metrics | reduced
    return metrics


def _snapshot(value: Any) -> Any:
    """Without its graph, and safe from later changes in place."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value
