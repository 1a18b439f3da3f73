import collections
import itertools
import random
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import datalayer
from datalayer.api.ref import StoredRef
from datalayer.format.manifest import Manifest, Part
from tests.support.records import Integers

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


def listed(ref):
    return ref.take(np.arange(len(ref))).tolist()


def sides_of(ref, fractions=(0.6, 0.25, 0.15), seed=1, **options):
    """The side of each record. Copies of one must agree."""
    sides = [listed(side) for side in ref.split(fractions, seed, **options)]
    assert sorted(itertools.chain(*sides)) == sorted(listed(ref))
    found = {record: number for number, side in enumerate(sides) for record in side}
    assert all(found[record] == number for number, side in enumerate(sides) for record in side)
    return found


def assert_none_moved(before, after, least_shared=1):
    shared = before.keys() & after.keys()
    assert len(shared) >= least_shared and [r for r in shared if before[r] != after[r]] == []


def span(low, high):
    """A dataset of its own, and no subset of a larger one."""

    class Span(Integers):
        def take(self, indices):
            return np.asarray(indices) + low

    return Span(high - low)


@pytest.fixture
def of_parts(storage):
    return lambda parts: storage.cacheable("parts", 1, parts=parts)(lambda part: np.arange(*part))()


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


def test_records_keep_their_side_while_other_parts_come_change_and_go(of_parts):
    rng, parts, seen, seen_again = random.Random(3), [(0, 70), (1000, 1040), (2000, 2003)], {}, {}
    for step in range(3, 15):
        ref = of_parts(parts)
        sides = sides_of(ref)
        again = sides_of(ref.split([0.7, 0.3])[0])
        for known, now in ((seen, sides), (seen_again, again)):
            assert_none_moved(known, now, least_shared=bool(known))
            known |= now
        new, place = (step * 1000, step * 1000 + rng.randint(0, 50)), rng.randrange(len(parts))
        before, rest = (
            parts[:place],
            [part for part in parts[place:] if part != parts[place] or part == (0, 70)],
        )
        parts = [[new, *parts], [*before, new, *rest], [*before, *rest][::-1], [*parts, new]][step % 4]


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


GROWING = {
    "a member of a concat": lambda n: datalayer.concat([span(0, n), span(5000, 5100)]),
    "a concat": lambda n: datalayer.concat([span(9000, 9000 + n)] * (n > 200) + [span(0, 100)]),
    "the latest records": lambda n: Integers(n).subset(slice(-150, None)),
    "every third": lambda n: Integers(n).subset(slice(n // 30 * 3, None, 3)),
    "backwards": lambda n: Integers(n).subset(slice(None, None, -1)),
    "a permutation": lambda n: Integers(n).subset(np.random.default_rng(n).permutation(n)),
    "drawn with repeats": lambda n: Integers(n).subset(np.random.default_rng(n).integers(0, n, 400)),
    "one dataset twice": lambda n: datalayer.concat([Integers(n), Integers(n).subset(slice(7, 99))]),
    "a side": lambda n: datalayer.concat([span(0, n), span(5000, 5100)]).split([0.6, 0.25, 0.15], 1)[0],
    "some of a side": lambda n: Integers(n).split([0.9, 0.1])[0].subset(slice(-150, None)),
    "a mix": lambda n: datalayer.mix([span(0, n), span(5000, 5100)], [n, 100]),
    "some of a mix": lambda n: datalayer.mix([span(0, n), span(5000, 5100)], [n, 100]).subset(slice(9, 250)),
}


@pytest.mark.parametrize("view", GROWING)
def test_records_keep_their_side_under_a_view_that_grows(view):
    first, *later = (sides_of(GROWING[view](n)) for n in (200, 201, 237, 290))
    assert set(first.values()) == {0, 1, 2}
    for sides in later:
        assert_none_moved(first, sides, least_shared=40)


def test_a_record_has_one_side_alone_and_under_any_view(storage, of_parts):
    a, b = of_parts([(0, 90), (100, 190)]), span(1000, 1180)
    alone = sides_of(a) | sides_of(b)
    both = datalayer.concat([b, a])
    for view in (
        both,
        both.subset(slice(33, 300)).subset(slice(5, None)),
        datalayer.mix([a, b]).subset([*range(99)]),
    ):
        assert_none_moved(alone, sides_of(view), 99)
    pairs = storage.submit([(n, -n) for n in range(100)], "pairs", 1)
    assert listed(pairs.select(0).split([0.8, 0.2])[1]) == listed(pairs.split([0.8, 0.2])[1].select(0))


def test_a_side_splits_again_exactly_even_with_the_same_seed():
    rest, _ = Integers(10_000).split([0.8, 0.2], seed=1)
    assert [len(side) for side in rest.split([0.8, 0.2], seed=1)] == [6400, 1600]
    assert [len(side) for side in Integers(110).split([100, 10])[0].split([0.7, 0.3])] == [70, 30]


def repeating():
    return datalayer.mix([span(0, 150), span(1000, 1100)])


@pytest.mark.parametrize(
    "view",
    [
        repeating,
        lambda: repeating().subset(slice(200)),
        lambda: datalayer.concat([span(0, 10), repeating()]),
        lambda: datalayer.mix([repeating()]),
    ],
)
def test_a_mix_that_repeats_records_is_not_split(view):
    for shares in ([0.5, 0.5], [len(view()) - 5, 5]):
        with pytest.raises(datalayer.DataLayerError, match="mix that repeats records"):
            view().split(shares)


def test_counts_are_refused_where_they_could_part_the_copies_of_a_record():
    ref = Integers(10)
    for view in (datalayer.concat([ref, ref]), ref.subset([1, 2, 1]), datalayer.mix([ref, ref])):
        with pytest.raises(datalayer.DataLayerError, match="more than once"):
            view.split([len(view) - 1, 1])


def users_sides(ref, fractions=(0.6, 0.25, 0.15), seed=1):
    """The side of each user, for records whose `n` tells their user."""
    sides = ref.split(fractions, seed, key="user")
    assert sum(map(len, sides)) == len(ref)
    found = collections.defaultdict(set)
    for number, side in enumerate(sides):
        for user in listed(side.select("n")):
            found[user].add(number)
    assert all(len(each) == 1 for each in found.values())
    return {user: each.pop() for user, each in found.items()}


@pytest.mark.parametrize(
    "forms",
    [
        [int, np.int32, np.int16, float, np.float32, lambda n: np.array([n])],
        [lambda n: f"é{n}", lambda n: f"é{n}".encode(), lambda n: np.array([f"é{n}"])],
        [lambda n: np.datetime64(n, "D"), lambda n: np.datetime64(n * 86400, "s")],
        [lambda n: np.arange(n, n + 2 + n % 3), lambda n: np.arange(n, n + 2 + n % 3, dtype="f4")],
        [lambda n: (n // 9, str(n % 9)), lambda n: (np.int8(n // 9), b"%d" % (n % 9))],
        [lambda n: n / 8, lambda n: np.float32(n / 8)],
    ],
    ids=["numbers", "text", "times", "arrays", "pairs", "fractions"],
)
def test_equal_keys_share_a_side_in_any_place_dataset_and_type(storage, forms):
    rng, known = random.Random(0), {}
    for number, form in enumerate(forms):
        users = [rng.randrange(-100, 200) for _ in range(600)]
        sides = users_sides(storage.submit([{"n": n, "user": form(n)} for n in users], "users", number))
        assert_none_moved(known, sides, least_shared=200 * bool(known))
        known |= sides
    assert np.bincount(list(known.values())) / len(known) == pytest.approx([0.6, 0.25, 0.15], abs=0.11)


def test_a_split_by_key_holds_under_views_and_changes_with_the_seed(storage):
    a, b = (
        storage.submit([{"n": n % 500, "user": f"u{n % 500}"} for n in range(low, low + 900)], "d", low)
        for low in (0, 77)
    )
    alone = users_sides(a)
    views = [
        datalayer.concat([b, a]),
        datalayer.mix([a, b]),
        b.select(["user", "n"]).subset(slice(None, None, -1)),
    ]
    for view in views:
        assert users_sides(view) == alone
    assert sum(side == alone[user] for user, side in users_sides(a, seed=2).items()) < 270
    train = a.split([0.9, 0.1], key="user")[0]
    assert len(train.split([0.8, 0.2], key="user")[1]) / len(train) == pytest.approx(0.2, abs=0.05)
    with pytest.raises(datalayer.DataLayerError, match="same key, fractions and seed"):
        train.split([0.9, 0.1], key="user")


def test_a_split_by_key_reads_no_other_field(storage):
    records = [{"user": n % 50, "image": np.full(100_000, n, "u1")} for n in range(200)]
    both = datalayer.concat(halves := [storage.submit(records[low::2], "d", low) for low in (0, 1)])
    halves[0][0], halves[1][0]  # Checking a shard takes a buffer.
    tracemalloc.start()
    both.split([0.5, 0.5], key="user")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ref: ref.split([0.5, 0.5], key="name"), r"no field 'name'. Choose from \['user'\]"),
        (lambda ref: ref.select("user").split([0.5, 0.5], key="user"), "single values"),
        (lambda ref: ref.split([5, 5], key="user"), "cannot be exact. Leave key= out, or give fractions"),
        (
            lambda ref: ref.split([0.5, 0.5], key="user")[0].split([0.5, 0.5], key="user"),
            "land on that side again: pass another seed, such as seed=1",
        ),
        (lambda ref: ref.subset([0, 0]).split([0.5, 0.5], key="user"), "leaves a part empty"),
        (
            lambda ref: datalayer.mix([ref, ref], [1, 2]).select(["user"]).split([0.5, 0.5], key="user"),
            "repeats",
        ),
    ],
)
def test_mistakes_with_a_key_are_explained(storage, call, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        call(storage.submit([{"user": n} for n in range(10)], "d", 1))
