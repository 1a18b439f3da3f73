import pickle

import numpy as np
import pytest

import datalayer
from datalayer.errors import UsageError
from datalayer.streaming.state import identity
from tests.support.packing import Documents, documents


@pytest.fixture
def people(storage):
    records = [{"id": n, "name": "x" * (n % 7), "age": None if n % 10 == 3 else n % 50} for n in range(700)]
    return storage.submit(records, "people", "v1", shard_size=2000)


def ids(ref):
    return ref[:]["id"].tolist()


@pytest.mark.parametrize("count", [1, 63, 64, 65, 40_000])
def test_it_keeps_what_a_mask_keeps(storage, count):
    values = np.random.default_rng(count).random(count)
    ref = storage.submit(values, "values", "v1", shard_size=50_000)
    for share in (0, 0.001, 0.5, 1):
        kept = pickle.loads(pickle.dumps(ref.filter(lambda batch: batch < share)))  # noqa: B023
        assert kept[:].tolist() == values[values < share].tolist()


VIEWS = {
    "stored": lambda ref: ref,
    "split": lambda ref: ref.split([0.5, 0.5])[1],
    "reversed": lambda ref: ref.subset(slice(None, None, -1)),
    "filled": lambda ref: ref.fill_nulls(0),
    "concat": lambda ref: datalayer.concat([ref, ref.fill_nulls(0), ref.select(["id", "name", "age"])]),
    "mix": lambda ref: datalayer.mix([ref, ref.subset(slice(90))]),
    "filter": lambda ref: ref.filter(lambda batch: batch["id"] % 2 == 0),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_it_follows_any_view(people, kind):
    view = VIEWS[kind](people)

    def is_kept(batch):
        assert list(batch) == ["name", "age"]
        return np.ma.filled(batch["age"] < 20, False) & [len(name) > 2 for name in batch["name"]]

    expected = [
        each for each in view if each["age"] is not None and each["age"] < 20 and len(each["name"]) > 2
    ]
    assert list(view.filter(is_kept, ["name", "age"])) == expected


@pytest.mark.parametrize("shuffle", [False, True, datalayer.WindowedShuffle("200KiB")], ids=str)
def test_it_obeys_the_order_rules(people, shuffle):
    kept = people.filter(lambda id: id % 300 < 100, "id").select("id")
    everything = list(kept.stream(shuffle, epochs=2))
    assert sorted(everything[:300]) == sorted(everything[300:]) == [n for n in range(700) if n % 300 < 100]
    assert list(kept.stream(shuffle, start=7, rank=1, world_size=3)) == everything[8:300:3]


@pytest.mark.parametrize("kind", [kind for kind in VIEWS if kind != "mix"])
def test_a_record_keeps_its_side_whatever_the_filter(people, kind):
    def is_kept(batch):
        return batch["id"] % 3 > 0

    view = VIEWS[kind](people)
    for side, whole_side in zip(view.filter(is_kept).split([0.8, 0.2]), view.split([0.8, 0.2]), strict=True):
        assert ids(side) == [n for n in ids(whole_side) if n % 3]
        assert ids(side.split([0.8, 0.2])[1]) == [n for n in ids(whole_side.split([0.8, 0.2])[1]) if n % 3]


def test_the_revision_is_of_the_result(people, storage):
    other_shards = storage.submit(list(people), "people", "v2")
    revision = people.filter(lambda batch: batch["id"] < 5).revision
    assert (
        revision
        == other_shards.filter(lambda id: ~(id >= 5), "id").revision
        == "63725fce5a570dad56230e48a79942f2"
    )
    assert revision != people.filter(lambda id: (id > 0) & (id < 6), "id").revision


def test_a_state_tells_filters_and_packs_of_an_own_ref_apart():
    ref = Documents(documents([4] * 8))
    views = [ref.filter(lambda id: id < 4, "id"), ref.filter(lambda id: id >= 4, "id")]
    views += [ref.pack("tokens", 8), ref.pack("tokens", 8, whole=True)]
    assert len({identity(view.stream()) for view in views}) == 4


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        ("age > 3", "needs a function"),
        (lambda batch: True, "gave True for a batch"),
        (lambda batch: None, "gave None for a batch"),
        (lambda batch: batch["id"] % 2, "int64 values"),
        (lambda batch: np.flatnonzero(batch["id"] > 5), "int64 values"),
        (lambda batch: (batch["id"] > 5)[:, None], r"shape \(256, 1\)"),
        (lambda batch: (batch["id"] > 5)[1:], r"shape \(255,\)"),
        (lambda batch: [None] * len(batch["id"]), "object values"),
        (lambda batch: [[True] * len(name) for name in batch["name"]], "object values"),
        (lambda batch: batch["age"] > 5, r"a null for record 3,.*filled\(mask, False\)"),
        (lambda batch: [age > 5 for age in batch["age"]], "a null for record 3,"),
        (lambda batch: np.random.default_rng().random(len(batch["id"])) < 0.5, "two answers"),
        (lambda batch: batch["id"] > batch["id"].mean(), "two answers"),
    ],
)
def test_a_bad_function_is_refused(people, fn, message):
    with pytest.raises(UsageError, match=message):
        people.filter(fn)


def test_an_unknown_field_and_an_empty_result(people):
    with pytest.raises(UsageError, match=r"filter\(\) cannot use fields=.*Choose from"):
        people.filter(lambda batch: batch, ["score"])
    with pytest.raises(UsageError, match="this filter has no records"):
        people.filter(lambda id: id < 0, "id").stream()
