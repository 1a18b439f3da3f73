from itertools import islice

import pytest
import tensorflow as tf

import datalayer
from harness import HarnessError
from harness.tf.feed.datasets import make_feeds


def training_feed(context, chain):
    numbers = context.experimental.cache_train_dataset("n", "v1", shuffle=True)(lambda: range(10))()
    pairs = tf.data.Dataset.zip((numbers.map(lambda n: n), numbers.map(lambda n: -n)))
    validation = context.experimental.cache_validation_dataset("n", "v1")(lambda: range(4))().batch(2)
    return make_feeds(chain(pairs).batch(5), validation, context.env, context.data_layer.opened)[0]


def test_a_trial_may_zip_two_branches_of_its_shuffled_dataset(make_context):
    batches = training_feed(make_context(), lambda pairs: pairs).endless(0).as_numpy_iterator()
    assert [(first + second).tolist() for first, second in islice(batches, 6)] == [[0] * 5] * 6


def test_a_trial_that_repeats_such_a_zip_is_refused(make_context):
    with pytest.raises(HarnessError, match="unrelated records"):
        training_feed(make_context(), lambda pairs: pairs.repeat())


def test_a_script_s_share_is_refused_as_any_stream_is(make_context):
    context = make_context()
    numbers = context.experimental.cache_train_dataset("n", "v1", shuffle=True)(lambda: range(10))()
    context.data_layer.opened[-1].read_equal_shares()
    with pytest.raises(datalayer.DataLayerError, match="unrelated records"):
        tf.data.Dataset.zip((numbers, numbers.map(lambda n: -n)))
