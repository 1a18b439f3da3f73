"""Trains and validates one rank's copy of a Keras trial."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from harness.job.history import Goal
from harness.job.metrics import Metrics
from harness.job.schedule import Schedule
from harness.keras.adapted_layers import restore_adapted_layers
from harness.keras.callback_runner import CallbackRunner
from harness.keras.class_weight import with_class_weight
from harness.keras.context import TFKerasTrialContext
from harness.keras.eager import call_eagerly
from harness.keras.ending import FinalWeights, has_nan, weights_digest
from harness.keras.export import export_model
from harness.keras.loading import checked_model, require_keras_checkpoint, save_model
from harness.keras.metric_state import MetricTracker, has_only_means
from harness.keras.optimizer import optimizers_of
from harness.keras.replicas import Replica, reseed_random_layers, trace_step
from harness.keras.session_config import apply_session_config
from harness.keras.step_draws import draw_by_batch_in_step
from harness.keras.training_state import Snapshot, TrainingState
from harness.keras.validation import Validator
from harness.keras.versions import random_state_in_variables, set_batch_counter
from harness.keras.warm_start import WarmStart
from harness.tf.feed.datasets import make_feeds
from harness.tf.feed.validation import StepLimit
from harness.trial.seeding import rank_seed, resumed_seed

log = logging.getLogger("harness")


class KerasController:
    """Runs the model's own train function, as `fit` does, but over one iterator for the whole trial."""

    def __init__(self, trial: Any, context: TFKerasTrialContext) -> None:
        self._trial = trial
        self._context = context
        self._collective = context.collective
        env = context.env
        apply_session_config(call_eagerly(trial.session_config))
        self._opened_in_init = bool(context.data_layer.opened)
        training = self._load(trial.build_training_data_loader)
        validation = self._load(trial.build_validation_data_loader)
        opened = list(context.data_layer.opened)

        # Seeded anew, so that the first weights do not depend on whether this rank ran a factory.
        context.seeds.same_on_all_ranks()
        with random_state_in_variables():
            self._model = self._prepare(call_eagerly(trial.build_model))
        callbacks = list(trial.keras_callbacks())
        self._callbacks = CallbackRunner(callbacks, self._model, env.rank == 0, env.events_dir)
        self.watches_epochs = self.may_stop = self._callbacks.watch_epochs
        self.validates_epochs = self._callbacks.need_validated_epochs
        # Only now, since any of the trial's methods may call configure_fit.
        options = context.fit_options
        self.feed, validation_feed = make_feeds(
            training,
            validation,
            env,
            opened,
            self._collective,
            shuffle=options.shuffle,
            workers=options.workers,
            limit=StepLimit("validation_steps", options.validation_steps),
        )
        self._validator = Validator(self._model, validation_feed, self._collective)
        self._state = TrainingState(self._model, context.averaging, self._collective, env.rank)
        self._set_state: Callable[[], None] | None = None
        self._batches_done = env.initial_batch
        self._logs: Any = None

        dataset = self._training_batches()
        self._batch_spec = dataset.element_spec
        context.seeds.own_operation_seed()
        if env.initial_batch:
            tf.random.set_seed(resumed_seed(rank_seed(env.trial_seed, env.rank), env.initial_batch))
        if not self._model.built and not self._model.run_eagerly:
            with random_state_in_variables():
                trace_step(self._model, self._batch_spec)
        self._replica = Replica(self._model, self._collective, env)
        self._replica.synchronize()
        context.seed_python_by_rank()
        self._batches = iter(dataset)

    def _training_batches(self) -> Any:
        dataset = self.feed.endless(self._batches_done)
        class_weight = self._context.fit_options.class_weight
        return with_class_weight(dataset, class_weight) if class_weight else dataset

    def _load(self, build_data_loader: Callable[[], Any]) -> Any:
        seeds = self._context.seeds
        seeds.same_on_all_ranks()
        if self._opened_in_init:
            seeds.own_operation_seed()
        return call_eagerly(build_data_loader)

    def _prepare(self, model: Any) -> Any:
        checked_model(model)
        for optimizer in optimizers_of(model):
            self._context.wrap_optimizer(optimizer)
        if self._context.env.size > 1:
            # XLA cannot compile Horovod's operations.
            model.jit_compile = False
        if np.asarray(model.steps_per_execution) != 1:
            log.warning("steps_per_execution has no effect in a trial, which counts every batch.")
            model.steps_per_execution = 1
        model.stop_training = False
        env = self._context.env
        draw_by_batch_in_step(model, rank_seed(env.trial_seed, env.rank), env.initial_batch)
        model.make_train_function(force=True)
        return model

    @property
    def verbose(self) -> bool:
        return bool(self._context.fit_options.verbose)

    @property
    def stop_requested(self) -> bool:
        return bool(self._context.get_stop_requested() or self._model.stop_training)

    @property
    def latest_loss(self) -> float | None:
        loss = (self._logs or {}).get("loss")
        return None if loss is None else float(np.mean(loss))

    def restore(self, folder: Path) -> None:
        snapshot = Snapshot.read(folder)
        self._create_variables(folder)
        self._set_state = partial(self._state.set, snapshot)
        self._set_state()
        set_batch_counter(self._model, self._batches_done)
        self._callbacks.restore(folder)

    def warm_start(self, folder: Path) -> None:
        require_keras_checkpoint(folder)
        self._create_variables(folder)
        self._state.drop_gradient_sums()
        self._set_state = WarmStart(self._model, self._context.averaging.optimizers, folder).apply
        reseed_random_layers(self._context.env.rank)
        set_batch_counter(self._model, 0)
        self._callbacks.warm_start(folder)

    def _create_variables(self, folder: Path) -> None:
        restore_adapted_layers(self._model, folder)
        if not self._model.run_eagerly:
            trace_step(self._model, self._batch_spec)
        else:
            # Only a step makes an eager model's variables. What it learns is overwritten.
            self._step()
            self._batches = iter(self._training_batches())
        self._replica.mark_synchronized()

    def _check_goal(self) -> None:
        """By default the first validation comes at the trial's end, which is late to find a typing error."""
        goal = Goal.of(self._context.env.config)
        # Tracing takes time, and only a test_step of the user's own can lack a loss.
        if goal.metric not in (None, "val_loss") and (names := self._validator.metric_names()):
            goal.require_among(names)

    def begin(self, schedule: Schedule) -> None:
        if not self._batches_done:
            self._check_goal()
        self._callbacks.begin_training(schedule, self._batches_done)
        if self._set_state is not None:
            # Again, because callbacks set first weights and learning rates when they begin.
            self._set_state()
            self._set_state = None

    @property
    def gave_only_means(self) -> bool:
        return has_only_means(self._model)

    def train(self, batches: int, should_continue: Callable[[], bool]) -> tuple[int, Metrics]:
        self._callbacks.begin_workload(self._batches_done, batches)
        tracker = MetricTracker(self._model)
        trained = 0
        while trained < batches:
            self._callbacks.begin_batch()
            self._logs = self._first_step() if self._logs is None else self._step()
            trained += 1
            tracker.add(self._logs)
            self._callbacks.end_batch(self._logs)
            if not should_continue():
                break
        self._batches_done += trained
        metrics = tracker.merged(self._collective) or {}
        self._callbacks.end_workload(self._batches_done, metrics)
        return trained, metrics

    def _step(self) -> Any:
        try:
            return self._model.train_function(self._batches)
        except (StopIteration, tf.errors.OutOfRangeError):
            raise self.feed.no_batches_error() from None

    def _first_step(self) -> Any:
        logs = self._step()
        self._replica.synchronize_if_grown()
        return logs

    def validate(self) -> Metrics:
        self._replica.copy_statistics()
        return self._validator.run(self._callbacks)

    def save(self, folder: Path | None) -> None:
        self._state.save(folder)
        if folder is not None:
            save_model(self._model, self._batch_spec, folder)
            self._callbacks.save(folder)

    def end_epoch(self, metrics: Metrics) -> None:
        self._callbacks.end_epoch(metrics)

    def end(self, metrics: Metrics) -> FinalWeights | None:
        saved = weights_digest(self._model)
        # Legacy optimizers keep no moving average of the weights.
        if hasattr(self._model.optimizer, "finalize_variable_values"):
            self._model.optimizer.finalize_variable_values(self._model.trainable_weights)
        self._callbacks.end_training(metrics)
        # Keras 2 restores the best weights as it stops, which is before the last checkpoint.
        changed = self._callbacks.restore_weights or weights_digest(self._model) != saved
        changed_on_chief = self._collective.gather(changed and not has_nan(self._model))[0]
        return FinalWeights(self._model, self._validator) if changed_on_chief else None

    def export(self, folder: Path | None) -> None:
        if folder is not None:
            export_model(self._model, self._batch_spec, self._trial.serving_signatures(self._model), folder)
