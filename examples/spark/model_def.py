"""From Parquet to a trained model. Spark assembles the features, and its executors store and train.

python examples/spark/write_parquet.py
harness run examples/spark/const.yaml --spark
"""

import keras
import tensorflow as tf

from harness.keras import TFKerasTrial, TFKerasTrialContext


def read_digits(path: str, held_out: bool):
    """Every fifth digit is held out for validation."""
    # Spark is started in the factory, which runs on the driver. The ranks only read what it stored.
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    rows = SparkSession.builder.getOrCreate().read.parquet(path)
    rows = rows.where((rows.id % 5 == 0) == held_out)
    pixels = [name for name in rows.columns if name.startswith("pixel_")]
    return VectorAssembler(inputCols=pixels, outputCol="features").transform(rows).select("features", "label")


class ParquetTrial(TFKerasTrial):
    def __init__(self, context: TFKerasTrialContext) -> None:
        self.context = context
        self.path = context.get_data_config()["path"]

    def build_model(self) -> keras.Model:
        layers = [keras.Input((64,)), keras.layers.Dense(128, activation="relu"), keras.layers.Dense(10)]
        model = self.context.wrap_model(keras.Sequential(layers))
        model.compile(
            self.context.wrap_optimizer(keras.optimizers.Adam(self.context.get_hparam("learning_rate"))),
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
        )
        return model

    def build_training_data_loader(self) -> tf.data.Dataset:
        cache = self.context.experimental.cache_train_dataset("parquet-digits", "v1", shuffle=True)
        return self._batches(cache(read_digits)(self.path, held_out=False))

    def build_validation_data_loader(self) -> tf.data.Dataset:
        cache = self.context.experimental.cache_validation_dataset("parquet-digits", "v1")
        return self._batches(cache(read_digits)(self.path, held_out=True))

    def _batches(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        batches = rows.batch(self.context.get_per_slot_batch_size())
        return batches.map(lambda batch: (tf.cast(batch["features"], tf.float32), batch["label"]))
