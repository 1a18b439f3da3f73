"""A trial whose outcome must not depend on the number of slots."""

import time

import keras
import numpy as np
import tensorflow as tf
from notes import note, note_tensors

from harness.keras import TFKerasTrial


def records(count, seed):
    generator = np.random.default_rng(seed)
    features = generator.normal(3, 2, (count, 4)).astype("float32")
    inputs = {"id": np.arange(count), "features": features, "word": generator.integers(0, 9, count)}
    label = (features[:, :1] + generator.normal(size=(count, 1)) > 3).astype("float32")
    return inputs, (label, features[:, 1:2] * 2)


class Network(keras.Model):
    """Creates its weights at its first call, and has a sparse gradient."""

    def __init__(self, context, normalise):
        super().__init__()
        self.noting = lambda name, **tensors: note_tensors(context, name, **tensors)
        self.normalise = normalise
        # The ranks begin with different weights, unless the harness makes them equal.
        seeded = keras.initializers.GlorotUniform(seed=1 + context.distributed.get_rank())
        self.label = keras.layers.Dense(1, "sigmoid", kernel_initializer=seeded)
        self.amount = keras.layers.Dense(1)

    def build(self, shapes):
        self.table = self.add_weight(shape=(9, 2), initializer="random_normal")

    def call(self, inputs):
        words = tf.gather(self.table.value, inputs["word"])
        hidden = tf.concat([self.normalise(inputs["features"]), words], axis=1)
        return self.label(hidden), self.amount(hidden)

    def train_step(self, data):
        self.noting("trained", ids=data[0]["id"])
        return super().train_step(data)

    def test_step(self, data):
        label, amount = self(data[0])
        self.noting("validated", ids=data[0]["id"], label=label[:, 0], amount=amount[:, 0])
        return super().test_step(data)


class ParityTrial(TFKerasTrial):
    def build_training_data_loader(self):
        # Ignored, because each run has other notes and another delay, which are no part of the records.
        @self.context.experimental.cache_train_dataset("parity", "v1", shuffle=True, ignore="run")
        def make_dataset(run):
            note(run, "built", "train")
            time.sleep(run.get_data_config().get("build_s", 0))
            return tf.data.Dataset.from_tensor_slices(records(50, seed=1))

        dataset = make_dataset(self.context).batch(self.context.get_per_slot_batch_size())
        self.normalise = keras.layers.Normalization()
        self.normalise.adapt(np.concatenate([inputs["features"] for inputs, _ in dataset]))
        return dataset.prefetch(50)

    def build_validation_data_loader(self):
        @self.context.data_layer.cache_validation_dataset(
            dataset_id="parity", dataset_version="v1", ignore="run"
        )
        def make_dataset(run):
            note(run, "built", "validation")
            return tf.data.Dataset.from_tensor_slices(records(31, seed=2))

        return make_dataset(self.context).batch(self.context.get_per_slot_batch_size())

    def build_model(self):
        model = self.context.wrap_model(Network(self.context, self.normalise))
        metrics = [[keras.metrics.Precision(name="precision"), keras.metrics.AUC(name="auc")], []]
        model.compile(keras.optimizers.Adam(0.05), loss=["binary_crossentropy", "mse"], metrics=metrics)
        return model
