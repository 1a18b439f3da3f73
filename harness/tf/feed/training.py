"""One rank's endless training batches, and how long training waits for them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from harness.errors import HarnessError
from harness.tf.feed.pipelines import EMPTY_EPOCHS_ALLOWED, ExactPipeline, ReplayedPipeline
from harness.tf.feed.sequences import SequenceTraining
from harness.tf.feed.tracing import call_python, without_autograph

BatchSource = ExactPipeline | ReplayedPipeline | SequenceTraining

_BATCHES_READ_AHEAD = 2
# Calling Python costs about 0.1 ms, so waits are reported only once they add up to this.
_REPORT_AFTER_S = 0.01


class WaitTimer:
    """Adds up how long the reader of a dataset waits for its elements."""

    def __init__(self, clock: Callable[[], Any]) -> None:
        self._clock = clock
        self.waited_s = 0.0

    def timing(self, dataset: Any) -> Any:
        def add(unreported_s: Any, timed: Any) -> Any:
            asked_at, element = timed
            total_s = unreported_s + tf.maximum(self._clock() - asked_at, 0.0)
            left_s = tf.cond(
                total_s < _REPORT_AFTER_S, lambda: total_s, lambda: total_s - call_python(self._add, total_s)
            )
            return tf.reshape(left_s, []), element

        # zip reads its inputs in order, so the clock is read just before the wait begins.
        clock = tf.data.Dataset.range(2**62).map(without_autograph(lambda _: self._clock()))
        timed = tf.data.Dataset.zip((clock, dataset)).scan(
            tf.constant(0.0, tf.float64), without_autograph(add)
        )
        # Behind a prefetch that TensorFlow added, this would time the reading and not the waiting.
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        return timed.with_options(options)

    def _add(self, seconds: float) -> None:
        self.waited_s += seconds


class TrainingFeed:
    """Makes a trial's training data endless, so that no rank runs out while the others go on."""

    def __init__(self, source: BatchSource, data_identity: dict[str, Any], timer: WaitTimer) -> None:
        self._source, self._data_identity = source, data_identity
        self._timer = timer
        self.cached_records = source.epoch_records

    @property
    def waited_s(self) -> float:
        """How long training has waited for its batches in this process."""
        return self._timer.waited_s

    def endless(self, batches_done: int) -> Any:
        """The batches that follow the first `batches_done` of the whole trial. Chain no prefetch on it.

        Call it in the graph that holds the pipeline, if there is one.
        """
        return self._timer.timing(self._source.batches(batches_done).prefetch(_BATCHES_READ_AHEAD))

    def position(self, batches_done: int) -> dict[str, Any]:
        """JSON for a checkpoint, and for `EnvContext.data_position`. All ranks must call it together."""
        return self._source.position(batches_done) | self._data_identity

    def no_batches_error(self) -> HarnessError:
        """The error to raise if the endless dataset ends, which only empty epochs can cause."""
        return HarnessError(
            f"the training pipeline gave this rank no batch in {EMPTY_EPOCHS_ALLOWED} epochs, but every "
            "rank needs one for each step. Check its filter, take, skip and drop_remainder, and that a "
            "generator starts again each time it is called."
        )
