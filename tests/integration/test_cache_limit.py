"""A local cache stays within its limit, whatever passes through it."""

import pickle

import numpy as np
import pytest

import datalayer
from datalayer.base.threads import all_in_parallel
from datalayer.shards.cache import CacheDirectory
from tests.support.caches import SHARD, SHARD_BYTES, Machine, records
from tests.support.records import firsts, output_of
from tests.support.version_1 import as_version_1


@pytest.mark.parametrize("shuffle", [False, True])
def test_five_times_the_budget_passes_through_two_jobs_within_it(s3_bucket, machines, build_shards, shuffle):
    names = [f"d{number}" for number in range(6)]
    for number, name in enumerate(names):
        build_shards(s3_bucket, name, 7, base=1000 * number)
    machine, limit, stored = machines(s3_bucket), 8 * SHARD_BYTES, s3_bucket.direct.entries("")
    with machine.watched() as sizes:
        jobs = [machine.start(*names[first::2], limit=limit, shuffle=shuffle) for first in (0, 1)]
        outputs = [output_of(job).splitlines() for job in jobs]
    assert outputs == [[f"True {1000 * number}" for number in range(first, 6, 2)] for first in (0, 1)]
    assert limit / 2 < max(sizes) <= limit
    assert s3_bucket.proxy.count("read", SHARD) <= 2 * 42
    assert s3_bucket.direct.entries("") == stored


@pytest.mark.parametrize("limit_shards", [1, 2, 8])
def test_a_dataset_larger_than_the_budget_is_read_in_order_or_by_index(
    s3_bucket, machines, build_shards, limit_shards
):
    build_shards(s3_bucket, "d", 20)
    machine, limit = machines(s3_bucket), limit_shards * SHARD_BYTES
    with machine.watched() as sizes:
        ref = machine.open(limit).fetch("d", 1)
        assert np.concatenate(list(ref.stream().batches(7)))[:, 0].tolist() == list(range(200))
        assert s3_bucket.proxy.count("read", SHARD) <= 22
        assert firsts(ref.take([199, 0, 57, 1, 120])) == [199, 0, 57, 1, 120]
    assert max(sizes) <= limit


def test_threads_that_compete_for_a_small_cache_all_finish(tmp_path):
    datalayer.open_storage(tmp_path / "storage").submit(records(16), "d", 1, shard_size=80_000)
    ref = Machine(str(tmp_path / "storage"), {}, tmp_path / "cache").open(2 * SHARD_BYTES).fetch("d", 1)

    def read_ranges(seed):
        starts = np.random.default_rng(seed).integers(0, 150, 60).tolist()
        return all(firsts(ref[start : start + 10]) == list(range(start, start + 10)) for start in starts)

    assert all_in_parallel(read_ranges, range(4), threads=4)


def test_a_build_stays_within_the_budget(s3_bucket, machines):
    machine = machines(s3_bucket)
    with machine.watched() as sizes:
        ref = machine.open(3 * SHARD_BYTES).submit(records(12), "d", 1, shard_size=80_000)
    assert max(sizes) <= 3 * SHARD_BYTES and firsts(ref) == list(range(120))


def test_the_least_recently_used_shards_go_first(s3_bucket, machines, build_shards):
    for number, name in enumerate("abc"):
        build_shards(s3_bucket, name, 1, base=number)
    storage = machines(s3_bucket).open(2 * SHARD_BYTES)
    assert [storage.fetch(name, 1)[0][0] for name in "abacab"] == [0, 1, 0, 2, 0, 1]
    assert s3_bucket.proxy.count("read", SHARD) == 4


def test_a_paused_loop_does_not_keep_its_shards_from_others(s3_bucket, machines, build_shards):
    build_shards(s3_bucket, "a", 4), build_shards(s3_bucket, "b", 4, base=100)
    machine, limit = machines(s3_bucket), 4 * SHARD_BYTES
    batches = machine.open(limit).fetch("a", 1).stream().batches(2)
    seen = firsts(next(batches)) + firsts(next(batches))
    assert output_of(machine.start("b", limit=limit, shuffle=True)) == "True 100"
    assert sorted(firsts(machine.open(limit).fetch("b", 1).stream(shuffle=True))) == list(range(100, 140))
    assert seen + [first for batch in batches for first in firsts(batch)] == list(range(40))


def test_what_cannot_fit_is_refused_at_once_with_the_size_needed(s3_bucket, machines, build_shards):
    build_shards(s3_bucket, "d", 3)
    as_version_1(s3_bucket.direct)
    machine = machines(s3_bucket)
    with pytest.raises(datalayer.CacheLimitError, match=f"full shuffle.*at least {3 * SHARD_BYTES} bytes"):
        machine.open(2 * SHARD_BYTES).fetch("d", 1).stream(shuffle=True)
    with pytest.raises(datalayer.CacheLimitError, match=f"A shard.*at least {SHARD_BYTES} bytes"):
        machine.open("50KB").fetch("d", 1)[0]
    with pytest.raises(datalayer.CacheLimitError, match="smaller shard_size"):
        machine.open("50KB").submit(records(1), "e", 1)
    assert s3_bucket.proxy.count("read", SHARD) == 0 and not s3_bucket.direct.entries("e")


def test_a_shard_is_pinned_while_it_is_mapped_though_its_descriptor_is_closed(
    s3_bucket, machines, build_shards
):
    build_shards(s3_bucket, "d", 2)
    machine = machines(s3_bucket, "builder")
    ref = machine.open().fetch("d", 1)
    ref[0]
    assert CacheDirectory(machine.cache, 0).collect().kept_bytes == SHARD_BYTES
    assert pickle.loads(pickle.dumps(ref))[15][0] == 15
    del ref
    assert CacheDirectory(machine.cache, 0).collect().kept_bytes == 0


def test_a_windowed_epoch_of_five_times_the_budget_downloads_each_shard_about_once(
    s3_bucket, machines, build_shards
):
    build_shards(s3_bucket, "d", 80)
    machine, limit = machines(s3_bucket), 16 * SHARD_BYTES
    for window in (limit, limit // 2):
        before = s3_bucket.proxy.count("read", SHARD)
        with machine.watched() as sizes:
            stream = machine.open(limit).fetch("d", 1).stream(shuffle=datalayer.WindowedShuffle(window))
            batches = stream.batches(16)
            seen = firsts(next(batches))
            assert s3_bucket.proxy.count("read", SHARD) - before < 80 / 4
            seen += [first for batch in batches for first in firsts(batch)]
        assert sorted(seen) == list(range(800)) and max(sizes) <= limit
        assert s3_bucket.proxy.count("read", SHARD) - before <= 1.2 * 80
