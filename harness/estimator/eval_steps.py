"""Tells an `EvalSpec` whose `steps` the user set from one with Estimator's default of 100."""

import inspect
from typing import Any

import tensorflow as tf


class _Default(int):
    """Still 100 to Estimator, and to any other code that reads it."""


# The spec is a plain tuple that keeps no trace of its call, so the default itself has to be marked.
_new = inspect.unwrap(tf.estimator.EvalSpec.__new__)
_steps, *_others = _new.__defaults__
_new.__defaults__ = (_Default(_steps), *_others)


def chosen_steps(spec: Any) -> int | None:
    """None, for all the records, unless the user asked for fewer."""
    return None if isinstance(spec.steps, _Default) else spec.steps
