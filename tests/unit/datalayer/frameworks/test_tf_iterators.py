import collections
import gc
import threading

import pytest
import tensorflow as tf

from datalayer.reading.stored import StoredSource
from tests.support.records import Integers, read

pytestmark = pytest.mark.both_envs

Pair = collections.namedtuple("Pair", "z a")
PIPELINES = {"batches": lambda records: records.batch(1), "prefetched": lambda records: records.prefetch(1)}
STRUCTURES = {
    "dicts and tuples": lambda n: {"z": (n, {"y": n + 1, "b": n + 2}), "a": n + 3, "m": ((), (n + 4,))},
    "named": lambda n: Pair(n, collections.OrderedDict(z=n + 1, a=n + 2)),
    "with None": lambda n: (None, n),
    "ragged": lambda n: {"z": tf.ragged.range([n]), "a": n},
}


@pytest.mark.parametrize("kind", STRUCTURES)
def test_a_loop_gets_the_structures_that_tensorflow_s_iterator_gives(kind):
    ours, theirs = Integers(3).stream().to_tf_dataset(), tf.data.Dataset.range(3)
    assert repr(list(ours.map(STRUCTURES[kind]))) == repr(list(theirs.map(STRUCTURES[kind])))


def test_many_iterators_of_one_dataset_keep_their_own_places():
    dataset = Integers(50).stream(shuffle=True).to_tf_dataset().batch(8)
    iterators = [iter(dataset) for _ in range(5)]
    epochs = zip(
        *([batch.numpy().tolist() for batch in step] for step in zip(*iterators, strict=True)), strict=True
    )
    assert [n for epoch in epochs for batch in epoch for n in batch] == read(
        Integers(50).stream(shuffle=True, epochs=5)
    )


def test_a_dataset_that_a_function_uses_first_outlives_the_function():
    dataset = Integers(4).stream().to_tf_dataset().batch(2)
    assert tf.function(lambda: next(iter(dataset)))().numpy().tolist() == [0, 1]
    gc.collect()
    assert read(dataset.unbatch()) == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", PIPELINES)
def test_an_iterator_may_be_dropped_on_a_thread_that_its_read_waits_for(kind):
    """As the garbage collector may do, on a thread that fetches a window."""
    iterators, may_drop, dropped = [], threading.Event(), threading.Event()

    class Dropping(Integers):
        def take(self, indices):
            if 1 in indices and iterators and may_drop.wait(30):
                iterators.clear()
                dropped.set()
            return super().take(indices)

    iterators.append(iter(PIPELINES[kind](Dropping(5).stream().to_tf_dataset())))
    next(iterators[0])
    may_drop.set()
    assert dropped.wait(30)
    for thread in threading.enumerate():
        if thread.name == "datalayer-end":
            thread.join(30)
            assert not thread.is_alive()


def test_a_read_may_itself_run_tensorflow_on_all_its_threads():
    @tf.function
    def total(numbers):
        return sum(tf.numpy_function(lambda found: found, [numbers], tf.int64) for _ in range(4))

    class Summing(Integers):
        def take(self, indices):
            return total(tf.constant(indices, tf.int64)).numpy() // 4

    datasets = tuple(Summing(3).stream().to_tf_dataset().batch(1) for _ in range(2))
    assert [int(b[0]) for _, b in tf.data.Dataset.zip(datasets)] == [0, 1, 2]


def test_a_dataset_may_be_made_inside_a_function_or_a_graph():
    def batches(_=None):
        return Integers(3).stream().to_tf_dataset().batch(2)

    inside = tf.data.Dataset.range(2).flat_map(batches)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(tf.data.Dataset.range(1).flat_map(batches))
        gc.collect()
        session.run(iterator.initializer)
        assert session.run(iterator.get_next()).tolist() == [0, 1]
    assert read(inside.unbatch()) == [0, 1, 2] * 2


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt(), SystemExit(143), SystemExit()], ids=repr)
def test_a_signal_that_comes_during_a_read_of_text_reaches_the_loop(storage, monkeypatch, interrupt):
    dataset = storage.submit([b"a", b"bc"], "d", 1).stream().to_tf_dataset().batch(1)

    def handle_signal(*_):
        raise interrupt

    monkeypatch.setattr(StoredSource, "select", handle_signal)
    with pytest.raises(type(interrupt)) as raised:
        list(dataset)
    assert getattr(raised.value, "code", None) == getattr(interrupt, "code", None)
