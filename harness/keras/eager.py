"""Lets a Keras trial that was written for TensorFlow 1 train eagerly, as all Keras trials do."""

import logging
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from harness.errors import HarnessError
from harness.tf.eager import return_to_eager_execution

log = logging.getLogger("harness")

T = TypeVar("T")


def call_eagerly(method: Callable[[], T]) -> T:
    """Calls one of the trial's methods. Its module, its `__init__` or this call may switch to graph mode."""
    _leave_graph_mode()
    try:
        return method()
    finally:
        _leave_graph_mode()


def _leave_graph_mode() -> None:
    if tf.executing_eagerly():
        return
    if tf.compat.v1.get_default_graph().get_operations():
        raise HarnessError(
            "the trial made tensors, datasets or layers with eager execution off, but a Keras trial needs it "
            "on. Remove disable_eager_execution() and disable_v2_behavior()."
        ) from None
    return_to_eager_execution()
    tf.compat.v1.enable_v2_behavior()
    log.warning(
        "disable_eager_execution() and disable_v2_behavior() have no effect in a Keras trial, which runs as "
        "TensorFlow 2 code."
    )
