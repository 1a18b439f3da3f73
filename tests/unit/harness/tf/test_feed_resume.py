import shutil

import numpy as np
import pytest
import tensorflow as tf

import datalayer
from harness import HarnessError
from harness.tf.feed.training import WaitTimer
from harness.trial.feed.rewind import records_trained_again
from tests.support.feeds import Ranks, cached, in_order


def exact(context):
    return cached(context).batch(context.get_per_slot_batch_size()).prefetch(50)


def filtered(context):
    return cached(context, 20).filter(lambda x: x % 3 > 0).batch(2).prefetch(50)


def shuffled_by_the_user(context):
    return context.wrap_dataset(tf.data.Dataset.range(9)).shuffle(9).batch(2)


def shuffled_within_files(context):
    files = context.wrap_dataset(tf.data.Dataset.range(4))
    return files.interleave(lambda file: tf.data.Dataset.range(5 * file, 5 * file + 5).shuffle(5)).batch(2)


def repeated_by_the_user(context):
    return cached(context).repeat().batch(3)


def halves(context):
    return cached(context, 24).batch(context.get_per_slot_batch_size()).take(4)


def order(config, count=10):
    ref = datalayer.open_storage(config["data_layer"]["host_storage_path"]).fetch(f"n{count}", "v1")
    return [int(number) for number in ref.stream(shuffle=True, epochs=20)]


def test_an_exact_pipeline_goes_on_at_the_next_record_whatever_the_global_batch_rounds_to(config):
    ranks, trained = Ranks(config, 2, exact), []
    # The second stop is at an epoch's end, and 4 slots round the global batch down from 6 to 4.
    for steps, slots in [(2, 3), (3, 4), (7, 1), (2, 1)]:
        trained += in_order(ranks.train(steps))
        assert ranks.position()["records"] == len(trained)
        ranks = ranks.resumed(slots)
    assert trained == order(config)[:70]


def test_a_resume_warns_of_a_rounded_batch_once_a_rank(config, warnings_logged):
    Ranks(config, 2, exact).resumed(4)
    assert sum("does not divide" in text for text in warnings_logged()) == 4


def test_a_far_position_costs_nothing(config):
    position = {"records": 10**12 + 3, "epoch": 10**11, "epoch_length": 10}
    ranks = Ranks(config, 1, exact, done=10**9, position=position)
    ref = ranks.contexts[0].data_layer.opened[0].ref
    assert in_order(ranks.train(1)) == list(ref.stream(shuffle=True, start=10**12 + 3))[:6]


@pytest.mark.parametrize(
    "pipeline", [filtered, shuffled_by_the_user, shuffled_within_files, repeated_by_the_user]
)
def test_another_pipeline_replays_each_ranks_epoch_up_to_the_batch(config, pipeline):
    unbroken = Ranks(config, 2, pipeline).train(14)
    ranks, trained = Ranks(config, 2, pipeline), []
    for steps in (3, 4, 1, 6):
        ranks = ranks.resumed(2) if trained else ranks
        trained += ranks.train(steps)
    assert trained == unbroken


def test_on_other_slots_it_goes_back_to_the_epochs_start_unless_the_epoch_is_done(config, warnings_logged):
    def pipeline(context):
        return cached(context, 12).filter(lambda x: x >= 0).batch(2)

    ranks = Ranks(config, 2, pipeline)
    ranks.train(5)
    assert in_order(ranks.resumed(3).train(2)) == order(config, 12)[12:24]
    assert "from the start of epoch 2" in warnings_logged()[-1]
    ranks.train(1)
    assert in_order(ranks.resumed(3).train(2)) == order(config, 12)[24:36]


def windowed(shard_size=48, window=100_000, then=lambda dataset: dataset):
    def pipeline(context):
        shuffle = datalayer.WindowedShuffle(window, lanes=2)
        decorator = context.experimental.cache_train_dataset("w", "v1", shuffle, shard_size=shard_size)
        return then(decorator(lambda: range(60))()).batch(context.get_per_slot_batch_size())

    return pipeline


def test_a_windowed_shuffle_gives_the_same_batches_on_any_slots_and_after_a_resume(config):
    ranks, trained = Ranks(config, 2, windowed()), []
    for steps, slots in [(3, 3), (9, 1), (8, 1)]:
        trained += in_order(ranks.train(steps))
        ranks = ranks.resumed(slots)
    assert trained == in_order(Ranks(config, 1, windowed()).train(20))
    assert sorted(trained[:60]) == sorted(trained[60:]) == list(range(60)) != trained[:60]


@pytest.mark.parametrize("then", [lambda dataset: dataset, lambda dataset: dataset.take(60)])
@pytest.mark.parametrize("change", [{"shard_size": 80}, {"window": 200_000}])
def test_the_same_records_in_another_order_start_their_epoch_again(config, warnings_logged, change, then):
    ranks = Ranks(config, 1, windowed(then=then))
    ranks.train(14)
    shutil.rmtree(config["data_layer"]["host_storage_path"])
    resumed = Ranks(config, 1, windowed(**change, then=then), done=14, position=ranks.position())
    assert "another order" in warnings_logged()[-1] and "start of epoch 2" in warnings_logged()[-1]
    assert sorted(in_order(resumed.train(10))) == list(range(60))


def test_a_fixed_batch_size_is_exact_on_some_slot_counts_only(config):
    ranks = Ranks(config, 2, lambda context: cached(context, 12).batch(3))
    ranks.train(3)
    ranks = ranks.resumed(1)
    assert in_order(ranks.train(5)) == order(config, 12)[12:27]
    assert in_order(ranks.resumed(2).train(1)) == order(config, 12)[24:30]


def test_a_replayed_pipeline_keeps_batches_of_any_structure(config):
    def widen(x):
        return {
            "ragged": tf.ragged.range(x),
            "sparse": tf.sparse.from_dense(x),
            "text": tf.as_string(x),
        }, None

    (feed,) = Ranks(config, 1, lambda c: c.wrap_dataset(tf.data.Dataset.range(4)).batch(2).map(widen)).feeds
    features, nothing = next(iter(feed.endless(1)))
    assert features["ragged"].to_list() == [[0, 1], [0, 1, 2]]
    assert (features["sparse"].values.numpy().tolist(), nothing) == ([2, 3], None)


class Clock:
    """Moves only when told to, and by `tick_s` whenever it is read."""

    def __init__(self, tick_s):
        self.now_s, self.tick_s = 0.0, tick_s

    def advance(self, seconds):
        self.now_s += seconds
        return np.float64(self.now_s)

    def __call__(self):
        return tf.reshape(tf.numpy_function(lambda: self.advance(self.tick_s), [], tf.float64), [])


def test_only_the_time_that_training_waits_is_counted(config):
    clock = Clock(tick_s=1)
    ranks = Ranks(config, 1, exact, clock=clock)
    assert ranks.feeds[0].waited_s == 0
    for _ in range(2):
        ranks.train(1)
        clock.advance(100)
    assert ranks.feeds[0].waited_s == 2


def test_a_wait_lasts_as_long_as_the_element_takes():
    clock = Clock(tick_s=0)
    timer = WaitTimer(clock)
    slow = tf.data.Dataset.range(2).map(lambda _: tf.numpy_function(lambda: clock.advance(3), [], tf.float64))
    for _ in timer.timing(slow):
        clock.advance(100)
    assert timer.waited_s == 6


def read_in_a_graph(dataset, steps):
    iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    batch = iterator.get_next()
    with tf.compat.v1.Session() as session:
        session.run(iterator.initializer)
        return [session.run(batch).tolist() for _ in range(steps)]


@pytest.mark.both_envs
@pytest.mark.parametrize("pipeline", [exact, filtered, shuffled_by_the_user])
def test_a_pipeline_in_a_graph_resumes_in_a_new_one(config, pipeline):
    with tf.Graph().as_default():
        ranks = Ranks(config, 1, pipeline)
        unbroken = read_in_a_graph(ranks.feeds[0].endless(0), 16)
    ranks.done = 11
    with tf.Graph().as_default():
        assert read_in_a_graph(ranks.resumed(1).feeds[0].endless(11), 5) == unbroken[11:]


def test_endless_validation_is_refused_in_a_graph_too(config):
    with tf.Graph().as_default(), pytest.raises(HarnessError, match="endless"):
        Ranks(config, 1, exact, lambda _: tf.data.Dataset.range(3).repeat().filter(lambda x: x > 0).batch(2))


def test_an_uncached_pipeline_that_repeats_itself_is_told_what_a_resume_costs(config, warnings_logged):
    Ranks(config, 1, lambda context: context.wrap_dataset(tf.data.Dataset.range(3)).repeat().batch(2))
    (warning,) = warnings_logged()
    assert "read all the batches trained so far again" in warning


@pytest.mark.parametrize("made", [lambda iterator: iterator, lambda iterator: (iterator.get_next(), None)])
def test_tensors_and_iterators_are_refused_with_what_to_return(config, made):
    with (
        tf.Graph().as_default(),
        pytest.raises(HarnessError, match=r"cannot be repeated.*Return the batched"),
    ):
        Ranks(config, 1, lambda _: made(tf.compat.v1.data.make_one_shot_iterator(tf.data.Dataset.range(3))))


@pytest.mark.parametrize(
    ("pipeline", "steps", "slots", "again"),
    [(exact, 3, 3, 0), (repeated_by_the_user, 3, 2, 0), (repeated_by_the_user, 3, 3, 8), (halves, 5, 3, 6)],
)
def test_the_records_that_a_resume_trains_again_are_counted(config, pipeline, steps, slots, again):
    ranks = Ranks(config, 2, pipeline)
    ranks.train(steps)
    positions = ranks.position(), ranks.resumed(slots).position()
    assert records_trained_again(*positions, steps * 6, ranks.feeds[0].cached_records) == again
