"""An Estimator trial that dies on cue."""

import tensorflow as tf
from estimators import Noting
from resuming import Cues, training_batches, validation_batches

from harness.estimator import EstimatorTrial

v1 = tf.compat.v1


class Acting(tf.estimator.SessionRunHook):
    def __init__(self, context):
        self.context = context

    def begin(self):
        self.cues = Cues(self.context)

    def after_run(self, run_context, run_values):
        self.cues.after_batch()


class Trial(EstimatorTrial):
    def build_estimator(self):
        def model_fn(features, labels, mode):
            guess = tf.keras.layers.Dense(1)(tf.keras.layers.Dense(4, "tanh")(features["x"]))
            if mode == tf.estimator.ModeKeys.PREDICT:
                return tf.estimator.EstimatorSpec(mode, guess)
            loss = tf.reduce_mean((guess - labels) ** 2)
            if mode == tf.estimator.ModeKeys.EVAL:
                return tf.estimator.EstimatorSpec(mode, loss=loss)
            global_step = v1.train.get_global_step()
            step = global_step + 1
            optimizer = v1.train.AdamOptimizer(v1.train.exponential_decay(0.05, step, 5, 0.8))
            with tf.control_dependencies([step]):
                train_op = optimizer.minimize(loss, global_step)
            hooks = [Noting(self.context, "trained", ids=features["id"], step=step), Acting(self.context)]
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, training_hooks=hooks)

        return tf.estimator.Estimator(model_fn)

    def build_train_spec(self):
        return tf.estimator.TrainSpec(lambda: training_batches(self.context))

    def build_validation_spec(self):
        return tf.estimator.EvalSpec(lambda: validation_batches(self.context))
