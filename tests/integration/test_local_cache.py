"""What a local cache downloads, and when."""

import threading

import numpy as np

import datalayer
from tests.support.caches import READER, SHARD, SHARD_BYTES, Machine, records
from tests.support.records import firsts, output_of, start_python


def test_ranks_of_one_machine_download_each_shard_once_and_a_second_run_none(bucket, machines, build_shards):
    build_shards(bucket, "d", 12)
    machine = machines(bucket)
    readers = [machine.start("d", shuffle=True) for _ in range(3)]
    assert [output_of(reader) for reader in readers] == ["True 0"] * 3
    assert bucket.proxy.count("read", SHARD) == 12
    before = bucket.proxy.count()
    assert firsts(machine.open().cacheable("d", 1)(records)(12, 0)) == list(range(120))
    assert bucket.proxy.count() - before == 1


def test_the_first_batch_needs_one_shard_and_the_next_ones_come_ahead_and_together(
    s3_bucket, machines, build_shards
):
    build_shards(s3_bucket, "d", 12)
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


def test_a_machine_that_cached_a_removed_dataset_reads_its_successor(bucket, machines, build_shards):
    build_shards(bucket, "d", 2)
    storage = machines(bucket).open()
    assert firsts(storage.fetch("d", 1))[0] == 0
    for entry in bucket.direct.entries(""):
        bucket.direct.delete(entry.key)
    build_shards(bucket, "d", 2, base=500)
    for reopened in (storage, machines(bucket).open()):
        assert firsts(reopened.fetch("d", 1)) == list(range(500, 520))


def test_two_thousand_shards_are_shuffled_with_few_descriptors(tmp_path):
    datalayer.open_storage(tmp_path / "storage").submit(range(2000), "d", 1, shard_size=8)
    machine = Machine(str(tmp_path / "storage"), {}, tmp_path / "cache")
    assert output_of(machine.start("d", shuffle=True)) == "True 0" and len(machine.shards()) == 2000
    assert output_of(start_python(READER, machine.url, "{}", True, "d")) == "True 0"


def test_each_of_four_ranks_downloads_about_its_share_of_a_windowed_epoch(s3_bucket, machines, build_shards):
    build_shards(s3_bucket, "d", 83)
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
