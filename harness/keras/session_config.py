"""Applies the parts of a TensorFlow 1 session config that have a meaning without a session."""

import logging
from typing import Any

import tensorflow as tf

log = logging.getLogger("harness")


def apply_session_config(config: Any) -> None:
    if config is None:
        return
    if config.allow_soft_placement:
        tf.config.set_soft_device_placement(True)
    if config.log_device_placement:
        tf.debugging.set_log_device_placement(True)
    try:
        if config.intra_op_parallelism_threads:
            tf.config.threading.set_intra_op_parallelism_threads(config.intra_op_parallelism_threads)
        if config.inter_op_parallelism_threads:
            tf.config.threading.set_inter_op_parallelism_threads(config.inter_op_parallelism_threads)
    except RuntimeError:
        log.warning(
            "session_config's thread counts have no effect, because TensorFlow had already started. "
            "Move TensorFlow work out of the trial's module level and __init__."
        )
