"""The `datalayer` command."""

from datalayer.cli.parser import main

__all__ = ["main"]
