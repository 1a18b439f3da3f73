"""Trains and validates one rank's copy of a Keras trial."""

import logging
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from harness.errors import HarnessError
from harness.feed.datasets import make_feeds
from harness.keras.callbacks import Callbacks
from harness.keras.class_weight import with_class_weight
from harness.keras.context import TFKerasTrialContext
from harness.keras.metric_state import MetricTally
from harness.keras.optimizer import optimizers_of
from harness.keras.replicas import copy_from_chief, create_weights, reseed_random_layers
from harness.keras.session import apply_session_config
from harness.keras.validation import Validator
from harness.metrics import Metrics
from harness.schedule import Schedule

log = logging.getLogger("harness")


class KerasController:
    """Runs the model's own train function, as `fit` does, but over one iterator for the whole trial."""

    def __init__(self, trial: Any, context: TFKerasTrialContext) -> None:
        self._context = context
        self._collective = context.collective
        env = context.env
        apply_session_config(trial.session_config())
        self._opened_in_init = bool(context.data_layer.opened)
        training = self._load(trial.build_training_data_loader)
        validation = self._load(trial.build_validation_data_loader)
        self._feed, validation_feed = make_feeds(training, validation, env, context.data_layer.opened)

        # Seeded anew, so that the first weights do not depend on whether this rank ran a factory.
        env.seeds.same_on_all_ranks()
        self._model = self._prepare(trial.build_model())
        self._callbacks = Callbacks(list(trial.keras_callbacks()), self._model, is_chief=env.rank == 0)
        options = context.fit_options
        self._validator = Validator(self._model, validation_feed, self._collective, options.validation_steps)

        dataset = self._feed.endless(position=env.initial_batch * env.global_batch_size)
        if options.class_weight:
            dataset = with_class_weight(dataset, options.class_weight)
        env.seeds.own_tensorflow_seed()
        create_weights(self._model, dataset.element_spec)
        copy_from_chief(self._model.weights, self._collective)
        self._has_stepped = False
        reseed_random_layers(env.rank)
        if not context.has_sharded_a_dataset:
            # Otherwise a generator that shuffles in Python would deal the ranks overlapping shares.
            env.seeds.own_python_seed()
        self._batches = iter(dataset)

    def _load(self, build_data_loader: Callable[[], Any]) -> Any:
        seeds = self._context.env.seeds
        seeds.same_on_all_ranks()
        if self._opened_in_init:
            seeds.own_tensorflow_seed()
        return build_data_loader()

    def _prepare(self, model: Any) -> Any:
        if not isinstance(model, keras.Model):
            raise HarnessError(
                f"build_model returned a {type(model).__name__}, but must return a keras.Model."
            )
        if not model.compiled:
            raise HarnessError("build_model returned a model that is not compiled. Call model.compile first.")
        for optimizer in optimizers_of(model):
            self._context.wrap_optimizer(optimizer)
        if self._context.env.size > 1:
            # XLA cannot compile Horovod's operations.
            model.jit_compile = False
        if model.steps_per_execution != 1:
            log.warning("steps_per_execution has no effect in a trial, which counts every batch.")
            model.steps_per_execution = 1
        model.stop_training = False
        model.make_train_function(force=True)
        return model

    @property
    def cached_training_records(self) -> int | None:
        return self._feed.cached_records

    @property
    def watches_epochs(self) -> bool:
        return self._callbacks.any_given

    @property
    def verbose(self) -> bool:
        return bool(self._context.fit_options.verbose)

    @property
    def stop_requested(self) -> bool:
        return bool(self._context.get_stop_requested() or self._model.stop_training)

    def begin(self, schedule: Schedule) -> None:
        self._callbacks.begin_training(schedule, self._context.env.initial_batch)

    def train(self, batches: int) -> Metrics:
        tally = MetricTally(self._model)
        for _ in range(batches):
            self._callbacks.begin_batch()
            logs = self._step() if self._has_stepped else self._first_step()
            tally.add(logs)
            self._callbacks.end_batch(logs)
        return tally.merged(self._collective) or {}

    def _step(self) -> Any:
        try:
            return self._model.train_function(self._batches)
        except (StopIteration, tf.errors.OutOfRangeError):
            raise self._feed.ran_dry() from None

    def _first_step(self) -> Any:
        weights_before = len(self._model.weights)
        logs = self._step()
        self._has_stepped = True
        if len(self._model.weights) != weights_before:
            # Some layers create their weights only when they first run.
            copy_from_chief(self._model.weights, self._collective)
            reseed_random_layers(self._context.env.rank)
        return logs

    def validate(self) -> Metrics:
        # Each rank keeps its own batch-norm statistics, but the metrics must describe one model.
        copy_from_chief(self._model.non_trainable_weights, self._collective)
        return self._validator.run(self._callbacks)

    def end_epoch(self, metrics: Metrics) -> None:
        self._callbacks.end_epoch(metrics)

    def end(self, metrics: Metrics) -> None:
        if self._model.optimizer is not None:
            self._model.optimizer.finalize_variable_values(self._model.trainable_weights)
        self._callbacks.end_training(metrics)
