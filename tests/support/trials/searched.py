"""A trial for searches: one cached dataset, and a hyperparameter value that fails."""

import keras
import numpy as np
from notes import note

from harness.keras import TFKerasTrial

X = np.linspace(-1, 1, 16, dtype="float32").reshape(16, 1)


class SearchedTrial(TFKerasTrial):
    def __init__(self, context):
        self.context = context
        self.rate = context.get_hparam("optimizer")["rate"]
        note(context, "trials", [context.get_trial_id(), self.rate])

    def build_model(self):
        if self.rate < 0:
            raise ValueError("no negative rates")
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(self.rate), loss="mse")
        return model

    def build_training_data_loader(self):
        @self.context.experimental.cache_train_dataset("line", "v1", shuffle=True)
        def make_dataset():
            note(self.context, "builds", self.context.get_trial_id())
            return zip(X, 2 * X, strict=True)

        return make_dataset().batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self):
        return X, 2 * X


class ScaledTrial(SearchedTrial):
    """Its data depends on a hyperparameter that it keeps in an attribute."""

    def __init__(self, context):
        super().__init__(context)
        self.scale = context.get_hparam("scale")

    def build_training_data_loader(self):
        @self.context.experimental.cache_train_dataset("scaled", "v1")
        def make_dataset():
            note(self.context, "builds", self.scale)
            return zip(X, self.scale * X, strict=True)

        return make_dataset().batch(self.context.get_per_slot_batch_size())


class ShardingTrial(SearchedTrial):
    """Each rank would cache its own half, of which the harness would read half again."""

    def build_training_data_loader(self):
        mine = X[self.context.distributed.get_rank() :: 2]
        cache = self.context.experimental.cache_train_dataset("halves", "v1")
        return cache(lambda: zip(mine, mine, strict=True))().batch(2)
