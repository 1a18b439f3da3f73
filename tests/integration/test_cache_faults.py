"""A local cache under outages, damage, deletion and killed processes."""

import os
import shutil
import time

import pytest

import datalayer
from datalayer.shards import cached
from datalayer.shards.cache import CacheDirectory
from tests.support.caches import SHARD, SHARD_BYTES, records
from tests.support.records import firsts, output_of, writable


def test_a_build_finishes_when_the_cache_is_deleted_during_an_upload(s3_bucket, tmp_path):
    cache, records = tmp_path / "cache", [bytes([number]) * 1000 for number in range(9)]
    storage = datalayer.open_storage(s3_bucket.url, cache_dir=cache, **s3_bucket.options)

    def delete_the_cache(request):
        shutil.rmtree(cache)
        return "reset"

    s3_bucket.proxy.call(delete_the_cache, "write", r"\.mdb$")
    assert list(storage.submit(records, "d", 1)) == records


def test_a_warm_cache_outlasts_the_bucket(bucket, machines, build_shards, caplog, short_retries):
    build_shards(bucket, "d", 2)
    machine = machines(bucket)
    firsts(machine.open().fetch("d", 1))
    bucket.proxy.go_down()
    assert firsts(machine.open().cacheable("d", 1)(records)(2, 0)) == list(range(20))
    assert "from the local cache" in caplog.text
    with pytest.raises(datalayer.StorageError):
        machine.open().cacheable("other", 1)(pytest.fail)()


def test_denied_access_is_neither_a_cache_miss_nor_an_outage(bucket, machines, build_shards):
    build_shards(bucket, "d", 1)
    bucket.proxy.fail(403, times=100)
    with pytest.raises(datalayer.StorageError, match=r"(?i)permission|denied"):
        machines(bucket, "builder").open().cacheable("d", 1)(pytest.fail)()


def test_a_damaged_cached_shard_is_fetched_again_and_a_stored_one_is_named(bucket, machines, build_shards):
    build_shards(bucket, "d", 2)
    machine = machines(bucket)
    ref = machine.open().fetch("d", 1)
    assert firsts(ref) == list(range(20))
    flipped, cut = map(writable, machine.shards())
    with flipped.open("r+b") as file:
        os.pwrite(file.fileno(), b"!", 50_000)
    os.truncate(cut, 100)
    assert firsts(ref) == firsts(machine.open().fetch("d", 1)) == list(range(20))
    assert bucket.proxy.count("read", SHARD) == 4

    stored = next(entry for entry in bucket.direct.entries("d") if entry.key.endswith(".mdb"))
    bucket.direct.write(stored.key, bytes(stored.size_bytes))
    with pytest.raises(datalayer.DamagedDataError, match=f"{bucket.url}/{stored.key}"):
        firsts(machines(bucket, "another").open().fetch("d", 1))


@pytest.mark.parametrize("meddle", ["delete", "collect"])
def test_deleting_or_collecting_the_cache_under_a_reader_does_no_harm(
    s3_bucket, machines, build_shards, meddle
):
    build_shards(s3_bucket, "d", 20)
    machine = machines(s3_bucket)
    reader, rounds = machine.start("d", "d", "d", limit=8 * SHARD_BYTES), 0
    while reader.poll() is None:
        if meddle == "collect":
            rounds += bool(CacheDirectory(machine.cache, 0).collect().removed)
        elif len(machine.shards()) >= 3:
            shutil.rmtree(machine.cache, ignore_errors=True)
            rounds += 1
        time.sleep(0.02)
    assert output_of(reader).splitlines() == ["True 0"] * 3 and rounds


def test_the_download_of_a_killed_or_stopped_process_is_taken_over(
    s3_bucket, machines, build_shards, monkeypatch
):
    build_shards(s3_bucket, "d", 1)
    monkeypatch.setattr(cached, "STALLED_AFTER_S", 0.2)
    for kill in (True, False):
        machine, hold = machines(s3_bucket, f"killed-{kill}"), s3_bucket.proxy.hold("read", SHARD)
        other = machine.start("d")
        hold.wait()
        if kill:
            other.kill(), other.communicate()
        assert firsts(machine.open().fetch("d", 1)) == list(range(10))
        hold.release()
        assert kill or output_of(other) == "True 0"
        CacheDirectory(machine.cache).collect()
        assert not list(machine.cache.glob("shards/*.part"))
