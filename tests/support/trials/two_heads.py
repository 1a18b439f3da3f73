"""A Keras 2 or Keras 3 trial with two outputs, whose outcome must not depend on the number of slots."""

import keras
import numpy as np
import tensorflow as tf

from harness.keras import TFKerasTrial, callbacks


def records(count, seed):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(count, 4)).astype("float32")
    inputs = {"id": np.arange(count), "features": features, "word": generator.integers(0, 9, count)}
    label = (features[:, :1] + generator.normal(size=(count, 1)) > 0).astype("float32")
    return inputs, {"label": label, "amount": features[:, 1:2] * 2}


class StopOnLastRank(callbacks.Callback):
    """Its count goes through checkpoints, and only one rank acts on it."""

    def __init__(self, context):
        super().__init__()
        self.limit = context.get_data_config().get("stop_at")
        self.acts = context.distributed.get_rank() == context.distributed.get_size() - 1
        self.batches = 0

    def on_train_batch_end(self, batch, logs=None):
        self.batches += 1
        self.model.stop_training = self.acts and self.batches == self.limit

    def get_state(self):
        return self.batches

    def load_state(self, state):
        self.batches = state


class TwoHeadsTrial(TFKerasTrial):
    def _cached(self, decorator, count, seed):
        def make_dataset(count):
            return tf.data.Dataset.from_tensor_slices(records(count, seed))

        return decorator(make_dataset)(count)

    def build_training_data_loader(self):
        decorator = self.context.experimental.cache_train_dataset("heads", "v1", shuffle=True)
        return self._cached(decorator, 9, seed=1).batch(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self):
        data = self.context.get_data_config()
        decorator = self.context.experimental.cache_validation_dataset("heads", "v1")
        dataset = self._cached(decorator, data.get("validation_records", 9), seed=2)
        if data.get("starve_rank_1_of_3"):
            dataset = dataset.filter(lambda inputs, _: inputs["id"] % 3 != 1)
        return dataset.batch(self.context.get_per_slot_batch_size())

    def build_model(self):
        data = self.context.get_data_config()
        self.context.configure_fit(validation_steps=data.get("validation_steps"))
        inputs = {
            "id": keras.Input((), dtype="int64", name="id"),
            "features": keras.Input((4,), name="features"),
            "word": keras.Input((), dtype="int64", name="word"),
        }
        hidden = keras.layers.Concatenate()(
            [inputs["features"], keras.layers.Embedding(9, 2)(inputs["word"])]
        )
        label = keras.layers.Dense(1, "sigmoid", name="label")(hidden)
        model = keras.Model(inputs, {"label": label, "amount": keras.layers.Dense(1, name="amount")(hidden)})
        is_legacy = data.get("legacy") and keras.__version__.startswith("2.")
        optimizer = (keras.optimizers.legacy if is_legacy else keras.optimizers).Adam(0.05)
        # With a threshold between any two scores, Keras's AUC is the exact one.
        auc = keras.metrics.AUC(num_thresholds=20_001, name="auc")
        metrics = [keras.metrics.BinaryAccuracy("accuracy"), keras.metrics.Precision(name="precision"), auc]
        model.compile(
            optimizer, {"label": "binary_crossentropy", "amount": "mse"}, metrics={"label": metrics}
        )
        return model

    def keras_callbacks(self):
        schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)
        return [StopOnLastRank(self.context), schedule]

    def serving_signatures(self, model):
        @tf.function(input_signature=[tf.TensorSpec((None, 4), name="features")])
        def decide(features):
            zeros = tf.zeros(tf.shape(features)[:1], tf.int64)
            return {"yes": model({"id": zeros, "features": features, "word": zeros})["label"][:, 0] > 0.5}

        return {"decide": decide}
