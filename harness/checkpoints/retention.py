"""Decides which validations get a checkpoint, and which checkpoints are kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.job.history import Goal, History
from master_config import ExperimentConfig


@dataclass(frozen=True)
class Retention:
    goal: Goal
    policy: str
    latest: int
    best: int

    @classmethod
    def of(cls, config: ExperimentConfig) -> "Retention":
        storage = config.checkpoint_storage
        # The experiment's N best are all among the N best of their own trials. See `Pruner`.
        best = max(storage.save_trial_best, storage.save_experiment_best)
        return cls(Goal.of(config), config.checkpoint_policy, storage.save_trial_latest, best)

    def wants(self, history: History) -> bool:
        """Whether `checkpoint_policy` asks for a checkpoint now. With no metric, any may be the best."""
        validation = history.fresh_validation
        if validation is None or self.policy == "none":
            return False
        is_best = history.best is not None and history.best.batches == validation.batches
        return self.policy == "all" or is_best or self.goal.metric not in validation.metrics

    def kept(self, stored: Sequence[History], trial_is_over: bool) -> set[int]:
        """The batch counts of the checkpoints to keep. A trial under way keeps one to resume from."""
        newest_first = sorted((each.batches for each in stored), reverse=True)
        best = self.goal.ranked(each.fresh_validation for each in stored)[: self.best]
        # If the best should be kept but no validation can be ranked, keep the newest instead.
        may_drop_newest = trial_is_over and (best or not self.best)
        latest = self.latest if may_drop_newest else max(self.latest, 1)
        return {*newest_first[:latest], *(each.batches for each in best)}
