import numpy as np
import tensorflow as tf

from harness.keras import TFKerasTrial


def points():
    x = np.linspace(-1, 1, 10, dtype="float32")[:, None]
    return zip(x, x**3 + 1, strict=True)


def batches(context):
    cached = context.experimental.cache_train_dataset("points", "v1", shuffle=True)
    return cached(points)().batch(4)


def held_out():
    return tf.data.Dataset.from_tensors(([[1.0]], [[0.0]]))


class Trial(TFKerasTrial):
    def build_model(self):
        # The noise has a state to store, but no effect that a new generator could change.
        layers = [tf.keras.layers.GaussianNoise(1e-9), tf.keras.layers.Dense(1, kernel_initializer="zeros")]
        model = tf.keras.Sequential([tf.keras.Input((1,)), *layers])
        model.compile(tf.keras.optimizers.Adam(0.1), loss="mse")
        return model

    def build_training_data_loader(self):
        return batches(self.context)

    def build_validation_data_loader(self):
        return held_out()

    def keras_callbacks(self):
        return [tf.keras.callbacks.EarlyStopping("loss", patience=99)]
