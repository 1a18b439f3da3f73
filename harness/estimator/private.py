"""The only file that relies on private names of Estimator, whose last release no longer changes."""

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context


def call_input_fn(estimator: Any, input_fn: Any, mode: str) -> Any:
    """Passes whichever of `mode`, `params` and `config` the function takes."""
    return estimator._call_input_fn(input_fn, mode)


def warm_start(estimator: Any) -> None:
    """Points the default graph's initializers at the estimator's `warm_start_from`, if it has one."""
    if estimator._warm_start_settings:
        tf.compat.v1.train.warm_start(*estimator._warm_start_settings)


def move_model_dir(estimator: Any, folder: str) -> None:
    estimator._model_dir = folder
    estimator._config = estimator._config.replace(model_dir=folder)


def return_to_eager_execution() -> None:
    """Undoes a trial's `disable_eager_execution`. Its functions still run in graphs, as Estimator's do."""
    context.default_execution_mode = context.EAGER_MODE
    context.context()._thread_local_data.is_eager = True
