"""Trials that train PyTorch models.

The launcher imports this package and must not load PyTorch, so each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from harness.pytorch.framework import PyTorch as _PyTorch

if TYPE_CHECKING:
    from harness.pytorch.batches import TorchData, data_length, to_device
    from harness.pytorch.callbacks import PyTorchCallback
    from harness.pytorch.context import PyTorchTrialContext
    from harness.pytorch.data_loader import DataLoader
    from harness.pytorch.lr_scheduler import LRScheduler
    from harness.pytorch.metrics import Reducer
    from harness.pytorch.reducers import MetricReducer
    from harness.pytorch.trial import PyTorchTrial

__all__ = [
    "DataLoader",
    "LRScheduler",
    "MetricReducer",
    "PyTorchCallback",
    "PyTorchTrial",
    "PyTorchTrialContext",
    "Reducer",
    "TorchData",
    "data_length",
    "to_device",
]

_MODULES = {
    "DataLoader": "data_loader",
    "LRScheduler": "lr_scheduler",
    "MetricReducer": "reducers",
    "PyTorchCallback": "callbacks",
    "PyTorchTrial": "trial",
    "PyTorchTrialContext": "context",
    "Reducer": "metrics",
    "TorchData": "batches",
    "data_length": "batches",
    "to_device": "batches",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _PyTorch().check(slots=1)
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
