import numpy as np
import pytest

import datalayer
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.version_1 import as_version_1

LENGTHS = np.random.RandomState(0).randint(0, 40, 300).tolist()


def records(numbers):
    return ({"n": n, "tokens": np.full(LENGTHS[n], n, "int32")} for n in numbers)


class Own(datalayer.DataRef):
    spec = {"n": datalayer.Field("int64"), "tokens": datalayer.Field("int32", (None,))}  # noqa: RUF012

    def __len__(self):
        return 90

    def take(self, indices):
        return list(records(indices))


@pytest.fixture
def ref(storage):
    return storage.submit(records(range(200)), "d", 1, shard_size=2048)


def numbers(stream):
    return [int(record["n"]) for record in stream]


def grouped(plain, epoch, size):
    """The order by the definition, with Python's own stable sort."""
    return [
        n
        for start in range(0, len(plain), epoch)
        for turn, low in enumerate(range(start, start + epoch, size))
        for n in sorted(
            plain[low : min(low + size, start + epoch)], key=LENGTHS.__getitem__, reverse=turn % 2
        )
    ]


VIEWS = {
    "stored": lambda ref, other: ref,
    "split": lambda ref, other: ref.split([0.7, 0.3])[0].select(["tokens", "n"]),
    "concat": lambda ref, other: datalayer.concat([ref, other]).fill_nulls(0),
    "mix": lambda ref, other: datalayer.mix([ref, other], [1, 2]),
    "own": lambda ref, other: datalayer.concat([Own(), other.select(["tokens", "n"])]),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shuffle", [False, True, datalayer.WindowedShuffle("256KiB")])
def test_groups_sort_any_order_on_any_ranks_and_from_any_start(storage, ref, view, shuffle):
    data = VIEWS[view](ref, storage.submit(records(range(200, 300)), "other", 1))
    shuffle = bool(shuffle) if view == "own" else shuffle
    plain = numbers(data.stream(shuffle, 3, epochs=2))
    for size, start, ranks in [(1, 0, 1), (32, 0, 1), (32, 45, 3), (7, 100, 2), (4096, 9, 1)]:
        expected = grouped(plain, len(data), size)
        for rank in range(ranks):
            stream = data.stream(shuffle, 3, rank, ranks, start, 2, group_by_length="tokens", group_size=size)
            assert numbers(stream) == expected[start + rank :: ranks]


def test_the_order_and_its_name_are_frozen(ref):
    stream = ref.stream(True, 1, group_by_length="tokens", group_size=6)
    name = "uniform(200, seed 1, reshuffle 1), groups of 6 by the length of 'tokens'"
    assert stream.order.identity == name
    assert numbers(stream)[:14] == [2, 182, 89, 34, 184, 110, 80, 105, 90, 128, 135, 100, 143, 42]


def test_a_far_position_reads_only_its_own_group():
    taken = []

    class Huge(Own):
        def __len__(self):
            return 10**12

        def take(self, indices):
            taken.extend(indices)
            return super().take(np.asarray(indices) % 300)

    stream = Huge().stream(True, start=10**11 + 5, group_by_length="tokens", group_size=100)
    next(stream.batches(4))
    assert len(taken) == 104


SIZES = [3, 0, 20, 1, 17, 2]


@pytest.mark.parametrize(
    "value",
    [
        lambda size: np.zeros(size, "uint16"),
        lambda size: np.zeros((size, 3)),
        lambda size: np.zeros((2, size)),
        lambda size: np.zeros((size, 30 - size)),
        lambda size: "x" * size,
        lambda size: b"x" * size,
        lambda size: ["x" * (30 - size)] * size,
        lambda size: [{"role": "x" * (30 - size)}] * size,
        lambda size: datalayer.Ragged(
            np.arange(30 - size if size else 0), (np.r_[[0] * size, 30 - size if size else 0].astype(int),)
        ),
        lambda size: np.ones(size) if size else None,
        lambda size: [{"a": 1}] * size or None,
    ],
)
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_each_kind_of_value_has_a_length(storage, value, compression):
    rows = ({"n": n, "a": {"b": value(size)}} for n, size in enumerate(SIZES))
    ref = storage.submit(rows, "d", 1, compression=compression)
    assert numbers(ref.stream(group_by_length="a.b")) == np.argsort(SIZES).tolist()


def test_a_filled_null_has_the_length_of_its_value(storage):
    ref = storage.submit(enumerate(["aaa", None, "a"]), "d", 1)
    assert [n for n, _ in ref.stream(group_by_length=1)] == [1, 2, 0]
    assert list(ref.fill_nulls("bb").select(1).stream(group_by_length=True)) == ["a", "bb", "aaa"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by_length": "token"}, r"one of \['n', 'tokens'\]"),
        ({"group_by_length": True}, "must name a field"),
        ({"group_by_length": ["tokens"]}, "must name a field"),
        ({"group_by_length": "n"}, "has no length"),
        ({"group_by_length": "tokens", "group_size": 0}, "at least 1"),
        ({"group_size": 8}, "names no field"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        Own().stream(**options)


@pytest.mark.parametrize("shuffle", [False, datalayer.WindowedShuffle("512KiB")])
def test_a_cache_smaller_than_the_data_gives_the_same_order_or_refuses(root, storage, tmp_path, shuffle):
    rows = ({"n": n, "tokens": np.zeros(1000 + LENGTHS[n % 300], "int32")} for n in range(1000))
    ref = storage.submit(rows, "d", 1, shard_size="64KiB")
    cached = datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit="1.5MiB").fetch("d", 1)
    options = {"shuffle": shuffle, "rank": 1, "world_size": 2, "group_by_length": "tokens"}
    assert numbers(cached.stream(**options, group_size=100)) == numbers(ref.stream(**options, group_size=100))
    assert numbers(cached.stream(**options)) == numbers(ref.stream(**options))
    as_version_1(SharedFsStore(root))
    cached = datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit="1.5MiB").fetch("d", 1)
    with pytest.raises(datalayer.DataLayerError, match="smaller group_size"):
        cached.stream(**options)
