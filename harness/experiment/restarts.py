"""Runs one job of a trial, and restarts it after a failure."""

import logging
from collections.abc import Callable
from dataclasses import replace

from harness.distributed.stopping import Preempted, Preemption
from harness.errors import HarnessError, InvalidHP, RankError
from harness.experiment.outcome import TrialOutcome
from harness.job.spec import Job, Progress
from harness.launch.slot_pool import Launcher

log = logging.getLogger("harness")


def run_with_restarts(
    job: Job,
    launcher: Launcher,
    preemption: Preemption,
    on_progress: Callable[[Progress | None], None],
    restarts: int = 0,
) -> TrialOutcome:
    """`restarts` were spent at earlier rungs. `on_progress` gets None at each start."""
    allowed = job.config.max_restarts
    while not preemption.requested:
        on_progress(None)
        try:
            result = launcher.run(replace(job, resume=True) if restarts else job, preemption, on_progress)
        except Preempted:
            break
        except InvalidHP as error:
            return TrialOutcome(job, "invalid", restarts=restarts, reason=str(error))
        except HarnessError as error:
            if not isinstance(error, RankError) or restarts >= allowed or preemption.requested:
                return TrialOutcome(job, "failed", error=error, restarts=restarts)
            restarts += 1
            log.warning("%s\nRestart %d of %d follows.", error, restarts, allowed)
            continue
        if result.preempted:
            return TrialOutcome(job, "preempted", result, restarts=restarts)
        return TrialOutcome(job, "paused" if result.paused else "finished", result, restarts=restarts)
    return TrialOutcome(job, "preempted", restarts=restarts)
