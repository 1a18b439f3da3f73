"""What `harness run` prints about a trial that has ended, and about a search."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from datalayer.base.progress import table
from harness.experiment.outcome import TrialOutcome
from harness.job.history import Goal
from harness.job.metrics import format_metrics


def describe_trial(outcome: TrialOutcome) -> list[str]:
    job, result = outcome.job, outcome.result
    if result is None:
        return []
    ended = "finished" if outcome.status == "finished" else "was saved"
    locations = {
        "metrics": job.metrics_path,
        "checkpoint": result.checkpoint,
        "best checkpoint": result.best_checkpoint if result.best_checkpoint != result.checkpoint else None,
        "model": result.export,
        "charts": f"tensorboard --logdir {shlex.quote(str(job.events_dir))}",
    }
    return [
        f"Trial {job.trial.trial_id} {ended} after {result.batches} batches ({result.records} records)",
        *([f"  last validation: {format_metrics(result.metrics)}"] if result.metrics else []),
        *(f"  {name}: {location}" for name, location in locations.items() if location),
    ]


def describe_search(outcomes: Sequence[TrialOutcome], goal: Goal) -> list[str]:
    """A row for each trial, with its best validation and the hyperparameters in which trials differ."""
    secrets = outcomes[0].job.secrets
    values = [_flatten(secrets.masked(outcome.job.trial.hparams)) for outcome in outcomes]
    names = dict.fromkeys(name for found in values for name in found)
    varied = [name for name in names if len({found.get(name) for found in values}) > 1]
    bests = [outcome.result.best_validation if outcome.result else None for outcome in outcomes]
    winner = next(iter(goal.ranked(bests)), None)
    rows = [["trial", "status", f"best {goal.metric}", "at batch", *varied]]
    verdict = f"No trial reported a number for {goal.metric}, so none is the best."
    for outcome, best, found in zip(outcomes, bests, values, strict=True):
        score = [f"{best.metrics[goal.metric or '']:.6g}", str(best.batches)] if best else ["", ""]
        if not best and outcome.result:  # A metric that is NaN has no best.
            score[0] = str(outcome.result.metrics.get(goal.metric or "", ""))
        number = outcome.job.trial.trial_id
        rows.append([str(number), outcome.status, *score, *(found.get(name, "") for name in varied)])
        if outcome.result and best is winner is not None:
            location = outcome.result.best_checkpoint or outcome.job.trial_dir
            verdict = f"The best is trial {number}, with {goal.metric}={score[0]}: {location}"
    return ["", *table(rows), verdict, f"All results are in {outcomes[0].job.output_dir}"]


def _flatten(hparams: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in hparams.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = f"{value:.6g}" if type(value) is float else str(value)
    return flat
