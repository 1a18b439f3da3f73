"""A trial that uses its secrets, logs them, and may fail with them in the error."""

import os
import warnings

import keras
import numpy as np
from notes import note

from harness.keras import TFKerasTrial


class Trial(TFKerasTrial):
    def __init__(self, context):
        self.context = context
        self.secrets = [context.get_data_config()["api_token"], os.environ["DB_PASSWORD"]]

    def build_model(self):
        if self.context.get_hparams().get("broken"):
            warnings.warn(f"about to use {self.secrets}", stacklevel=1)
            raise PermissionError(f"{self.secrets} and {self.context.get_hparams()} were refused")
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(self.context.wrap_optimizer(keras.optimizers.SGD(0.1)), loss="mse")
        return model

    def build_training_data_loader(self):
        return self._batches(self.context.experimental.cache_train_dataset("ones", "v1"))

    def build_validation_data_loader(self):
        return self._batches(self.context.experimental.cache_validation_dataset("ones", "v1"))

    def _batches(self, cached):
        make = cached(lambda: [(np.ones(1, "float32"), np.ones(1, "float32"))] * 4)
        return make().batch(self.context.get_per_slot_batch_size())

    def keras_callbacks(self):
        def begin(logs):
            note(self.context, "trained", self.secrets)

        return [keras.callbacks.LambdaCallback(on_train_begin=begin)]
