"""One pass of a Keras model over this rank's share of the validation records."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from harness.distributed.collective import Collective
from harness.job.metrics import Metrics
from harness.keras.callback_runner import CallbackRunner
from harness.keras.metric_state import MetricTracker
from harness.tf.batches import count_records
from harness.tf.feed.validation import ValidationFeed


class Validator:
    """Computes what `model.evaluate` would in one process over all ranks' records."""

    def __init__(self, model: Any, feed: ValidationFeed, collective: Collective) -> None:
        self._model = model
        self._feed = feed
        self._collective = collective
        self._step = self._test_step
        if not model.run_eagerly:
            self._step = tf.function(self._step, reduce_retracing=True, jit_compile=model.jit_compile)

    def run(self, callbacks: CallbackRunner) -> Metrics:
        tracker = MetricTracker(self._model)
        callbacks.begin_validation()
        with self._feed.one_pass() as dataset:
            for index, batch in enumerate(dataset):
                if index == self._feed.max_batches:
                    self._feed.warn_once("leaves validation records out")
                    break
                callbacks.begin_validation_batch(index)
                logs, records = self._step(batch)
                tracker.add(logs, float(records))
                callbacks.end_validation_batch(index, logs)
        metrics = tracker.merged(self._collective)
        if metrics is None:
            raise self._feed.no_batches_error()
        callbacks.end_validation(metrics)
        return {f"val_{name}": value for name, value in metrics.items()}

    def metric_names(self) -> list[str] | None:
        """What `run` will report, if tracing a step can tell."""
        if self._model.run_eagerly:
            return None
        try:
            traced = tf.function(self._test_step).get_concrete_function(self._feed.batch_spec)
        except Exception:
            # The step may need the shapes of a real batch. Any other fault shows when it runs.
            return None
        return [f"val_{name}" for name in traced.structured_outputs[0]]

    def _test_step(self, batch: Any) -> tuple[Any, Any]:
        records = count_records(batch)
        with _output_losses_weighted(self._model, records):
            return self._model.test_step(batch), records


@contextmanager
def _output_losses_weighted(model: Any, records: Any) -> Iterator[None]:
    # Keras 3 weights each output's loss by the static batch size, and so by 1 where that is unknown.
    trackers = list(getattr(getattr(model, "_compile_loss", None), "metrics", []))
    for tracker in trackers:
        tracker.update_state = partial(_update_weighted, tracker.update_state, records)
    try:
        yield
    finally:
        for tracker in trackers:
            del tracker.update_state


def _update_weighted(update_state: Any, records: Any, values: Any, sample_weight: Any = None) -> Any:
    return update_state(values, sample_weight=records)
