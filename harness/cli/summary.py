"""What `harness run` prints about a trial that has ended, and about a search."""

import shlex
from collections.abc import Sequence

from datalayer.base.progress import table
from harness.checkpoints.store import checkpoint_name
from harness.cli.hparam_columns import hparam_cells, varied_names
from harness.experiment.outcome import TrialOutcome
from harness.job.history import Goal
from harness.job.metrics import format_metrics
from harness.job.spec import Job
from harness.search.brackets import Bracket

_ENDINGS = {"finished": "finished", "stopped": "was stopped by the searcher"}


def describe_trial(outcome: TrialOutcome) -> list[str]:
    job, result = outcome.job, outcome.result
    if outcome.status == "invalid":
        reason = f": {job.secrets.masked_text(outcome.reason)}" if outcome.reason else ""
        return [f"Trial {outcome.trial_id} has invalid hyperparameters{reason}"]
    if result is None:
        return []
    ended = (
        f"Trial {outcome.trial_id} {_ENDINGS.get(outcome.status, 'was saved')} after {result.batches} batches"
    )
    if outcome.status == "stopped" and not result.export:
        return [f"{ended}: {format_metrics(result.metrics)}"]
    locations = {
        "metrics": job.metrics_path,
        "checkpoint": result.checkpoint,
        "best checkpoint": result.best_checkpoint if result.best_checkpoint != result.checkpoint else None,
        "model": result.export,
        "charts": f"tensorboard --logdir {shlex.quote(str(job.events_dir))}",
    }
    return [
        f"{ended} ({result.records} records)",
        *([f"  last validation: {format_metrics(result.metrics)}"] if result.metrics else []),
        *(f"  {name}: {location}" for name, location in locations.items() if location),
    ]


def describe_bracket(bracket: Bracket) -> str:
    *earlier, whole = dict.fromkeys(rung.count for rung in bracket.rungs)
    trials = f"{bracket.trials} trial{'s' * (bracket.trials != 1)}"
    compared = f", compared after {', '.join(map(str, earlier))}" if earlier else ""
    return f"Bracket: {trials} of up to {whole} {bracket.rungs[-1].unit}{compared}"


def describe_search(outcomes: Sequence[TrialOutcome], goal: Goal) -> list[str]:
    """A row for each trial, with its best validation and the hyperparameters in which trials differ."""
    outcomes = sorted(outcomes, key=lambda outcome: outcome.trial_id)
    values = [hparam_cells(outcome.job) for outcome in outcomes]
    varied = varied_names(values)
    bests = [outcome.result.best_validation if outcome.result else None for outcome in outcomes]
    winner = next(iter(goal.ranked(bests)), None)
    rows = [["trial", "status", "batches", f"best {goal.metric}", "at batch", *varied]]
    verdict = f"No trial reported a number for {goal.metric}, so none is the best."
    for outcome, best, found in zip(outcomes, bests, values, strict=True):
        result = outcome.result
        score = [f"{best.metrics[goal.metric or '']:.6g}", str(best.batches)] if best else ["", ""]
        if result and not best:  # A metric that is NaN has no best.
            score[0] = str(result.metrics.get(goal.metric or "", ""))
        start = [str(outcome.trial_id), outcome.status, str(result.batches) if result else ""]
        rows.append([*start, *score, *(found.get(name, "") for name in varied)])
        if result and best and best is winner:
            verdict = f"The best is trial {outcome.trial_id}, with {goal.metric}={score[0]}"
            if (result.best_checkpoint or "").endswith(checkpoint_name(best.batches)):
                verdict += f": {result.best_checkpoint}"
            else:
                verdict += (
                    f" after batch {best.batches}, of which it has no checkpoint: {outcome.job.trial_dir}"
                )
    return ["", *table(rows), verdict, f"All results are in {outcomes[0].job.output_dir}"]


def describe_failures(outcomes: Sequence[TrialOutcome]) -> list[str]:
    """A search's errors have scrolled away by its end."""
    failed = sorted((each for each in outcomes if each.error), key=lambda each: each.trial_id)
    if not failed:
        return []
    numbers = ", ".join(str(each.trial_id) for each in failed)
    last_line = str(failed[0].error).rstrip().rpartition("\n")[2]
    return [
        f"{len(failed)} of {len(outcomes)} trials failed: {numbers}. Trial {failed[0].trial_id}: {last_line}",
        f"To try them again, add: {resume_options(failed[0].job)}",
    ]


def resume_options(job: Job) -> str:
    return f"--resume --output {shlex.quote(str(job.output_dir))}"
