"""Estimator trials whose outcome must not depend on the number of slots."""

import functools
from pathlib import Path

import numpy as np
import tensorflow as tf
from notes import note

from harness.estimator import EstimatorTrial, MetricReducer, RunHook

v1 = tf.compat.v1
Modes = tf.estimator.ModeKeys


def records(count, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 4)).astype("float32")
    labels = (x[:, :1] + generator.normal(size=(count, 1)) > 0).astype("float32")
    return {"id": np.arange(count), "x": x, "word": generator.integers(0, 9, count)}, labels


class Largest(MetricReducer):
    largest = -np.inf

    def accumulate(self, metric):
        self.largest = max(self.largest, metric["id"].max())
        return self.largest

    def cross_slot_reduce(self, per_slot_metrics):
        return max(per_slot_metrics)


class Noting(tf.estimator.SessionRunHook):
    def __init__(self, context, name, **tensors):
        self.note = functools.partial(note, context, f"{name}-{context.distributed.get_rank()}")
        self.tensors = tensors

    def before_run(self, run_context):
        return tf.estimator.SessionRunArgs(self.tensors)

    def after_run(self, run_context, run_values):
        self.note({name: value.tolist() for name, value in run_values.results.items()})


class Counting(RunHook):
    """Counts batches across checkpoints. The last rank alone asks to stop at `data.stop_at`."""

    def __init__(self, context):
        self.context = context
        self.batches = 0
        is_last = context.distributed.get_rank() == context.distributed.get_size() - 1
        self.stop_at = context.get_data_config().get("stop_at") if is_last else None

    def after_run(self, run_context, run_values):
        self.batches += 1
        if self.batches == self.stop_at:
            run_context.request_stop()

    def on_checkpoint_end(self, checkpoint_dir):
        Path(checkpoint_dir, "count").write_text(str(self.batches))

    def on_checkpoint_load(self, checkpoint_dir):
        self.batches = int(Path(checkpoint_dir, "count").read_text())

    def on_trial_close(self):
        note(self.context, "closed", self.batches)


class CustomTrial(EstimatorTrial):
    """Has a sparse gradient, clips, and uses every kind of metric."""

    def build_estimator(self):
        return tf.estimator.Estimator(self.model_fn)

    def model_fn(self, features, labels, mode):
        words = tf.gather(v1.get_variable("words", (9, 2)), features["word"])
        logits = tf.keras.layers.Dense(1)(tf.concat([features["x"], words], axis=1))
        chance = tf.sigmoid(logits)
        if mode == Modes.PREDICT:
            return tf.estimator.EstimatorSpec(mode, {"chance": chance})
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
        if mode == Modes.TRAIN:
            optimizer = self.context.wrap_optimizer(v1.train.AdamOptimizer(0.05))
            gradients, variables = zip(*optimizer.compute_gradients(loss), strict=True)
            clipped, _ = tf.clip_by_global_norm(gradients, self.context.get_data_config().get("clip", 1e6))
            train_op = optimizer.apply_gradients(
                zip(clipped, variables, strict=True), v1.train.get_global_step()
            )
            hook = Noting(self.context, "trained", ids=features["id"])
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, training_hooks=[hook])
        recall = tf.keras.metrics.Recall()
        recall.update_state(labels, chance)
        metrics = {
            "accuracy": v1.metrics.accuracy(labels, tf.round(chance)),
            "precision": v1.metrics.precision(labels, tf.round(chance)),
            "auc": v1.metrics.auc(labels, chance, num_thresholds=5000),
            "recall": recall,
            "median": self.context.make_metric(chance, lambda all: np.median(np.vstack(all)), np.float32),
            "last_id": self.context.make_metric({"id": features["id"]}, Largest(), np.int64),
        }
        hook = Noting(self.context, "validated", ids=features["id"], chance=chance[:, 0])
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics, evaluation_hooks=[hook])

    def build_train_spec(self):
        def input_fn():
            @self.context.experimental.cache_train_dataset("estimators", "v1", shuffle=True)
            def make_dataset():
                note(self.context, "built", tf.executing_eagerly())
                return tf.data.Dataset.from_tensor_slices(records(50, seed=1)).map(lambda *record: record)

            return make_dataset().batch(self.context.get_per_slot_batch_size()).prefetch(50)

        return tf.estimator.TrainSpec(input_fn, hooks=[Counting(self.context)])

    def build_validation_spec(self):
        data = self.context.get_data_config()

        @self.context.experimental.cache_validation_dataset("estimators", "v1")
        def make_dataset(count):
            return tf.data.Dataset.from_tensor_slices(records(count, seed=2))

        def input_fn(mode, params):
            return make_dataset(data.get("held_out", 31)).batch(self.context.get_per_slot_batch_size())

        return tf.estimator.EvalSpec(input_fn, steps=data.get("steps"))


class TransformedTrial(CustomTrial):
    """Reads its records in groups by length, and adds a random number of thousands to each id."""

    def input_fn(self, decorator):
        def change(record, rng):
            features = {"x": tf.ones(4).numpy(), "word": len(record["text"])}
            return features | {"id": record["id"] + 1000 * rng.integers(99)}, np.ones(1, "float32")

        options = {"shuffle": True, "group_by_length": "text", "group_size": 12}

        @decorator("texts", "v1", transform=lambda stream: stream.random_map(change, threads=2), **options)
        def make_dataset():
            return ({"id": n, "text": np.zeros(n % 9)} for n in range(24))

        return lambda: make_dataset().batch(self.context.get_per_slot_batch_size())

    def build_train_spec(self):
        return tf.estimator.TrainSpec(self.input_fn(self.context.experimental.cache_train_dataset))

    def build_validation_spec(self):
        return tf.estimator.EvalSpec(self.input_fn(self.context.experimental.cache_validation_dataset))


class CannedTrial(CustomTrial):
    """Its loss is a mean, and it makes its own Keras optimizer."""

    def columns(self):
        word = tf.feature_column.categorical_column_with_identity("word", 9)
        return [tf.feature_column.numeric_column("x", [4]), tf.feature_column.embedding_column(word, 2)]

    def build_estimator(self):
        return tf.estimator.DNNClassifier([5], self.columns(), optimizer="Adam")

    def build_serving_input_receiver_fns(self):
        export = tf.estimator.export

        def raw():
            inputs = {"x": v1.placeholder(tf.float32, [None, 4]), "word": v1.placeholder(tf.int64, [None])}
            return export.ServingInputReceiver(inputs, inputs)

        parsed = tf.feature_column.make_parse_example_spec(self.columns())
        return {"raw": raw, "examples": export.build_parsing_serving_input_receiver_fn(parsed)}


class SummingTrial(CannedTrial):
    """Its loss is a sum over the batch."""

    def __init__(self, context):
        super().__init__(context)
        if context.get_data_config().get("as_tensorflow_1"):
            v1.disable_v2_behavior()

    def build_estimator(self):
        optimizer = self.context.wrap_optimizer(v1.train.MomentumOptimizer(0.01, 0.9))
        return v1.estimator.DNNClassifier([5], self.columns(), optimizer=optimizer)
