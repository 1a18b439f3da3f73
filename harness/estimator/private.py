"""The only file that relies on private names of Estimator and its TensorFlow, which no longer change."""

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


def saved_name_and_shape(variable: Any) -> tuple[str, Any]:
    """A checkpoint holds the parts of a partitioned variable as one."""
    if whole := variable._save_slice_info:
        return whole.full_name, tf.TensorShape(whole.full_shape)
    return variable.op.name, variable.shape
