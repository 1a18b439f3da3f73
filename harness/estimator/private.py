"""The only file that relies on private names of Estimator, whose last release no longer changes."""

from typing import Any

import tensorflow as tf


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
