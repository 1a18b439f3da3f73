"""Winds up the trials that have ended for good, and sees that the best one has a model."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from harness.experiment.outcome import TrialOutcome
from harness.experiment.pool import Pool
from harness.experiment.pruning import Pruner
from harness.experiment.results import save_outcome
from harness.job.history import Goal
from master_config import ExperimentConfig
from master_config.sections.length import Length

log = logging.getLogger("harness")


class Endings:
    """Only a trial that reaches its end exports a model, but the best may be one that the searcher stopped.

    Such a trial is held back, with its checkpoints, until another beats it or the search is over.
    """

    def __init__(self, config: ExperimentConfig) -> None:
        self._goal, self._pruner = Goal.of(config), Pruner(config)
        self._best: TrialOutcome | None = None
        self.held: TrialOutcome | None = None

    def add(self, outcome: TrialOutcome, has_lost_model: bool = False) -> Iterator[TrialOutcome]:
        """Yields the outcomes that are now final."""
        if self._beats_best(outcome):
            needs_model = has_lost_model or (outcome.result and outcome.result.paused)
            beaten, self._best, self.held = self.held, outcome, outcome if needs_model else None
            if beaten:
                yield self._pruner.add(beaten)
        if outcome is not self.held:
            yield outcome if outcome.error else self._pruner.add(outcome)

    def export_best(self, pool: Pool) -> Iterator[TrialOutcome]:
        """Ends the held trial where it stands, as if that had been its `max_length`."""
        held = self.held
        if held is None or held.result is None:
            return
        log.info("Trial %d is the best, so its model is exported", held.trial_id)
        pool.start(replace(held.job, resume=True, pause_at=None, end_at=Length(batches=held.result.batches)))
        ended = pool.wait()
        if ended.status == "preempted":
            yield replace(held, status="preempted")
        elif ended.result is None:
            log.warning("Trial %d has only its checkpoints: %s", held.trial_id, ended.error or ended.reason)
            yield held
        else:
            exported = replace(held, result=ended.result)
            save_outcome(exported)
            yield self._pruner.add(exported)

    def _beats_best(self, outcome: TrialOutcome) -> bool:
        """Of two equals, the lower trial number wins, whichever ended first."""
        rivals = sorted(filter(None, [self._best, outcome]), key=lambda each: each.trial_id)
        ranked = self._goal.ranked(each.result.best_validation for each in rivals if each.result)
        return bool(ranked and outcome.result and ranked[0] is outcome.result.best_validation)
