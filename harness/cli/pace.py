"""How far a trial has got and how long it has left, in words."""

import datetime
import time

from harness.job.spec import Progress


class Pace:
    """Times the reports of one trial, from one start."""

    def __init__(self) -> None:
        self._reports = 0
        self._clock_start = (0.0, 0)

    def describe(self, report: Progress) -> str:
        now = time.monotonic()
        self._reports += 1
        # The clock starts with the second report, because the first batch also traces the model.
        if self._reports <= 2:
            self._clock_start = (now, report.batches)
        return describe(report, now - self._clock_start[0], report.batches - self._clock_start[1])


def describe(report: Progress, elapsed_s: float, batches_meanwhile: int) -> str:
    parts = [f"batch {report.batches}/{report.total_batches}"]
    if report.loss is not None:
        parts.append(f"loss={report.loss:.4g}")
    if batches_meanwhile > 0:
        left_s = elapsed_s / batches_meanwhile * (report.total_batches - report.batches)
        parts.append(f"ETA {datetime.timedelta(seconds=round(left_s))}")
    return "  ".join(parts)
