"""Past its first hundred records, a build packs each record's numbers in one call."""

import numpy as np
import pytest

import datalayer
from tests.support.records import assert_same, read


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"])
def test_numbers_keep_every_bit(storage, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 8 * 70_000, np.uint8)
    numbers = noise.view(dtype)[:70_000]
    ref = storage.submit(((number, b"x" * (n % 3)) for n, number in enumerate(numbers)), "d", 1)
    found, strings = ref[:]
    assert_same(found, numbers)
    assert strings.tolist() == [b"x" * (n % 3) for n in range(len(numbers))]


@pytest.mark.parametrize("period", [1, 101, 102, 150])
def test_a_field_may_switch_between_types_of_one_dtype(storage, period):
    kinds = [int, np.int64, np.array]
    ref = storage.submit(({"a": kinds[n // period % 3](n), "b": n / 2} for n in range(1000)), "d", 1)
    assert_same(ref[:], {"a": np.arange(1000), "b": np.arange(1000) / 2})


@pytest.mark.parametrize("kinds", ["ifb", "IiFf", "iIsi", "IsaI", "ifIsFbHa", "sa"])
def test_python_and_numpy_numbers_stay_in_their_own_fields(storage, kinds):
    makers = {"i": int, "f": float, "b": lambda n: n % 3 == 0, "s": str, "a": lambda n: np.full(2, n)}
    makers |= {"I": np.int32, "F": np.float32, "H": np.uint16}
    records = [tuple(makers[kind](n + 7 * place) for place, kind in enumerate(kinds)) for n in range(400)]
    for found, column in zip(storage.submit(records, "d", 1)[:], zip(*records, strict=True), strict=True):
        assert_same(found, np.array(column, object if isinstance(column[0], str) else None))


@pytest.mark.parametrize(
    ("odd", "expected"), [({"a": 1, "c": 2}, {"a": 1, "b": None, "c": 2}), ({"a": 1, "b": 2, "c": 3},) * 2]
)
def test_a_late_record_may_have_other_keys(storage, odd, expected):
    ref = storage.submit((odd if n == 700 else {"a": 1, "b": 2} for n in range(1000)), "d", 1)
    assert list(ref) == [expected if n == 700 else {"a": 1, "b": 2, "c": None} for n in range(1000)]


@pytest.mark.parametrize(("usual", "odd"), [((1, 2), (1, 2, 3)), ((1, 2), [1, 2])])
def test_a_late_record_of_another_structure_is_refused(storage, usual, odd):
    with pytest.raises(datalayer.RecordError, match=r"record 700, .*Give all the same structure"):
        storage.submit((odd if n == 700 else usual for n in range(1000)), "d", 1)


def test_a_generator_may_reuse_its_dict_and_array(storage):
    def records():
        record = {"array": np.zeros(2, np.int64)}
        for number in range(500):
            record["array"][:] = number
            record["number"] = np.int64(number) if number == 300 else number
            yield record

    found = storage.submit(records(), "d", 1)[:]
    assert found["number"].tolist() == found["array"][:, 1].tolist() == list(range(500))


@pytest.mark.parametrize("count", [1, 100, 101, 102, 300])
def test_an_iterator_that_starts_again_is_read_once(storage, count):
    class Restarting:
        number = -1

        def __iter__(self):
            return self

        def __next__(self):
            self.number = (self.number + 1) % (count + 1)
            if self.number == count:
                raise StopIteration
            return self.number

    assert read(storage.submit(Restarting(), "d", 1)) == list(range(count))


def test_an_integer_beyond_64_bits_is_kept_among_its_neighbours(storage):
    records = [(n, 2**63 if n == 700 else n) for n in range(1000)]
    assert list(storage.submit(records, "d", 1)) == records
