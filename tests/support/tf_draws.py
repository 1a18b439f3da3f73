"""One draw of each kind that `tf.random` has, for a training step to make."""

import numpy as np
import tensorflow as tf


def random_draws():
    draws = [
        tf.nn.dropout(tf.ones([3]), 0.5),
        tf.random.normal([3]),
        tf.random.truncated_normal([3]),
        tf.random.uniform([3], 0, 1000, tf.int32),
        tf.random.categorical(tf.zeros([1, 1000]), 3)[0],
        tf.random.shuffle(tf.range(1000))[:3],
        tf.random.normal([3], seed=5),
        tf.random.normal([3], seed=5),
    ]
    return tf.stack([tf.cast(each, tf.float32) for each in draws])


def check_draws(by_batch):
    """No batch or kind repeats another's numbers, but for the two with one seed."""
    dropped, *others, same_seed = np.transpose(by_batch, (1, 0, 2))
    assert set(dropped.ravel()) == {0, 2} and np.array_equal(same_seed, others[-1])
    assert len({tuple(batch) for kind in others for batch in kind}) == 6 * len(by_batch)
