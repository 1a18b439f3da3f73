import keras
import numpy as np

import datalayer
from harness.keras import TFKerasTrial

SHARES = [0.7, 0.3]


class Own(datalayer.DataRef):
    def __len__(self):
        return 23

    def take(self, indices):
        labels = np.asarray(indices, "float32")[:, None] ** 2
        return np.zeros_like(labels), labels


class Trial(TFKerasTrial):
    def build_model(self):
        # It always says 0, so its loss is the mean of the labels that it is given.
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.0), loss="mae")
        return model

    def sides(self):
        data, ref = self.context.get_hparam("data"), self.context.experimental.storage.fetch("squares", "v1")
        if data == "mix":
            return datalayer.mix([ref.subset(slice(8)), ref.subset(slice(8, 13))]), ref
        return (Own() if data == "own" else ref).split(SHARES, seed=1)

    def build_training_data_loader(self):
        cached = self.context.experimental.cache_train_dataset("side", "v1", shuffle=True)
        return cached(lambda: self.sides()[0])().batch(4)

    def build_validation_data_loader(self):
        cached = self.context.experimental.cache_validation_dataset("side", "v1")
        return cached(lambda: self.sides()[1])().batch(4)
