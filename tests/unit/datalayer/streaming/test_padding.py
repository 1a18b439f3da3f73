import numpy as np
import pytest

import datalayer
from datalayer.streaming import padding
from tests.support.records import assert_same


def padded(values, value):
    shape = np.max([each.shape for each in values], axis=0)
    widths = (np.c_[0 * shape, shape - each.shape] for each in values)
    return np.stack([np.pad(*pair, constant_values=value) for pair in zip(values, widths, strict=True)])


@pytest.mark.parametrize("shape", [(None,), (None, 3), (2, None), (None, None, 2)])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_padded_batches_equal_numpys_padding(storage, shape, compression):
    random = np.random.default_rng(0)
    values = [
        random.integers(0, 99, [size or random.integers(7) for size in shape], "int16") for _ in range(1100)
    ]
    ref = storage.submit(enumerate(values), "d", 1, compression=compression, shard_size=2**14)
    halves = datalayer.concat([ref.subset(slice(500)), ref.subset(slice(500, None))])
    streams = [(ref.stream(True), 512), (halves.stream(True), 530), (ref.subset(slice(20)).stream(), 1)]
    for stream, size in [*streams, (ref.subset(slice(50)).stream(True).map(lambda record: record), 7)]:
        for numbers, batch in stream.batches(size, pad=-1):
            assert_same(batch, padded([values[n] for n in numbers], -1))


@pytest.mark.parametrize("size", [1, 5, 300])
def test_long_values_pad_only_their_own_batches_and_few_share_memory(storage, monkeypatch, size):
    monkeypatch.setattr(padding, "_SHARED_BYTES", 2**18)
    lengths = np.random.default_rng(size).choice([0, 1, 9, 70, 300, 3000], 1500, p=[0.198] * 5 + [0.01])
    values = [np.arange(n, n + length, dtype="int32") for n, length in enumerate(lengths)]
    stream = storage.submit(enumerate(values), "d", 1).stream(True)
    batches = list(stream.batches(size, pad=-1))
    for numbers, batch in batches:
        assert_same(batch, padded([values[n] for n in numbers], -1))
    largest = max(batch.nbytes for _, batch in batches)
    assert max(batch.base.nbytes for _, batch in batches) <= 1.3 * (2**18 + largest)


@pytest.fixture
def ref(storage):
    def record(n):
        ids = np.arange(1, n + 1, dtype="uint16")
        return {"ids": ids, "y": {"labels": ids.astype("int64")}, "words": ["a"] * n, "text": "b" * n, "n": n}

    return storage.submit(map(record, [1, 2]), "d", 1)


def test_a_dict_pads_the_fields_that_it_names(ref):
    stream = ref.stream(with_position=True)
    _, batch = next(stream.batches(2, pad={"y.labels": -100, "words": "", "n": 0}))
    assert batch["y"]["labels"].tolist() == [[1, -100], [1, 2]]
    assert batch["words"].tolist() == [["a", ""], ["a", "a"]]
    assert (batch["ids"].shape, batch["ids"].dtype) == ((2,), object)


def test_one_number_pads_all_arrays_of_numbers(ref):
    batch = next(ref.stream().batches(2, pad=0))
    assert_same(batch["ids"], np.array([[1, 0], [1, 2]], "uint16"))
    assert (batch["words"].shape, batch["text"].tolist(), batch["n"].tolist()) == ((2,), ["b", "bb"], [1, 2])


@pytest.mark.parametrize(
    ("pad", "message"),
    [
        (-100, "field ids.*uint16 holds exactly"),
        (0.5, "holds exactly"),
        (float("nan"), "holds exactly"),
        (2**70, "Cannot pad field ids"),
        (True, "the value to pad with"),
        ([0, 0], "not a single value"),
        ("0", "another type"),
        ({"id": 0}, "no such field"),
        ({"text": ""}, "not dense arrays"),
        ({"y": 0, "y.labels": 1}, "two values"),
    ],
)
def test_a_padding_that_does_not_fit_is_refused_at_once(ref, pad, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        ref.stream().batches(2, pad=pad)


def test_a_null_is_masked_and_an_empty_value_is_not(storage):
    ref = storage.submit(({"a": value} for value in ([1, 2, 3], None, [4], [], None, None)), "d", 1)
    found = [batch["a"].tolist() for batch in ref.stream().batches(2, pad=9)]
    assert found == [[[1, 2, 3], [None] * 3], [[4], [9]], [[None], [None]]]
    assert next(ref.fill_nulls([]).stream(start=1).batches(2, pad=9))["a"].tolist() == [[9], [4]]


def test_ragged_values_are_padded_at_each_level(storage):
    values = [
        datalayer.Ragged(np.arange(1, ends[-1] + 1), (np.array(ends),)) for ends in ([0, 1, 1, 3], [0, 3])
    ]
    batch = next(storage.submit(values, "d", 1).stream().batches(2, pad=0))
    assert batch.tolist() == [[[1, 0, 0], [0, 0, 0], [2, 3, 0]], [[1, 2, 3], [0, 0, 0], [0, 0, 0]]]


def test_what_a_map_gives_is_padded(ref):
    stream = ref.stream().map(lambda record: {"codes": [ord(letter) for letter in record["text"]]})
    assert next(stream.batches(2, pad={"codes": -1}))["codes"].tolist() == [[98, -1], [98, 98]]
