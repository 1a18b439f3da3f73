"""A stream as a tf.data dataset: its batches, epochs and errors."""

import numpy as np
import pytest
import tensorflow as tf

import datalayer
from datalayer.frameworks.tensorflow.private.datasets import describe
from tests.support.records import Integers, assert_same, read, writable

pytestmark = pytest.mark.both_envs

Dataset = tf.data.Dataset


@pytest.mark.parametrize(("length", "size"), [(1, 1), (3, 5), (10, 5), (700, 7), (1000, 64), (1000, 300)])
def test_fused_batches_are_the_numpy_batches(length, size):
    for drop_remainder in (False, True):
        options = {"shuffle": True, "rank": 1 % length, "world_size": min(2, length), "epochs": 2}
        dataset = Integers(length).stream(**options).to_tf_dataset().batch(size, drop_remainder)
        expected = tuple(Integers(length).stream(**options).batches(size, drop_remainder))
        assert describe(dataset).inputs[0].op == "stream" and len(dataset) == len(expected)
        assert_same(tuple(dataset.as_numpy_iterator()), expected)


def test_a_rank_without_records_gets_an_empty_dataset():
    assert list(Integers(1).stream(rank=1, world_size=2).to_tf_dataset().batch(2)) == []


def test_a_bad_batch_size_is_tensorflow_s_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match="greater than zero"):
        list(Integers(3).stream().to_tf_dataset().batch(0))


def test_repeat_and_new_loops_go_on_to_the_next_epoch():
    expected = read(Integers(10).stream(shuffle=True, start=4, epochs=4))
    dataset = Integers(10).stream(shuffle=True, start=4).to_tf_dataset()
    iter(dataset)
    assert read(dataset) + read(dataset.repeat(2)) + read(dataset.batch(4).unbatch()) == expected


def test_an_endless_stream_is_known_to_be():
    dataset = Integers(3).stream(epochs=None).to_tf_dataset().batch(2).map(lambda batch: batch)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert read(dataset.take(3).unbatch()) == [0, 1, 2, 0, 1, 2]


def test_fit_reshuffles_each_epoch(storage):
    seen = []

    class Spy(tf.keras.Model):
        def call(self, batch):
            return batch

        def train_step(self, batch):
            tf.numpy_function(lambda found: seen.extend(found.tolist()), [batch], [])
            return {"loss": 0.0}

    ref, model = storage.submit(range(100), "d", 1), Spy()
    model.compile(jit_compile=False)
    model.fit(ref.stream(shuffle=True).to_tf_dataset().batch(8), epochs=3, verbose=0, shuffle=False)
    assert seen == read(ref.stream(shuffle=True, epochs=3))
    assert seen[:100] != seen[100:200] != seen[200:]


def test_it_works_in_a_graph(storage):
    ref = storage.submit(range(5), "d", 1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(ref.stream().to_tf_dataset().batch(3))
        session.run(iterator.initializer)
        assert session.run(iterator.get_next()).tolist() == [0, 1, 2]


def test_a_tensor_spec_serves_as_a_spec():
    ref = Integers(3)
    ref.spec = tf.TensorSpec([], tf.int64)
    assert read(ref.stream().to_tf_dataset()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.range(3).repeat(), "infinite"),
        (lambda: Dataset.range(3).repeat().filter(lambda n: n > 0).shuffle(2), "infinite"),
        (lambda: Dataset.range(0), "no record"),
        (lambda: Dataset.range(4).window(2).map(lambda window: {"w": window}), "record 0, field w"),
    ],
)
def test_a_dataset_that_cannot_be_stored_is_refused(storage, make, message):
    with pytest.raises(datalayer.RecordError, match=message):
        storage.submit(make(), "d", 1)


def test_a_damaged_shard_is_named_in_tensorflow_s_error(storage, root):
    dataset = storage.submit(Dataset.range(5), "d", 1).stream().to_tf_dataset().batch(2)
    (path,) = root.rglob("*.mdb")
    writable(path).write_bytes(b"")
    with pytest.raises(tf.errors.OpError, match=path.name):
        list(dataset)


def test_a_batch_that_is_kept_is_not_overwritten_by_later_ones(storage):
    images = np.random.default_rng(0).integers(0, 255, (240, 2**17), "u1")
    dataset = storage.submit(images, "d", 1).stream().to_tf_dataset().batch(4)
    kept = [batch for _ in range(3) for number, batch in enumerate(dataset) if number % 30 == 0]
    assert_same(tuple(batch.numpy() for batch in kept), (images[:4], images[120:124]) * 3)
