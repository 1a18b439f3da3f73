"""Runs an experiment's trials, one after another, into an output folder."""

import itertools
import logging
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness.entrypoint import check_entrypoint
from harness.errors import UsageError
from harness.job import Job, TrialResult
from harness.launch.local import LocalLauncher
from harness.searcher import plan_trials
from master_config import ExperimentConfig

log = logging.getLogger("harness")


def run_experiment(
    config: ExperimentConfig, model_dir: Path, output_dir: Path | None
) -> Iterator[tuple[Job, TrialResult]]:
    """Yields each trial as it ends. What can be checked without TensorFlow is checked before any starts."""
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    launcher = LocalLauncher(config.resources.slots_per_trial)
    if config.ignored_keys:
        log.info("These settings have no effect here: %s", ", ".join(config.ignored_keys))
    output_dir = _make_output_dir(output_dir, config.name or config.description or "experiment")
    for trial in plan_trials(config):
        job = Job(config, trial, model_dir, output_dir)
        _claim(job.trial_dir)
        log.info("Starting trial %d in %s", trial.trial_id, job.trial_dir)
        yield job, launcher.run(job)


def prepare_experiment(config: ExperimentConfig, model_dir: Path) -> None:
    """Builds the datasets of every trial and brings them into the local cache, in one process a trial."""
    model_dir = model_dir.resolve()
    check_entrypoint(config, model_dir)
    launcher = LocalLauncher(slots=1)
    with tempfile.TemporaryDirectory(prefix="harness-prepare-") as scratch:
        for trial in plan_trials(config):
            launcher.run(Job(config, trial, model_dir, Path(scratch), prepare_only=True))


def _make_output_dir(chosen: Path | None, name: str) -> Path:
    try:
        if chosen is not None:
            chosen.mkdir(parents=True, exist_ok=True)
            return chosen.resolve()
        return _new_run_dir(Path("runs").resolve(), name)
    except OSError as error:
        raise UsageError(
            f"cannot create the output folder {error.filename}: {error.strerror}. Choose another --output."
        ) from None


def _new_run_dir(parent: Path, name: str) -> Path:
    parent.mkdir(exist_ok=True)
    label = "-".join(re.findall(r"\w+", name))[:40] or "experiment"
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
    attempts = itertools.count(2)
    folder = parent / stem
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = parent / f"{stem}-{next(attempts)}"


def _claim(trial_dir: Path) -> None:
    try:
        trial_dir.mkdir()
    except FileExistsError:
        raise UsageError(
            f"{trial_dir.parent} already holds a run, and would be overwritten. "
            "Choose another --output, or remove that folder."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot create {trial_dir}: {error.strerror}. Choose another --output.") from None
