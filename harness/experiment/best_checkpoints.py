"""Keeps `save_experiment_best` checkpoints over all of an experiment's trials."""

from dataclasses import replace

from harness.checkpoints.retention import Retention
from harness.checkpoints.store import CheckpointStore
from harness.experiment.output import mark_finished
from harness.job.history import History, Validation
from harness.job.spec import Job, TrialResult
from master_config import ExperimentConfig


class ExperimentBest:
    """A trial cannot know what later ones will score, so it keeps its own N best. This prunes them."""

    def __init__(self, config: ExperimentConfig) -> None:
        storage = config.checkpoint_storage
        self._count = storage.save_experiment_best
        self._trial_retention = replace(Retention.of(config), best=storage.save_trial_best)
        # The finished trials that hold one of the best, with all their checkpoints.
        self._trials_with_best: list[tuple[Job, TrialResult, list[History]]] = []

    def add(self, job: Job, result: TrialResult) -> TrialResult:
        """Removes the checkpoints that this trial has beaten. Returns its result with updated locations."""
        if self._count <= self._trial_retention.best:
            return result
        trials = [*self._trials_with_best, (job, result, CheckpointStore.of(job).histories())]
        validations = (each.fresh_validation for *_, stored in trials for each in stored)
        best = self._trial_retention.goal.ranked(validations)[: self._count]
        if not best:
            return result
        pruned = [self._prune(*trial, best) for trial in trials]
        self._trials_with_best = [trial for trial in pruned if _among(best, trial[2])]
        return pruned[-1][1]

    def _prune(
        self, job: Job, result: TrialResult, stored: list[History], best: list[Validation]
    ) -> tuple[Job, TrialResult, list[History]]:
        store = CheckpointStore.of(job)
        kept = self._trial_retention.kept(stored, trial_is_over=True) | _among(best, stored)
        left = [each for each in stored if each.batches in kept]
        newest, trial_best = store.locate_newest_and_best(left, self._trial_retention.goal)
        result = replace(result, checkpoint=newest, best_checkpoint=trial_best)
        mark_finished(job, result)
        store.keep_only(kept)
        return job, result, left


def _among(best: list[Validation], stored: list[History]) -> set[int]:
    # By identity, since two trials may have equal validations.
    return {each.batches for each in stored if any(each.validation is one for one in best)}
