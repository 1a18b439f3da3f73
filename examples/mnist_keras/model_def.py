"""A small convolutional network for MNIST, or for any dataset in its format."""

from pathlib import Path

import keras
import tensorflow as tf
from idx_files import read_split

from harness.keras import TFKerasTrial, TFKerasTrialContext


def to_float(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Runs after the cache, which then holds a byte a pixel and not four."""
    return tf.cast(images[..., None], tf.float32) / 255, tf.cast(labels, tf.int32)


class MnistTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context
        data = context.get_data_config()
        # The factories take this as an argument, so MNIST and Fashion-MNIST are cached apart.
        if data.get("path"):
            self.source = str(Path(str(data["path"])).expanduser().resolve())
        else:
            self.source = data["url"].rstrip("/")

    def build_model(self) -> keras.Model:
        model = keras.Sequential(
            [
                keras.Input((28, 28, 1)),
                keras.layers.Conv2D(self.context.get_hparam("filters"), 3, activation="relu"),
                keras.layers.MaxPooling2D(),
                keras.layers.Flatten(),
                keras.layers.Dense(self.context.get_hparam("hidden_units"), activation="relu"),
                keras.layers.Dense(10),
            ]
        )
        model = self.context.wrap_model(model)
        optimizer = keras.optimizers.Adam(self.context.get_hparam("learning_rate"))
        model.compile(
            self.context.wrap_optimizer(optimizer),
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
        )
        return model

    def build_training_data_loader(self) -> tf.data.Dataset:
        @self.context.experimental.cache_train_dataset("mnist", "v1", shuffle=True)
        def make_dataset(source: str) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(read_split(source, "train"))

        return make_dataset(self.source).batch(self.context.get_per_slot_batch_size()).map(to_float)

    def build_validation_data_loader(self) -> tf.data.Dataset:
        @self.context.experimental.cache_validation_dataset("mnist", "v1")
        def make_dataset(source: str) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(read_split(source, "t10k"))

        return make_dataset(self.source).batch(self.context.get_per_slot_batch_size()).map(to_float)
