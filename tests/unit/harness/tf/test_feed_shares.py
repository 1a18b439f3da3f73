"""On several slots, each record is read by one rank, or the pipeline is refused."""

from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from tests.support.feeds import Ranks, cached
from tests.support.records import Integers

pytestmark = pytest.mark.both_envs

Dataset = tf.data.Dataset


def plain():
    return Dataset.from_tensor_slices(tf.range(10, 16, dtype=tf.int64))


def exact(context):
    return cached(context).batch(context.get_per_slot_batch_size())


def as_role(role, records):
    def batches(context):
        return records(context).batch(1)

    return (batches, None) if role == "training" else (exact, batches)


def own(context):
    return Dataset.range(context.env.rank, 6, 2)


@pytest.mark.parametrize("role", ["training", "validation"])
@pytest.mark.parametrize(
    "records",
    [
        lambda context: plain(),
        lambda context: plain().shuffle(6).enumerate(),
        lambda context: Integers(6).stream().to_tf_dataset(),
        lambda context: cached(context, 6).concatenate(plain()),
        lambda context: Dataset.zip((cached(context, 6), plain())),
        lambda context: Dataset.sample_from_datasets([context.wrap_dataset(plain()), plain()]),
    ],
)
def test_records_that_every_rank_would_read_are_refused(config, role, records):
    Ranks(config, 1, *as_role(role, records))
    with pytest.raises(HarnessError, match=f"the {role} pipeline .* all 2 ranks would read the same"):
        Ranks(config, 2, *as_role(role, records))


@pytest.mark.parametrize(
    "records",
    [
        lambda context: context.wrap_dataset(Dataset.range(6)).enumerate().map(lambda _, record: record),
        lambda context: Dataset.range(6).shard(2, context.env.rank),
        lambda context: context.wrap_dataset(own(context), shard_dataset=False),
        lambda context: Integers(6).stream(rank=context.env.rank, world_size=2).to_tf_dataset(),
        lambda context: cached(context, 4).concatenate(context.wrap_dataset(Dataset.range(4, 6))),
        lambda context: Dataset.sample_from_datasets(
            [context.wrap_dataset(Dataset.range(*ends)) for ends in [(0, 2), (2, 6)]]
        ),
    ],
)
def test_each_way_of_sharding_gives_each_record_once(config, records):
    steps = Ranks(config, 2, *as_role("training", records)).train(3)
    assert sorted(record for step in steps for (record,) in step) == list(range(6))


@pytest.mark.parametrize("role", ["training", "validation"])
@pytest.mark.parametrize("op", ["take", "skip"])
def test_a_count_of_records_that_each_rank_would_apply_is_refused(config, role, op):
    with pytest.raises(HarnessError, match=f"{op} 2 times as many"):
        Ranks(config, 2, *as_role(role, lambda context: getattr(cached(context, 8, False), op)(3)))


@pytest.mark.parametrize("slots", [1, 2, 3])
def test_a_count_of_batches_selects_the_same_records_on_any_slots(config, slots):
    def first_two(context):
        return cached(context, 20, False).batch(context.get_per_slot_batch_size()).take(2)

    batches = Ranks(config, slots, exact, first_two).validate()
    assert sorted(record for batch in batches for record in batch) == list(range(12))


def test_ranks_that_draw_unequally_still_divide_a_generator_that_shuffles_in_python(config):
    def pipeline(context):
        def shuffled_then_augmented():
            order = np.random.permutation(8)
            np.random.rand(1 + context.env.rank)
            yield from order

        dataset = Dataset.from_generator(
            shuffled_then_augmented, output_signature=tf.TensorSpec((), tf.int64)
        )
        return context.wrap_dataset(dataset).batch(4)

    def three_epochs(feed):
        np.random.seed(0)
        return list(islice(feed.endless(0).as_numpy_iterator(), 3))

    epochs = np.hstack([three_epochs(feed) for feed in Ranks(config, 2, pipeline).feeds]).tolist()
    assert [sorted(epoch) for epoch in epochs] == [list(range(8))] * 3
    assert len(set(map(tuple, epochs))) == 3
