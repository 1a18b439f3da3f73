"""Keeps a view at the foot of a terminal. Elsewhere, logs it now and then."""

import logging
import sys
import time
from contextlib import suppress

from rich.console import Console
from rich.live import Live

from harness.cli.views import View
from harness.experiment.outcome import TrialOutcome, TrialUpdate

log = logging.getLogger("harness")


class Display:
    """Appears with a batch and goes when no trial runs, which leaves the line to a dataset's build."""

    def __init__(self, view: View, log_every_s: float = 30.0) -> None:
        self._view, self._log_every_s = view, log_every_s
        self._logged_at: float | None = None
        self._live: Live | None = None
        self._running: set[int] = set()

    def update(self, update: TrialUpdate) -> None:
        self._view.update(update)
        if update.state == "running":
            self._running.add(update.job.trial.trial_id)
        else:
            self._note_idle(update.job.trial.trial_id)
        if update.progress is None or self._live:
            return
        now = time.monotonic()
        if sys.stderr.isatty():
            self._start_drawing()
        elif self._logged_at is None:
            self._logged_at = now
        elif now - self._logged_at >= self._log_every_s:
            self._logged_at = now
            for line in self._view.log_lines():
                log.info("%s", line)

    def end(self, outcome: TrialOutcome) -> None:
        self._view.end(outcome)
        self._note_idle(outcome.trial_id)

    def close(self) -> None:
        if self._live:
            with suppress(OSError):  # The terminal may have gone.
                self._live.stop()
        self._live = None

    def _note_idle(self, trial_id: int) -> None:
        self._running.discard(trial_id)
        if not self._running:
            self.close()

    def _start_drawing(self) -> None:
        screen = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = Live(
            console=screen,
            get_renderable=lambda: self._view.draw(screen.height),
            transient=True,
            # Lines for the same terminal have to go above the view. Those for a file or a pipe go there.
            redirect_stdout=sys.stdout.isatty(),
        )
        self._live.start(refresh=True)
