import numpy as np
import pytest

import datalayer
from tests.support.records import Integers, assert_same, read


def ref_with(take, spec=None):
    return type(
        "Mine", (datalayer.DataRef,), {"spec": spec, "__len__": lambda _: 4, "take": staticmethod(take)}
    )()


def test_a_factory_s_own_ref_is_served_and_not_copied(storage, root):
    mine = Integers(10**9)
    assert storage.cacheable("d", 1)(lambda: mine)() is mine
    assert not list(root.rglob("*.*"))


def test_submit_copies_a_ref(storage):
    storage.submit(Integers(5), "d", 1)
    assert read(storage.fetch("d", 1)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "take",
    [
        lambda indices: {"n": np.array(indices), "text": np.array(["x" * i for i in indices], object)},
        lambda indices: [{"n": i, "text": "x" * i} for i in indices],
    ],
)
def test_without_a_spec_the_first_record_tells(take):
    ref = ref_with(take)
    assert_same(ref[2], {"n": 2, "text": "xx"})
    assert next(ref.stream().batches(3))["text"].tolist() == ["", "x", "xx"]


@pytest.mark.parametrize(
    ("take", "message"),
    [
        (lambda indices: np.zeros(1, int), "1 values for 2 indices"),
        (lambda indices: np.zeros(len(indices), "f4"), "float32.*spec says.*int64"),
        (lambda indices: np.zeros((len(indices), 3), int), r"\(3,\).*spec says"),
        (lambda indices: None, "no list of values"),
    ],
)
def test_a_take_that_breaks_the_spec_is_an_error(take, message):
    with pytest.raises(datalayer.RecordError, match=message):
        next(ref_with(take, datalayer.Field("int64")).stream().batches(2))


def passing_on(ref, spec):
    members = {"spec": spec, "__len__": lambda _: len(ref), "take": staticmethod(ref.take)}
    return type("Mine", (datalayer.DataRef,), members)()


def test_nulls_and_objects_pass_through_a_ref_of_one_s_own(storage):
    rows = [{"n": 1, "text": "a", "chat": [{"role": "user"}]}, {"n": None, "text": None, "chat": None}]
    stored = storage.submit(rows, "rows", 1)
    mine = passing_on(stored, stored.spec)
    assert (
        list(mine)
        == list(datalayer.concat([mine, stored]))[:2]
        == list(storage.submit(mine, "copy", 1))
        == rows
    )
    assert mine.fill_nulls(0)[1] == {"n": 0, "text": "", "chat": 0}
    assert list(passing_on(stored.select(["n", "chat"]), None))[1] == {"n": None, "chat": None}


@pytest.mark.parametrize("value", [1, "a"])
def test_a_null_that_the_spec_does_not_allow_is_refused(storage, value):
    stored = storage.submit([value, None], "rows", 1)
    with pytest.raises(datalayer.DataLayerError, match=r"None or masked.*nullable=True"):
        list(passing_on(stored, datalayer.Field(stored.spec.dtype)))
