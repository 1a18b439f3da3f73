"""An Estimator trial with the habits of Determined's own: no optimizer, and validation data that repeats."""

import numpy as np
import tensorflow as tf

from harness.estimator import EstimatorTrial

v1 = tf.compat.v1


class Stopping(tf.estimator.SessionRunHook):
    def after_run(self, run_context, run_values):
        run_context.request_stop()


class PortedTrial(EstimatorTrial):
    """Its 10 records are the numbers from 0. With `data.stops`, the last rank's validation asks to stop."""

    def __init__(self, context):
        super().__init__(context)
        assert context.wrap_optimizer(None) is None

    def build_estimator(self):
        return tf.estimator.Estimator(self.model_fn)

    def model_fn(self, features, mode):
        loss = tf.reduce_mean(features)
        total = self.context.make_metric(features, lambda batches: np.hstack(batches).sum(), np.float32)
        return tf.estimator.EstimatorSpec(mode, features, loss, self.train_op(loss), {"total": total})

    def train_op(self, loss):
        with tf.control_dependencies([loss]):
            return v1.assign_add(v1.train.get_global_step(), 1)

    def numbers(self):
        dataset = self.context.wrap_dataset(tf.data.Dataset.range(10, output_type=tf.float32))
        return dataset.repeat().batch(self.context.get_per_slot_batch_size())

    def build_train_spec(self):
        return tf.estimator.TrainSpec(self.numbers)

    def build_validation_spec(self):
        data, ranks = self.context.get_data_config(), self.context.distributed
        stops = data.get("stops") and ranks.get_rank() == ranks.get_size() - 1
        return tf.estimator.EvalSpec(self.numbers, data.get("steps", 1), hooks=[Stopping()] if stops else [])
