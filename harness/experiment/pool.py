"""Runs jobs side by side, one on each launcher."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from harness.distributed.stopping import Preemption
from harness.experiment.outcome import TrialOutcome
from harness.experiment.restarts import run_with_restarts
from harness.job.spec import Job, Progress
from harness.launch.slot_pool import Launcher
from harness.launch.tagging import tagged_logs

# A signal that reaches another thread does not wake this one, which must run its handler.
_POLL_S = 0.1
_WAIT_FOR_ABANDONED_S = 10.0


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
        self._size, self._free = len(launchers), list(launchers)
        self._preemption, self._on_progress = preemption, on_progress
        self._busy: dict[int, Launcher] = {}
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
        return bool(self._free)

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def start(self, job: Job) -> None:
        trial_id = job.trial.trial_id
        launcher = self._busy[trial_id] = self._free.pop(0)
        if self._size == 1:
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
        self._free.append(self._busy.pop(outcome.trial_id))
        self._restarts[outcome.trial_id] = outcome.restarts
        if thread := self._threads.pop(outcome.trial_id, None):
            thread.join()
        return outcome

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
