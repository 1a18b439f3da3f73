"""Finds a command's code, runs it, and turns its errors into an exit status."""

import argparse
import io
import os
import shlex
import sys
from collections.abc import Callable

from harness.base.logs import show_logs
from harness.cli.quick_start import write_quick_start
from harness.cli.settings import show_config
from harness.errors import HarnessError, UsageError
from master_config import ConfigError

Command = Callable[[argparse.Namespace], int | None]


def load_command(name: str) -> Command:
    """Only the commands that need the data layer wait for its import."""
    if name in ("run", "prepare"):
        from harness.cli import training

        return training.run if name == "run" else training.prepare
    if name == "install-horovod":
        from harness.distributed.horovod.install import install_horovod
        from harness.launch.devices import visible_gpus

        return lambda options: install_horovod(has_gpu=bool(visible_gpus(os.environ)))
    return _init if name == "init" else show_config


def execute(command: Command, options: argparse.Namespace) -> int:
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A name that the terminal cannot show must not end a search.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command(options) or 0
        print(end="", flush=True)
    except (ConfigError, HarnessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _init(options: argparse.Namespace) -> None:
    model, config = write_quick_start(options.folder, options.pytorch)
    print(f"Wrote {model} and {config}. To train it:\n\n  harness run {shlex.quote(str(config))}")
