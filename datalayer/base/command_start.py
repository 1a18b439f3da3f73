"""Lets Ctrl-C end the `datalayer` command quietly while it loads, before its `main` can catch anything.

The package imports this first. In any other program it does nothing.
"""

import os
import signal
import sys


def _end(*_: object) -> None:
    os._exit(128 + signal.SIGINT)


def _is_command() -> bool:
    """By the interpreter's own arguments, since a worker is given the `sys.argv` of its parent."""
    program = sys.orig_argv[-len(sys.argv)] if len(sys.orig_argv) > len(sys.argv) > 0 else ""
    return os.path.basename(program) == "datalayer"


def finish_loading() -> None:
    """From here on, Ctrl-C raises KeyboardInterrupt again."""
    if signal.getsignal(signal.SIGINT) is _end:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _end)
