"""Shows how far a trial has got: a bar on a terminal, and a log line now and then elsewhere."""

import datetime
import logging
import sys
import time

from rich import console, progress

from harness.job.spec import Progress

log = logging.getLogger("harness")


class ProgressBar:
    """Appears with the first report, so that it leaves the line to a dataset's build until then."""

    def __init__(self, log_every_s: float = 30.0) -> None:
        self._log_every_s = log_every_s
        self._bar: progress.Progress | None = None
        self._reports = 0
        self._latest_batches = 0
        self._clock_start = (0.0, 0)
        self._logged_at = 0.0

    def show(self, report: Progress) -> None:
        now = time.monotonic()
        if report.batches < self._latest_batches:  # The trial was restarted.
            self.clear()
        self._reports, self._latest_batches = self._reports + 1, report.batches
        # The clock starts with the second report, because the first batch also traces the model.
        if self._reports <= 2:
            self._clock_start, self._logged_at = (now, report.batches), now
        text = describe(report, now - self._clock_start[0], report.batches - self._clock_start[1])
        if sys.stderr.isatty():
            self._draw(report, text)
        elif now - self._logged_at >= self._log_every_s:
            self._logged_at = now
            log.info("%s", text)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar, self._reports, self._latest_batches = None, 0, 0

    def _draw(self, report: Progress, text: str) -> None:
        if self._bar is None:
            columns = (
                progress.BarColumn(bar_width=24),
                progress.TextColumn("{task.description}", markup=False),
            )
            screen = console.Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
            self._bar = progress.Progress(*columns, console=screen, transient=True, redirect_stdout=False)
            self._bar.add_task(text)
            self._bar.start()
        task = self._bar.task_ids[0]
        self._bar.update(task, completed=report.batches, total=report.total_batches, description=text)


def describe(report: Progress, elapsed_s: float, batches_meanwhile: int) -> str:
    parts = [f"batch {report.batches}/{report.total_batches}"]
    if report.loss is not None:
        parts.append(f"loss={report.loss:.4g}")
    if batches_meanwhile > 0:
        left_s = elapsed_s / batches_meanwhile * (report.total_batches - report.batches)
        parts.append(f"ETA {datetime.timedelta(seconds=round(left_s))}")
    return "  ".join(parts)
