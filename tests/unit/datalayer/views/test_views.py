import collections
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from datalayer.order.partition import Partition
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import Integers, assert_same, listed, read
from tests.support.version_1 import as_version_1

WINDOW = datalayer.WindowedShuffle("400KiB")


@pytest.fixture
def numbers(storage):
    return lambda low, high: storage.submit(np.arange(low, high), "numbers", f"{low}-{high}", shard_size=160)


VIEWS = {
    "slice": lambda a, b: a.subset(slice(5, None, 3)),
    "indices": lambda a, b: a.subset([3, 3, 70, 199]),
    "split": lambda a, b: a.split([0.7, 0.3], seed=3)[1],
    "concat": lambda a, b: datalayer.concat([a, b, a]),
    "mix": lambda a, b: datalayer.mix([a, b], [3, 2]),
    "nested": lambda a, b: datalayer.mix([datalayer.concat([b, a]).split([0.5, 0.5])[0], b.subset(slice(9))]),
}


@pytest.mark.parametrize("shuffle", [False, True, WINDOW], ids=["stored", "uniform", "windowed"])
@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_obeys_the_order_rules_and_copies_nothing(numbers, root, kind, shuffle):
    a, b = numbers(0, 200), numbers(1000, 1061)
    files = set(root.rglob("*"))
    view = VIEWS[kind](a, b)
    n, whole = len(view), read(view.stream(shuffle, seed=1, epochs=3))
    for epoch in range(3):
        found, stored = sorted(whole[epoch * n :][:n]), sorted(listed(view))
        if shuffle and kind in ("mix", "nested"):  # Each epoch picks the records that come once more.
            assert set(found) == set(stored)
            times = [sorted(collections.Counter(each).values()) for each in (found, stored)]
            assert times[0] == times[1] or kind == "nested"  # Its two sources share records.
        else:
            assert found == stored
    assert (whole[:n] != whole[n : 2 * n]) == bool(shuffle) or n < 5
    again = pickle.loads(pickle.dumps(view))
    for rank in range(3):
        stream = again.stream(shuffle, 1, rank, 3, start=n + 2, epochs=2)
        assert np.concatenate(list(stream.batches(7))).tolist() == whole[n + 2 + rank :: 3]
    assert again.revision == view.revision == VIEWS[kind](a, b).revision
    assert set(root.rglob("*")) == files


def test_other_records_mean_another_revision(numbers):
    a, b = numbers(0, 200), numbers(1000, 1061)
    views = [make(*pair) for make in VIEWS.values() for pair in ((a, b), (numbers(1, 201), b))]
    views += [*a.split([0.7, 0.3], seed=4), datalayer.mix([a, b], [2, 3]), a]
    assert len({view.revision for view in views}) == len(views)
    assert Integers(9).subset([1]).revision is None


def test_a_factory_tells_the_parts_of_a_ref_without_a_revision_apart(storage):
    copied = storage.cacheable("d", 1)(lambda part: part.stream())
    for part in Integers(10).split([0.5, 0.5]):
        assert listed(copied(part)) == listed(part)


@given(st.slices(30), st.lists(st.integers(-30, 29)))
def test_a_subset_is_what_indexing_a_list_gives(part, indices):
    records = list(range(30))
    assert [
        int(record) for record in Integers(30).subset(part).__getitems__(range(len(records[part])))
    ] == records[part]
    subset = Integers(30).subset(indices)
    assert [subset[place] for place in range(len(subset))] == [records[index] for index in indices]


@settings(max_examples=30)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.text(max_size=3))
def test_parts_are_disjoint_ascending_and_found_again(sizes, seed):
    partition, everything = Partition(tuple(sizes), seed), np.arange(sum(sizes))
    members = [partition.members(part, np.arange(size)).tolist() for part, size in enumerate(sizes)]
    assert sorted(number for part in members for number in part) == everything.tolist()
    parts, places = partition.find(everything)
    for part, size in enumerate(sizes):
        where = np.flatnonzero(parts == part)
        assert (where.tolist(), places[where].tolist()) == (members[part], list(range(size)))


def test_the_members_of_a_split_by_counts_and_an_unshuffled_mix_are_frozen():
    held_out = Integers(100).split([90, 10], seed=1)[1]
    last = Integers(10**15).split([5 * 10**14, 3 * 10**14, 2 * 10**14])[1].subset(slice(-3, None))
    mixed = datalayer.mix([Integers(6), Integers(20).subset([10, 11, 12])], [3, 2])
    assert listed(held_out) == [1, 21, 22, 26, 49, 58, 67, 69, 80, 91]
    assert listed(last) == [10**15 - gap for gap in (12, 9, 3)]
    assert listed(mixed) == [10, 0, 1, 2, 11, 3, 12, 4, 12, 5]


def test_every_record_has_the_same_chance_of_being_held_out():
    held_out = collections.Counter()
    for seed in range(200):
        held_out.update(listed(Integers(70).split([0.6, 0.4], seed)[1]))
    chi_squared = sum((held_out[record] - 80) ** 2 / 48 for record in range(70))
    assert chi_squared < 110  # The 99.9th percentile for 69 degrees of freedom.


@pytest.mark.parametrize(
    "labels", [np.arange(50_000) % 8, np.arange(50_000) // 6250], ids=["cyclic", "sorted"]
)
def test_a_split_keeps_the_shares_of_classes(labels):
    counts = np.bincount(labels[listed(Integers(50_000).split([0.9, 0.1])[1])])
    assert counts.sum() == 5000 and all(abs(counts - 625) < 80)


def test_a_split_takes_fractions_or_counts():
    assert sorted(len(part) for part in Integers(10).split([1 / 3] * 3)) == [3, 3, 4]
    assert [len(part) for part in Integers(10).split([0.7, 0.2, 0.1])] == [7, 2, 1]
    assert [len(part) for part in Integers(10).split([9, 1])] == [9, 1]


@pytest.mark.parametrize(
    ("weights", "counts"), [([3, 1], [200, 67]), ([0.1, 0.3], [200, 600]), ([0, 1], [0, 61])]
)
def test_a_mix_has_its_weights_and_repeats_records_evenly(numbers, weights, counts):
    mixed = listed(datalayer.mix([numbers(0, 200), numbers(1000, 1061)], weights))
    for low, length, count in zip((0, 1000), (200, 61), counts, strict=True):
        seen = [mixed.count(number) for number in range(low, low + length)]
        assert sum(seen) == count and max(seen) - min(seen) <= 1


@pytest.mark.parametrize("shuffle", [False, WINDOW], ids=["stored", "windowed"])
def test_a_mix_keeps_its_proportion_on_each_rank_throughout(numbers, shuffle):
    mixed = datalayer.mix([numbers(0, 600), numbers(1000, 1007)])
    for batch in mixed.stream(shuffle, rank=1, world_size=2).batches(100):
        assert 30 < (batch >= 1000).sum() < 70


def test_fields_of_every_kind_pass_through_views(storage):
    def record(n):
        return {"name": f"n{n}", "row": np.full(2 + n // 3, n), "pair": (n, np.ones((n, 2), "f4"))}

    a, b = (storage.submit(map(record, range(low, low + 3)), "d", low) for low in (0, 3))
    both = datalayer.concat([a, b])
    assert both.spec["row"] == datalayer.Field("int64", (None,))
    for number, found in zip([4, 0, 5], both.subset([4, 0, 5]), strict=True):
        assert_same(found, record(number))
    assert both.take([0, 1])["row"].dtype == object
    assert_same(both.select(["pair", "name"])[4], {"pair": record(4)["pair"], "name": "n4"})
    assert_same(a.select("pair").select([1, 0])[2], record(2)["pair"][::-1])
    batches = both.select(["row"]).stream().to_tf_dataset().padded_batch(4)
    assert next(iter(batches))["row"].numpy().tolist() == [[0, 0, 0], [1, 1, 0], [2, 2, 0], [3, 3, 3]]


def test_a_view_reads_only_the_shards_behind_it(numbers, root):
    ref = numbers(0, 200)
    for shard in ref.manifest.shards[2:]:
        next(root.rglob(f"{shard.digest}.mdb")).unlink()
    assert sorted(read(ref.subset(slice(40)).stream(shuffle=True))) == list(range(40))


def test_a_cache_needs_room_only_for_the_shards_behind_a_view(numbers, root, tmp_path):
    size_bytes = numbers(0, 400).manifest.size_bytes
    cached = datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit=size_bytes // 2)
    ref = cached.fetch("numbers", "0-400")
    assert sorted(read(ref.subset(slice(60, 0, -1)).stream(shuffle=True))) == list(range(1, 61))
    mixed = datalayer.mix([ref.subset(slice(200)), ref.subset(slice(200, None))])
    assert sorted(read(mixed.stream(shuffle=True))) == list(range(400))
    as_version_1(SharedFsStore(root))
    ref = datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit=size_bytes // 2).fetch(
        "numbers", "0-400"
    )
    assert sorted(read(ref.subset(slice(60, 0, -1)).stream(shuffle=True))) == list(range(1, 61))
    mixed = datalayer.mix([ref.subset(slice(200)), ref.subset(slice(200, None))])
    with pytest.raises(datalayer.CacheLimitError, match="full shuffle of this mix"):
        mixed.stream(shuffle=True)
    assert sorted(read(mixed.stream(datalayer.WindowedShuffle(size_bytes // 4)))) == list(range(400))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, d: a.split([0.9, 0.2]), "add up to 1.1"),
        (lambda a, d: a.split([0.99, 0.01]), "leaves a part empty"),
        (lambda a, d: a.split(0.9), "list of positive numbers"),
        (lambda a, d: a.subset([10]), "no record 10"),
        (lambda a, d: a.subset(range(11)), "no record 10"),
        (lambda a, d: a.subset(np.ones(10, bool)), "flatnonzero"),
        (lambda a, d: a.subset(slice(0.5)), "whole numbers"),
        (lambda a, d: a.subset([2, 1]).stream(WINDOW), "Sort a subset's indices"),
        (lambda a, d: a.select("x"), "single values"),
        (lambda a, d: d.select(["y"]), r"no field 'y'. Choose from \['x'\]"),
        (lambda a, d: datalayer.concat([]), "list of DataRefs"),
        (lambda a, d: datalayer.concat([a, d]), "Cannot concat dataset 1"),
        (lambda a, d: datalayer.mix([a, d.select("x")]), "Give all one dtype"),
        (lambda a, d: datalayer.mix([a, a], [1]), "2 datasets and 1 weights"),
        (lambda a, d: datalayer.mix([a, a], [1, float("nan")]), "positive numbers"),
        (lambda a, d: datalayer.mix([a, a.subset([])]), "without records"),
    ],
)
def test_mistakes_are_explained(numbers, storage, call, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        call(numbers(0, 10), storage.submit([{"x": 1.5}], "d", 1))
