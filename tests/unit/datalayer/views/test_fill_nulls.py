import datetime
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datalayer
from tests.support.records import assert_same

DAY = np.datetime64("2024-02-29")
PEOPLE = [
    {"age": 31, "name": "Ann", "home": {"city": "Oslo", "floor": 2}},
    {"age": None, "name": None, "home": None},
    {"age": 0, "name": "", "home": {"city": None, "floor": 5}},
]


@pytest.fixture
def people(storage):
    return storage.submit(PEOPLE, "people", 1)


@pytest.fixture
def with_null(storage):
    return lambda *values: storage.submit([{"x": value} for value in (*values, None)], "x", 1)


def test_a_lone_zero_leaves_no_null(people):
    filled = people.fill_nulls(0)
    assert list(filled) == [
        PEOPLE[0],
        {"age": 0, "name": "", "home": {"city": "", "floor": 0}},
        {"age": 0, "name": "", "home": {"city": "", "floor": 5}},
    ]
    assert type(filled[:]["age"]) is np.ndarray and not filled.spec["age"].nullable
    assert list(people) == PEOPLE


@pytest.mark.parametrize(
    ("values", "second"),
    [
        ({"age": -1}, {"age": -1}),
        ({"home.floor": -1}, {"home": {"city": None, "floor": -1}}),
        ({"home": {"city": "?"}}, {"home": {"city": "?", "floor": None}}),
        ({"home": 0, "name": "?"}, {"name": "?", "home": {"city": "", "floor": 0}}),
        ({}, {}),
    ],
)
def test_a_dict_fills_only_what_it_names(people, values, second):
    assert people.fill_nulls(values)[1] == PEOPLE[1] | second


def test_tuples_and_bare_values(storage):
    pairs = storage.submit([(1, "a"), (None, None)], "pairs", 1)
    assert pairs.fill_nulls({0: 7})[1] == pairs.fill_nulls({"[0]": 7})[1] == (7, None)
    assert list(pairs.select(0).fill_nulls(-1)) == [1, -1]


@pytest.mark.parametrize(
    ("stored", "value", "expected"),
    [
        ([np.float32(1)], np.nan, np.float32("nan")),
        ([np.float32(1)], -1, np.float32(-1)),
        ([np.uint8(1)], 255.0, np.uint8(255)),
        ([True], 0, np.False_),
        ([b"a"], b"\0", b"\0"),
        ([DAY], datetime.datetime(2000, 1, 2), np.datetime64("2000-01-02")),
        ([DAY], np.datetime64("NaT"), np.datetime64("NaT", "D")),
        ([[1, 2]], -1, [-1, -1]),
        ([[1, 2]], [7], [7]),
        ([[1, 2]], [], np.zeros(0, "i8")),
        ([[1, 2], [3]], 0, np.zeros(0, "i8")),
        ([[[1, 2]], [[3, 4], [5, 6]]], [], np.zeros((0, 2), "i8")),
        ([["a"], ["b", "c"]], ["none"], np.array(["none"], object)),
        ([], "text", "text"),
        ([], 0.5, 0.5),
        ([], [1, 2], [1, 2]),
    ],
)
def test_a_value_takes_the_field_s_type(with_null, stored, value, expected):
    ref = with_null(*stored)
    filled = ref.fill_nulls({"x": value})
    assert_same(filled[-1]["x"], expected)
    assert_same(filled[:]["x"][-1], expected)
    assert_same(tuple(filled)[:-1], tuple(ref)[:-1])


def test_ragged_and_sparse_nulls_become_empty(storage):
    ragged = datalayer.Ragged(np.array([1, 2, 3]), (np.array([0, 2, 3]),))
    sparse = datalayer.Sparse(np.array([[0, 2]]), np.array([7.5]), np.array([3, 4]))
    first, second = storage.submit([(ragged, sparse), (None, None)], "x", 1).fill_nulls(0)
    assert_same(first, (ragged, sparse))
    assert (second[0].to_list(), second[1].shape, len(second[1].values)) == ([], (3, 4), 0)


def test_each_filled_object_is_a_copy(with_null):
    value = [{"role": None}]
    filled = with_null([{"role": "user"}], None).fill_nulls({"x": value})
    value.clear()
    _, first, second = filled[:]["x"]
    first.clear()
    assert second == pickle.loads(pickle.dumps(filled))[1]["x"] == [{"role": None}]


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ([1], 0.5),
        ([1], np.nan),
        ([1], 2**63),
        ([1], np.uint64(2**63)),
        ([1], "0"),
        ([1], None),
        ([1], [1]),
        ([np.uint8(1)], -1),
        ([np.uint64(1)], -1),
        ([np.float32(1)], 0.1),
        ([np.float16(1)], 1e9),
        ([1.5], 2**53 + 1),
        ([1.5], 1j),
        ([True], 2),
        (["a"], -1),
        (["a"], b"a"),
        ([DAY], 5),
        ([DAY], datetime.datetime(2000, 1, 2, 3)),
        ([DAY.astype("M8[ns]")], datetime.date(9999, 1, 1)),
        ([[1], [2, 3]], -1),
    ],
)
def test_a_value_that_does_not_fit_exactly_is_refused(with_null, stored, value):
    with pytest.raises(datalayer.DataLayerError, match=r"fill_nulls\(\) cannot put .* in field x"):
        with_null(*stored).fill_nulls(value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"aeg": 1}, "'aeg'.*'age', 'name', 'home.city'"),
        ({"home": {"town": ""}}, "'town'.* in home"),
        ({"home": 0, "home.floor": 1}, "two values for field home.floor"),
    ],
)
def test_wrong_names_are_refused(people, values, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        people.fill_nulls(values)


def test_the_revision_tells_the_values_apart(people):
    values = [{"age": 1}, {"age": 2}, {"home.floor": 1}, {"name": "a"}, {"name": "b"}, 0]
    assert len({people.revision, *(people.fill_nulls(value).revision for value in values)}) == 7
    assert people.fill_nulls({"age": 1.0}).revision == people.fill_nulls({"age": 1}).revision


@settings(max_examples=4)
@given(st.lists(st.none() | st.integers(0, 9), min_size=9, max_size=40), st.integers(0, 99))
def test_filling_before_or_after_any_view_is_the_same(tmp_path_factory, numbers, seed):
    storage = datalayer.open_storage(tmp_path_factory.mktemp("storage"))
    rows = [{"id": i, "n": n, "text": n and str(n)} for i, n in enumerate([1, None, *numbers])]
    rows = [row | {"text": row["text"] or None} for row in rows]
    a, b = storage.submit(rows, "a", 1, shard_size=200), storage.submit(rows[:5], "b", 1)
    values = {"n": -1, "text": "?"}

    def by_hand(record):
        return {key: values[key] if value is None else value for key, value in record.items()}

    for view in (
        lambda a, b: a.subset(slice(1, None, 2)),
        lambda a, b: a.select(["text", "n"]),
        lambda a, b: a.split([0.5, 0.5], seed)[0],
        lambda a, b: a.split([0.5, 0.5], seed=1, key="id")[0],
        lambda a, b: datalayer.concat([a, b]).split([0.5, 0.5], seed)[1],
        lambda a, b: datalayer.mix([a, b], [2, 3]),
    ):
        expected = list(map(by_hand, view(a, b).stream(True, seed, epochs=2)))
        for filled in view(a, b).fill_nulls(values), view(a.fill_nulls(values), b.fill_nulls(values)):
            assert list(pickle.loads(pickle.dumps(filled)).stream(True, seed, epochs=2)) == expected


def test_a_filled_view_can_be_stored(storage, people):
    filled = people.fill_nulls({"age": -1, "home.floor": -1})
    assert list(storage.submit(filled, "copy", 1)) == list(filled)
