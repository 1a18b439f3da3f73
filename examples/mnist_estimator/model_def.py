"""A canned Estimator for MNIST, or for any dataset in its format. It needs TensorFlow 2.15."""

from pathlib import Path

import tensorflow as tf
from idx_files import read_split

from harness.estimator import EstimatorTrial, EstimatorTrialContext, ServingInputReceiverFn


def to_features(images: tf.Tensor) -> dict[str, tf.Tensor]:
    """Runs after the cache, which then holds a byte a pixel and not four."""
    return {"image": tf.cast(images, tf.float32) / 255}


class MnistTrial(EstimatorTrial):
    def __init__(self, context: EstimatorTrialContext) -> None:
        self.context = context
        data = context.get_data_config()
        # The factories take this as an argument, so MNIST and Fashion-MNIST are cached apart.
        if data.get("path"):
            self.source = str(Path(str(data["path"])).expanduser().resolve())
        else:
            self.source = data["url"].rstrip("/")

    def build_estimator(self) -> tf.estimator.Estimator:
        def make_optimizer() -> tf.keras.optimizers.legacy.Optimizer:
            adam = tf.keras.optimizers.legacy.Adam(self.context.get_hparam("learning_rate"))
            return self.context.wrap_optimizer(adam)

        return tf.estimator.DNNClassifier(
            hidden_units=self.context.get_hparam("hidden_units"),
            feature_columns=[tf.feature_column.numeric_column("image", (28, 28))],
            n_classes=10,
            optimizer=make_optimizer,
        )

    def build_train_spec(self) -> tf.estimator.TrainSpec:
        @self.context.experimental.cache_train_dataset("mnist", "v1", shuffle=True)
        def make_dataset(source: str) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(read_split(source, "train"))

        return tf.estimator.TrainSpec(lambda: self.batches(make_dataset(self.source)))

    def build_validation_spec(self) -> tf.estimator.EvalSpec:
        @self.context.experimental.cache_validation_dataset("mnist", "v1")
        def make_dataset(source: str) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(read_split(source, "t10k"))

        return tf.estimator.EvalSpec(lambda: self.batches(make_dataset(self.source)), steps=None)

    def build_serving_input_receiver_fns(self) -> dict[str, ServingInputReceiverFn]:
        def receive() -> tf.estimator.export.ServingInputReceiver:
            images = tf.compat.v1.placeholder(tf.uint8, (None, 28, 28))
            return tf.estimator.export.ServingInputReceiver(to_features(images), {"images": images})

        return {"images": receive}

    def batches(self, records: tf.data.Dataset) -> tf.data.Dataset:
        batches = records.batch(self.context.get_per_slot_batch_size())
        return batches.map(lambda images, labels: (to_features(images), tf.cast(labels, tf.int32)))
