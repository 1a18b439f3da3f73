import itertools

import numpy as np
import pytest

import datalayer
from tests.support.records import Integers, read

GOOD = [{"image": np.zeros((2, 2), "u1"), "label": 1}] * 1204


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
        ([*GOOD, {**GOOD[0], "label": 1.0}], "record 1,204, field label: dtype float64, but earlier.*int64"),
        ([*GOOD, {**GOOD[0], "label": True}], "record 1,204, field label: dtype bool"),
        ([*GOOD, {**GOOD[0], "label": None}], "record 1,204, field label: None"),
        ([*GOOD, {**GOOD[0], "label": 2**63}], "record 1,204, field label: the integer does not fit"),
        ([*GOOD, {**GOOD[0], "label": (1, 2)}], "record 1,204, field label: a tuple"),
        ([*GOOD, {**GOOD[0], "image": np.zeros((2, 2), "i1")}], "record 1,204, field image: dtype int8"),
        ([*GOOD, {**GOOD[0], "image": np.zeros(4, "u1")}], r"record 1,204, field image: shape \(4,\)"),
        ([*GOOD, {**GOOD[0], "more": 1}], "record 1,204.*'more'"),
        ([*GOOD, {"image": 1, "other": 1}], "record 1,204.*'other'"),
        ([(1, {"a": 1}), (1, {"b": 1})], r"record 1, field \[1\]: a dict"),
        (["a", b"b"], "record 1, the value: dtype bytes"),
        ([{"a": {"b": object()}}], "record 0, field a.b: a value of type object"),
        ([["a", 1]], "int among str"),
        ([[1, "a"]], "cannot be stored"),
        ([[2**63 + 1, -1]], "rounded"),
        ([[[1], [1, 2]]], "differ in shape"),
        ([np.ma.array([1], mask=[True])], "mask"),
        ([np.zeros(1, "i4,f4")], "cannot be stored"),
        ([[2**63, -1]], "rounded"),
        ([[1, None]], "None cannot"),
        ([[np.ma.array([1], mask=[True])]], "mask"),
        ([{1: 1, "a": 1}], "mixes"),
        ([{}], "holds no value"),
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
