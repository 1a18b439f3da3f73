"""Log lines on the terminal."""

import logging
import sys
from contextlib import suppress

LOGGERS = ("datalayer", "harness", "master_config")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


class _Stderr(logging.Handler):
    """Looks sys.stderr up for each line, because a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A terminal that has gone is no reason to stop training.
            # In one write, so that the lines of trials that run side by side do not mix.
            print(f"{self.format(record)}\n", end="", file=sys.stderr, flush=True)


def send_logs_to(handler: logging.Handler) -> None:
    """Makes `handler` the only receiver of our packages' logs, from INFO up."""
    for name in LOGGERS:
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.handlers = [handler]
        # Libraries such as absl put their own handler on the root logger.
        logger.propagate = False


def show_logs() -> None:
    """Prints our packages' logs on stderr, as plain text."""
    handler = _Stderr()
    handler.setFormatter(_Formatter())
    send_logs_to(handler)
