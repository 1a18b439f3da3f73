"""Tells the user what is going on: a bar on a terminal, and a log line now and then elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    """Aligned columns. A stranger's control characters are shown, and not sent to the terminal."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@dataclass(frozen=True)
class Status:
    text: str
    done: int = 0
    total: int | None = None


class Progress:
    """Shows `status()` from a thread while it is entered, so that a stalled job still shows."""

    def __init__(self, title: str, status: Callable[[], Status]) -> None:
        self._title, self._status = title, status
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, name="datalayer-progress", daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self._done.set()
        self._thread.join()

    def _show(self) -> None:
        if self._done.wait(_DRAW_INTERVAL_S):
            return
        if sys.stderr is not None and sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
            self._draw()
            return
        began = time.monotonic()
        while not self._done.wait(LOG_INTERVAL_S):
            say(f"{self._title}: {self._status().text}, after {time.monotonic() - began:.0f} s")

    def _draw(self) -> None:
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[text]}", markup=False),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task(self._title, total=None, text="")
            while not self._done.is_set():
                status = self._status()
                bar.update(task, completed=status.done, total=status.total, text=status.text, refresh=True)
                self._done.wait(_DRAW_INTERVAL_S)
