"""What views and windows cost when the records come by ranges."""

import gc
import random
import threading
import weakref

import numpy as np
import pytest

import datalayer
from datalayer.base.threads import Task, map_in_parallel, raise_if_cancelled
from datalayer.reading.source import ReadSize
from datalayer.reading.stored import StoredSource
from datalayer.stores.shared_fs import SharedFsStore
from datalayer.streaming import windows


@pytest.fixture
def remote(root, tmp_path):
    """The same storage, through a cache that holds no shard."""
    return datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit=1000)


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each call for ranges."""
    totals, read_ranges = [], SharedFsStore.read_ranges

    def counting(store, keys, starts, sizes, out):
        totals.append(sum(sizes))
        read_ranges(store, keys, starts, sizes, out)

    monkeypatch.setattr(SharedFsStore, "read_ranges", counting)
    return totals


def photos(count, seed=0):
    rng = random.Random(seed)
    return [{"image": rng.randbytes(50_000 + n), "label": 100 * seed + n} for n in range(count)]


@pytest.mark.parametrize("join", [datalayer.mix, datalayer.concat])
def test_a_select_after_joining_fetches_only_its_field(storage, remote, fetched, join):
    for seed in range(3):
        storage.submit(photos(40, seed), "d", seed)
    labels = join([remote.fetch("d", seed) for seed in range(3)]).select("label")
    assert sorted(labels.stream(shuffle=True)) == [100 * seed + n for seed in range(3) for n in range(40)]
    assert 0 < sum(fetched) < 100_000


def test_the_sources_of_a_mix_wait_for_their_ranges_together(storage, remote, monkeypatch):
    expected = datalayer.mix([storage.submit(photos(4, seed), "d", seed) for seed in range(4)])
    expected = expected.__getitems__(range(16))
    together, read_ranges = threading.Barrier(4, timeout=30), SharedFsStore.read_ranges

    def in_step(*arguments):
        together.wait()
        read_ranges(*arguments)

    monkeypatch.setattr(SharedFsStore, "read_ranges", in_step)
    assert datalayer.mix([remote.fetch("d", seed) for seed in range(4)]).__getitems__(range(16)) == expected


@pytest.mark.parametrize("seed", range(6))
def test_joined_sources_of_unlike_shapes_give_the_same_records_by_ranges(storage, remote, fetched, seed):
    rng = random.Random(seed)
    for number in range(3):
        width, null_share = rng.choice([None, 0, 2, 3]), rng.choice([0, 0.3])
        records = [
            {
                "grid": np.full((rng.randrange(4) if width is None else width, 2), n),
                "age": None if n and rng.random() < null_share else n,
                "text": "a" * rng.randrange(50),
            }
            for n in range(30)
        ]
        storage.submit(records, "d", number, compression=rng.choice([None, "zstd"]))

    def read(source):
        a, b, c = (source.fetch("d", number) for number in range(3))
        mixed = datalayer.mix([datalayer.concat([a, b.subset(slice(7))]), c], weights=[1, 2])
        return [*mixed.stream(shuffle=True), *mixed.fill_nulls(0).__getitems__(range(20))]

    assert list(map(repr, read(remote))) == list(map(repr, read(storage))) and fetched


def test_a_shuffled_pack_does_not_sweep_the_shards_for_each_read(storage, remote, fetched, monkeypatch):
    tokens = np.random.default_rng(0).integers(2**15, size=(8000, 60), dtype="int32")
    documents = [row[: 40 + n % 20] for n, row in enumerate(tokens)]
    rows = storage.submit(documents, "d", 1, shard_size="400KB").pack("tokens", 64)
    indices = np.random.default_rng(1).permutation(len(rows))
    expected = rows.take(indices)["tokens"]
    monkeypatch.setattr(StoredSource, "read_size", ReadSize(500, 500))
    ref = remote.fetch("d", 1)
    assert np.array_equal(ref.pack("tokens", 64).take(indices)["tokens"], expected)
    assert sum(fetched) < 3 * ref.manifest.size_bytes


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("eos", [None, 7])
def test_a_packed_row_fetches_only_its_piece_of_a_long_record(storage, remote, fetched, compression, eos):
    rng = np.random.default_rng(0)
    books = [rng.integers(100, size=size, dtype="int32") for size in (2**19, 0, 5, 2**19 + 3, 100)]
    rows = storage.submit(books, "d", 1, compression=compression).pack("tokens", 64, eos=eos)
    indices = [5000, 8191, 8192, 0, 5000, len(rows) - 1]
    found = remote.fetch("d", 1).pack("tokens", 64, eos=eos).take(indices)
    assert all(np.array_equal(found[key], column) for key, column in rows.take(indices).items())
    assert compression or sum(fetched) < 600_000  # A frame holds whole records.


def test_small_records_at_the_start_do_not_make_a_window_of_large_ones_huge(
    storage, remote, fetched, monkeypatch
):
    records = [{"image": b"", "label": n} for n in range(200)] + photos(100)
    storage.submit(records[:200], "small", 1)
    storage.submit(records[200:], "large", 1, shard_size="1MB")
    monkeypatch.setattr(windows, "_SHORT_WINDOW_BYTES", 200_000)
    monkeypatch.setattr(StoredSource, "read_size", ReadSize(2, 2))
    both = datalayer.concat([remote.fetch("small", 1), remote.fetch("large", 1)])
    labels = [label for batch in both.stream().batches(2) for label in batch["label"]]
    assert labels == [record["label"] for record in records] and max(fetched) < 700_000


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cancelled_window_frees_its_memory_at_once(threads):
    held, started, go_on = [], threading.Event(), threading.Event()

    def fetch(_):
        data = np.zeros(10)
        held.append(weakref.ref(data))
        started.set()
        go_on.wait()
        raise_if_cancelled()
        return data

    gc.disable()
    try:
        task = Task(lambda: map_in_parallel(fetch, range(2), threads))
        started.wait()
        task.cancel()
        go_on.set()
        task._thread.join()
        assert not any(each() is not None for each in held)
    finally:
        gc.enable()
