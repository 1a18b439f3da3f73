"""Asks the searcher what to train, runs that in the pool, and tells it what came of it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harness.distributed.stopping import Preemption
from harness.errors import ExperimentError
from harness.experiment.endings import Endings
from harness.experiment.outcome import OnUpdate, TrialOutcome, TrialUpdate
from harness.experiment.pool import Pool
from harness.experiment.results import remove_outcome, save_outcome, saved_outcome
from harness.experiment.search_state import SearchState
from harness.job.history import Goal
from harness.job.spec import Job, Progress, TrialSpec
from harness.launch.slot_pool import Launcher
from harness.search.searcher import ENDED, Assignment
from master_config import ExperimentConfig

log = logging.getLogger("harness")


class SearchLoop:
    """Every step is safe to repeat, so a kill may come between any two.

    A job that had ended but was not yet told is asked for again. Its `result.json` then answers, or the
    checkpoint at its rung does, without training.
    """

    def __init__(
        self,
        config: ExperimentConfig,
        state: SearchState,
        job_for: Callable[[TrialSpec], Job],
        launchers: Sequence[Launcher],
        preemption: Preemption,
        on_update: OnUpdate,
    ) -> None:
        self._state, self._search, self._results = state, state.search, state.results
        self._job_for, self._preemption, self._on_update = job_for, preemption, on_update
        self._goal, self._endings = Goal.of(config), Endings(config)
        self._pool = Pool(launchers, preemption, self._show_progress)

    def run(self) -> Iterator[TrialOutcome]:
        preempted: dict[int, TrialOutcome] = {}
        with self._pool:
            yield from self._recall()
            while True:
                yield from self._fill_pool()
                if not self._pool.is_busy:
                    break
                outcome = self._pool.wait()
                if isinstance(outcome.error, ExperimentError):
                    yield outcome
                    return
                if outcome.status == "preempted":
                    # The signal may have reached only this trial's ranks.
                    self._preemption.request()
                    preempted[outcome.trial_id] = outcome
                    continue
                if outcome.status in ("finished", "invalid"):
                    save_outcome(outcome)
                yield from self._tell(outcome)
            if self._search.is_done:
                yield from self._endings.export_best(self._pool)
            else:
                yield from self._unfinished(preempted)

    def _recall(self) -> Iterator[TrialOutcome]:
        """Reports the trials that had ended or paused before a resume."""
        for trial_id, status in self._search.statuses().items():
            job, result = self._job(trial_id), self._results.get(trial_id)
            if status not in ("finished", "stopped", "invalid"):
                if result:
                    self._on_update(TrialUpdate(job, "paused", result=result))
            elif (saved := saved_outcome(job)) and saved.status == status:
                yield from self._endings.add(saved)
            elif result and result.export and not job.export_dir.exists():
                # The output folder was lost, and a checkpoint storage holds no exported models.
                ended = TrialOutcome(job, status, replace(result, export=None))
                yield from self._endings.add(ended, has_lost_model=result.checkpoint is not None)
            else:
                yield from self._endings.add(
                    TrialOutcome(job, status, None if status == "invalid" else result)
                )

    def _fill_pool(self) -> Iterator[TrialOutcome]:
        while self._pool.has_room and not self._preemption.requested and (asked := self._search.ask()):
            job = self._job_for_assignment(asked)
            if saved := saved_outcome(job):
                log.info("Trial %d has %s already", saved.trial_id, "finished" if saved.result else "ended")
                yield from self._tell(saved)
                continue
            remove_outcome(job)
            if earlier := self._results.get(job.trial.trial_id):
                log.info("Trial %d goes on after batch %d", job.trial.trial_id, earlier.batches)
            else:
                log.info("Starting trial %d in %s", job.trial.trial_id, job.trial_dir)
            self._pool.start(job)

    def _job_for_assignment(self, asked: Assignment) -> Job:
        job = self._job_for(asked.trial)
        return replace(job, pause_at=asked.pause_at, resume=job.resume or job.trial.trial_id in self._results)

    def _tell(self, outcome: TrialOutcome) -> Iterator[TrialOutcome]:
        trial_id, result = outcome.trial_id, outcome.result
        if result:
            self._results[trial_id] = result
            metric = result.metrics.get(self._goal.metric or "")
            ended = self._search.tell(trial_id, metric, finished=not result.paused)
        elif outcome.status == "invalid":
            ended = self._search.tell_invalid(trial_id)
        else:
            ended = self._search.tell_failed(trial_id)
        self._state.save()
        if outcome.status == "paused":
            self._on_update(TrialUpdate(outcome.job, "paused", result=result))
        else:
            yield from self._endings.add(outcome)
        for each in ended:
            if each != trial_id or outcome.status == "paused":
                yield from self._endings.add(TrialOutcome(self._job(each), "stopped", self._results[each]))

    def _unfinished(self, preempted: dict[int, TrialOutcome]) -> Iterator[TrialOutcome]:
        """After a preemption: the trials that have begun, or else the one that was next."""
        if self._endings.held:
            yield self._endings.held
        left = [trial_id for trial_id, status in self._search.statuses().items() if status not in ENDED]
        for trial_id in [each for each in left if each in preempted or each in self._results] or left[:1]:
            outcome = preempted.get(trial_id) or TrialOutcome(self._job(trial_id), "preempted")
            yield replace(outcome, result=outcome.result or self._results.get(trial_id))

    def _show_progress(self, job: Job, progress: Progress | None) -> None:
        self._on_update(TrialUpdate(job, "running", progress, self._results.get(job.trial.trial_id)))

    def _job(self, trial_id: int) -> Job:
        return self._job_for(self._search.trial(trial_id))
