"""Metrics over all ranks' records. State is merged, not results: a mean of AUCs is not an AUC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from harness.distributed.collective import Collective
from harness.job.metrics import Metrics
from harness.keras.versions import aggregation_of


class LogMeans:
    """Weighted means of the values that a custom step returns without a metric object behind them."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._weights: dict[str, float] = {}

    def add(self, logs: Mapping[str, Any], weight: float) -> None:
        for name, value in logs.items():
            self._sums[name] = self._sums.get(name, 0.0) + np.asarray(value, np.float64) * weight
            self._weights[name] = self._weights.get(name, 0.0) + weight

    def merge(self, other: "LogMeans") -> None:
        for name, weight in other._weights.items():
            self.add({name: other._sums[name] / weight}, weight)

    def means(self) -> Metrics:
        return {name: (total / self._weights[name]).tolist() for name, total in self._sums.items()}


@dataclass(frozen=True)
class _Share:
    variables: list[NDArray[Any]]
    untracked: LogMeans


class MetricTracker:
    """Follows a model's metrics over a run of steps, from their reset to their merged result."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._names: list[str] = []
        self._untracked_names: list[str] = []
        self._untracked = LogMeans()
        self._steps = 0
        model.reset_metrics()

    def add(self, logs: Mapping[str, Any], weight: float = 1.0) -> None:
        """Notes what one step returned."""
        if self._steps == 0:
            self._names = list(logs)
            self._untracked_names = _untracked_names(self._model, logs)
        self._steps += 1
        if self._untracked_names:
            self._untracked.add({name: logs[name] for name in self._untracked_names}, weight)

    def merged(self, collective: Collective) -> Metrics | None:
        """The same result on every rank, or None if no rank ran a step."""
        # A rank that ran no step may not even have built its metrics.
        variables = [v for metric in self._model.metrics for v in metric.variables] if self._steps else []
        mine = _Share([v.numpy() for v in variables], self._untracked) if self._steps else None
        shares = [share for share in collective.gather(mine) if share is not None]
        result = self._result(variables, shares) if self._steps else None
        return next((each for each in collective.gather(result) if each is not None), None)

    def _result(self, variables: Sequence[Any], shares: Sequence[_Share]) -> Metrics:
        if len(shares) > 1:
            for variable, *values in zip(variables, *(share.variables for share in shares), strict=True):
                variable.assign(combine(values, aggregation_of(variable)))
        untracked = LogMeans()
        for share in shares:
            untracked.merge(share.untracked)
        results = {name: np.asarray(v).tolist() for name, v in self._model.get_metrics_result().items()}
        results |= untracked.means()
        return {name: results[name] for name in self._names}


def has_only_means(model: Any) -> bool:
    """Whether its metrics over two runs of steps give those over both. A count or an AUC does not."""
    # Keras 3 keeps the compiled metrics inside one.
    metrics = [each for outer in model.metrics for each in getattr(outer, "metrics", None) or [outer]]
    mean = keras.metrics.Mean
    return all(isinstance(each, mean) and type(each).result is mean.result for each in metrics)


def combine(values: Sequence[NDArray[Any]], aggregation: str) -> NDArray[Any]:
    """One variable's values from several ranks, as Keras's `aggregation` for it says."""
    if aggregation == "only_first_replica":
        return values[0]
    reduce = np.mean if aggregation == "mean" else np.sum
    return np.asarray(reduce(values, axis=0), dtype=values[0].dtype)


def _untracked_names(model: Any, logs: Mapping[str, Any]) -> list[str]:
    # A custom step may return its own "loss" and leave the model's tracker of that name at zero.
    results = model.get_metrics_result()
    return [
        name
        for name, value in logs.items()
        if name not in results or not np.allclose(results[name], value, rtol=1e-4, equal_nan=True)
    ]
