"""Switches eager execution back on after a trial's `disable_eager_execution`, for which there is no API."""

from tensorflow.python.eager import context


def return_to_eager_execution() -> None:
    """The collectives and the input pipelines need it. Graphs that exist already are left as they are."""
    context.default_execution_mode = context.EAGER_MODE
    context.context()._thread_local_data.is_eager = True
