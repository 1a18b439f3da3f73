"""Classify the 1,797 handwritten digits that come with scikit-learn."""

import keras
import tensorflow as tf

from harness.keras import TFKerasTrial, TFKerasTrialContext


def read_digits(split: str) -> tf.data.Dataset:
    """Every fifth digit is held out for validation."""
    # Imported here, so that a run on the cached dataset does not wait for it.
    from sklearn.datasets import load_digits

    print(f"Preparing the {split} digits. This happens once: later runs read the cache.")
    images, labels = load_digits(return_X_y=True)
    chosen = [index for index in range(len(labels)) if (index % 5 == 0) == (split == "validation")]
    return tf.data.Dataset.from_tensor_slices(((images[chosen] / 16).astype("float32"), labels[chosen]))


class DigitsTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context

    def build_model(self) -> keras.Model:
        model = keras.Sequential(
            [
                keras.Input((64,)),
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
        @self.context.experimental.cache_train_dataset("digits", "v1", shuffle=True)
        def make_dataset() -> tf.data.Dataset:
            return read_digits("train")

        return make_dataset().batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> tf.data.Dataset:
        @self.context.experimental.cache_validation_dataset("digits", "v1")
        def make_dataset() -> tf.data.Dataset:
            return read_digits("validation")

        return make_dataset().batch(self.context.get_per_slot_batch_size())
