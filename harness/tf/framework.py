"""TensorFlow as the harness's core sees it. The launcher imports this file, so TensorFlow loads late."""

import importlib
import os
from collections.abc import Callable
from typing import Any

from harness.distributed.collective import Collective
from harness.job.spec import Slot
from harness.tf.keras_backend import require_tensorflow_backend
from harness.tf.startup import import_tensorflow, load_tensorflow
from harness.trial.feed.source import TrialStream
from harness.trial.framework import Framework, T


class TensorFlow(Framework):
    def check(self, slots: int) -> None:
        require_tensorflow_backend()
        super().check(slots)

    def preload(self) -> None:
        import_tensorflow()
        importlib.import_module("keras")

    def start(self) -> None:
        load_tensorflow()

    def join(self) -> tuple[Slot, Collective]:
        if os.environ.get("HOROVOD_SIZE", "1") == "1":
            return super().join()
        from harness.tf.collective import HorovodCollective

        collective = HorovodCollective()
        return collective.slot, collective

    def seed_all(self, seed: int) -> None:
        import tensorflow as tf

        tf.keras.utils.set_random_seed(seed)

    def seed_operations(self, seed: int) -> None:
        import tensorflow as tf

        tf.random.set_seed(seed)

    def run_eagerly(self, function: Callable[[], T]) -> T:
        from datalayer.frameworks.tensorflow.private.graphs import outside_any_graph

        return outside_any_graph(function)

    def as_dataset(self, stream: TrialStream) -> Any:
        from datalayer.frameworks.tensorflow.dataset import as_dataset

        # A transform's spec is found by calling it, which must not happen in an Estimator's graph.
        self.run_eagerly(lambda: stream.schema)
        # The harness reads shares and endless passes, on which an asserted length would raise.
        return as_dataset(stream, assert_length=False)
