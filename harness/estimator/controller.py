"""Trains and validates one rank's copy of an Estimator trial."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.checkpoints.full_disk import explain_full_disk
from harness.errors import HarnessError
from harness.estimator.context import EstimatorTrialContext
from harness.estimator.eval_steps import chosen_steps
from harness.estimator.export import check_receivers, export_estimator
from harness.estimator.hooks import RunHook
from harness.estimator.model_dir import fill_model_dir, record_evaluation
from harness.estimator.parts import build_parts
from harness.estimator.training import Training, checkpoint_in
from harness.estimator.validation import Validator
from harness.job.history import Goal
from harness.job.metrics import Metrics
from harness.job.schedule import Schedule
from harness.tf.feed.datasets import make_feeds
from harness.tf.feed.validation import StepLimit


class EstimatorController:
    """Trains in one session. Validation, checkpoints and the export all start from a snapshot of it."""

    watches_epochs = validates_epochs = False
    verbose = True

    def __init__(self, trial: Any, context: EstimatorTrialContext) -> None:
        self._context = context
        env = context.env
        parts = build_parts(trial, context)
        self._estimator = parts.estimator
        self._receivers = trial.build_serving_input_receiver_fns()
        check_receivers(self._receivers)
        training, validation = parts.training, parts.validation
        with training.graph.as_default():
            self.feed, validation_feed = make_feeds(
                training.dataset,
                validation.dataset,
                env,
                context.data_layer.opened,
                context.collective,
                limit=StepLimit("EvalSpec's steps", chosen_steps(parts.eval_spec)),
            )
            dataset = self.feed.endless(env.initial_batch)
        self._batch_spec = dataset.element_spec

        # Seeded anew, so that the first weights do not depend on whether this rank ran a factory.
        context.seeds.same_on_all_ranks()
        self._training = Training(parts.estimator, training.graph, dataset, parts.train_spec.hooks, context)
        self._validator = Validator(
            parts.estimator, parts.eval_spec, validation.graph, validation_feed, context
        )
        if not env.initial_batch:
            Goal.of(env.config).require_among(self._validator.metric_names)
        hooks = dict.fromkeys([*self._training.hooks, *parts.eval_spec.hooks])
        self._run_hooks = [hook for hook in hooks if isinstance(hook, RunHook)]
        context.seed_python_by_rank()
        self._evaluation_name = parts.eval_spec.name
        self._snapshot_is_current = False
        self._restored: Path | None = None
        self.latest_loss: float | None = None

    @property
    def may_stop(self) -> bool:
        return bool(self._training.hooks)

    @property
    def stop_requested(self) -> bool:
        by_a_hook = self._training.session.stop_requested or self._validator.stop_requested
        return self._context.get_stop_requested() or by_a_hook

    def restore(self, folder: Path) -> None:
        self._restored = folder
        fill_model_dir(self._estimator, folder)
        for hook in self._run_hooks:
            hook.on_checkpoint_load(str(folder))

    def warm_start(self, folder: Path) -> None:
        self._training.warm_start(folder)
        for hook in self._run_hooks:
            hook.on_checkpoint_load(str(folder))

    def begin(self, schedule: Schedule) -> None:
        self._training.start(self._restored)

    def train(self, batches: int, should_continue: Callable[[], bool]) -> tuple[int, Metrics]:
        self._snapshot_is_current = False
        trained, total = 0, 0.0
        while trained < batches:
            total += self._step()
            trained += 1
            if not should_continue():
                break
        totals = self._context.collective.gather(total)
        return trained, {"loss": sum(totals) / (len(totals) * trained)}

    def _step(self) -> float:
        try:
            self.latest_loss = self._training.step()
        except tf.errors.OutOfRangeError:
            raise self.feed.no_batches_error() from None
        if math.isnan(self.latest_loss):
            raise HarnessError(
                "the training loss is NaN, which ends an Estimator's training. "
                "Lower the learning rate, or look for NaN in the data."
            )
        return self.latest_loss

    def validate(self) -> Metrics:
        metrics = self._validator.run(checkpoint_in(self._snapshot()))
        record_evaluation(self._estimator, self._evaluation_name, metrics)
        return metrics

    def save(self, folder: Path | None) -> None:
        snapshot = self._snapshot()
        if folder is not None:
            shutil.copytree(snapshot, folder, dirs_exist_ok=True)
            for hook in self._run_hooks:
                hook.on_checkpoint_end(str(folder))

    def export(self, folder: Path | None) -> None:
        checkpoint = checkpoint_in(self._snapshot())
        if folder is not None:
            export_estimator(self._estimator, checkpoint, self._receivers, self._batch_spec, folder)

    def end_epoch(self, metrics: Metrics) -> None:
        """Session hooks know no epochs."""

    def end(self, metrics: Metrics) -> None:
        # The export comes after the session is gone.
        self._snapshot()
        self._training.close()
        if self._context.env.rank == 0:
            for hook in self._run_hooks:
                hook.on_trial_close()

    def _snapshot(self) -> Path:
        folder = Path(self._estimator.model_dir)
        if not self._snapshot_is_current:
            with explain_full_disk("the Estimator's variables", folder, moved_by="TMPDIR"):
                self._training.save(folder)
            self._snapshot_is_current = True
        return folder
