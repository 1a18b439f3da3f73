import itertools

import numpy as np
import pytest

import datalayer
from tests.support.records import Integers, read

GOOD = [{"image": np.zeros((2, 2), "u1"), "label": 1}] * 1204


def holds_itself():
    first, second = [], []
    first += [second, second]
    second += [first, first]
    return first


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (None, "returned None"),
        ([], "no record"),
        (itertools.count(), "infinite"),
        (itertools.repeat(1), "infinite"),
        (Integers(3).stream(epochs=None), "infinite"),
        (7, "type int"),
        ("text", "type str"),
        ({"x": [1]}, "found a dict"),
        ((np.zeros(3), np.zeros(3)), "zip"),
        ([*GOOD, {**GOOD[0], "label": (1, 2)}], "record 1,204, field label: a tuple"),
        ([*GOOD, {**GOOD[0], "image": np.zeros((2, 2), "i1")}], "record 1,204, field image: dtype int8"),
        ([*GOOD, {**GOOD[0], "image": np.zeros(4, "u1")}], r"record 1,204, field image: shape \(4,\)"),
        (["a", b"b"], "record 1, the value: dtype bytes"),
        ([{"a": {"b": object()}}], "record 0, field a.b: a value of type object"),
        ([np.ma.array([1], mask=[True])], "mask"),
        ([np.zeros(1, "i4,f4")], "cannot be stored"),
        ([[np.ma.array([1], mask=[True])]], "mask"),
        ([{1: 1, "a": 1}], "mixes"),
        ([()], "holds no value"),
        ([(1, 2), (1, 2, 3)], "record 1, its records look like"),
        ([{"a": (1, 2)}, {"a": 1}], "record 1, field a: its records look like"),
        ([[{"a": object()}]], "record 0, the value: a value of type object"),
        ([[{"a": 1}], [{"a": {1, 2}}]], "record 1, the value: a value of type set"),
        ([np.zeros(2), np.zeros(2, int)], "record 1, the value: dtype int64"),
        ([holds_itself()], "holds itself"),
        ([{"a": 1}, {"a": holds_itself()}], "record 1, field a: .*holds itself"),
        ([{1.5: 1}], "str or int keys"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_nothing_is_left(storage, root, records, message):
    with pytest.raises(datalayer.RecordError, match=message):
        storage.cacheable("d", 1, shard_size=4000)(lambda: records)()
    assert not list(root.iterdir())


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), FileNotFoundError("mine"), KeyboardInterrupt()])
def test_a_factory_s_own_exception_passes_through_and_the_next_call_builds(storage, root, error):
    def failing():
        yield from range(500_000)
        raise error

    with pytest.raises(type(error)) as caught:
        storage.cacheable("d", 1, shard_size="500KB")(failing)()
    assert caught.value is error and not list(root.iterdir())
    assert read(storage.submit(range(3), "d", 1)) == [0, 1, 2]


def test_a_factory_that_asks_for_itself_does_not_hang(storage):
    @storage.cacheable("d", 1)
    def make():
        return list(make())

    with pytest.raises(datalayer.DataLayerError, match="wait for itself"):
        make()
