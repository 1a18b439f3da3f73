"""A trial that dies on cue, for either Keras. `Cues` serves trials of any kind."""

import json
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from notes import note, note_tensors

from harness.keras import TFKerasTrial

keras = tf.keras


class Cues:
    """Acts out the file `cues`, which maps a batch's number to what happens once it is trained."""

    def __init__(self, context):
        self.context = context
        self.batches = context.get_initial_batch()
        self.notes = Path(context.get_data_config()["notes"])
        self.cues = json.loads((self.notes / "cues").read_text())
        if context.distributed.get_rank() == 0:
            note(context, "starts", self.batches)

    def after_batch(self):
        self.batches += 1
        draws = {"batch": self.batches, "numbers": [random.random(), np.random.normal()]}
        note(self.context, f"drawn-{self.context.distributed.get_rank()}", draws)
        cue, ranks = self.cues.get(str(self.batches)), self.context.distributed
        done = self.notes / f"done-{self.batches}"
        if cue is None or ranks.get_rank() != ranks.get_size() - 1 or done.exists():
            return
        done.touch()
        if cue == "stop":
            self.context.set_stop_requested(True)
        if cue == "kill the run":
            # The chief removes its copy of a checkpoint once that is uploaded.
            while any(self.notes.parent.glob("output/trial-1/.scratch/tmp*")):
                time.sleep(0.05)
            os.kill(os.getppid(), signal.SIGKILL)
        if cue in ("kill the run", "kill the rank"):
            os.kill(os.getpid(), signal.SIGKILL)
        if cue == "terminate":
            os.kill(os.getppid(), signal.SIGTERM)
            # The test answers once the launcher has passed the signal on.
            deadline = time.monotonic() + 60
            while not (self.notes / "go").exists() and time.monotonic() < deadline:
                time.sleep(0.05)


def records(count, seed):
    features = np.random.default_rng(seed).normal(size=(count, 3)).astype("float32")
    return {"id": np.arange(count), "x": features}, np.sin(features.sum(axis=1, keepdims=True))


def training_batches(context):
    @context.experimental.cache_train_dataset("resuming", "v1", shuffle=True)
    def make_dataset():
        return tf.data.Dataset.from_tensor_slices(records(60, seed=1))

    return make_dataset().batch(context.get_per_slot_batch_size()).prefetch(50)


def validation_batches(context):
    @context.experimental.cache_validation_dataset("resuming", "v1")
    def make_dataset():
        return tf.data.Dataset.from_tensor_slices(records(17, seed=2))

    return make_dataset().batch(context.get_per_slot_batch_size())


class Network(keras.Model):
    def __init__(self, context):
        super().__init__()
        self.noting = lambda **tensors: note_tensors(context, "trained", **tensors)
        self.hidden = keras.layers.Dense(4, "tanh")
        self.last = keras.layers.Dense(1)

    def call(self, inputs):
        return self.last(self.hidden(inputs["x"]))

    def train_step(self, data):
        self.noting(ids=data[0]["id"], step=tf.cast(self.optimizer.iterations, tf.int64) + 1)
        return super().train_step(data)


class KerasTrial(TFKerasTrial):
    def build_model(self):
        model = Network(self.context)
        model.compile(keras.optimizers.Adam(0.05), loss="mse")
        return model

    def build_training_data_loader(self):
        return training_batches(self.context)

    def build_validation_data_loader(self):
        return validation_batches(self.context)

    def keras_callbacks(self):
        cues = Cues(self.context)
        return [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.8),
            keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: cues.after_batch()),
        ]
