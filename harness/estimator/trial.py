"""The class that a user's Estimator trial derives from."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.estimator.context import EstimatorTrialContext
from harness.estimator.controller import EstimatorController
from harness.estimator.model_dir import fill_model_dir
from harness.estimator.parts import build_estimator, build_parts
from harness.trial.base import Trial
from harness.trial.controller import Controller

ServingInputReceiverFn = Callable[..., Any]
"""A function that returns a `tf.estimator.export.ServingInputReceiver`, or a `TensorServingInputReceiver`."""


class EstimatorTrial(Trial):
    """An Estimator and its data. Every rank makes one instance.

    Example:
        class DigitsTrial(EstimatorTrial):
            def build_estimator(self):
                columns = [tf.feature_column.numeric_column("pixels", [64])]
                return tf.estimator.LinearClassifier(columns, n_classes=10)

            def build_train_spec(self):
                cached = self.context.experimental.cache_train_dataset("digits", "v1", shuffle=True)
                size = self.context.get_per_slot_batch_size()
                return tf.estimator.TrainSpec(lambda: cached(load_training)().batch(size))

            def build_validation_spec(self):
                cached = self.context.experimental.cache_validation_dataset("digits", "v1")
                size = self.context.get_per_slot_batch_size()
                return tf.estimator.EvalSpec(lambda: cached(load_validation)().batch(size))
    """

    context_class = EstimatorTrialContext

    @abstractmethod
    def build_estimator(self) -> Any:
        """A canned or custom `tf.estimator.Estimator`."""

    @abstractmethod
    def build_train_spec(self) -> Any:
        """A `tf.estimator.TrainSpec` whose `input_fn` returns a dataset. Do not repeat or shard it."""

    @abstractmethod
    def build_validation_spec(self) -> Any:
        """A `tf.estimator.EvalSpec`. It validates on all records, unless you set its `steps`."""

    def build_serving_input_receiver_fns(self) -> dict[str, ServingInputReceiverFn]:
        """The inputs of the exported models, by name. With none, the model takes the training features."""
        return {}

    @classmethod
    def make_controller(cls, trial: Any, context: Any) -> Controller:
        return EstimatorController(trial, context)

    @classmethod
    def open_datasets(cls, trial: Any, context: Any) -> None:
        build_parts(trial, context)

    @classmethod
    def load_model(cls, trial: Any, context: Any, folder: Path) -> Any:
        estimator = build_estimator(trial, context)
        # A copy, because an estimator writes into its model_dir even to evaluate.
        fill_model_dir(estimator, folder)
        return estimator
