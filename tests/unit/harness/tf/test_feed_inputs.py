import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.tf.feed.validation import StepLimit
from harness.trial.feed.rewind import records_trained_again
from tests.support.feeds import Ranks, in_order

ROWS = np.arange(11)


def arrays(context):
    return (
        {"a": ROWS, "more": {"b": np.stack([ROWS, -ROWS], 1) / 2, "text": ROWS.astype(str)}},
        ROWS,
        ROWS * 2.0,
    )


def labels(steps):
    return [[batch[1] for batch in step] for step in steps]


class Reshuffling(tf.keras.utils.Sequence):
    """Batches of 2 of 13 records, which it shuffles itself with NumPy's global generator."""

    def __init__(self, context=None):
        super().__init__()
        self.rows, self.epochs_ended = np.arange(13), 0

    def __len__(self):
        return 7

    def __getitem__(self, index):
        rows = self.rows[2 * index : 2 * index + 2]
        return [rows / 1, np.ones((len(rows), index + 1))], rows

    def on_epoch_end(self):
        self.epochs_ended += 1
        np.random.shuffle(self.rows)


def row_of_batches(steps):
    return [batch for step in labels(steps) for batch in step]


@pytest.mark.both_envs
def test_arrays_give_the_same_global_batches_on_any_slots_and_after_a_resume(config, warnings_logged):
    unbroken = in_order(labels(Ranks(config, 1, arrays).train(6)))
    assert sorted(unbroken[:11]) == sorted(unbroken[11:22]) == ROWS.tolist()
    assert len({tuple(unbroken[:11]), tuple(unbroken[11:22]), tuple(ROWS)}) == 3
    ranks = Ranks(config, 2, lambda context: context.wrap_dataset(arrays(context)))
    steps = ranks.train(2) + ranks.resumed(3).train(4)
    assert in_order(labels(steps)) == unbroken
    for x, y, weights in (batch for step in steps for batch in step):
        more = {"b": [[row / 2, -row / 2] for row in y], "text": [b"%d" % row for row in y]}
        assert (x, weights) == ({"a": y, "more": more}, [2 * row for row in y])
    assert ranks.feeds[0].cached_records == 11
    assert warnings_logged() == []


def test_arrays_are_read_as_fit_reads_them(config):
    ranks = Ranks(config, 1, lambda _: ([ROWS / 1, ROWS], ROWS.tolist(), None), shuffle=False)
    (floats, ints), y = ranks.feeds[0].endless(0).element_spec
    assert (floats.dtype, ints.dtype, y.shape.as_list()) == (tf.float32, tf.int64, [None])
    assert in_order(labels(ranks.train(2))) == [*range(11), 0]


@pytest.mark.parametrize(
    ("data", "count"), [(arrays, 11), (lambda _: (ROWS[:2], ROWS[:2]), 2), (Reshuffling, 13)]
)
def test_every_validation_reads_each_record_once(config, data, count):
    ranks = Ranks(config, 3, arrays, data)
    for _ in range(2):
        assert sorted(row for batch in ranks.validate() for row in batch[1]) == list(range(count))


@pytest.mark.both_envs
@pytest.mark.parametrize("options", [{"shuffle": False}, {"workers": 3}])
def test_ranks_take_a_sequences_batches_in_turn_and_resume_at_the_next(config, warnings_logged, options):
    unbroken = row_of_batches(Ranks(config, 1, Reshuffling, **options).train(28))
    epochs = [[row for batch in unbroken[first : first + 7] for row in batch] for first in (0, 7, 14, 21)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(13))] * 4
    assert (epochs[0] == list(range(13))) == ("shuffle" in options)
    assert len({frozenset(map(tuple, unbroken[first : first + 7])) for first in (0, 7, 14)}) == 3

    ranks, trained = Ranks(config, 2, Reshuffling, **options), []
    for steps, slots in [(4, 3), (2, 2), (7, 1)]:
        trained += row_of_batches(ranks.train(steps))
        ranks = ranks.resumed(slots)
    assert trained == unbroken
    assert warnings_logged() == []


def test_a_sequence_whose_length_follows_the_slots_goes_back_to_its_epochs_start(config):
    class PerSlot(Reshuffling):
        def __init__(self, context):
            super().__init__()
            self.size = context.get_per_slot_batch_size()

        def __len__(self):
            return 18 // self.size

        def __getitem__(self, index):
            return np.zeros(self.size), 100 * self.epochs_ended + index * self.size + np.arange(self.size)

    ranks = Ranks(config, 2, PerSlot, shuffle=False)
    assert labels(ranks.train(4))[-1] == [[100, 101, 102], [103, 104, 105]]
    assert labels(ranks.resumed(3).train(1)) == [[[100, 101], [102, 103], [104, 105]]]
    assert records_trained_again(ranks.position(), ranks.resumed(3).position(), 24, 18) == 6


def test_an_endless_py_dataset_trains_and_resumes_but_validates_only_with_a_limit(config):
    class Endless(tf.keras.utils.PyDataset):
        num_batches = None

        def __getitem__(self, index):
            return np.zeros(1), np.array([index])

    ranks = Ranks(config, 2, lambda _: Endless())
    assert row_of_batches(ranks.train(2) + ranks.resumed(3).train(1)) == [[n] for n in range(7)]
    with pytest.raises(HarnessError, match="endless, but must end"):
        Ranks(config, 1, arrays, lambda _: Endless())
    limited = Ranks(config, 2, arrays, lambda _: Endless(), limit=StepLimit("validation_steps", 3))
    with limited.validation_feeds[1].one_pass() as dataset:
        assert [int(label[0]) for _, label in dataset.take(3)] == [1, 3, 5]


def sequence_with(**methods):
    return type("Odd", (Reshuffling,), methods)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda _: ({"a": ROWS}, ROWS[:5]), r"field \[1\] has 5 rows, but field \[0\].a has 11"),
        (lambda _: (ROWS[:0], ROWS[:0]), "no rows"),
        (lambda _: (ROWS, 3), "must be an array with a row for each record"),
        (lambda _: (ROWS,) * 4, "tuple of 4"),
        (lambda _: ROWS, "is a ndarray, but must be"),
        (lambda _: (row for row in ROWS), "is a generator, but must be"),
        (sequence_with(__len__=lambda self: 0), "no batches"),
        (sequence_with(__getitem__=lambda self, index: (np.float32(1), 2)), "a row for each record"),
        (sequence_with(__len__=lambda self: 7 - self.epochs_ended), "had 7 batches, and has 6"),
        (
            sequence_with(__getitem__=lambda self, i: (np.array([0.5 if i == 2 else 1]),)),
            "float32 .* in batch 2",
        ),
    ],
)
def test_data_that_cannot_be_fed_is_refused(config, data, message):
    with pytest.raises((HarnessError, tf.errors.OpError), match=message):
        Ranks(config, 1, data).train(9)
