import pytest
import tensorflow as tf

import datalayer
from tests.support.records import Integers, read

pytestmark = pytest.mark.both_envs

Dataset = tf.data.Dataset
CHAINS = {
    "nothing": lambda dataset: dataset,
    "map": lambda dataset: dataset.map(lambda n: n),
    "parallel map": lambda dataset: dataset.map(lambda n: n, num_parallel_calls=2),
    "batches": lambda dataset: dataset.batch(4).map(lambda n: n).prefetch(1).unbatch(),
    "filter": lambda dataset: dataset.filter(lambda n: n >= 0).with_options(tf.data.Options()),
    "zip": lambda dataset: Dataset.zip((Dataset.range(20), dataset)).map(lambda _, n: n),
    "zip with stored order": lambda dataset: Dataset.zip(
        (dataset, Integers(20).stream().to_tf_dataset())
    ).map(lambda n, _: n),
}


def shuffled(**options):
    return Integers(20).stream(shuffle=True, **options)


def pairs(first, second):
    return [(int(a), int(b)) for a, b in Dataset.zip((first, second))]


@pytest.mark.parametrize("kind", CHAINS)
def test_branches_of_a_shuffled_dataset_cannot_be_zipped_or_cut(kind):
    dataset, chain = shuffled().to_tf_dataset(), CHAINS[kind]
    with pytest.raises(datalayer.DataLayerError, match="unrelated records"):
        Dataset.zip({"x": chain(dataset), "y": dataset.map(lambda n: -n)})
    with pytest.raises(datalayer.DataLayerError, match=r"ref\.split"):
        chain(dataset).skip(15)
    assert read(chain(dataset).take(15)) == read(shuffled())[:15]


def test_two_datasets_of_one_stream_are_branches_too():
    for stream in (shuffled(), Integers(20).stream(start=5)):
        with pytest.raises(datalayer.DataLayerError, match="unrelated records"):
            Dataset.zip((stream.to_tf_dataset(), stream.to_tf_dataset()))


def test_branches_that_share_an_order_stay_aligned():
    fixed = shuffled()
    fixed.set_epoch(3)
    for stream in (
        Integers(20).stream(),
        shuffled(skip_shuffle_at_epoch_end=True),
        shuffled(epochs=None),
        fixed,
    ):
        dataset = stream.to_tf_dataset().take(20)
        for _ in range(2):
            assert sorted(pairs(dataset, dataset.map(lambda n: -n))) == [(n, -n) for n in range(20)]


def test_a_stream_for_each_branch_stays_aligned():
    first, second = shuffled().to_tf_dataset(), shuffled().to_tf_dataset()
    assert pairs(first, second) + pairs(first, second) == [(n, n) for n in read(shuffled(epochs=2))]


def test_take_and_skip_of_one_order_are_disjoint():
    dataset = shuffled(skip_shuffle_at_epoch_end=True).to_tf_dataset()
    for _ in range(2):
        assert sorted(read(dataset.take(15)) + read(dataset.skip(15))) == list(range(20))


def test_a_skip_after_repeat_resumes():
    assert read(shuffled().to_tf_dataset().repeat(2).skip(25)) == read(shuffled(start=25))


def test_the_refusals_hold_in_a_graph():
    with tf.Graph().as_default(), pytest.raises(datalayer.DataLayerError, match="unrelated records"):
        dataset = shuffled().to_tf_dataset().batch(2).prefetch(1)
        tf.compat.v1.data.Dataset.zip((dataset, dataset))


@pytest.mark.parametrize("kind", ["nothing", "batches"])
@pytest.mark.parametrize("taken", [0, 3])
def test_a_checkpoint_of_an_iterator_fails_and_does_not_lose_the_place(tmp_path, kind, taken):
    iterator = iter(CHAINS[kind](shuffled().to_tf_dataset()))
    for _ in range(taken):
        next(iterator)
    with pytest.raises(tf.errors.FailedPreconditionError, match="stateful"):
        tf.train.Checkpoint(iterator=iterator).save(str(tmp_path / "checkpoint"))
