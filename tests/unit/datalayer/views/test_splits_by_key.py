"""Records with equal keys share a side."""

import collections
import random
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest

import datalayer
from tests.support.records import listed
from tests.support.splits import assert_none_moved

DAY = np.datetime64("2024-02-29")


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


def on_first_side(storage, name, keys, more=()):
    ref = storage.submit([{"id": n, "key": key} for n, key in enumerate([*keys, *more])], name, 1)
    first = set(ref.split([0.5, 0.5], key="key")[0].select("id"))
    return [n in first for n in range(len(keys))]


@pytest.mark.parametrize(
    ("keys", "equal_keys", "more"),
    [
        (range(-20, 20), range(-20, 20), [None]),
        (range(-20, 20), range(-20, 20), [0.5]),
        (range(-20, 20), range(-20, 20), ["text", None]),
        (range(-20, 20), [Decimal(n) * Decimal("1.00") for n in range(-20, 20)], []),
        ([n / 4 for n in range(40)], [Decimal(n) / 4 for n in range(40)], []),
        ([n / 4 for n in range(40)], [n / 4 for n in range(40)], ["text"]),
        ([2**80 + n for n in range(40)], [Decimal(2**80 + n) for n in range(40)], []),
        (list("abcdefghijklmnop"), list("abcdefghijklmnop"), [None]),
        (list("abcdefghijklmnop"), list("abcdefghijklmnop"), [1]),
        ([[n, 1] for n in range(40)], [[n, 1] for n in range(40)], [[{"a": 1}], []]),
        (DAY + np.arange(40), (DAY + np.arange(40)).tolist(), ["text"]),
        ([[{"a": n, "b": 1}] for n in range(40)], [[{"b": 1.0, "a": n, "c": None}] for n in range(40)], []),
    ],
)
def test_equal_keys_share_a_side_in_any_dataset(storage, keys, equal_keys, more):
    assert on_first_side(storage, "plain", keys) == on_first_side(storage, "other", equal_keys, more)


def test_nulls_are_one_key_in_any_field_and_not_zero(storage):
    refs = [
        storage.submit([{"id": n, "key": key} for n, key in enumerate([None, None, *keys])], "keys", version)
        for version, keys in enumerate([range(30), ["", *"abcdefghijklmnopqrstuvw"], [*range(30), "a"]])
    ]
    apart = 0
    for seed in range(12):
        firsts = [set(ref.split([0.5, 0.5], seed, key="key")[0].select("id")) for ref in refs]
        assert len({n in first for first in firsts for n in (0, 1)}) == 1
        apart += (0 in firsts[0]) != (2 in firsts[0])
    assert apart


def test_a_key_is_found_in_joined_datasets_whose_keys_are_in_another_order(storage):
    a = storage.submit([{"id": n, "key": n} for n in range(30)], "a", 1)
    b = storage.submit([{"key": n, "id": n + 30} for n in range(30)], "b", 1)
    c = storage.submit([{"id": n + 60, "key": None} for n in range(30)], "c", 1)
    first = set(datalayer.concat([a, b, c]).split([0.5, 0.5], key="key")[0].select("id"))
    alone = set(a.split([0.5, 0.5], key="key")[0].select("id"))
    assert first - set(range(60, 90)) == alone | {n + 30 for n in alone}
    assert len(first & set(range(60, 90))) in (0, 30)
