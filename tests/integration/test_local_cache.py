"""Record i of a dataset is 8,000 bytes filled with its `base` + i, and a shard has 10 records."""

import contextlib
import json
import os
import pickle
import shutil
import threading
import time

import numpy as np
import pytest

import datalayer
from datalayer.base.threads import all_in_parallel
from datalayer.shards import cached
from datalayer.shards.cache import CacheDirectory
from tests.support.records import output_of, start_python, writable
from tests.support.version_1 import as_version_1

SHARD = r"[.]mdb$"
SHARD_BYTES = 102_400

READER = """
    import json, resource, sys, numpy as np, datalayer
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    url, options, shuffle, *names = sys.argv[1:]
    storage = datalayer.open_storage(url, **json.loads(options))
    refs = [storage.fetch(name, 1) for name in names]
    for ref in refs:
        batches = [batch.copy() for batch in ref.stream(shuffle=shuffle == "True").batches(16)]
        records = np.concatenate(batches).reshape(len(ref), -1)
        assert (records == records[:, :1]).all()
        first = records.min()
        print(np.sort(records[:, 0]).tolist() == list(range(first, first + len(ref))), first)
"""


class Machine:
    """A cache folder, and the ways to read a storage through it."""

    def __init__(self, url, options, cache):
        self.url, self.options, self.cache = url, options | {"cache_dir": str(cache)}, cache

    def open(self, limit=None):
        return datalayer.open_storage(self.url, cache_limit=limit, **self.options)

    def start(self, *names, limit=None, shuffle=False):
        return start_python(
            READER, self.url, json.dumps(self.options | {"cache_limit": limit}), shuffle, *names
        )

    def shards(self):
        return sorted(self.cache.glob("shards/*.mdb"))

    @contextlib.contextmanager
    def watched(self):
        """Yields a list of the folder's sizes, downloads in flight included."""
        sizes, done = [0], threading.Event()
        directory = CacheDirectory(self.cache)

        def watch():
            while not done.wait(0.002):
                with directory._locked():
                    sizes.append(sum(file.size_bytes for file in directory.files()))

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield sizes
        finally:
            done.set()
            thread.join()


def records(shards, base=0):
    return (np.full(1000, base + number) for number in range(10 * shards))


def firsts(stream):
    return [int(record[0]) for record in stream]


@pytest.fixture
def machines(tmp_path):
    def make(bucket, name="reader"):
        return Machine(bucket.url, bucket.options, tmp_path / name)

    return make


@pytest.fixture
def build(machines):
    def build(bucket, name, shards, base=0):
        storage = machines(bucket, "builder").open()
        return storage.cacheable(name, 1, shard_size=80_000)(records)(shards, base)

    return build


def test_ranks_of_one_machine_download_each_shard_once_and_a_second_run_none(bucket, machines, build):
    build(bucket, "d", 12)
    machine = machines(bucket)
    readers = [machine.start("d", shuffle=True) for _ in range(3)]
    assert [output_of(reader) for reader in readers] == ["True 0"] * 3
    assert bucket.proxy.count("read", SHARD) == 12
    before = bucket.proxy.count()
    assert firsts(machine.open().cacheable("d", 1)(records)(12, 0)) == list(range(120))
    assert bucket.proxy.count() - before == 1


def test_the_first_batch_needs_one_shard_and_the_next_ones_come_ahead_and_together(
    s3_bucket, machines, build
):
    build(s3_bucket, "d", 12)
    others = [s3_bucket.proxy.hold("read", SHARD, skip=1) for _ in range(3)]
    batches = machines(s3_bucket).open().fetch("d", 1).stream().batches(4)
    assert firsts(next(batches)) == [0, 1, 2, 3] and s3_bucket.proxy.count("read", SHARD) == 1
    rest = []
    reader = threading.Thread(target=lambda: rest.extend(np.concatenate(list(batches))[:, 0]))
    reader.start()
    for hold in others:
        hold.wait()
    for hold in others:
        hold.release()
    reader.join()
    assert rest == list(range(4, 120))


@pytest.mark.parametrize("shuffle", [False, True])
def test_five_times_the_budget_passes_through_two_jobs_within_it(s3_bucket, machines, build, shuffle):
    names = [f"d{number}" for number in range(6)]
    for number, name in enumerate(names):
        build(s3_bucket, name, 7, base=1000 * number)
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
    s3_bucket, machines, build, limit_shards
):
    build(s3_bucket, "d", 20)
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


def test_a_build_finishes_when_the_cache_is_deleted_during_an_upload(s3_bucket, tmp_path):
    cache, records = tmp_path / "cache", [bytes([number]) * 1000 for number in range(9)]
    storage = datalayer.open_storage(s3_bucket.url, cache_dir=cache, **s3_bucket.options)

    def delete_the_cache(request):
        shutil.rmtree(cache)
        return "reset"

    s3_bucket.proxy.call(delete_the_cache, "write", r"\.mdb$")
    assert list(storage.submit(records, "d", 1)) == records


def test_the_least_recently_used_shards_go_first(s3_bucket, machines, build):
    for number, name in enumerate("abc"):
        build(s3_bucket, name, 1, base=number)
    storage = machines(s3_bucket).open(2 * SHARD_BYTES)
    assert [storage.fetch(name, 1)[0][0] for name in "abacab"] == [0, 1, 0, 2, 0, 1]
    assert s3_bucket.proxy.count("read", SHARD) == 4


def test_a_paused_loop_does_not_keep_its_shards_from_others(s3_bucket, machines, build):
    build(s3_bucket, "a", 4), build(s3_bucket, "b", 4, base=100)
    machine, limit = machines(s3_bucket), 4 * SHARD_BYTES
    batches = machine.open(limit).fetch("a", 1).stream().batches(2)
    seen = firsts(next(batches)) + firsts(next(batches))
    assert output_of(machine.start("b", limit=limit, shuffle=True)) == "True 100"
    assert sorted(firsts(machine.open(limit).fetch("b", 1).stream(shuffle=True))) == list(range(100, 140))
    assert seen + [first for batch in batches for first in firsts(batch)] == list(range(40))


def test_what_cannot_fit_is_refused_at_once_with_the_size_needed(s3_bucket, machines, build):
    build(s3_bucket, "d", 3)
    as_version_1(s3_bucket.direct)
    machine = machines(s3_bucket)
    with pytest.raises(datalayer.CacheLimitError, match=f"full shuffle.*at least {3 * SHARD_BYTES} bytes"):
        machine.open(2 * SHARD_BYTES).fetch("d", 1).stream(shuffle=True)
    with pytest.raises(datalayer.CacheLimitError, match=f"A shard.*at least {SHARD_BYTES} bytes"):
        machine.open("50KB").fetch("d", 1)[0]
    with pytest.raises(datalayer.CacheLimitError, match="smaller shard_size"):
        machine.open("50KB").submit(records(1), "e", 1)
    assert s3_bucket.proxy.count("read", SHARD) == 0 and not s3_bucket.direct.entries("e")


def test_a_warm_cache_outlasts_the_bucket(bucket, machines, build, caplog, short_retries):
    build(bucket, "d", 2)
    machine = machines(bucket)
    firsts(machine.open().fetch("d", 1))
    bucket.proxy.go_down()
    assert firsts(machine.open().cacheable("d", 1)(records)(2, 0)) == list(range(20))
    assert "from the local cache" in caplog.text
    with pytest.raises(datalayer.StorageError):
        machine.open().cacheable("other", 1)(pytest.fail)()


def test_denied_access_is_neither_a_cache_miss_nor_an_outage(bucket, machines, build):
    build(bucket, "d", 1)
    bucket.proxy.fail(403, times=100)
    with pytest.raises(datalayer.StorageError, match=r"(?i)permission|denied"):
        machines(bucket, "builder").open().cacheable("d", 1)(pytest.fail)()


def test_a_damaged_cached_shard_is_fetched_again_and_a_stored_one_is_named(bucket, machines, build):
    build(bucket, "d", 2)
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


def test_a_machine_that_cached_a_removed_dataset_reads_its_successor(bucket, machines, build):
    build(bucket, "d", 2)
    storage = machines(bucket).open()
    assert firsts(storage.fetch("d", 1))[0] == 0
    for entry in bucket.direct.entries(""):
        bucket.direct.delete(entry.key)
    build(bucket, "d", 2, base=500)
    for reopened in (storage, machines(bucket).open()):
        assert firsts(reopened.fetch("d", 1)) == list(range(500, 520))


@pytest.mark.parametrize("meddle", ["delete", "collect"])
def test_deleting_or_collecting_the_cache_under_a_reader_does_no_harm(s3_bucket, machines, build, meddle):
    build(s3_bucket, "d", 20)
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


def test_a_shard_is_pinned_while_it_is_mapped_though_its_descriptor_is_closed(s3_bucket, machines, build):
    build(s3_bucket, "d", 2)
    machine = machines(s3_bucket, "builder")
    ref = machine.open().fetch("d", 1)
    ref[0]
    assert CacheDirectory(machine.cache, 0).collect().kept_bytes == SHARD_BYTES
    assert pickle.loads(pickle.dumps(ref))[15][0] == 15
    del ref
    assert CacheDirectory(machine.cache, 0).collect().kept_bytes == 0


def test_the_download_of_a_killed_or_stopped_process_is_taken_over(s3_bucket, machines, build, monkeypatch):
    build(s3_bucket, "d", 1)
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


def test_two_thousand_shards_are_shuffled_with_few_descriptors(tmp_path):
    datalayer.open_storage(tmp_path / "storage").submit(range(2000), "d", 1, shard_size=8)
    machine = Machine(str(tmp_path / "storage"), {}, tmp_path / "cache")
    assert output_of(machine.start("d", shuffle=True)) == "True 0" and len(machine.shards()) == 2000
    assert output_of(start_python(READER, machine.url, "{}", True, "d")) == "True 0"


def test_a_windowed_epoch_of_five_times_the_budget_downloads_each_shard_about_once(
    s3_bucket, machines, build
):
    build(s3_bucket, "d", 80)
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


def test_each_of_four_ranks_downloads_about_its_share_of_a_windowed_epoch(s3_bucket, machines, build):
    build(s3_bucket, "d", 83)
    shuffle, seen = datalayer.WindowedShuffle(16 * SHARD_BYTES, lanes=8), []
    for rank in range(4):
        ref = machines(s3_bucket, f"rank-{rank}").open(16 * SHARD_BYTES).fetch("d", 1)
        before = s3_bucket.proxy.count("read", SHARD)
        seen += firsts(ref.stream(shuffle=shuffle, rank=rank, world_size=4))
        assert s3_bucket.proxy.count("read", SHARD) - before <= 0.35 * 83
    assert sorted(seen) == list(range(830))


def test_parts_and_sources_may_be_in_the_bucket_and_only_new_parts_are_downloaded(bucket, machines, caplog):
    def build(machine):
        parts = [f"{bucket.url}/{entry.key}" for entry in bucket.direct.entries("rows")]

        @machine.open().cacheable("d", 1, parts=parts, sources=f"{bucket.url}/words/*.txt")
        def make(url):
            return [int(url.rpartition("/")[2])]

        return list(make())

    for key in ("rows/1", "rows/2", "words/a.txt", "words/b.bin"):
        bucket.direct.write(key, b"x")
    assert build(machines(bucket, "builder")) == build(machines(bucket)) == [1, 2]
    for key in ("rows/3", "words/b.bin"):
        bucket.direct.write(key, b"yy")
    assert build(machines(bucket, "builder")) == [1, 2, 3]
    before = bucket.proxy.count("read", SHARD)
    assert build(machines(bucket)) == [1, 2, 3] and bucket.proxy.count("read", SHARD) == before + 1
    assert "WARNING" not in caplog.text
    bucket.direct.write("words/a.txt", b"yy")
    assert build(machines(bucket)) and f"file {bucket.url}/words/a.txt changed" in caplog.text
