"""Train on data that can already be read in any order, and so needs no copy in the cache."""

import hashlib

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import datalayer
from harness.keras import TFKerasTrial, TFKerasTrialContext


class Digits(datalayer.DataRef):
    """Arrays in memory. An np.memmap, an HDF5 file or a database would be read the same way."""

    spec = (datalayer.Field("float32", (64,)), datalayer.Field("int64"))

    def __init__(self) -> None:
        self.images, self.labels = load_digits(return_X_y=True)
        # With this, a resume on other data is refused.
        self.revision = hashlib.sha256(self.images.tobytes() + self.labels.tobytes()).hexdigest()

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (self.images[indices] / 16).astype("float32"), self.labels[indices]


def add_noise(position: tf.Tensor, record: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """Other noise in each epoch, but the same after a resume and on any number of slots."""
    image, label = record
    return image + tf.random.stateless_normal([64], seed=[position, 0], stddev=0.1), label


class OwnDataTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context
        self.training, self.validation = Digits().split([0.8, 0.2], seed=1)

    def build_model(self) -> keras.Model:
        layers = [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
        model = self.context.wrap_model(keras.Sequential(layers))
        optimizer = self.context.wrap_optimizer(keras.optimizers.SGD(0.5))
        model.compile(optimizer, loss="sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def build_training_data_loader(self) -> tf.data.Dataset:
        @self.context.experimental.cache_train_dataset("own digits", "v1", shuffle=True, with_position=True)
        def make_dataset() -> datalayer.DataRef:
            return self.training

        return make_dataset().map(add_noise).batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> tf.data.Dataset:
        @self.context.experimental.cache_validation_dataset("own digits", "v1")
        def make_dataset() -> datalayer.DataRef:
            return self.validation

        return make_dataset().batch(self.context.get_per_slot_batch_size())
