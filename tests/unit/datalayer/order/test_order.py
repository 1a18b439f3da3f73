import collections
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datalayer
from datalayer.order import permutation as order
from tests.support.records import Integers, read

lengths = st.integers(1, 40) | st.integers(4090, 4200)
seeds = st.integers(-(2**70), 2**70)


def epoch(length, seed, number):
    return order.UniformShuffle(length, seed).indices(np.arange(length) + number * length)


def flat(stream):
    return [index for batch in stream.batches(5000) for index in batch.tolist()]


@pytest.mark.parametrize(
    ("length", "seed", "start", "expected"),
    [
        (5, 0, 0, [3, 0, 2, 4, 1, 2, 0, 1]),
        (100, 1, 95, [93, 51, 81, 5, 50, 31, 25, 26]),
        (4096, 0, 0, [4002, 2427, 3462, 561, 1914, 1465, 1133, 1300]),
        (4097, 0, 0, [3438, 1650, 1725, 1695, 2574, 1651, 2060, 2163]),
        (60000, -3, 1000000000, [18922, 46163, 44339, 49790, 49812, 56862, 15853, 32842]),
        (1000000000, 0, 0, [412811499, 117253542, 867107471]),
        (1000000000000, 18446744073709551616, 10000000000000, [456025111793, 612020917782, 538977245266]),
    ],
)
def test_the_order_never_changes(length, seed, start, expected):
    stream = Integers(length).stream(shuffle=True, seed=seed, start=start, epochs=None)
    assert read(itertools.islice(stream, len(expected))) == expected


def test_the_names_that_checkpoints_store_for_orders_never_change(storage):
    ref, windowed = storage.submit(range(100), "d", 1, shard_size=80), datalayer.WindowedShuffle("1GiB", 2)
    streams = [ref.stream(), ref.stream(True, 3, skip_shuffle_at_epoch_end=True), ref.stream(windowed)]
    streams.append(datalayer.mix([ref]).stream(windowed))
    assert [stream.order.identity for stream in streams] == [
        "stored(100)",
        "uniform(100, seed 3, reshuffle 0)",
        "windowed(100, seed 0, reshuffle 1, 2 lanes of 5 shards, layout 4bcff6b41d2a49ef)",
        "shuffled mix(100, seed 0, reshuffle 1, sources 0768f4e5267fa934)",
    ]


@given(lengths, seeds, st.integers(0, 10**9))
def test_each_epoch_is_a_permutation(length, seed, number):
    assert (np.sort(epoch(length, seed, number)) == np.arange(length)).all()


@given(lengths, seeds, st.integers(1, 7), st.integers(0, 10**4), st.integers(1, 3), st.booleans())
def test_ranks_take_turns_in_one_order(length, seed, world_size, start, epochs, even):
    ref, options = Integers(length), {"shuffle": True, "seed": seed, "start": start, "epochs": epochs}
    first = start // length
    whole = np.concatenate([epoch(length, seed, first + more) for more in range(epochs)])[start % length :]
    if even:
        whole = whole[: len(whole) // world_size * world_size]
    for rank in range(world_size):
        stream = ref.stream(rank=rank, world_size=world_size, even=even, **options)
        assert len(stream) == len(whole[rank::world_size])
        assert flat(stream) == whole[rank::world_size].tolist()


def test_resuming_at_every_position_goes_on_unbroken():
    ref = Integers(11)
    unbroken = read(ref.stream(shuffle=True, epochs=4))
    for start in range(33):
        resumed = ref.stream(shuffle=True, start=start, epochs=None)
        assert read(itertools.islice(resumed, 11)) == unbroken[start : start + 11]


def test_tables_are_only_a_shortcut(monkeypatch):
    offsets = np.arange(50_000)
    with_tables = order._Network(50_000, 7).apply(offsets)
    monkeypatch.setattr(order, "_TABLE_UP_TO", 0)
    assert (order._Network(50_000, 7).apply(offsets) == with_tables).all()


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_all_permutations_of_a_tiny_dataset_are_equally_likely(length):
    orders = order.UniformShuffle(length, 0).indices(np.arange(length * 60_000)).reshape(-1, length)
    counts = collections.Counter(map(tuple, orders.tolist()))
    assert_even([counts[permutation] for permutation in itertools.permutations(range(length))])


@pytest.mark.parametrize("length", [4097, 10_007])
def test_neighbours_land_anywhere(length):
    pairs = np.array([epoch(length, seed, 0)[[0, 1, 65]] for seed in range(1500)]) * 6 // length
    assert_even(np.bincount(pairs[:, 0] * 6 + pairs[:, 1], minlength=36))
    assert_even(np.bincount(pairs[:, 0] * 6 + pairs[:, 2], minlength=36))
    steps = np.concatenate([np.diff(epoch(length, 0, number)) % length for number in range(100)])
    assert_even(np.bincount(steps, minlength=length)[1:])


def assert_even(counts):
    """Chi-squared within five standard deviations of its mean."""
    counts, freedom = np.asarray(counts), len(counts) - 1
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("length", [1000, 10_000])
def test_the_next_seed_is_not_the_next_epoch(length):
    assert (epoch(length, 1, 0) == epoch(length, 0, 1)).sum() < 10


def test_three_epochs_are_three_orders_of_all_records():
    stream = Integers(100).stream(shuffle=True)
    passes = [read(stream) for _ in range(3)]
    assert len(set(map(tuple, passes))) == 3
    assert all(sorted(records) == list(range(100)) for records in passes)
    assert read(Integers(100).stream(shuffle=True, epochs=3)) == list(itertools.chain(*passes))


def test_a_rank_gets_other_records_each_epoch():
    streams = [Integers(1000).stream(shuffle=True, rank=rank, world_size=4) for rank in range(4)]
    first, second = ([read(stream) for stream in streams] for _ in range(2))
    assert all(set(a) != set(b) for a, b in zip(first, second, strict=True))
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(1000))


def test_no_tail_is_left_out():
    streams = [Integers(103).stream(shuffle=True, rank=rank, world_size=4, epochs=20) for rank in range(4)]
    batches = [batch for stream in streams for batch in stream.batches(5)]
    assert {len(batch) for batch in batches} == {5}
    assert (np.bincount(np.concatenate(batches)) == 20).all()


def test_sorted_classes_mix_as_in_a_uniform_shuffle():
    def spread(records):
        counts = [np.bincount(batch // 5000, minlength=10) for batch in records.reshape(-1, 100)]
        return np.std(counts)

    ours = spread(np.array(flat(Integers(50_000).stream(shuffle=True))))
    assert ours == pytest.approx(spread(np.random.default_rng(0).permutation(50_000)), rel=0.05)


def test_a_pass_counts_from_its_first_read_whether_or_not_it_ends():
    stream = Integers(20).stream(shuffle=True, start=15)
    iter(stream), stream.batches(2)
    assert next(iter(stream)) == epoch(20, 0, 0)[15]
    assert read(stream) == epoch(20, 0, 1).tolist()
    assert read(pickle.loads(pickle.dumps(stream))) == read(stream) == epoch(20, 0, 2).tolist()


def test_set_epoch_fixes_the_epoch():
    stream = Integers(20).stream(shuffle=True, start=25)
    stream.set_epoch(4)
    assert read(stream) == read(stream) == epoch(20, 0, 4).tolist()
    stream.set_epoch(1)
    assert read(stream) == epoch(20, 0, 1)[5:].tolist()


def test_skip_shuffle_at_epoch_end_keeps_the_first_order():
    stream = Integers(20).stream(shuffle=True, skip_shuffle_at_epoch_end=True, start=40, epochs=2)
    assert read(stream) == epoch(20, 0, 0).tolist() * 2


@pytest.mark.parametrize("length", [10**9, 10**15])
def test_a_huge_stream_starts_anywhere_in_little_memory(length):
    tracemalloc.start()
    batch = next(Integers(length).stream(shuffle=True, start=7 * length + 5, epochs=None).batches(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(batch.tolist())) == 1000 and batch.min() >= 0 and length * 0.9 < batch.max() < length
    assert peak < 5 * 2**20


@pytest.mark.parametrize(
    "options",
    [{"rank": 1}, {"world_size": 0}, {"start": -1}, {"epochs": 0}, {"seed": None}, {"shuffle": 1000}],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(datalayer.DataLayerError, match=f"^{next(iter(options))} is"):
        Integers(5).stream(**options)
