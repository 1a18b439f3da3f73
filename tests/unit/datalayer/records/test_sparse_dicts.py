"""Records that each have a few of many keys."""

import random

import numpy as np
import pytest

import datalayer
from datalayer.records import encoder
from datalayer.records.encoder import Encoder


@pytest.mark.parametrize("make", [lambda n: {"d": {f"k{n}": 1}}, lambda n: {f"k{n % 900}": 1}])
def test_a_new_key_does_not_end_a_chunk(make):
    chunks = list(Encoder().encode_records(map(make, range(2000))))
    assert sum(map(len, chunks)) == 2000 and len(chunks) < 15


def random_dict(generator, depth=0):
    def value(number):
        if generator.random() < 0.15:
            return None
        if generator.random() < 0.01:
            return generator.choice([0.5, "x", {}, {"k1": 1}, 2**70, [None]])
        if number % 8 == 7 and depth < 2:
            return random_dict(generator, depth + 1)
        size = generator.randrange(3)
        return [size, size / 2, "é" * size, [1] * size, [1.5, 2.5], ["a"] * size, [{"a": size}], True][
            number % 8
        ]

    return {f"k{n}": value(n) for n in generator.sample(range(24 // (depth + 1)), generator.randrange(5))}


@pytest.mark.parametrize("seed", range(4))
def test_the_records_are_those_that_the_slow_path_gives(storage, monkeypatch, seed):
    generator = random.Random(seed)
    records = [random_dict(generator) for _ in range(150)]
    fast = storage.submit(records, "fast", 1)
    monkeypatch.setattr(encoder, "_SPARSE_AFTER_ADDITIONS", 10**9)
    slow = storage.submit(records, "slow", 1)
    assert repr(fast.spec) == repr(slow.spec)
    assert list(map(repr, fast)) == list(map(repr, slow))


def test_a_bad_value_is_named_and_a_reused_array_is_copied(storage):
    def records():
        array = np.zeros(2, np.int32)
        for number in range(30):
            array[:] = number
            yield {f"k{number}": array}

    assert [record[f"k{n}"][0] for n, record in enumerate(storage.submit(records(), "d", 1))] == [*range(30)]
    with pytest.raises(datalayer.RecordError, match=r"record 30, field new\.b"):
        storage.submit([*records(), {"new": {"a": 1, "b": object()}}], "d", 2)


def test_an_empty_first_record_gets_the_keys_in_every_dataset(storage):
    for version in range(2):
        assert list(storage.submit([{}, {"a": 1}], "d", version)) == [{"a": None}, {"a": 1}]
