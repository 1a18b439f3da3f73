"""Starts an Estimator trial from another trial's checkpoint. What was learned is taken, and no setting."""

import logging
from typing import Any

import tensorflow as tf

from harness.errors import HarnessError
from harness.estimator.private import saved_name_and_shape

log = logging.getLogger("harness")

# Keras's optimizers keep their settings in variables of these names.
_SETTINGS = frozenset({"learning_rate", "lr", "decay", "momentum", "rho", "beta_1", "beta_2"})


class WarmStartHook(tf.estimator.SessionRunHook):  # type: ignore[misc]
    """Loads variables by name, after their initializers and before the user's hooks. Make it in the graph."""

    def __init__(self, checkpoint: str) -> None:
        if not tf.io.gfile.exists(f"{checkpoint}.index"):
            raise HarnessError("no Estimator trial wrote that checkpoint. Use a trial of the kind that did.")
        self._checkpoint = checkpoint
        stored = dict(tf.train.list_variables(checkpoint))
        trainable = {variable.ref() for variable in tf.compat.v1.trainable_variables()}
        tables = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS)
        taken = [table for table in tables if all(spec.name in stored for spec in table.specs)]
        names = {spec.name for table in tables for spec in table.specs}
        for variable in tf.compat.v1.global_variables():
            name, shape = saved_name_and_shape(variable)
            is_trainable = variable.ref() in trainable
            names.add(name)
            if name in stored and not shape.is_compatible_with(stored[name]):
                raise HarnessError(f"{name} has shape {shape}, but {tuple(stored[name])} in the checkpoint.")
            if name not in stored and is_trainable:
                raise HarnessError(f"the model_fn trains {name}, but the checkpoint has no such variable.")
            if name in stored and (is_trainable or shape.rank or name.rpartition("/")[2] not in _SETTINGS):
                taken.append(variable)
        _warn_of("Variables that the source lacks start anew", names - stored.keys())
        _warn_of("The source has variables that this trial does not use", stored.keys() - names)
        self._saver = tf.compat.v1.train.Saver(taken, allow_empty=True)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._saver.restore(session, self._checkpoint)


def _warn_of(problem: str, names: set[str]) -> None:
    if names:
        log.warning("%s: %d, such as %s.", problem, len(names), min(names))
