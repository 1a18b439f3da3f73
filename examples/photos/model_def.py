"""Classify a folder of photos. They are stored as they are, and decoded and augmented anew in each epoch."""

import keras
import numpy as np
import tensorflow as tf

import datalayer
from harness.keras import TFKerasTrial, TFKerasTrialContext


def as_pair(record: dict) -> tuple:
    return record["image"], record["label"]


def change_brightness(record: tuple, rng: np.random.Generator) -> tuple:
    """Draws only from `rng`, so a photo gets the same change after a resume and on any number of slots."""
    image, label = record
    return np.clip(image * rng.uniform(0.8, 1.2), 0, 255).astype("uint8"), label


class PhotoTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context
        self.size = (context.get_hparam("image_size"),) * 2
        photos = context.experimental.storage.import_files(context.get_data_config()["path"], "photos", "v1")
        self.classes = photos.classes
        self.training, self.validation = photos.split([0.8, 0.2], seed=1)

    def build_model(self) -> keras.Model:
        layers = [keras.Input((*self.size, 3)), keras.layers.Rescaling(1 / 127.5, offset=-1)]
        layers += [keras.layers.Conv2D(width, 3, strides=2, activation="relu") for width in (16, 32, 64)]
        layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(len(self.classes), "softmax")]
        model = self.context.wrap_model(keras.Sequential(layers))
        optimizer = self.context.wrap_optimizer(keras.optimizers.Adam(3e-3))
        model.compile(optimizer, loss="sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def build_training_data_loader(self) -> tf.data.Dataset:
        def augment(stream: datalayer.Stream) -> datalayer.Stream:
            stream = stream.decode_images("image", size=self.size, crop="random", flip=True).map(as_pair)
            return stream.random_map(change_brightness)

        @self.context.experimental.cache_train_dataset("some photos", "v1", shuffle=True, transform=augment)
        def make_dataset() -> datalayer.DataRef:
            return self.training

        return make_dataset().batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> tf.data.Dataset:
        def decode(stream: datalayer.Stream) -> datalayer.Stream:
            return stream.decode_images("image", size=self.size, crop="center").map(as_pair)

        @self.context.experimental.cache_validation_dataset("other photos", "v1", transform=decode)
        def make_dataset() -> datalayer.DataRef:
            return self.validation

        return make_dataset().batch(self.context.get_per_slot_batch_size())
