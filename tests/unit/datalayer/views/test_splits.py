"""The sizes and members of a split's sides."""

import collections
import itertools
import random
from fractions import Fraction

import numpy as np
import pytest

import datalayer
from datalayer.api.ref import StoredRef
from datalayer.format.manifest import Manifest, Part
from tests.support.records import Integers, listed
from tests.support.splits import assert_none_moved, sides_of

FRACTIONS = [
    [0.9, 0.1],
    [0.3, 0.7],
    [0.5, 0.5],
    [0.403, 0.597],
    [0.8, 0.1, 0.1],
    [0.7, 0.2, 0.1],
    [0.5, 0.3, 0.2],
    [0.6, 0.25, 0.15],
    [1 / 3] * 3,
    [0.33, 0.25, 0.2, 0.22],
    [0.125, 0.2, 0.333, 0.342],
]


def test_no_held_out_record_moves_when_a_stored_dataset_grows(storage):
    before, after = (storage.submit(np.arange(n), "d", n).split([0.9, 0.1], seed=1) for n in (1000, 1001))
    assert [len(side) for side in before] == [900, 100]
    assert [[record for record in listed(side) if record < 1000] for side in after] == list(
        map(listed, before)
    )


@pytest.mark.parametrize(
    "fractions", [*FRACTIONS, [1 / np.pi, 1 - 1 / np.pi], [0.5, 0.30001, 0.19999]], ids=str
)
def test_records_keep_their_side_from_any_length_to_any_other(fractions):
    rng = random.Random(0)
    for seed in range(3):
        whole = sides_of(Integers(3000), fractions, seed)
        for length in [*range(30, 45), *rng.sample(range(45, 3000), 10)]:
            assert_none_moved(sides_of(Integers(length), fractions, seed), whole, length)


def random_fractions(count):
    rng = random.Random(1)
    cuts = (sorted(rng.sample(range(1, 100), rng.randint(1, 5))) for _ in range(count))
    return [(np.diff([0, *each, 100]) / 100).tolist() for each in cuts]


@pytest.mark.parametrize(
    "fractions", [*FRACTIONS, *random_fractions(15), [1234 / 5679, 1 - 1234 / 5679]], ids=str
)
def test_each_side_is_exact_wherever_its_share_is_whole(fractions):
    lengths = np.arange(1, 12_001)
    for side, fraction in zip(Integers(12_000).split(fractions, seed=5), fractions, strict=True):
        share, members = Fraction(fraction).limit_denominator(10_000), listed(side)
        assert members == sorted(members)
        whole = lengths[lengths % share.denominator == 0]
        assert (np.searchsorted(members, whole) == whole * share.numerator // share.denominator).all()
        assert np.abs(np.searchsorted(members, lengths) - lengths * fraction).max() < 1


@pytest.mark.parametrize("fractions", [*FRACTIONS, [0.40001, 0.59999], [0.099999, 0.900001]], ids=str)
def test_no_period_of_the_data_shows_in_a_side(fractions):
    length = 120_000
    for side, share in zip(Integers(length).split(fractions, seed=2), fractions, strict=True):
        members = side.take(np.arange(len(side)))
        for period in (2, 3, 4, 5, 10, 20, 64, 100, 1000):
            each = length / period
            errors = (np.bincount(members % period, minlength=period) - each * share) ** 2
            # Six standard deviations above what independent draws give.
            assert errors.sum() / (each * share * (1 - share)) < period + 6 * np.sqrt(2 * period) + 10


@pytest.mark.parametrize("fractions", FRACTIONS, ids=str)
def test_seeds_give_independent_splits(fractions):
    first, *others = (set(listed(Integers(20_000).split(fractions, seed)[-1])) for seed in (0, 1, 2, -1))
    for other in others:
        assert len(first & other) / len(first) == pytest.approx(fractions[-1], abs=0.04)


def test_equal_fractions_give_one_split_however_they_are_written():
    ways = [[0.9, 0.1], [0.9, 1 - 0.9], np.array([0.9, 0.1], "f4"), [Fraction(9, 10), Fraction(1, 10)]]
    assert len({tuple(listed(Integers(500).split(way)[1])) for way in ways}) == 1
    assert [len(side) for side in Integers(30).split([0.3333333] * 3)] == [10, 10, 10]
    assert listed(Integers(3).split([1.0])[0]) == [0, 1, 2]


def test_hundreds_of_sides_are_exact_too():
    sides = sides_of(Integers(1200), [1 / 400] * 400)
    assert set(collections.Counter(sides.values()).values()) == {3}


@pytest.mark.parametrize("fractions", [[0.9, 0.1], [0.5, 0.3, 0.2], [0.123456789, 0.876543211]], ids=str)
def test_a_huge_dataset_and_its_views_are_split_without_a_list(fractions):
    huge = Integers(10**15)
    halves = huge.subset(slice(10**15 // 2)), huge.subset(slice(10**15 // 2, None))
    for ref in (huge, datalayer.concat(halves), datalayer.mix(halves), huge.subset(slice(0, None, 2))):
        sides = ref.split(fractions)
        assert [len(side) for side in sides] == [Fraction(str(share)) * len(ref) for share in fractions]
    ends = [listed(side.subset(slice(-300, None))) for side in huge.split(fractions)]
    assert sorted(itertools.chain(*ends))[-300:] == list(range(10**15 - 300, 10**15))
    assert len(huge.split(fractions)[0].split([0.5, 0.5])[0]) == Fraction(str(fractions[0])) * 10**15 / 2


def test_the_members_of_a_split_by_fractions_are_frozen(storage):
    def held_out(ref, fractions):
        return listed(ref.split(fractions, seed=1)[-1])[:6]

    assert held_out(Integers(100), [0.9, 0.1]) == [0, 17, 27, 32, 41, 52]
    assert held_out(Integers(100), [0.5, 0.3, 0.2]) == [0, 8, 13, 17, 24, 27]
    assert held_out(Integers(100), [0.7, 0.3]) == [2, 5, 7, 10, 14, 16]
    assert held_out(Integers(100), [0.597, 0.403]) == [0, 3, 6, 8, 9, 14]
    assert held_out(Integers(100).split([0.5, 0.5])[0], [0.8, 0.2]) == [0, 11, 23, 34, 46, 57]
    in_parts = with_parts(storage.submit(np.arange(100), "d", 1), [30, 70])
    assert held_out(in_parts, [0.9, 0.1]) == [0, 17, 27, 31, 49, 54]
    users = storage.submit([(n, f"u{n}") for n in range(100)], "users", 1)
    assert listed(users.split([0.9, 0.1], 1, key=0)[1].select(0))[:6] == [18, 54, 59, 64, 66, 84]
    assert listed(users.split([0.9, 0.1], 1, key=1)[1].select(0))[:6] == [10, 36, 41, 53, 55, 57]


def with_parts(ref, lengths):
    """A reference whose manifest lists these parts. Building so many would take minutes."""
    parts = tuple(Part("0" * 32, f"{number:032x}", length, 8) for number, length in enumerate(lengths))
    shards = (ref.manifest.shards[0]._replace(records=sum(lengths)),)
    return StoredRef(
        Manifest(**dict(ref.manifest) | {"parts": parts, "shards": shards}), ref.source.dataset.provider
    )


def test_parts_of_one_record_split_near_the_fractions(storage):
    ref = with_parts(storage.submit([1], "d", 1), [1] * 100_000)
    for fractions in ([0.9, 0.1], [0.5, 0.3, 0.2], [0.123, 0.877]):
        assert [len(side) / len(ref) for side in ref.split(fractions)] == pytest.approx(fractions, abs=0.005)


def test_a_side_splits_again_exactly_even_with_the_same_seed():
    rest, _ = Integers(10_000).split([0.8, 0.2], seed=1)
    assert [len(side) for side in rest.split([0.8, 0.2], seed=1)] == [6400, 1600]
    assert [len(side) for side in Integers(110).split([100, 10])[0].split([0.7, 0.3])] == [70, 30]
