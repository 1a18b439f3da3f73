"""Runs eager code from inside a graph, such as an Estimator's `input_fn`."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import tensorflow as tf
from tensorflow.python.eager import context

T = TypeVar("T")


def outside_any_graph(function: Callable[[], T]) -> T:
    """The result of `function`, run eagerly.

    The default graph belongs to a thread, so a new thread has none. Switching only the mode would leave
    the functions that tf.data traces meanwhile attached to the caller's graph.
    """
    if tf.executing_eagerly():
        return function()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            with context.eager_mode():  # Even after `disable_eager_execution`.
                outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # A daemon, so that an interrupted program need not wait for a build.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome.result()
