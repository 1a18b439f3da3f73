"""The `harness` command. It imports next to nothing until it has taken over Ctrl-C."""

import sys
from collections.abc import Sequence

from harness.cli.signals import Stopped, signals_deferred, stop_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 when done, 1 if the work failed, and 2 for bad usage or config."""
    try:
        with stop_on_signals():
            with signals_deferred():
                from harness.cli.parser import parse

                options = parse(sys.argv[1:] if arguments is None else list(arguments))

                from harness.cli.commands import execute, load_command

                command = load_command(options.command)
            return execute(command, options)
    except Stopped as stop:
        print(f"Stopped by {stop.signal.name}.", file=sys.stderr)
        return 128 + stop.signal
