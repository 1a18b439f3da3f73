"""Removes the checkpoints that a trial could not know to be unwanted while it ran."""

from dataclasses import replace

from harness.checkpoints.retention import Retention
from harness.checkpoints.store import CheckpointStore
from harness.experiment.outcome import TrialOutcome
from harness.experiment.results import save_outcome
from harness.job.history import History, Validation
from master_config import ExperimentConfig


class Pruner:
    """A rank keeps a checkpoint to go on from, and all that may be among the `save_experiment_best`."""

    def __init__(self, config: ExperimentConfig) -> None:
        storage = config.checkpoint_storage
        self._trial_retention = replace(Retention.of(config), best=storage.save_trial_best)
        self._count = (
            storage.save_experiment_best if storage.save_experiment_best > storage.save_trial_best else 0
        )
        # The ended trials that hold one of the experiment's best, with all their checkpoints.
        self._trials_with_best: list[tuple[TrialOutcome, list[History]]] = []

    def add(self, outcome: TrialOutcome) -> TrialOutcome:
        """Prunes a trial that has ended, and those that it has beaten. Updates the result's locations."""
        if outcome.status == "finished" and not self._count and self._trial_retention.latest:
            return outcome
        stored = CheckpointStore.of(outcome.job).histories()
        if outcome.status == "invalid":
            return self._prune(outcome, stored, [])[0]
        trials = [*self._trials_with_best, (outcome, stored)]
        validations = (each.fresh_validation for _, stored in trials for each in stored)
        best = self._trial_retention.goal.ranked(validations)[: self._count]
        if outcome.status == "finished" and self._count and not best:
            return outcome
        pruned = [self._prune(*trial, best) for trial in trials]
        self._trials_with_best = [trial for trial in pruned if _among(best, trial[1])]
        return pruned[-1][0]

    def _prune(
        self, outcome: TrialOutcome, stored: list[History], best: list[Validation]
    ) -> tuple[TrialOutcome, list[History]]:
        store = CheckpointStore.of(outcome.job)
        kept = self._trial_retention.kept(stored, trial_is_over=True) | _among(best, stored)
        left = [each for each in stored if each.batches in kept]
        if outcome.result:
            newest, trial_best = store.locate_newest_and_best(left, self._trial_retention.goal)
            result = replace(outcome.result, checkpoint=newest, best_checkpoint=trial_best)
            outcome = replace(outcome, result=result)
            save_outcome(outcome)
        store.keep_only(kept)
        return outcome, left


def _among(best: list[Validation], stored: list[History]) -> set[int]:
    # By identity, since two trials may have equal validations.
    return {each.batches for each in stored if any(each.validation is one for one in best)}
