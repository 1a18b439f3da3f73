"""The `python -m benchmarks` command."""

from benchmarks.cases import main

__all__ = ["main"]
