"""Keeps TensorFlow's notices about Estimator from burying a trial's own log."""

import logging
import os

import tensorflow as tf

_HIDDEN = ("is deprecated", "Using temporary folder as model directory")


class _Notices(logging.Filter):
    """Nearly every name of Estimator is deprecated, and each validation repeats its model's warnings."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        text = record.getMessage()
        is_new = text not in self._seen
        self._seen.add(text)
        return is_new and not any(notice in text for notice in _HIDDEN)


_NOTICES = _Notices()


def hide_deprecation_notices() -> None:
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        tf.get_logger().addFilter(_NOTICES)
