"""The loop of a trial, for any framework: train, report, validate, save, pause, stop."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from harness.base.heartbeat import heartbeat
from harness.checkpoints.manager import CheckpointManager
from harness.distributed.stopping import StopVote
from harness.errors import HarnessError
from harness.job.history import History, Validation
from harness.job.metrics import Kind, Metrics, MetricsWriter, format_metrics, weighted_mean
from harness.job.schedule import Boundary, Schedule
from harness.job.spec import OnProgress, Progress, TrialResult
from harness.trial.controller import Controller, Ending, Reducing
from harness.worker.tensorboard import EventWriter

log = logging.getLogger("harness")

_PROGRESS_EVERY_S = 0.25


@dataclass(frozen=True)
class Reporting:
    """Where the chief reports metrics and progress."""

    writer: MetricsWriter
    on_progress: OnProgress
    events: EventWriter


class TrialLoop:
    """Takes a controller through a schedule, from `history` on. Only the chief has `reporting`.

    `revisions` gives the revisions of the datasets opened so far, by split.
    """

    def __init__(
        self,
        controller: Controller,
        schedule: Schedule,
        vote: StopVote,
        checkpoints: CheckpointManager,
        revisions: Callable[[], dict[str, list[str]]],
        reporting: Reporting | None,
        history: History,
    ) -> None:
        self._controller = controller
        self._schedule = schedule
        self._vote = vote
        self._checkpoints = checkpoints
        self._revisions = revisions
        self._reporting = reporting
        self._history = history
        self._batches = history.batches
        self._progress_due_at = 0.0
        self._has_validated = False

    def run(self, validate_first: bool, after_begin: Callable[[], None]) -> TrialResult:
        self._controller.begin(self._schedule)
        after_begin()
        if validate_first and not self._batches:
            self._validate()
        self._show_progress()
        if self._history.interrupted:
            self._finish_interrupted()
        for boundary in self._schedule.boundaries(after=self._batches):
            if self._history.stopped:
                break
            self._advance(boundary)
            if self._vote.preempted and not self._is_over:
                break
        if self._is_paused and self._history.fresh_validation is None:
            self._save(self._history, then=self._validate_for_pause)
        self._checkpoints.wait_for_upload()
        if not self._is_over:
            return self._result(export=None)
        # After the last checkpoint: a longer run must resume from the weights as training left them.
        ending = self._controller.end(self._history.latest_metrics)
        if ending:
            self._checkpoints.extend(self._batches, ending.save)
        self._refuse_divergence(ending)
        return self._result(self._checkpoints.export(self._controller.export))

    def _refuse_divergence(self, ending: Ending | None) -> None:
        goal, validation = self._checkpoints.retention.goal, self._history.validation
        problem = goal.divergence(self._history.training, validation.metrics if validation else {})
        # Weights that were restored from before the divergence make a good model.
        if problem and (ending is None or goal.divergence({}, ending.validate())):
            raise HarnessError(
                f"{problem} after batch {self._batches}, the trial's last, so it has no usable model. "
                "Lower the learning rate, or look for NaN in the data. Its checkpoints are kept."
            )

    @property
    def _is_over(self) -> bool:
        return self._history.stopped or self._batches >= self._schedule.total_batches

    @property
    def _is_paused(self) -> bool:
        return not self._is_over and self._batches >= self._schedule.pause_batches

    @property
    def _gave_only_means(self) -> bool:
        return not isinstance(self._controller, Reducing) or self._controller.gave_only_means

    def _finish_interrupted(self) -> None:
        self._vote.stopped = self._history.stopped
        self._history = replace(self._history, interrupted=False, stopped=False)
        boundary = next(self._schedule.boundaries(after=self._batches - 1), None)
        self._conclude(boundary if boundary and boundary.batches == self._batches else None)

    def _advance(self, boundary: Boundary) -> None:
        """Trains up to the boundary or to a stop before it, and does what is due there."""
        self._train(boundary.batches - self._batches)
        arrived = self._batches == boundary.batches
        if not arrived:
            # A controller may keep a wish to stop out of the votes between its batches.
            self._vote.vote_now()
        if arrived or self._vote.stopped or not self._gave_only_means:
            self._history = replace(self._history, unreported=0)
            self._report("training", self._history.training)
        self._conclude(boundary if arrived else None)

    def _conclude(self, reached: Boundary | None) -> None:
        """Validates and saves, if that is due. Without a boundary, training has stopped before one."""
        if not self._has_validated and reached and reached.validates:
            self._vote.vote_now()
        if not self._has_validated and (self._vote.stopped or (reached and reached.validates)):
            # Mistakes in validation show the first time. To guard each one would double the cost of saving.
            before = replace(self._history, interrupted=True, stopped=self._vote.stopped)
            self._save(before, then=lambda: self._evaluate(reached))
        else:
            self._evaluate(reached)
        is_due = (reached and reached.checkpoints) or self._checkpoints.retention.wants(self._history)
        if self._is_paused and self._history.fresh_validation is None:
            return  # `run` saves it, together with the pause's validation.
        if is_due or self._is_paused or self._vote.stopped or self._vote.preempted:
            self._save(self._history)

    def _evaluate(self, reached: Boundary | None) -> None:
        if reached and reached.validates:
            self._validate()
        if reached and reached.ends_epoch:
            self._controller.end_epoch(self._history.latest_metrics)
            # The last epoch may be a part of one, which a longer run continues.
            before, now = (self._schedule.epoch_after(self._batches - back)[0] for back in (1, 0))
            if now > before:
                self._history = replace(self._history, epoch_batches=0)
        if reached:
            self._vote.vote_now()
        if self._vote.stopped:
            log.info("Stopping after batch %d, as the trial requested", self._batches)
            self._history = replace(self._history, stopped=True)
            if self._history.fresh_validation is None:
                self._validate()

    def _save(self, history: History, then: Callable[[], History | None] | None = None) -> None:
        position = self._controller.feed.position(self._batches)
        self._checkpoints.save(history, self._controller.save, position, self._revisions(), then)

    def _validate_for_pause(self) -> History:
        """Comes after the state is saved. A scheduler or callback that it moves must not stay moved."""
        remembered = self._history.remembered_metrics
        self._validate()
        self._history = replace(self._history, scheduled_metrics=remembered)
        return self._history

    def _train(self, batches: int) -> None:
        before, began_s, waited_s = self._history, time.monotonic(), self._controller.feed.waited_s
        with heartbeat(f"training batches {before.batches + 1} to {before.batches + batches}"):
            trained, metrics = self._controller.train(batches, self._after_batch)
        self._batches = before.batches + trained
        if self._reporting:
            took_s = time.monotonic() - began_s
            speed = {
                "records_per_second": trained * self._schedule.global_batch_size / took_s,
                "input_wait_share": (self._controller.feed.waited_s - waited_s) / took_s,
            }
            self._reporting.events.write("speed", self._batches, speed)
        epoch_training = metrics
        if before.epoch_batches:
            epoch_training = weighted_mean(before.epoch_training, before.epoch_batches, metrics, trained)
        if before.unreported and not self._gave_only_means:
            self._report("training", before.training)
        elif before.unreported:
            # A preemption cut this stretch in two, but it gets one line, as in a run that never stopped.
            metrics = weighted_mean(before.training, before.unreported, metrics, trained)
        self._history = replace(
            before,
            batches=self._batches,
            records=self._schedule.records_after(self._batches),
            training=metrics,
            unreported=before.unreported + trained,
            epoch_training=epoch_training,
            epoch_batches=before.epoch_batches + trained,
        )
        self._show_progress()

    def _after_batch(self) -> bool:
        self._batches += 1
        self._checkpoints.check_upload()
        if self._reporting and time.monotonic() >= self._progress_due_at:
            self._show_progress()
        return self._vote.should_continue()

    def _show_progress(self) -> None:
        if self._reporting:
            loss = self._controller.latest_loss
            self._reporting.on_progress(Progress(self._batches, self._schedule.total_batches, loss))
            self._progress_due_at = time.monotonic() + _PROGRESS_EVERY_S

    def _validate(self) -> None:
        with heartbeat(f"validating after batch {self._batches}"):
            validation = Validation(self._batches, self._controller.validate())
        self._has_validated = self._batches > 0
        goal = self._checkpoints.retention.goal
        self._report("validation", validation.metrics)
        if self._history.validation is None:
            goal.require_among(validation.metrics)
        # The weights before the first batch are never saved, so they cannot be the best.
        ranked = goal.ranked([self._history.best, validation] if self._batches else [])
        best = next(iter(ranked), None)
        self._history = replace(self._history, validation=validation, best=best, scheduled_metrics=None)

    def _report(self, kind: Kind, metrics: Metrics) -> None:
        if self._reporting is None:
            return
        batches, total = self._history.batches, self._schedule.total_batches
        self._reporting.writer.write(kind, batches, self._history.records, metrics)
        self._reporting.events.write(kind, batches, metrics)
        if kind == "validation" or self._controller.verbose:
            log.info("batch %d/%d  %s: %s", batches, total, kind, format_metrics(metrics))

    def _result(self, export: str | None) -> TrialResult:
        history = self._history
        newest, best = self._checkpoints.prune()
        metrics = history.validation.metrics if history.validation else {}
        # The searcher may stop it here. It then has no usable model, and must not be the best.
        has_diverged = self._is_paused and self._checkpoints.retention.goal.divergence(
            history.training, metrics
        )
        return TrialResult(
            history.batches,
            history.records,
            metrics,
            best_validation=None if has_diverged else history.best,
            checkpoint=newest,
            best_checkpoint=best,
            export=export,
            stopped=history.stopped,
            preempted=not (self._is_over or self._is_paused),
            paused=self._is_paused,
        )
