"""Runs an experiment's trials, one after another, into an output folder."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from harness.distributed.stopping import Preempted, Preemption
from harness.errors import ExperimentError, HarnessError, RankError
from harness.experiment.best_checkpoints import ExperimentBest
from harness.experiment.output import claim_output, finished_result, mark_finished, mark_unfinished
from harness.job.spec import Job, OnProgress, TrialResult
from harness.launch.local import LocalLauncher
from harness.search.plan import plan_trials
from harness.trial.entrypoint import check_entrypoint
from harness.trial.find_framework import framework_for_launcher
from master_config import ExperimentConfig

log = logging.getLogger("harness")


class Launcher(Protocol):
    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. Raises `Preempted`, `RankError`, or a `HarnessError` that would recur."""


@dataclass(frozen=True)
class TrialOutcome:
    """How a trial ended. `result` is None if it failed, or was preempted before it trained."""

    job: Job
    status: Literal["finished", "failed", "preempted"]
    result: TrialResult | None = None
    error: HarnessError | None = None
    restarts: int = 0


def run_experiment(
    config: ExperimentConfig,
    model_dir: Path,
    output_dir: Path | None,
    *,
    resume: bool = False,
    launcher: Launcher | None = None,
    preemption: Preemption | None = None,
    on_progress: OnProgress = lambda progress: None,
) -> Iterator[TrialOutcome]:
    """Yields each trial's outcome, even if it finished before a resume.

    Only preemption ends it early, or a mistake that all trials would meet.
    What can be checked without loading the framework is checked before any trial starts.
    """
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    framework_for_launcher(config, model_dir).check(config.resources.slots_per_trial)
    launcher = launcher or LocalLauncher(config.resources.slots_per_trial)
    preemption = preemption or Preemption()
    trials, best = plan_trials(config), ExperimentBest(config)
    with claim_output(output_dir, config, trials, resume) as output:
        for trial in trials:
            job = Job(config, trial, model_dir, output.folder, resume=resume, run_id=output.run_id)
            if result := finished_result(job):
                log.info("Trial %d has finished already", trial.trial_id)
                yield TrialOutcome(job, "finished", best.add(job, result))
                continue
            mark_unfinished(job)
            outcome = _run_trial(job, launcher, preemption, on_progress)
            if outcome.status == "finished" and outcome.result:
                outcome = replace(outcome, result=best.add(job, outcome.result))
            yield outcome
            if outcome.status == "preempted" or isinstance(outcome.error, ExperimentError):
                return


def _run_trial(job: Job, launcher: Launcher, preemption: Preemption, on_progress: OnProgress) -> TrialOutcome:
    restarts, allowed = 0, job.config.max_restarts
    while not preemption.requested:
        log.info("Starting trial %d in %s", job.trial.trial_id, job.trial_dir)
        try:
            result = launcher.run(replace(job, resume=True) if restarts else job, preemption, on_progress)
        except Preempted:
            break
        except HarnessError as error:
            if not isinstance(error, RankError) or restarts == allowed or preemption.requested:
                return TrialOutcome(job, "failed", error=error, restarts=restarts)
            restarts += 1
            log.warning("%s\nRestart %d of %d follows.", error, restarts, allowed)
            continue
        if result.preempted:
            return TrialOutcome(job, "preempted", result, restarts=restarts)
        mark_finished(job, result)
        return TrialOutcome(job, "finished", result, restarts=restarts)
    return TrialOutcome(job, "preempted", restarts=restarts)


def prepare_experiment(config: ExperimentConfig, model_dir: Path, launcher: Launcher | None = None) -> None:
    """Builds the datasets of every trial and brings them into the local cache, in one process a trial."""
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    framework_for_launcher(config, model_dir).check(slots=1)
    launcher = launcher or LocalLauncher(slots=1)
    with tempfile.TemporaryDirectory(prefix="harness-prepare-") as scratch:
        for trial in plan_trials(config):
            job = Job(config, trial, model_dir, Path(scratch), prepare_only=True)
            launcher.run(job, Preemption(), lambda progress: None)
