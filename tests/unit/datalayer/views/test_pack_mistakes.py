"""What cannot be packed is refused, with its cause."""

import itertools

import numpy as np
import pytest

import datalayer
from datalayer.errors import UsageError
from tests.support.packing import Documents, documents, listed_rows


@pytest.mark.parametrize("whole", [False, True])
def test_nulls_are_refused_until_they_are_dropped_or_filled(storage, whole):
    ref = storage.submit([{"tokens": [1, 2]}, {"tokens": None}, {"tokens": [3, 4]}], "d", 1)
    with pytest.raises(datalayer.RecordError, match="record 1, field tokens: a null"):
        ref.pack("tokens", 4, whole=whole)
    for complete in (ref.subset([0, 2]), ref.fill_nulls([])):
        assert listed_rows(complete.pack("tokens", 4, whole=whole))["tokens"] == [[1, 2, 3, 4]]


def test_records_that_do_not_fit_are_named(storage):
    ref = storage.submit([{"a": [1] * 4, "b": [1] * 4}, {"a": [1] * 8, "b": [1] * 7}], "d", 1)
    for whole in (False, True):
        with pytest.raises(datalayer.RecordError, match="record 1, field b: 7 values, but a has 8"):
            ref.pack(["a", "b"], 8, whole=whole)
    with pytest.raises(datalayer.RecordError, match=r"record 1, field a: 9 tokens with its eos, .* row of 8"):
        ref.pack("a", 8, whole=True, eos=0)
    balanced = storage.submit([{"a": [1] * 4, "b": [1] * 5}, {"a": [1] * 8, "b": [1] * 7}], "d", 2)
    with pytest.raises(datalayer.RecordError, match="record 0, field b: 5 values"):
        balanced.pack(["a", "b"], 8)[0]


@pytest.mark.parametrize("whole", [False, True])
def test_a_ref_that_changes_under_its_pack_is_refused(whole):
    ref = Documents(documents([3, 3, 3]))
    packed = ref.pack("tokens", 7, whole=whole)
    ref.records = documents([9, 3, 3])
    with pytest.raises(datalayer.RecordError, match="other lengths"):
        packed[0]


def test_no_tokens_give_no_rows():
    for whole, lengths in itertools.product([False, True], [[0, 0], [1]]):
        packed = Documents(documents(lengths)).subset(slice(1, None)).pack("tokens", 4, whole=whole)
        assert len(packed) == 0
        with pytest.raises(UsageError, match="this pack has no records"):
            packed.stream()


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ("token", {}, "no such field. Choose from"),
        ([], {}, "one or more"),
        (["tokens", "tokens"], {}, "each once"),
        ("id", {}, "needs a list of numbers"),
        ("text", {}, "Tokenize"),
        ("positions", {}, "makes 'positions' itself"),
        ("tokens", {"length": 0}, "at least 1"),
        ("tokens", {"length": 2**40}, "at most"),
        ("tokens", {"whole": "no"}, "True or False"),
        ("tokens", {"pad": -100}, "pad=-100 in field tokens"),
        ("tokens", {"pad": None}, "pad=None"),
        ("tokens", {"pad": {"mask": 0}}, "does not pack"),
        ("tokens", {"eos": 70000}, "eos=70000 in field tokens"),
        ("tokens", {"eos": 2**70}, "eos="),
        ("tokens", {"eos": 1.5}, "eos=1.5"),
        ("tokens", {"eos": "</s>"}, "no number"),
        (["tokens", "mask"], {"pad": 2}, "pad=2 in field mask.*A dict"),
        (["tokens", "mask"], {"eos": 1}, "Give eos={'tokens': ..., 'mask': ...}"),
        (["tokens", "mask"], {"eos": {"tokens": 1}}, "each of the fields"),
    ],
)
def test_bad_arguments(fields, options, message):
    record = {
        "id": 1,
        "text": "a",
        "tokens": np.ones(2, "uint16"),
        "mask": [True, False],
        "positions": [0, 1],
    }
    ref = Documents([record])
    ref.spec = None
    with pytest.raises(UsageError, match=message):
        ref.pack(fields, **{"length": 4, **options})
