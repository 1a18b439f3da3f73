"""The course of a trial, for any framework: train, report, validate, stop."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from harness.collective import Collective
from harness.heartbeat import heartbeat
from harness.job import TrialResult
from harness.metrics import Kind, Metrics, MetricsWriter, format_metrics
from harness.schedule import Schedule

log = logging.getLogger("harness")


class Controller(Protocol):
    """A framework's side of a trial. All ranks make the same calls, and get the same metrics back."""

    @property
    def cached_training_records(self) -> int | None:
        """The length of the cached training set, if training reads exactly one."""

    @property
    def watches_epochs(self) -> bool:
        """Whether training should pause for `end_epoch` at the end of every epoch."""

    @property
    def verbose(self) -> bool:
        """Whether to log training metrics as well as validation metrics."""

    @property
    def stop_requested(self) -> bool:
        """Whether the user's code on this rank has asked to stop."""

    def begin(self, schedule: Schedule) -> None: ...

    @property
    def feed(self) -> Any:
        """The training feed, whose position a checkpoint stores."""

    @property
    def latest_loss(self) -> float | None:
        """The loss of a recent batch on this rank."""

    def train(self, batches: int, go_on: Callable[[], bool]) -> tuple[int, Metrics]:
        """Trains up to `batches` more, and returns how many and the metrics over them.

        Calls `go_on` once after every batch, the last one too, and stops when it returns False.
        """

    def save(self, folder: Path | None) -> None:
        """Writes all that `restore` needs. Only the chief gets a folder."""

    def restore(self, folder: Path) -> None:
        """Takes up what `save` wrote. Called before `begin`; the folder lasts until the trial ends."""

    def export(self, folder: Path | None) -> None:
        """Writes a SavedModel, after `end`. Only the chief gets a folder."""

    def validate(self) -> Metrics: ...

    def end_epoch(self, metrics: Metrics) -> None: ...

    def end(self, metrics: Metrics) -> None: ...


class TrialLoop:
    """Takes a controller through a schedule. Only the chief has a `writer`."""

    def __init__(
        self,
        controller: Controller,
        schedule: Schedule,
        collective: Collective,
        writer: MetricsWriter | None,
        batches_done: int = 0,
    ) -> None:
        self._controller = controller
        self._schedule = schedule
        self._collective = collective
        self._writer = writer
        self._batches = batches_done
        self._latest: dict[Kind, Metrics] = {"training": {}, "validation": {}}

    def run(self) -> TrialResult:
        controller = self._controller
        controller.begin(self._schedule)
        for boundary in self._schedule.boundaries(after=self._batches):
            self._train_until(boundary.batches)
            if boundary.validates:
                self._validate()
            if boundary.ends_epoch:
                controller.end_epoch(self._latest_metrics())
            if any(self._collective.gather(controller.stop_requested)):
                log.info("Stopping after batch %d, as the trial requested", self._batches)
                if not boundary.validates:
                    self._validate()
                break
        controller.end(self._latest_metrics())
        return TrialResult(self._batches, self._records, self._latest["validation"])

    @property
    def _records(self) -> int:
        return self._batches * self._schedule.global_batch_size

    def _latest_metrics(self) -> Metrics:
        return self._latest["training"] | self._latest["validation"]

    def _train_until(self, batch: int) -> None:
        with heartbeat(f"training batches {self._batches + 1} to {batch}"):
            _, metrics = self._controller.train(batch - self._batches, lambda: True)
        self._batches = batch
        self._report("training", metrics)

    def _validate(self) -> None:
        with heartbeat(f"validating after batch {self._batches}"):
            self._report("validation", self._controller.validate())

    def _report(self, kind: Kind, metrics: Metrics) -> None:
        self._latest[kind] = metrics
        if self._writer is None:
            return
        self._writer.write(kind, self._batches, self._records, metrics)
        if kind == "validation" or self._controller.verbose:
            log.info("batch %d/%d  %s", self._batches, self._schedule.total_batches, format_metrics(metrics))
