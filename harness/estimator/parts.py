"""Asks a trial for its estimator and its specs, and checks them."""

import logging
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from harness.errors import HarnessError
from harness.estimator.inputs import Pipeline
from harness.estimator.log_filter import hide_deprecation_notices
from harness.estimator.model_dir import give_own_model_dir
from harness.tf.eager import return_to_eager_execution
from harness.trial.context import TrialContext

log = logging.getLogger("harness")


@dataclass(frozen=True)
class Parts:
    estimator: Any
    train_spec: Any
    eval_spec: Any
    training: Pipeline
    validation: Pipeline


def build_estimator(trial: Any, context: TrialContext) -> Any:
    hide_deprecation_notices()
    return_to_eager_execution()
    context.seeds.same_on_all_ranks()
    # The base class of both tf.estimator's and tf.compat.v1.estimator's.
    estimator = _built(trial, "build_estimator", tf.compat.v1.estimator.Estimator)
    if estimator.config.train_distribute or estimator.config.eval_distribute:
        raise HarnessError(
            "the estimator's RunConfig has a distribution strategy, but the harness distributes training. "
            "Remove it, and set resources.slots_per_trial."
        )
    give_own_model_dir(estimator)
    return estimator


def build_parts(trial: Any, context: TrialContext) -> Parts:
    estimator = build_estimator(trial, context)
    train_spec = _built(trial, "build_train_spec", tf.estimator.TrainSpec)
    eval_spec = _built(trial, "build_validation_spec", tf.estimator.EvalSpec)
    if train_spec.max_steps is not None:
        log.warning("TrainSpec's max_steps has no effect in a trial, whose length is searcher.max_length.")
    if eval_spec.exporters:
        log.warning(
            "EvalSpec's exporters have no effect in a trial. Define build_serving_input_receiver_fns."
        )
    training = Pipeline(estimator, train_spec.input_fn, "training", context)
    validation = Pipeline(estimator, eval_spec.input_fn, "validation", context)
    return Parts(estimator, train_spec, eval_spec, training, validation)


def _built(trial: Any, method: str, expected: type) -> Any:
    built = getattr(trial, method)()
    if not isinstance(built, expected):
        raise HarnessError(
            f"{method} returned a {type(built).__name__}, but must return a tf.estimator.{expected.__name__}."
        )
    return built
