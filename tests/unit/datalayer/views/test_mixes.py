import collections
import itertools
import random

import numpy as np
import pytest

import datalayer
from tests.support.records import Integers

APART = 10**6
"""Record r is from source r // APART."""

WINDOW = datalayer.WindowedShuffle("224KiB")  # Eight shards.


def sources(*lengths):
    return [Integers(10**12).subset(slice(n * APART, n * APART + length)) for n, length in enumerate(lengths)]


def epochs_of(ref, epochs, shuffle=True, **options):
    return next(ref.stream(shuffle, epochs=epochs, **options).batches(epochs * len(ref))).reshape(epochs, -1)


def laps_of(epoch, source, length):
    draws = epoch[epoch // APART == source].tolist()
    return [draws[low : low + length] for low in range(0, len(draws), length)]


def assert_used_up_before_repeats(epoch, lengths):
    for source, length in enumerate(lengths):
        laps = laps_of(epoch, source, length)
        assert sorted(laps[0]) == list(range(source * APART, source * APART + length))
        assert all(len(set(lap)) == len(lap) and set(lap) <= set(laps[0]) for lap in laps)


@pytest.fixture
def stored(storage):
    def stored(*lengths):
        records = ([(n * APART + i, i) for i in range(length)] for n, length in enumerate(lengths))
        return [
            storage.submit(each, "d", f"{n}-{len(each)}", shard_size=400) for n, each in enumerate(records)
        ]

    return stored


def test_no_record_is_favoured_over_the_epochs():
    seen = collections.Counter(epochs_of(datalayer.mix(sources(150, 100)), 40).ravel().tolist())
    assert {seen[record] for record in range(150)} == {40}
    assert {seen[APART + record] for record in range(100)} == {60}


def test_the_first_draws_from_a_source_are_all_distinct():
    (epoch,) = epochs_of(datalayer.mix(sources(1000, 20_000)), 1)
    assert len(set(epoch[epoch < APART][:1000])) == 1000


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_keeps_its_rules(seed):
    rng = random.Random(seed)
    lengths = [
        rng.choice([1, 2, 3, rng.randint(4, 60), rng.randint(60, 900)]) for _ in range(rng.randint(1, 9))
    ]
    mixed = datalayer.mix(sources(*lengths), [rng.randint(1, 7) for _ in lengths])
    counts = np.bincount(mixed.take(np.arange(len(mixed))) // APART)
    epochs = epochs_of(mixed, 5, seed=seed)
    for epoch in epochs:
        assert_used_up_before_repeats(epoch, lengths)
        for source, count in enumerate(counts):
            ahead = np.cumsum(epoch // APART == source) - np.arange(1, len(mixed) + 1) * count / len(mixed)
            assert abs(ahead[-1]) < 1e-6 and np.abs(ahead).max() < 3
    for source in range(len(lengths)):
        assert np.ptp(np.bincount(epochs[epochs // APART == source] % APART)) <= 1
    world_size, start = rng.randint(2, 7), rng.randrange(len(mixed))
    for rank in range(world_size):
        stream = mixed.stream(True, seed, rank, world_size, start, epochs=5)
        found = [record for batch in stream.batches(rng.randint(50, 999)) for record in batch.tolist()]
        assert found == epochs.ravel()[start + rank :: world_size].tolist()


def test_each_lap_epoch_and_seed_has_an_order_of_its_own():
    mixed = datalayer.mix(sources(399, 100))
    epochs = [*epochs_of(mixed, 3), *epochs_of(mixed, 1, seed=1)]
    laps = [lap for epoch in epochs for lap in laps_of(epoch, 1, 100)]
    for first, second in itertools.combinations(laps, 2):
        assert len(set(itertools.pairwise(first)) & set(itertools.pairwise(second))) < 10
    assert len({tuple(epoch // APART) for epoch in epochs}) == len(epochs)


@pytest.mark.parametrize("length", [2, 3, 5, 11])
def test_a_record_of_a_tiny_source_is_as_likely_at_each_place(length):
    laps = epochs_of(datalayer.mix(sources(length)), 6000)
    for place in laps.T:
        assert np.bincount(place) / 6000 == pytest.approx([1 / length] * length, abs=0.025)


@pytest.mark.parametrize("world_size", [2, 4, 8])
def test_every_rank_gets_the_weights(world_size):
    mixed = datalayer.mix(sources(8000, 50, 700), [2, 1, 1])
    for rank in range(world_size):
        found = next(mixed.stream(True, rank=rank, world_size=world_size).batches(2000)) // APART
        assert np.bincount(found) / 2000 == pytest.approx([0.5, 0.25, 0.25], abs=0.04)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("join", [datalayer.mix, lambda refs: datalayer.concat([datalayer.mix(refs)])])
def test_a_mix_within_a_mix_uses_each_source_up_and_favours_no_record(join, depth):
    lengths = (100, 7, 150)
    a, b, c = sources(*lengths)
    mixed = join([a, b])
    for _ in range(depth):
        mixed = datalayer.mix([mixed, c], [5, 1])
    epochs = epochs_of(mixed, 20)
    for source, length in enumerate(lengths[:2]):
        for epoch in epochs:
            draws = epoch[epoch // APART == source].tolist()
            laps = [draws[low : low + length] for low in range(0, len(draws), length)]
            assert len(laps) > 1 and all(len(set(lap)) == len(lap) for lap in laps)
        assert np.ptp(np.bincount(epochs[epochs // APART == source] % APART)) <= 1


ARRANGEMENTS = {
    "plain": lambda a, b, c: datalayer.mix([a, b, c]).select(0),
    "of selections": lambda a, b, c: datalayer.mix([each.select(0) for each in (a, b, c)]),
    "nested": lambda a, b, c: datalayer.mix([datalayer.mix([a, b]).select(0), c.select(0)], [3, 2]),
    "nested, repeating": lambda a, b, c: datalayer.mix([datalayer.mix([a, b]), c], [6, 1]).select(0),
    "in a concat": lambda a, b, c: datalayer.concat([c, datalayer.mix([a, b])]).select(0),
}


@pytest.mark.parametrize(
    ("arrangement", "shuffle"),
    [
        (name, shuffle)
        for name in ARRANGEMENTS
        for shuffle in (True, WINDOW)
        if shuffle is True or "concat" not in name
    ],
    ids=str,
)
def test_the_rules_hold_under_other_views_and_in_a_window(stored, arrangement, shuffle):
    lengths = (150, 100, 70)
    mixed = ARRANGEMENTS[arrangement](*stored(*lengths))
    epochs = epochs_of(mixed, 60, shuffle)
    for epoch in epochs[:5]:
        assert len(set(epoch)) == sum(lengths)
        for source, length in enumerate(lengths):
            assert len(set(laps_of(epoch, source, length)[0])) == length
    for source in range(3):
        seen = np.bincount(epochs[epochs // APART == source] % APART)
        assert np.abs(seen - seen.mean()).max() < 22  # A fixed choice of the repeats would be 30 off.
    assert len({tuple(epoch) for epoch in epochs}) == 60
    resumed = mixed.stream(shuffle, rank=2, world_size=3, start=len(mixed) + 4, epochs=2)
    assert [int(record) for record in resumed] == epochs[1:3].ravel()[6::3].tolist()
    same = epochs_of(mixed, 3, shuffle, skip_shuffle_at_epoch_end=True)
    assert (same == epochs[0]).all()


def test_a_windowed_mix_uses_each_source_up_and_favours_no_shard(stored):
    # Of five shards in windows of four, three are in the first window of every epoch.
    lengths = (187, 125)
    mixed = datalayer.mix(stored(*lengths)).select(0)
    epochs = epochs_of(mixed, 300, WINDOW)
    for epoch in epochs[:20]:
        assert_used_up_before_repeats(epoch, lengths)
    seen = np.bincount(epochs[epochs >= APART] - APART) / 300
    assert seen == pytest.approx([187 / 125] * 125, abs=0.12)


def test_without_a_shuffle_every_epoch_is_the_mix_by_index():
    mixed = datalayer.mix(sources(150, 100))
    assert (epochs_of(mixed, 3, shuffle=False) == mixed.take(np.arange(300))).all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mix_of_a_thousand_sources_gives_each_its_share(shuffle):
    lengths = [5 + number % 11 for number in range(1000)]
    (epoch,) = epochs_of(datalayer.mix(sources(*lengths)), 1, shuffle)
    assert set(np.bincount(epoch // APART)) == {15} and len(set(epoch)) == sum(lengths)
    if shuffle:
        assert_used_up_before_repeats(epoch, lengths)


def test_a_huge_mix_is_read_from_any_position():
    huge = Integers(10**14)
    mixed = datalayer.mix([huge.subset(slice(7 * 10**13 + 1)), huge.subset(slice(-3 * 10**13, None))], [7, 4])
    found = next(mixed.stream(True, start=1000 * len(mixed) + 12345, epochs=None).batches(1100))
    assert len(set(found)) == 1100 and abs((found > 7 * 10**13).sum() - 400) <= 1


def test_the_order_of_a_shuffled_mix_is_frozen(stored):
    mixed = datalayer.mix(sources(6, 4), [1, 1])
    assert (epochs_of(mixed, 2, seed=1) % APART).ravel().tolist()[6:18] == [
        5,
        0,
        1,
        2,
        1,
        0,
        2,
        0,
        0,
        2,
        5,
        1,
    ]
    assert epochs_of(datalayer.mix(stored(112, 75)).select(1), 2, WINDOW)[1, -8:].tolist() == [
        67,
        11,
        93,
        70,
        8,
        40,
        8,
        105,
    ]
