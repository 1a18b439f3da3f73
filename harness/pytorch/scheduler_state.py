"""A scheduler's state without its settings, which a resumed trial's own code makes again.

`state_dict` returns all of a scheduler's attributes. In a user's class those are often a config object, a
function, a table in NumPy or another scheduler, and a checkpoint can hold none of these.
"""

import inspect
import io
import pickle
from typing import Any

import torch

from harness.pytorch.plain_state import is_plain, plain_state


class SchedulerState:
    """Made before training. What no checkpoint can hold is left out, for as long as it does not change."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        state = scheduler.state_dict()
        others = {k: v for k, v in state.items() if not is_plain(v)} if isinstance(state, dict) else {}
        self._inner = {key: SchedulerState(value) for key, value in others.items() if is_scheduler(value)}
        self._settings = {key: _pickled(value) for key, value in others.items() if key not in self._inner}

    @property
    def shows_all_settings(self) -> bool:
        """Whether two schedulers with equal first states are sure to give the same rates."""
        return not (self._inner or self._settings or "'lr_lambdas'" in repr(self.read()))

    def read(self) -> Any:
        state = self._scheduler.state_dict()
        if self._inner or self._settings:
            state = {key: value for key, value in state.items() if not self._is_setting(key, value)}
            state |= {key: inner.read() for key, inner in self._inner.items()}
        return plain_state(state, f"{type(self._scheduler).__name__}.state_dict()")

    def load(self, stored: Any) -> None:
        if self._inner or self._settings:
            for key, inner in self._inner.items():
                inner.load(stored[key])
            stored = self._scheduler.state_dict() | {k: v for k, v in stored.items() if k not in self._inner}
        self._scheduler.load_state_dict(stored)

    def _is_setting(self, key: str, value: Any) -> bool:
        first = self._settings.get(key)
        return first is not None and first == _pickled(value)


def is_scheduler(value: Any) -> bool:
    return isinstance(value, torch.optim.lr_scheduler.LRScheduler)


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        is_code = inspect.isroutine(value) or inspect.isclass(value)
        return id(value) if is_code or isinstance(value, torch.optim.Optimizer | torch.nn.Module) else None


def _pickled(value: Any) -> bytes | None:
    """Only to compare within this process. None if there is no telling whether it changes."""
    file = io.BytesIO()
    try:
        _Fingerprinter(file).dump(value)
    except Exception:  # An object's own pickling may raise anything.
        return None
    return file.getvalue()
