"""Reads a run's TensorBoard files with TensorFlow's own reader."""

from tensorflow.python.summary.summary_iterator import summary_iterator


def scalars_in(output):
    """The first trial's values, by tag and step."""
    files = sorted((output / "trial-1" / "tensorboard").glob("events.*"))
    events = [event for file in files for event in summary_iterator(str(file))]
    return {(value.tag, event.step): value.simple_value for event in events for value in event.summary.value}
