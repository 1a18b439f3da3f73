import random

import keras
import numpy as np

from harness.keras import TFKerasTrial, callbacks


def points():
    x = np.linspace(-1, 1, 10, dtype="float32")[:, None]
    return zip(x, x**3 + 1, strict=True)


class RandomRate(callbacks.Callback):
    """Each rate depends on Python's generator, on NumPy's, and on the callback's own state."""

    batches = 0

    def on_train_batch_begin(self, batch, logs=None):
        self.batches += 1
        self.model.optimizer.learning_rate = (random.random() + np.random.random()) / (4 + self.batches)

    def get_state(self):
        return self.batches

    def load_state(self, state):
        self.batches = state


class Trial(TFKerasTrial):
    def build_model(self):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.Adam(), loss="mse")
        return model

    def build_training_data_loader(self):
        cached = self.context.experimental.cache_train_dataset("points", "v2", shuffle=True)
        return cached(points)().batch(4)

    def build_validation_data_loader(self):
        return np.ones((1, 1)), np.zeros((1, 1))

    def keras_callbacks(self):
        return [RandomRate(), callbacks.EarlyStopping("val_loss", patience=99)]
