from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

import datalayer
from harness import HarnessError
from harness.launch.failures import describe_error
from harness.tf.feed.datasets import make_feeds


def cached(context, count=10, shuffle=True, **options):
    decorator = context.experimental.cache_train_dataset(f"n{count}", "v1", shuffle=shuffle, **options)
    return decorator(lambda: range(count))()


def cached_validation(context, count=7):
    return context.experimental.cache_validation_dataset(f"n{count}", "v1")(lambda: range(count))()


def feeds(context, training=None, validation=None):
    size = context.get_per_slot_batch_size()
    training = cached(context).batch(size) if training is None else training
    validation = cached_validation(context).batch(size) if validation is None else validation
    return make_feeds(training, validation, context.env, context.data_layer.opened)


def first(dataset, batches):
    return [batch.tolist() for batch in islice(dataset.as_numpy_iterator(), batches)]


def flat(batches):
    return [number for batch in batches for number in batch]


@pytest.fixture
def order(config):
    def read(count=10, epochs=5):
        ref = datalayer.open_storage(config["data_layer"]["host_storage_path"]).fetch(f"n{count}", "v1")
        return [int(number) for number in ref.stream(shuffle=True, seed=0, epochs=epochs)]

    return read


@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize("done", [0, 3, 5])
def test_an_exact_pipeline_goes_on_from_any_batch(make_context, order, warnings_logged, slots, done):
    shares = []
    for rank in range(slots):
        context = make_context(rank, slots)
        pipeline = cached(context).map(lambda x: x + 1).padded_batch(6 // slots).map(lambda x: x - 1)
        training, _ = feeds(context, pipeline.prefetch(50).with_options(tf.data.Options()))
        shares.append(flat(first(training.endless(done), 4)))
    assert np.stack(shares, axis=1).ravel().tolist() == order(epochs=6)[done * 6 : done * 6 + 24]
    assert warnings_logged() == []


def test_the_users_own_pass_is_the_whole_dataset_and_does_not_move_training(make_context, order):
    context = make_context(1, 2)
    pipeline = cached(context).batch(3)
    assert sorted(flat(first(pipeline, 99))) == list(range(10))
    batches = feeds(context, pipeline)[0].endless(0).as_numpy_iterator()
    trained = list(islice(batches, 2))
    assert sorted(flat(first(pipeline, 99))) == list(range(10))
    assert flat(trained + list(islice(batches, 4))) == order()[1:36:2]


def test_the_pipelines_options_survive(make_context):
    context = make_context()
    options = tf.data.Options()
    options.threading.private_threadpool_size = 3
    training, _ = feeds(context, cached(context).batch(6).with_options(options))
    assert training.endless(0).options().threading.private_threadpool_size == 3


def test_skip_shuffle_at_epoch_end_keeps_the_first_order(make_context, order):
    context = make_context()
    training, _ = feeds(context, cached(context, skip_shuffle_at_epoch_end=True).batch(6))
    assert flat(first(training.endless(0), 5)) == order(epochs=1) * 3


@pytest.mark.parametrize(
    ("chain", "named"),
    [
        (lambda ds: ds.filter(lambda x: x >= 0).batch(2), "has filter"),
        (lambda ds: ds.batch(4), "has batch(4) where the per-slot batch size is 2"),
        (lambda ds: ds.repeat().batch(2), "has repeat"),
        (lambda ds: ds.take(99).batch(2), "has take"),
        (lambda ds: tf.data.Dataset.range(1).flat_map(lambda _: ds).batch(2), "has flat_map"),
    ],
)
def test_another_pipeline_gets_its_ranks_share_of_each_epoch(
    make_context, order, warnings_logged, chain, named
):
    context = make_context(1, 3)
    training, _ = feeds(context, chain(cached(context)))
    assert flat(first(training.endless(0), 10))[:13] == order()[1:40:3]
    (warning,) = warnings_logged()
    assert named in warning


def test_zipped_datasets_stay_aligned(make_context, warnings_logged):
    context = make_context(1, 2)
    pairs = tf.data.Dataset.zip((cached(context), cached(context))).map(lambda a, b: a - b).batch(3)
    assert set(flat(first(feeds(context, pairs)[0].endless(0), 9))) == {0}
    assert "has zip" in warnings_logged()[0]


def test_a_rank_waits_its_turn_among_more_ranks_than_records_but_not_for_ever(make_context):
    context = make_context(2, 3)
    rare, _ = feeds(context, cached(context, count=1).filter(lambda x: x == 0).batch(2))
    assert first(rare.endless(0), 50) == [[0]] * 50
    never, _ = feeds(context, cached(context, count=1).filter(lambda x: x < 0).batch(2))
    assert first(never.endless(0), 1) == []


@pytest.mark.parametrize(
    ("shuffle", "chain", "message"),
    [
        (False, lambda ds: ds.shard(2, 0), "shard would drop records"),
        (True, lambda ds: ds.map(lambda x: x).skip(2), "would leak"),
        (True, lambda ds: ds.cache(), "freeze"),
    ],
)
def test_operations_that_would_corrupt_training_are_refused(make_context, shuffle, chain, message):
    context = make_context()
    with pytest.raises(HarnessError, match=message):
        feeds(context, chain(cached(context, shuffle=shuffle)).batch(6))


def test_skip_and_cache_keep_their_meaning_without_a_shuffle(make_context):
    context = make_context()
    training, _ = feeds(context, cached(context, shuffle=False).skip(7).cache().batch(6))
    assert first(training.endless(0), 3) == [[7, 8, 9]] * 3


@pytest.mark.parametrize("count", [2, 7])
def test_every_validation_reads_each_record_once(make_context, count):
    contexts = [make_context(rank, 3) for rank in range(3)]
    ranks = [feeds(c, validation=cached_validation(c, count).batch(2).prefetch(5))[1] for c in contexts]
    for _ in range(2):
        read = []
        for validation in ranks:
            with validation.one_pass() as dataset:
                read += flat(first(dataset, 99))
        assert sorted(read) == list(range(count))


def test_validation_that_leaves_records_out_gets_a_warning(make_context, warnings_logged):
    context = make_context(0, 2)
    feeds(context, validation=cached_validation(context).batch(3, drop_remainder=True))
    (dropping,) = warnings_logged()
    assert "drop_remainder" in dropping


def test_inputs_that_cannot_be_fed_are_refused(make_context):
    context = make_context(0, 2)
    with pytest.raises(HarnessError, match="endless"):
        feeds(context, validation=cached_validation(context).repeat().batch(3))
    with pytest.raises(HarnessError, match="training data is a list"):
        feeds(context, training=[1, 2])
    both = cached(context, shuffle=False)
    with pytest.raises(HarnessError, match="once for each pipeline"):
        feeds(context, both.take(3).batch(3), both.skip(3).batch(3))


def test_a_shard_that_is_damaged_when_training_reads_it_is_named_without_a_traceback(make_context, tmp_path):
    training, _ = feeds(make_context())
    (shard,) = tmp_path.glob("storage/n10/**/*.mdb")
    shard.unlink()
    shard.write_bytes(b"damaged")
    with pytest.raises(tf.errors.OpError) as raised:
        first(training.endless(0), 1)
    text = describe_error(0, raised.value).text
    assert shard.name in text
    assert "Traceback" not in text


def test_wrap_dataset_shares_out_a_plain_dataset_and_leaves_a_cached_one(make_context, warnings_logged):
    context = make_context(1, 2)
    training, _ = feeds(context, context.wrap_dataset(tf.data.Dataset.range(6)).batch(2))
    assert first(training.endless(0), 3) == [[1, 3], [5], [1, 3]]
    dataset = cached(context)
    assert context.wrap_dataset(dataset) is dataset
    assert warnings_logged() == []

    with pytest.raises(HarnessError, match="shares would overlap"):
        context.wrap_dataset(tf.data.Dataset.range(6).shuffle(6))
