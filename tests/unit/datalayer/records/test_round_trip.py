import collections
import gc
import tempfile

import lmdb
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import datalayer
from datalayer import Field
from datalayer.reading import mapped_shards
from tests.support.records import assert_same, read

Pair = collections.namedtuple("Pair", "left right")
DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64", "complex64", "datetime64[s]"]


@st.composite
def leaf_kinds(draw):
    """A strategy for the values of one field."""
    dtype = draw(st.sampled_from(DTYPES))
    sizes = draw(
        st.lists(st.sampled_from([st.just(0), st.just(3), st.just(5), st.integers(0, 4)]), max_size=3)
    )
    numbers = arrays.arrays(dtype, st.tuples(*sizes))
    vector = arrays.arrays(dtype, st.integers(0, 4))
    texts = st.lists(st.text(max_size=4), min_size=1, max_size=3).map(lambda items: np.array(items, object))
    ragged = vector.map(lambda flat: datalayer.Ragged(flat, (np.array([0, len(flat) // 2, len(flat)]),)))
    sparse = vector.map(lambda flat: datalayer.Sparse(np.arange(len(flat))[:, None], flat, np.array([9])))
    plain = [st.integers(-(2**63), 2**63 - 1), st.floats(), st.booleans(), st.binary(), st.text()]
    return draw(st.sampled_from([numbers] * 5 + [*plain, texts, ragged, sparse]))


record_kinds = st.recursive(
    leaf_kinds(),
    lambda kinds: (
        st.lists(kinds, min_size=1, max_size=3).map(lambda parts: st.tuples(*parts))
        | st.tuples(kinds, kinds).map(lambda parts: st.builds(Pair, *parts))
        | st.tuples(kinds, kinds).map(lambda parts: st.tuples(*parts).map(lambda r: {"z": r[0], "a": r[1]}))
    ),
    max_leaves=4,
)


@settings(max_examples=80)
@given(
    record_kinds.flatmap(lambda kind: st.lists(kind, min_size=1, max_size=12)),
    st.sampled_from([40, 200, 10**6]),
    st.sampled_from([None, "zstd"]),
)
def test_records_come_back_as_they_went_in(records, shard_size, compression):
    with tempfile.TemporaryDirectory() as root:
        storage = datalayer.open_storage(root)
        storage.submit(iter(records), "d", 1, shard_size=shard_size, compression=compression)
        ref = storage.fetch("d", 1)
        assert_same(tuple(ref), tuple(records))
        assert_same(ref[-1], records[-1])
        assert storage.submit(records, "other", 1).revision == ref.revision


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_shuffled_batches_from_many_shards_match_the_source(storage, compression):
    random = np.random.default_rng(0)
    images = random.integers(0, 4, (3000, 7, 11), np.uint8)
    masks = random.integers(0, 2, (3000, 5), np.int16)
    texts = [b"x" * (number % 90) + b"%d" % number for number in range(3000)]
    records = zip(range(3000), images, masks, texts, strict=True)
    ref = storage.submit(records, "d", 1, shard_size="20KB", compression=compression)
    seen = []
    for numbers, *columns in ref.stream(shuffle=True).batches(128):
        expected = images[numbers], masks[numbers], np.array(texts, object)[numbers]
        assert_same(tuple(columns), expected)
        seen += numbers.tolist()
    assert sorted(seen) == list(range(3000)) != seen


def test_compression_saves_space(storage):
    records = [np.full(1000, number) for number in range(500)]
    sizes = [
        storage.submit(records, "d", str(how), compression=how).manifest.size_bytes for how in (None, "zstd")
    ]
    assert sizes[1] < sizes[0] / 20


def test_more_shards_than_may_be_mapped_can_be_read(storage, monkeypatch):
    monkeypatch.setattr(mapped_shards, "MAX_MAPPED_SHARDS", 3)
    ref = storage.submit(range(200), "d", 1, shard_size=80)
    assert [ref[index] for index in range(0, 200, 7)] == list(range(0, 200, 7))
    assert sorted(read(ref.stream(shuffle=True))) == list(range(200))
    with open("/proc/self/maps") as maps:
        assert sum(ref.manifest.shards[0].build in line for line in maps) == 3


def test_the_spec_has_the_structure_of_a_record_and_none_where_sizes_vary(storage):
    ref = storage.submit([{"x": np.zeros((n, 2), "f4"), "y": (n, "a")} for n in (1, 2)], "d", 1)
    assert ref.spec == {"x": Field("float32", (None, 2)), "y": (Field("int64"), Field("str"))}
    batch = ref.take([1, 0])
    assert (batch["x"].dtype, batch["x"][0].shape, batch["y"][0].tolist()) == (object, (2, 2), [2, 1])
    assert ref.take([])["y"][0].shape == (0,)


@pytest.mark.parametrize(
    ("given_records", "expected"),
    [
        ([[], [1, 2]], [np.array([], int), np.array([1, 2])]),
        ([["a\0", "b"], []], [np.array(["a\0", "b"], object), np.array([], object)]),
        ([np.array([1, 2], ">i4")] * 2, [np.array([1, 2], "<i4")] * 2),
        ([np.arange(6).reshape(2, 3).T] * 2, [np.array([[0, 3], [1, 4], [2, 5]])] * 2),
        (["\udcff"], ["\udcff"]),
        ([np.array([1.5], ml_dtypes.bfloat16)], [np.array([1.5], ml_dtypes.bfloat16)]),
        ([np.float32(1), np.float32(2)], [np.float32(1), np.float32(2)]),
        (np.arange(6).reshape(3, 2)[:, ::-1], [np.array([1, 0]), np.array([3, 2]), np.array([5, 4])]),
    ],
)
def test_awkward_values_keep_their_meaning(storage, given_records, expected):
    assert_same(tuple(storage.submit(given_records, "d", 1)), tuple(expected))


def test_a_generator_may_reuse_its_array(storage):
    def records():
        buffer = np.zeros(2, int)
        for buffer[0] in range(5):
            yield buffer

    assert storage.submit(records(), "d", 1)[:][:, 0].tolist() == [0, 1, 2, 3, 4]


def test_returned_arrays_own_their_memory(storage):
    ref = storage.submit([(np.full(3, n), np.arange(n + 1)) for n in range(4)], "d", 1)
    batch, *others = ref.stream(epochs=2).batches(2)
    for array in (*ref[2], *next(iter(ref)), batch[1][1], ref.take([1])[0]):
        assert array.flags.owndata
        array[...] = -1
    batch[0][...] = others[0][0][...] = -1  # These are parts of the stream's buffers.
    assert [each[0][:, 0].tolist() for each in others[1:]] == [[0, 1], [2, 3]]
    kept = ref[3]
    del ref
    gc.collect()
    assert_same(kept, (np.full(3, 3), np.arange(4)))
    assert_same(storage.fetch("d", 1)[2], (np.full(3, 2), np.arange(3)))


@pytest.mark.parametrize("index", [5, -6, 2**70, [0, 5], np.uint64(2**64 - 1)])
def test_an_index_outside_the_dataset_is_an_index_error(storage, index):
    with pytest.raises(IndexError, match="from 0 to 4") as caught:
        storage.submit(range(5), "d", 1)[index]
    assert isinstance(caught.value, datalayer.DataLayerError)


@pytest.mark.parametrize("indices", [[1.5], [True, False], "a", 3, [[1]]])
def test_indices_must_be_whole_numbers(storage, indices):
    with pytest.raises(datalayer.DataLayerError, match="whole numbers"):
        storage.submit(range(5), "d", 1).take(indices)


def test_a_shard_is_an_lmdb_file_of_column_blocks(storage, root):
    storage.submit(range(1000), "d", 1)
    (path,) = root.rglob("*.mdb")
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
        assert environment.begin().get(b"0") == np.arange(1000, dtype="<i8").tobytes()
