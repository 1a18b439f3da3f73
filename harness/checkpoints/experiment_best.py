"""Keeps `save_experiment_best` checkpoints over all of an experiment's trials."""

from dataclasses import replace

from harness.checkpoints.retention import Retention
from harness.checkpoints.store import CheckpointStore
from harness.experiment.output import note_finished
from harness.job.history import History, Validation
from harness.job.spec import Job, TrialResult
from master_config import ExperimentConfig


class ExperimentBest:
    """A trial cannot know what later ones will score, so it ends with its own N best. This thins them out."""

    def __init__(self, config: ExperimentConfig) -> None:
        storage = config.checkpoint_storage
        self._count = storage.save_experiment_best
        self._for_a_trial = replace(Retention.of(config), best=storage.save_trial_best)
        # The finished trials that hold one of the best, with all their checkpoints.
        self._holders: list[tuple[Job, TrialResult, list[History]]] = []

    def add(self, job: Job, result: TrialResult) -> TrialResult:
        """Removes what this finished trial has beaten. Returns its result, naming only what is left."""
        if self._count <= self._for_a_trial.best:
            return result
        trials = [*self._holders, (job, result, CheckpointStore.of(job).histories())]
        validations = (each.fresh_validation for *_, stored in trials for each in stored)
        best = self._for_a_trial.goal.ranked(validations)[: self._count]
        if not best:
            return result
        pruned = [self._prune(*trial, best) for trial in trials]
        self._holders = [trial for trial in pruned if _among(best, trial[2])]
        return pruned[-1][1]

    def _prune(
        self, job: Job, result: TrialResult, stored: list[History], best: list[Validation]
    ) -> tuple[Job, TrialResult, list[History]]:
        store = CheckpointStore.of(job)
        kept = self._for_a_trial.kept(stored, trial_is_over=True) | _among(best, stored)
        left = [each for each in stored if each.batches in kept]
        newest, its_best = store.locate_newest_and_best(left, self._for_a_trial.goal)
        result = replace(result, checkpoint=newest, best_checkpoint=its_best)
        note_finished(job, result)
        store.keep_only(kept)
        return job, result, left


def _among(best: list[Validation], stored: list[History]) -> set[int]:
    # By identity, since two trials may have equal validations.
    return {each.batches for each in stored if any(each.validation is one for one in best)}
