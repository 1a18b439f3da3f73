"""Tells the user what is going on: a bar on a terminal, and a log line now and then elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datalayer.base.threads import every

logger = logging.getLogger("datalayer")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)

LOG_INTERVAL_S = 10.0
_DRAW_INTERVAL_S = 0.2


def say(message: str, level: int = logging.INFO) -> None:
    """Log a message. A program that has not set logging up still shows it."""
    if logger.hasHandlers():
        logger.log(level, "%s", message)
    elif logger.isEnabledFor(level) and sys.stderr is not None:
        print(("Warning: " if level >= logging.WARNING else "") + message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(message, logging.WARNING)


def table(rows: list[list[str]]) -> list[str]:
    """Lines with aligned columns. Control characters are escaped, so that they cannot act on the terminal."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@dataclass(frozen=True)
class Status:
    text: str
    done: int = 0
    total: int | None = None


class Progress(contextlib.ExitStack):
    """Shows `status()` from a thread while it is entered, so that a stalled job still shows."""

    def __init__(self, title: str, status: Callable[[], Status]) -> None:
        super().__init__()
        self._title, self._status = title, status
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        self._started = time.monotonic()
        on_terminal = sys.stderr is not None and sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self.callback(lambda: self._bar and self._bar.stop())
        self.enter_context(
            every(_DRAW_INTERVAL_S, self._draw) if on_terminal else every(LOG_INTERVAL_S, self._log)
        )
        return self

    def _log(self) -> None:
        say(f"{self._title}: {self._status().text}, after {time.monotonic() - self._started:.0f} s")

    def _draw(self) -> None:
        status = self._status()
        self._bar = bar = self._bar or _start_bar(self._title)
        bar.update(bar.task_ids[0], completed=status.done, total=status.total, text=status.text, refresh=True)


def _start_bar(title: str) -> Any:
    from rich import console, progress  # Slow to load, and most work ends before a bar appears.

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[text]}", markup=False),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(title, total=None, text="")
    bar.start()
    return bar
