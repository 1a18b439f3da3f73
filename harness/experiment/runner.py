"""Runs an experiment's trials into an output folder, or prepares their datasets."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.distributed.stopping import Preemption
from harness.errors import InvalidHP
from harness.experiment.outcome import OnUpdate, TrialOutcome
from harness.experiment.output import claim_output
from harness.experiment.search_state import SearchState
from harness.experiment.searching import SearchLoop
from harness.job.spec import Job, TrialSpec
from harness.launch.local import LocalLauncher
from harness.launch.slot_pool import Launcher, local_launchers
from harness.search.plan import plan_trials
from harness.trial.code import read_code
from harness.trial.entrypoint import check_entrypoint
from harness.trial.find_framework import framework_for_launcher
from master_config import ExperimentConfig

log = logging.getLogger("harness")


def run_experiment(
    config: ExperimentConfig,
    model_dir: Path,
    output_dir: Path | None,
    *,
    resume: bool = False,
    launcher: Launcher | Sequence[Launcher] | None = None,
    slots: int | None = None,
    preemption: Preemption | None = None,
    on_update: OnUpdate = lambda update: None,
) -> Iterator[TrialOutcome]:
    """Yields each trial's outcome once, as it ends, even if that was before a resume.

    Trials run side by side in `slots` of this machine, or one on each `launcher`.
    Only preemption ends it early, or a mistake that all trials would meet.
    What can be checked without loading the framework is checked before any trial starts.
    """
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    code = read_code(config, model_dir)
    framework_for_launcher(code).check(config.resources.slots_per_trial)
    if launcher is None:
        launcher = local_launchers(slots, config)
    launchers = launcher if isinstance(launcher, Sequence) else [launcher]
    with claim_output(output_dir, config, plan_trials(config), code, resume) as output:

        def job_for(trial: TrialSpec) -> Job:
            return Job(
                config, trial, model_dir, output.folder, resume=resume, run_id=output.run_id, code=code
            )

        state = SearchState(config, output)
        yield from SearchLoop(config, state, job_for, launchers, preemption or Preemption(), on_update).run()


def prepare_experiment(config: ExperimentConfig, model_dir: Path, launcher: Launcher | None = None) -> None:
    """Builds the datasets of every trial and brings them into the local cache, in one process a trial."""
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    code = read_code(config, model_dir)
    framework_for_launcher(code).check(slots=1)
    launcher = launcher or LocalLauncher(slots=1)
    with tempfile.TemporaryDirectory(prefix="harness-prepare-") as scratch:
        for trial in plan_trials(config):
            job = Job(config, trial, model_dir, Path(scratch), prepare_only=True, code=code)
            try:
                launcher.run(job, Preemption(), lambda progress: None)
            except InvalidHP as error:
                log.info(
                    "Trial %d has invalid hyperparameters, so it needs no data: %s", trial.trial_id, error
                )
