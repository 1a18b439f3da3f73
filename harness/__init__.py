"""Runs trials from experiment files. The trial classes are in `harness.keras` and `harness.estimator`."""

from harness.checkpoints.loading import load_checkpoint
from harness.env import EnvContext
from harness.errors import HarnessError

__all__ = ["EnvContext", "HarnessError", "load_checkpoint"]
