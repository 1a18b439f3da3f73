import random
import threading

import numpy as np
import pytest
import xxhash

import datalayer
from datalayer.format.checksums import salted_checksums
from datalayer.reading import checked_ranges, range_fetcher, range_plan, whole_shards
from datalayer.stores.shared_fs import SharedFsStore
from datalayer.streaming.range_costs import epoch_cost
from tests.support.json_values import random_records, same
from tests.support.records import Integers, read


@pytest.fixture
def fetched(monkeypatch):
    """The size of each range that a folder was asked for."""
    sizes, read_ranges = [], SharedFsStore.read_ranges

    def counting(store, keys, starts, own_sizes, out):
        sizes.extend(own_sizes)
        read_ranges(store, keys, starts, own_sizes, out)

    monkeypatch.setattr(SharedFsStore, "read_ranges", counting)
    return sizes


def through(root, tmp_path, cache_limit, name="d"):
    return datalayer.open_storage(root, cache_dir=tmp_path / "cache", cache_limit=cache_limit).fetch(name, 1)


def photos(count, size_bytes=50_000):
    rng = random.Random(0)
    return [{"image": rng.randbytes(size_bytes + n), "label": n} for n in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_checksums_do_not_depend_on_how_the_bytes_are_cut(seed):
    rng = random.Random(seed)
    data = rng.randbytes(rng.choice([0, 64, 1000]))
    cuts = sorted(rng.choices(range(len(data) + 1), k=40))
    stored, salt = salted_checksums([data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], 16)
    expected = [xxhash.xxh3_64_intdigest(data[low : low + 16]) % 2**32 for low in range(0, len(data), 16)]
    assert (np.frombuffer(stored, "<u4") ^ np.uint32(salt)).tolist() == expected


@pytest.mark.parametrize("seed", range(16))
def test_ranges_give_the_records_that_were_stored(storage, root, tmp_path, monkeypatch, fetched, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(checked_ranges, "MAX_KEPT_BYTES", rng.choice([0, 2**15, 2**30]))
    monkeypatch.setattr(range_plan, "_BYTES_AT_ONCE", rng.choice([2**16, 2**25]))
    records = [
        {"json": value, "text": "ab" * rng.randrange(3000), "row": [n] * 700}
        for n, value in enumerate(random_records(rng, 5))
    ]
    storage.submit(
        records, "d", 1, shard_size=rng.choice([50_000, 10**6]), compression=rng.choice([None, "zstd"])
    )
    ref = through(root, tmp_path, 1000)
    indices = rng.choices(range(len(records)), k=30)
    assert all(map(same, ref.__getitems__(indices), [records[index] for index in indices]))
    shuffled = list(ref.stream(shuffle=True))
    assert all(same(record, records[record["row"][0]]) for record in shuffled)
    assert len(shuffled) == len(records) and fetched


def test_a_read_takes_from_cached_shards_and_from_ranges_at_once(storage, root, tmp_path, fetched):
    records = photos(60)
    storage.submit(records, "d", 1, shard_size="1MB")
    ref = through(root, tmp_path, "1GB")
    ref.subset(slice(20, 30)).source.footprint.warm()
    assert ref.__getitems__([59, 25, 0, 26, 25]) == [records[n] for n in (59, 25, 0, 26, 25)]
    assert 100_000 < sum(fetched) < 200_000


def test_a_shard_that_is_read_again_and_again_ends_up_in_the_cache(storage, root, tmp_path):
    records = photos(200)
    storage.submit(records, "d", 1)
    ref = through(root, tmp_path, "1GB")
    assert ref[7] == records[7] and not list(tmp_path.glob("cache/shards/*.mdb"))
    assert [ref[n] for n in range(30)] == records[:30] and list(tmp_path.glob("cache/shards/*.mdb"))


@pytest.mark.parametrize("cache_limit", [None, "1GB"])
def test_data_larger_than_memory_is_shuffled_without_a_mapping(
    storage, root, tmp_path, monkeypatch, cache_limit
):
    records = photos(100)
    expected = list(storage.submit(records, "d", 1, shard_size="1MB").stream(shuffle=True))
    monkeypatch.setattr(whole_shards, "memory_limit_bytes", lambda: 2 * 10**6)
    ref = through(root, tmp_path, cache_limit) if cache_limit else datalayer.open_storage(root).fetch("d", 1)
    assert list(ref.stream(shuffle=True)) == expected
    assert not len(ref.source.dataset.reader.mapped_shards)


def test_a_users_own_reference_in_a_mix_is_read_on_the_consumers_thread(storage, root, tmp_path, fetched):
    threads = set()

    class Own(Integers):
        def take(self, indices):
            threads.add(threading.current_thread())
            return super().take(indices)

    storage.submit(np.arange(300), "d", 1)
    stored = through(root, tmp_path, 1000)
    nested = datalayer.concat([datalayer.concat([Own(300), stored]), datalayer.concat([stored, Own(300)])])
    assert sorted(read(nested.stream(shuffle=True))) == sorted(list(range(300)) * 4)
    assert fetched and threads == {threading.current_thread()}


def test_the_checksums_of_another_shard_do_not_vouch_for_its_bytes(storage, root, tmp_path):
    storage.submit(np.repeat(np.arange(2), 2**17).reshape(-1, 64), "d", 1, shard_size=2**20)
    ref = through(root, tmp_path, 1000)
    first, second = (root / ref.source.dataset.key.shard(shard) for shard in ref.manifest.shards)
    header = ref.manifest.shards[0].header.start
    swapped = second.read_bytes()[:header] + first.read_bytes()[header:]
    first.unlink()
    first.write_bytes(swapped)
    with pytest.raises(datalayer.DamagedDataError, match="fail their check"):
        ref[0]


@pytest.mark.parametrize("seed", range(20))
def test_requests_hold_every_range_and_span_the_shortest_gaps_that_they_can_afford(seed):
    rng = np.random.default_rng(seed)
    sizes, gaps, spare_bytes = rng.integers(1, 9, 50), rng.integers(0, 30, 50), rng.choice([0, 40, 150, 9999])
    starts, data = np.cumsum(sizes + gaps) - sizes, rng.bytes(2000)
    requests, offsets = range_plan.joined(range_plan.Ranges(0 * sizes, starts, sizes), 20, spare_bytes)
    replies = b"".join(data[start : start + size] for _, start, size in zip(*requests, strict=True))
    for start, size, offset in zip(starts, sizes, offsets, strict=True):
        assert replies[offset : offset + size] == data[start : start + size]
    between = gaps[1:]
    longest = max(gap for gap in range(21) if between[between <= gap].sum() <= spare_bytes)
    assert len(requests.sizes) == 1 + (between > longest).sum()
    assert len(replies) <= sizes.sum() + spare_bytes


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_a_rank_downloads_little_more_than_its_own_large_records(
    storage, root, tmp_path, monkeypatch, fetched, shuffle, world_size
):
    monkeypatch.setattr(range_fetcher, "_DISK_GAP_BYTES", range_fetcher.BUCKET_GAP_BYTES)
    storage.submit(photos(300, 36_000), "d", 1)
    stream = through(root, tmp_path, 1000).stream(shuffle=shuffle, rank=0, world_size=world_size)
    own_bytes = sum(len(record["image"]) for record in stream)
    assert own_bytes < sum(fetched) < 1.2 * own_bytes


def test_a_wasteful_shuffle_is_told_its_cost():
    size_bytes, requests = epoch_cost(110_000 * 10**8, 10**8, 1000)
    assert 1 < size_bytes / (110_000 * 10**8) < 1.1 and requests == pytest.approx(10**8, rel=0.01)
    assert epoch_cost(100 * 10**9, 10**9, 1)[0] > 30 * 100 * 10**9


def test_later_epochs_read_the_part_that_fits_from_the_cache(storage, root, tmp_path, monkeypatch):
    expected = list(storage.submit(photos(200), "d", 1, shard_size="1MB").stream(shuffle=True, epochs=4))
    asked, read_ranges = set(), SharedFsStore.read_ranges

    def noting(store, keys, *rest):
        asked.update(key for key in keys if "/" in key)
        read_ranges(store, keys, *rest)

    monkeypatch.setattr(SharedFsStore, "read_ranges", noting)
    ref = through(root, tmp_path, "6MB")
    stream, shards = ref.stream(shuffle=True), list(map(ref.source.dataset.key.shard, ref.manifest.shards))
    assert list(stream) == expected[:200] and not list(tmp_path.glob("cache/shards/*.mdb"))
    assert list(stream) == expected[200:400]
    for thread in threading.enumerate():
        if thread.name == "datalayer-prefetch":
            thread.join()
    cached = list(tmp_path.glob("cache/shards/*.mdb"))
    assert 3 * 10**6 < sum(path.stat().st_size for path in cached) <= 4.5 * 10**6
    asked.clear()
    assert list(stream) == expected[400:600] and asked == set(shards[len(cached) :])
    assert not len(ref.source.dataset.reader.mapped_shards)
    cached[0].unlink()
    cached[1].chmod(0o644)
    cached[1].write_bytes(bytes(cached[1].stat().st_size))
    assert list(stream) == expected[600:]
