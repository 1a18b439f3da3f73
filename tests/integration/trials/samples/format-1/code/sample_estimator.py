import tensorflow as tf
from sample_keras import batches, held_out

from harness.estimator import EstimatorTrial

v1 = tf.compat.v1


def model_fn(features, labels, mode):
    slope, bias = tf.unstack(v1.get_variable("line", initializer=[0.0, 0.0]))
    loss = tf.reduce_mean((slope * features + bias - labels) ** 2)
    step = v1.train.AdamOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


class Trial(EstimatorTrial):
    def build_estimator(self):
        return tf.estimator.Estimator(model_fn)

    def build_train_spec(self):
        return tf.estimator.TrainSpec(lambda: batches(self.context))

    def build_validation_spec(self):
        return tf.estimator.EvalSpec(held_out)
