"""Runs jobs side by side, one on each launcher."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from harness.distributed.stopping import Preemption
from harness.errors import RankError
from harness.experiment.outcome import TrialOutcome
from harness.experiment.restarts import run_with_restarts
from harness.job.spec import Job, Progress
from harness.launch.slot_pool import Launcher
from harness.launch.tagging import tagged_logs

log = logging.getLogger("harness")

# A signal that reaches another thread does not wake this one, which must run its handler.
_POLL_S = 0.1
_WAIT_FOR_ABANDONED_S = 10.0
_FAILURES_BEFORE_REST = 3


@dataclass
class _Place:
    """A launcher, and the trial that it runs.

    A full GPU or a dead host fails each trial at once, and so would get nearly all of them. A place that
    keeps failing therefore sits out some jobs, twice as many each time.
    """

    launcher: Launcher
    trial_id: int | None = None
    failures_in_a_row: int = 0
    jobs_to_sit_out: int = 0


class Pool:
    """A thread watches each job. With one launcher there is no thread, and `wait` runs the job.

    Either way `on_progress` is called from `wait`. Leaving the `with` block ends the jobs that are left.
    """

    def __init__(
        self,
        launchers: Sequence[Launcher],
        preemption: Preemption,
        on_progress: Callable[[Job, Progress | None], None],
    ) -> None:
        self._places = [_Place(launcher) for launcher in launchers]
        self._preemption, self._on_progress = preemption, on_progress
        self._threads: dict[int, threading.Thread] = {}
        self._restarts: dict[int, int] = {}
        # What the calling thread has to do. The step that ends a job returns its outcome.
        self._steps: queue.SimpleQueue[Callable[[], TrialOutcome | None]] = queue.SimpleQueue()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *error: object) -> None:
        if self._threads:
            self._preemption.abandon()
        deadline = time.monotonic() + _WAIT_FOR_ABANDONED_S
        for thread in self._threads.values():
            thread.join(max(0.0, deadline - time.monotonic()))

    @property
    def has_room(self) -> bool:
        return not self.is_busy or any(not place.jobs_to_sit_out for place in self._idle())

    @property
    def is_busy(self) -> bool:
        return len(self._idle()) < len(self._places)

    def start(self, job: Job) -> None:
        place = min(self._idle(), key=lambda each: (each.jobs_to_sit_out, each.failures_in_a_row))
        trial_id, launcher = job.trial.trial_id, place.launcher
        place.trial_id, place.jobs_to_sit_out = trial_id, 0
        if len(self._places) == 1:
            self._steps.put(partial(self._run, job, launcher, partial(self._on_progress, job)))
            return
        thread = threading.Thread(
            target=self._watch, args=(job, launcher), name=f"trial-{trial_id}", daemon=True
        )
        thread.start()
        self._threads[trial_id] = thread

    def wait(self) -> TrialOutcome:
        """The outcome of the next job to end. The ranks log a line now and then meanwhile."""
        while (outcome := self._next_step()()) is None:
            pass
        self._free_place_of(outcome)
        self._restarts[outcome.trial_id] = outcome.restarts
        if thread := self._threads.pop(outcome.trial_id, None):
            thread.join()
        return outcome

    def _idle(self) -> list[_Place]:
        return [place for place in self._places if place.trial_id is None]

    def _free_place_of(self, outcome: TrialOutcome) -> None:
        for place in self._idle():
            place.jobs_to_sit_out = max(0, place.jobs_to_sit_out - 1)
        place = next(each for each in self._places if each.trial_id == outcome.trial_id)
        place.trial_id = None
        place.failures_in_a_row = place.failures_in_a_row + 1 if isinstance(outcome.error, RankError) else 0
        if place.failures_in_a_row >= _FAILURES_BEFORE_REST:
            place.jobs_to_sit_out = len(self._places) << (place.failures_in_a_row - _FAILURES_BEFORE_REST)
        others_work = any(not each.failures_in_a_row for each in self._places)
        if place.failures_in_a_row == _FAILURES_BEFORE_REST and others_work:
            log.warning(
                "Trial %d is the third in a row to fail on its slots, which now get fewer trials. "
                "Check that GPU or host. --resume tries the failed trials again.",
                outcome.trial_id,
            )

    def _next_step(self) -> Callable[[], TrialOutcome | None]:
        while True:
            with suppress(queue.Empty):
                return self._steps.get(timeout=_POLL_S)

    def _run(
        self, job: Job, launcher: Launcher, on_progress: Callable[[Progress | None], None]
    ) -> TrialOutcome:
        restarts = self._restarts.get(job.trial.trial_id, 0)
        return run_with_restarts(job, launcher, self._preemption, on_progress, restarts)

    def _watch(self, job: Job, launcher: Launcher) -> None:
        def on_progress(progress: Progress | None) -> None:
            self._steps.put(partial(self._on_progress, job, progress))

        try:
            with tagged_logs(job):
                outcome = self._run(job, launcher, on_progress)
            self._steps.put(lambda: outcome)
        except BaseException as error:
            self._steps.put(partial(_raise, error))


def _raise(error: BaseException) -> None:
    raise error
