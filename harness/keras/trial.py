"""The class that a user's Keras trial derives from."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, TypeAlias

from harness.keras.context import TFKerasTrialContext
from harness.keras.controller import KerasController
from harness.keras.eager import call_eagerly
from harness.keras.loading import load_model
from harness.trial.base import Trial
from harness.trial.controller import Controller

# What a data loader returns: a `tf.data.Dataset`, a Keras `Sequence`, or a tuple of arrays.
InputData: TypeAlias = Any


def SequenceAdapter(
    sequence: Any, use_multiprocessing: bool = False, workers: int = 1, max_queue_size: int = 10
) -> Any:
    """Returns `sequence`, which a data loader may return as it is. Older trials wrap theirs in this.

    The other arguments have no effect: `context.configure_fit(workers=)` sets the number of threads.

    Example:
        return SequenceAdapter(DigitsSequence())
    """
    return sequence


class TFKerasTrial(Trial):
    """A Keras model and its data. Every rank makes one instance.

    Example:
        class DigitsTrial(TFKerasTrial):
            def __init__(self, context):
                self.context = context

            def build_model(self):
                model = self.context.wrap_model(keras.Sequential([keras.layers.Dense(10)]))
                model.compile(self.context.wrap_optimizer(keras.optimizers.Adam()), loss="mse")
                return model

            def build_training_data_loader(self):
                cached = self.context.experimental.cache_train_dataset("digits", "v1", shuffle=True)
                return cached(load_training)().batch(self.context.get_per_slot_batch_size())

            def build_validation_data_loader(self):
                cached = self.context.experimental.cache_validation_dataset("digits", "v1")
                return cached(load_validation)().batch(self.context.get_per_slot_batch_size())
    """

    context_class = TFKerasTrialContext

    @abstractmethod
    def build_model(self) -> Any:
        """The compiled `keras.Model`."""

    @abstractmethod
    def build_training_data_loader(self) -> Any:
        """A `tf.data.Dataset` of batches, a `Sequence`, or a tuple of arrays. Do not repeat or shard it."""

    @abstractmethod
    def build_validation_data_loader(self) -> Any:
        """The same kinds of data. It must end, unless `configure_fit` sets `validation_steps`."""

    def keras_callbacks(self) -> list[Any]:
        """Callbacks for training and validation, for example `[keras.callbacks.EarlyStopping()]`."""
        return []

    def session_config(self) -> Any:
        """A `tf.compat.v1.ConfigProto` whose thread counts and placement flags apply, or None."""
        return None

    def serving_signatures(self, model: Any) -> dict[str, Any]:
        """More signatures for the exported model: `tf.function`s that have an `input_signature`.

        Example:
            def serving_signatures(self, model):
                @tf.function(input_signature=[tf.TensorSpec((None, 64), name="pixels")])
                def classify(pixels):
                    return {"digit": tf.argmax(model(pixels), axis=1)}

                return {"classify": classify}
        """
        return {}

    @classmethod
    def load_model(cls, trial: Any, context: Any, folder: Path) -> Any:
        return load_model(trial, context, folder)

    @classmethod
    def make_controller(cls, trial: Any, context: Any) -> Controller:
        return KerasController(trial, context)

    @classmethod
    def open_datasets(cls, trial: Any, context: Any) -> None:
        for build_data_loader in (trial.build_training_data_loader, trial.build_validation_data_loader):
            context.seeds.same_on_all_ranks()
            call_eagerly(build_data_loader)
