"""One small model, as a trial and as a plain script. Both write their steps a second to a file."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.training.rates import StepTimer
from harness.keras import TFKerasTrial, TFKerasTrialContext


class Timer(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, steps: int) -> None:
        super().__init__()
        self._timer = StepTimer(steps)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._timer.begin_step()


def make_model() -> Any:
    layers = keras.layers
    hidden = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(128, "relu")]
    model = keras.Sequential([keras.Input((28, 28), dtype="uint8"), *hidden, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def load(folder: str) -> tuple[Any, Any]:
    return np.load(Path(folder, "source", "image.npy")), np.load(Path(folder, "source", "label.npy")) % 10


class Trial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context
        self.folder = context.get_data_config()["folder"]

    def build_model(self) -> Any:
        return make_model()

    def keras_callbacks(self) -> list[Any]:
        return [Timer(self.context.get_hparam("steps"))]

    def build_training_data_loader(self) -> Any:
        cached = self.context.experimental.cache_train_dataset("benchmark", "v1", shuffle=True)

        def make_dataset(folder: str) -> Any:
            return tf.data.Dataset.from_tensor_slices(load(folder))

        return cached(make_dataset)(self.folder).batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> Any:
        images, labels = load(self.folder)
        return images[:1].copy(), labels[:1].copy()


def fit(folder: str, batch_size: int, steps: int) -> None:
    images, labels = load(folder)
    epochs = -(-steps // -(-len(images) // batch_size))
    make_model().fit(images, labels, batch_size, epochs, verbose=0, callbacks=[Timer(steps)])


if __name__ == "__main__":
    fit(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
