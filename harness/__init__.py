"""Runs trials from experiment files. Trial classes are in the packages `pytorch`, `keras` and `estimator`."""

import importlib
from typing import TYPE_CHECKING

from harness.errors import HarnessError, InvalidHP

__all__ = ["EnvContext", "HarnessError", "InvalidHP", "load_checkpoint"]

if TYPE_CHECKING:
    from harness.trial.env import EnvContext
    from harness.trial.load_checkpoint import load_checkpoint
else:
    # These take a second to import, and the command cannot handle Ctrl-C until this file has run.
    _MODULES = {"EnvContext": "harness.trial.env", "load_checkpoint": "harness.trial.load_checkpoint"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__():
        return sorted({*globals(), *__all__})
