import datetime
import decimal
import pickle
import random
import uuid
import zoneinfo

import numpy as np
import pytest

import datalayer
from datalayer import Field
from tests.support.json_values import random_records, same

SEEDS = range(60)


def assert_holds(ref, records):
    order = random.Random(0).sample(range(len(records)), min(len(records), 8))
    assert len(ref) == len(records)
    for found, expected in zip(
        [*ref.stream(), *(ref[i] for i in order)], records + [records[i] for i in order], strict=True
    ):
        assert same(found, expected), (found, expected, ref.spec)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_json_records_come_back_across_shard_borders(storage, seed):
    rng = random.Random(seed)
    records = random_records(rng, rng.randrange(1, 9))
    compression = rng.choice([None, "zstd"])
    ref = storage.submit(records, "d", 1, shard_size=rng.choice([600, 3000]), compression=compression)
    assert_holds(ref, records)
    assert storage.submit(records, "whole", 1).revision == ref.revision
    assert_holds(storage.submit(ref, "copy", 1), records)
    assert_holds(datalayer.concat([datalayer.concat([ref, ref]), ref]), records * 3)


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_any_json_records_come_back_as_parts_come_and_go(storage, seed):
    rng = random.Random(seed)
    records = random_records(rng, 8)
    size = -(-len(records) // 6)
    pieces = [records[low : low + size] for low in range(0, len(records), size)]
    for _ in range(3):
        numbers = rng.sample(range(len(pieces)), rng.randint(1, len(pieces)))
        make = storage.cacheable("d", 1, parts=numbers, shard_size=3000)(lambda number: pieces[number])
        assert_holds(make(), [record for number in numbers for record in pieces[number]])


@pytest.mark.parametrize("shard_size", [100, "1MB"])
@pytest.mark.parametrize(
    ("values", "field"),
    [
        ([1, None], Field("int64", nullable=True)),
        ([1, 1.5], Field("float64")),
        ([1, None, 1.5], Field("float64", nullable=True)),
        ([[1], [1.5, 2]], Field("float64", (None,))),
        ([[], [1, 2]], Field("int64", (None,))),
        ([[], ["red", "big"]], Field("str", (None,))),
        ([[], [[1.5, 2, 3, 4]]], Field("float64", (None, 4))),
        ([[1, 2], None], Field("int64", (2,), nullable=True)),
        ([2**53 + 1, 0.5], Field("object")),
        ([1, True], Field("object")),
        ([1, "1"], Field("object")),
        ([[{"role": "user", "content": None}], []], Field("object")),
        ([None], Field("null", nullable=True)),
    ],
)
def test_a_field_is_the_same_whichever_value_comes_first(storage, values, field, shard_size):
    for ordered in (values, values[::-1]):
        records = [{"x": value} for value in ordered for _ in range(30)]
        ref = storage.submit(records, "d", 1, shard_size=shard_size)
        assert ref.spec == {"x": field}
        assert_holds(ref, records)


def test_numbers_with_nulls_are_masked_in_a_batch(storage):
    records = [
        {"age": 3, "box": [1, 2], "name": "a"},
        {"age": None, "meta": {"n": 1}},
        {"box": [3, 4], "meta": None},
    ]
    batch = storage.submit(records, "d", 1).take([0, 1, 2])
    assert isinstance(batch["age"], np.ma.MaskedArray) and batch["age"].tolist() == [3, None, None]
    assert batch["box"].tolist() == [[1, 2], [None, None], [3, 4]]
    assert batch["name"].tolist() == ["a", None, None]
    assert batch["meta"]["n"].tolist() == [None, 1, None]


@pytest.mark.parametrize("records", [[{}], [{}, {"a": 1}], [{"a": {}, "b": 1}, {}], [{"a": {}}, {"a": None}]])
def test_empty_dicts_come_back(storage, records):
    assert_holds(storage.submit(records, "d", 1), records)


def test_whole_vectors_may_turn_fractional_in_a_later_part(storage):
    vectors = [np.array([1, 2], "int32"), np.array([0.5], "float32")]
    ref = storage.cacheable("d", 1, parts=[0, 1])(lambda number: [vectors[number]])()
    assert ref.spec == Field("float64", (None,))
    assert_holds(ref, [[1, 2], [0.5]])


def test_a_null_and_a_zero_are_different_revisions(storage):
    variants = [[0, None], [None, 0], [0, 0], [None, None], [0.0, None], ["", None], [None, ""]]
    assert len({storage.submit(each, "d", 1).revision for each in variants}) == len(variants)


def test_other_values_come_back_with_their_types(storage):
    values = [
        decimal.Decimal("1.10"),
        uuid.UUID(int=7),
        datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
        datetime.datetime(2026, 1, 1),
        datetime.date(1, 2, 3),
        datetime.time(1, 2, 3, 4),
        datetime.timedelta(-1, 2, 3),
        [(1, b"\0"), {2: np.float32(0.1)}, np.datetime64(1, "ns"), np.arange(3, dtype="u1"), 1j],
    ]
    ref = pickle.loads(pickle.dumps(storage.submit(values, "d", 1)))
    assert repr(list(ref.stream())) == repr(values)


def test_a_dict_with_ever_new_keys_is_kept_whole(storage):
    records = [{"n": n, "counts": {f"word {n} {k}": k for k in range(20)}} for n in range(200)]
    ref = storage.submit(records, "d", 1)
    assert (ref.spec["n"], ref.spec["counts"].dtype) == (Field("int64"), "object")
    assert list(ref.stream()) == records


def test_a_large_array_after_many_nulls_does_not_swell_their_shard(storage):
    ref = storage.submit([None] * 100_000 + [np.ones(10**6, "u1")], "d", 1)
    assert ref.source.manifest.size_bytes < 2 * 10**6
    assert ref[5] is None and ref[100_000].sum() == 10**6


def test_concat_takes_nulls_and_another_key_order_but_no_other_dtype(storage):
    first = storage.submit([{"a": 1, "b": []}], "first", 1)
    second = storage.submit([{"b": ["x"], "a": None}], "second", 1)
    assert_holds(datalayer.concat([first, second]), [{"a": 1, "b": []}, {"a": None, "b": ["x"]}])
    for other in ({"a": "1", "b": []}, {"a": 1, "c": []}):
        with pytest.raises(datalayer.RecordError, match="Cannot concat dataset 1"):
            datalayer.concat([first, storage.submit([other], "other", 1)])
