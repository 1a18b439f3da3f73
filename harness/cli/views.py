"""What `harness run` shows while it trains: a bar for one trial, and a table for a search."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from datalayer.base.progress import table
from harness.cli.hparam_columns import hparam_cells, varied_names
from harness.cli.pace import Pace
from harness.experiment.outcome import TrialOutcome, TrialUpdate
from harness.job.history import Goal, Validation
from harness.job.spec import Job, Progress, TrialResult

_MAX_ROWS = 16


class View(Protocol):
    """Another thread calls `draw`."""

    def update(self, update: TrialUpdate) -> None: ...

    def end(self, outcome: TrialOutcome) -> None: ...

    def draw(self, height: int) -> RenderableType:
        """For a terminal of `height` lines."""

    def log_lines(self) -> list[str]:
        """For a log."""


class TrialBar:
    def __init__(self) -> None:
        self._pace = Pace()
        self._latest: tuple[Progress, str] | None = None

    def update(self, update: TrialUpdate) -> None:
        if update.progress is None:
            self._pace, self._latest = Pace(), None
        else:
            self._latest = update.progress, self._pace.describe(update.progress)

    def end(self, outcome: TrialOutcome) -> None:
        self._latest = None

    def draw(self, height: int) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        if latest := self._latest:
            report, text = latest
            line.add_row(ProgressBar(report.total_batches, report.batches, width=24), Text(text))
        return line

    def log_lines(self) -> list[str]:
        return [self._latest[1]] if self._latest else []


@dataclass(frozen=True)
class _Row:
    trial_id: int
    hparams: dict[str, str]
    pace: Pace
    status: str = "running"
    progress: str = ""
    best: Validation | None = None


def _describe(row: _Row) -> str:
    return f"Trial {row.trial_id}: {row.progress}"


class TrialTable:
    """The trials that run, and below them the best of the others.

    It is one line until trials run side by side. A lone trial's ranks print straight to the terminal, and
    redrawing more lines would wipe that out.
    """

    def __init__(self, goal: Goal, planned_trials: int) -> None:
        self._goal, self._planned_trials = goal, planned_trials
        self._rows: dict[int, _Row] = {}
        self._is_side_by_side = False

    def update(self, update: TrialUpdate) -> None:
        row = self._row(update.job, update.state, update.result)
        if update.progress:
            row = replace(row, progress=row.pace.describe(update.progress))
        elif update.state == "running":
            row = replace(row, pace=Pace(), progress="starting")
        self._rows[row.trial_id] = row
        self._is_side_by_side = self._is_side_by_side or len(self._running()) > 1

    def end(self, outcome: TrialOutcome) -> None:
        self._rows[outcome.trial_id] = self._row(outcome.job, outcome.status, outcome.result)

    def draw(self, height: int) -> RenderableType:
        return Text("\n".join(self.lines(height)), no_wrap=True, overflow="ellipsis")

    def lines(self, height: int) -> list[str]:
        """Fewer than `height`: what scrolls off the top of a terminal cannot be drawn over."""
        rows = self._ranked()
        running = self._running()
        if not self._is_side_by_side:
            return ["  ".join([*map(_describe, running), self._totals(rows)])]
        varied = varied_names([row.hparams for row in rows])
        others = [row for row in rows if row.status != "running"]
        shown = (running + others)[: max(min(max(_MAX_ROWS, len(running)), height - 4), 1)]
        cells = [["trial", "status", f"best {self._goal.metric}", *varied, "progress"]]
        for row in shown:
            values = (row.hparams.get(name, "") for name in varied)
            cells.append([str(row.trial_id), row.status, self._score(row), *values, row.progress])
        return ["", *table(cells), self._totals(rows)]

    def log_lines(self) -> list[str]:
        return [self._totals(self._ranked()), *(f"  {_describe(row)}" for row in self._running())]

    def _running(self) -> list[_Row]:
        return [row for _, row in sorted(self._rows.copy().items()) if row.status == "running"]

    def _row(self, job: Job, status: str, result: TrialResult | None) -> _Row:
        row = self._rows.get(job.trial.trial_id) or _Row(job.trial.trial_id, hparam_cells(job), Pace())
        if result is None:
            return replace(row, status=status, progress="", best=row.best if status == "running" else None)
        return replace(row, status=status, progress=f"{result.batches} batches", best=result.best_validation)

    def _ranked(self) -> list[_Row]:
        rows = sorted(self._rows.copy().values(), key=lambda row: row.trial_id)
        places = {id(best): place for place, best in enumerate(self._goal.ranked(row.best for row in rows))}
        return sorted(rows, key=lambda row: places.get(id(row.best), len(rows)))

    def _score(self, row: _Row) -> str:
        return f"{row.best.metrics[self._goal.metric or '']:.6g}" if row.best else ""

    def _totals(self, ranked: list[_Row]) -> str:
        counts = Counter(row.status for row in ranked)
        counts["to start"] = self._planned_trials - (len(ranked) - counts["invalid"])
        order = ("running", "paused", "finished", "stopped", "failed", "invalid", "preempted", "to start")
        text = f"Trials: {', '.join(f'{counts[status]} {status}' for status in order if counts[status] > 0)}."
        if ranked and ranked[0].best:
            text += f" Best so far: trial {ranked[0].trial_id}, {self._goal.metric}={self._score(ranked[0])}"
        return text
