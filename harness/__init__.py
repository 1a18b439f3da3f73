"""Runs trials from experiment files. The trial classes are in `harness.keras`."""

from harness.env import EnvContext
from harness.errors import HarnessError

__all__ = ["EnvContext", "HarnessError"]
