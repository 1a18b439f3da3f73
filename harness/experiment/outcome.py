"""What the runner tells its caller about each trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harness.errors import HarnessError
from harness.job.spec import Job, Progress, TrialResult


@dataclass(frozen=True)
class TrialOutcome:
    """How a trial ended. `result` is None if it failed, was invalid, or was preempted before it trained.

    `stopped` is by the searcher. `invalid` is by `InvalidHP`, whose text is the `reason`.
    `paused` is the end of one job, and the runner never yields it.
    """

    job: Job
    status: Literal["finished", "stopped", "invalid", "failed", "preempted", "paused"]
    result: TrialResult | None = None
    error: HarnessError | None = None
    restarts: int = 0
    reason: str = ""

    @property
    def trial_id(self) -> int:
        return self.job.trial.trial_id


@dataclass(frozen=True)
class TrialUpdate:
    """News of a trial that has not ended. `result` is that of its latest rung.

    `progress` is None when it starts, restarts or goes on.
    """

    job: Job
    state: Literal["running", "paused"]
    progress: Progress | None = None
    result: TrialResult | None = None


OnUpdate = Callable[[TrialUpdate], None]
