"""A first trial: tell which of three spirals a point lies on. Put your own data and model in their place."""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from harness.keras import TFKerasTrial, TFKerasTrialContext

SPIRALS = 3


def make_points(count: int, seed: int) -> Iterator[tuple[np.ndarray, int]]:
    """Slow preprocessing belongs here. It runs once for each set of arguments."""
    print(f"Making {count} points. This happens once: later runs read the cache.")
    generator = np.random.default_rng(seed)
    for index in range(count):
        label, radius = index % SPIRALS, generator.uniform(0.2, 2.0)
        angle = 2 * np.pi * label / SPIRALS + 2 * radius + generator.normal(scale=0.3)
        yield np.array([radius * np.cos(angle), radius * np.sin(angle)], "float32"), label


class SpiralTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context

    def build_model(self) -> keras.Model:
        units = self.context.get_hparam("hidden_units")
        hidden = [keras.layers.Dense(units, activation="relu") for _ in range(2)]
        output = keras.layers.Dense(SPIRALS, activation="softmax")
        model = self.context.wrap_model(keras.Sequential([keras.Input((2,)), *hidden, output]))
        optimizer = self.context.wrap_optimizer(keras.optimizers.Adam(self.context.get_hparam("rate")))
        model.compile(optimizer, loss="sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def build_training_data_loader(self) -> tf.data.Dataset:
        # The decorator caches, shuffles and shards. If you edit make_points, it runs again.
        cache = self.context.experimental.cache_train_dataset("spirals", "v1", shuffle=True)
        return cache(make_points)(3000, seed=1).batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> tf.data.Dataset:
        cache = self.context.experimental.cache_validation_dataset("spirals", "v1")
        return cache(make_points)(600, seed=2).batch(self.context.get_per_slot_batch_size())
