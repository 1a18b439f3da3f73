"""Combines the values that batches return into one set of metrics for all ranks."""

import enum
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.job.metrics import Metrics

log = logging.getLogger("harness")


class Reducer(enum.Enum):
    """How a validation metric's batches combine. `AVG` weighs each batch by its records.

    Example:
        def evaluation_reducer(self):
            return {"val_loss": Reducer.AVG, "mistakes": Reducer.SUM}
    """

    AVG = 1
    SUM = 2
    MAX = 3
    MIN = 4


@dataclass
class _Total:
    """A float64 tensor on the device of the first value. None once the values could not be combined."""

    value: Any
    weight: float


class BatchMetrics:
    """Running totals, which stay on their device so that no batch waits for the GPU."""

    def __init__(self, reducers: Reducer | Mapping[str, Reducer] = Reducer.AVG) -> None:
        self._reducers = reducers
        self._totals: dict[str, _Total] = {}
        # Single numbers on the CPU add up much faster in Python.
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, values: Mapping[str, Any], weight: float = 1) -> None:
        for name, value in values.items():
            is_single = type(value) is torch.Tensor and value.is_cpu and not value.ndim
            number = value.item() if is_single else value
            if type(number) in (float, int) and (self._reducers is Reducer.AVG or self._is_mean(name)):
                sums = self._sums[name]
                sums[0] += number * weight
                sums[1] += weight
            elif value is not None and (numbers := as_numbers(name, value)) is not None:
                self._add(name, numbers, weight, weight)

    def merged(self, collective: Collective) -> Metrics:
        """The same on every rank. Afterwards the totals are those of all ranks."""
        for name, (number, weight) in self._sums.items():
            self._add(name, torch.tensor(number, dtype=torch.float64), 1, weight)
        self._sums.clear()
        own = {
            name: (None if total.value is None else total.value.cpu().numpy(), total.weight)
            for name, total in self._totals.items()
        }
        self._totals = {}
        for share in collective.gather(own):
            for name, (value, weight) in share.items():
                self._add(name, None if value is None else torch.from_numpy(value), 1, weight)
        return {
            str(name): (total.value / total.weight if self._is_mean(name) else total.value).tolist()
            for name, total in self._totals.items()
            if total.value is not None
        }

    def names_with_weight(self, weight: float) -> set[str]:
        """After `merged`. With the weight of all batches, the metrics that none of them left out."""
        return {str(name) for name, total in self._totals.items() if total.weight == weight}

    def _add(self, name: str, numbers: Any, factor: float, weight: float) -> None:
        total, reducer = self._totals.get(name), self._reducer(name)
        factor = factor if reducer is Reducer.AVG else 1
        if total is None:
            first = None if numbers is None else numbers.to(torch.float64) * factor
            self._totals[name] = _Total(first, weight)
            return
        total.weight += weight
        if total.value is None or numbers is None or numbers.shape != total.value.shape:
            _warn(name, "changes its shape from batch to batch", "Use context.wrap_reducer for such values")
            total.value = None
            return
        if numbers.device != total.value.device:
            numbers = numbers.to(total.value.device)
        if reducer is Reducer.MAX:
            total.value = torch.maximum(total.value, numbers)
        elif reducer is Reducer.MIN:
            total.value = torch.minimum(total.value, numbers)
        else:
            # Not in place: the first value may have been made under inference_mode.
            total.value = torch.add(total.value, numbers, alpha=factor)

    def _reducer(self, name: str) -> Reducer:
        reducers = self._reducers
        return reducers if isinstance(reducers, Reducer) else reducers.get(name, Reducer.AVG)

    def _is_mean(self, name: str) -> bool:
        return self._reducer(name) is Reducer.AVG


def as_numbers(name: str, value: Any) -> torch.Tensor | None:
    """None, with a warning, for what is no metric: an error in the last validation would cost the run."""
    if isinstance(value, torch.Tensor) and not value.is_complex():
        return value.detach()
    try:
        if isinstance(value, list | tuple) and value and all(map(torch.is_tensor, value)):
            return torch.stack(list(value)).detach()
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return torch.from_numpy(array.astype(np.float64))
    except (TypeError, ValueError, RuntimeError):
        pass
    _warn(name, f"is a {type(value).__name__}", "Return a number, or a tensor or array of numbers")
    return None


def as_metrics(values: Mapping[str, Any]) -> Metrics:
    """Values that need no combining, as numbers and lists."""
    numbers = {str(name): as_numbers(name, value) for name, value in values.items() if value is not None}
    return {name: each.tolist() for name, each in numbers.items() if each is not None}


def require_dict(returned: Any, method: str) -> Mapping[str, Any]:
    if not isinstance(returned, Mapping):
        found = "None" if returned is None else f"a {type(returned).__name__}"
        raise HarnessError(
            f'{method} returned {found}, but must return a dict of metrics by name, such as {{"loss": loss}}.'
        )
    return returned


@cache
def _warn(name: str, problem: str, advice: str) -> None:
    log.warning("the metric %r %s, so it is left out. %s.", name, problem, advice)
