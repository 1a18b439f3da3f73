"""Trials over the integers, which note what each rank trains on."""

import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from notes import note, note_tensors

from harness.keras import TFKerasTrial


class Zero(keras.Sequential):
    """Predicts 0 for good, so the loss is the mean absolute label."""

    def __init__(self, context):
        super().__init__([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        self.noting = lambda **tensors: note_tensors(context, "trained", **tensors)
        self.compile(context.wrap_optimizer(keras.optimizers.SGD(0.0)), loss="mae")

    def train_step(self, data):
        self.noting(ids=tf.cast(data[0][:, 0], tf.int64), noise=data[0][:, 1], layer_noise=data[0][:, 2])
        return super().train_step(data)


class CountingTrial(TFKerasTrial):
    def __init__(self, context):
        self.context = context
        self.data = context.get_data_config()
        self.noise_layer = keras.layers.GaussianNoise(1.0)

    def build_model(self):
        return Zero(self.context)

    def augment(self, ids):
        ids = tf.cast(ids, tf.float32)
        layer_noise = self.noise_layer(tf.zeros_like(ids), training=True)
        return tf.stack([ids, tf.random.uniform(tf.shape(ids)), layer_noise], axis=1), ids

    def training_ids(self):
        @self.context.experimental.cache_train_dataset("ids", "v1", shuffle=True)
        def make_dataset():
            return tf.data.Dataset.range(self.data["records"])

        return make_dataset()

    def build_training_data_loader(self):
        return self.training_ids().batch(self.context.get_per_slot_batch_size()).map(self.augment)

    def build_validation_data_loader(self):
        @self.context.experimental.cache_validation_dataset("ids", "v1")
        def make_dataset():
            return ((np.zeros(3, "float32"), np.float32(error)) for error in self.data["errors"])

        return make_dataset().batch(self.context.get_per_slot_batch_size())


class FilteredTrial(CountingTrial):
    """Its ranks get unequal numbers of batches an epoch, and rank 1 alone stops it after the third."""

    def build_training_data_loader(self):
        kept = self.training_ids().filter(lambda number: number != 4)
        return kept.batch(self.context.get_per_slot_batch_size()).map(self.augment)

    def keras_callbacks(self):
        rank = self.context.distributed.get_rank()

        def end_epoch(epoch, logs):
            note(self.context, f"epochs-{rank}", {"epoch": epoch, **logs})
            self.context.set_stop_requested(rank == 1 and epoch == 2)

        table = keras.callbacks.CSVLogger(Path(self.data["notes"]) / f"table-{rank}.csv")
        return [keras.callbacks.LambdaCallback(on_epoch_end=end_epoch), table]


class EndlessTrial(CountingTrial):
    """Notes its processes once it trains. Rank 1 raises when a file named `raise` appears."""

    def keras_callbacks(self):
        rank = self.context.distributed.get_rank()

        def start(logs):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            note(self.context, "processes", {"rank": rank, "pid": os.getpid(), "child": child.pid})

        def misbehave(batch, logs):
            time.sleep(0.01)
            if rank == 1 and (Path(self.data["notes"]) / "raise").exists():
                raise ZeroDivisionError("the first [real] mistake")

        return [keras.callbacks.LambdaCallback(on_train_begin=start, on_train_batch_end=misbehave)]
