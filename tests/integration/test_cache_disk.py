"""The local cache on a disk that other programs fill, and on NFS. A shard has 10 records."""

import errno
import fcntl
import os
import shutil
import types

import numpy as np
import pytest

import datalayer
from datalayer.format.paths import DatasetKey
from datalayer.reading.refs import source_of
from datalayer.shards import cache, cached
from datalayer.shards.cache import CacheDirectory
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import firsts
from tests.support.version_1 import as_version_1


class Disk:
    """Reports the sizes of a small disk that holds the cache and `other_bytes`, and refuses to overflow."""

    def __init__(self, folder, total_bytes):
        self.folder, self.total_bytes, self.other_bytes = folder, total_bytes, 0
        self.least_free, self.quota_bytes = total_bytes, total_bytes

    def cached_bytes(self):
        return sum(file.written_bytes for file in CacheDirectory(self.folder).files())

    def usage(self, path):
        used = self.other_bytes + (self.cached_bytes() if (self.folder / "shards").exists() else 0)
        return types.SimpleNamespace(total=self.total_bytes, free=max(0, self.total_bytes - used))

    def note_write(self):
        self.least_free = min(self.least_free, self.usage(None).free)
        if self.cached_bytes() > self.quota_bytes:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")


@pytest.fixture
def shard_bytes(tmp_path):
    rows = (np.full(1000, number) for number in range(400))
    ref = datalayer.open_storage(tmp_path / "storage").submit(rows, "d", 1, shard_size=80_000)
    return ref.manifest.shards[0].size_bytes


@pytest.fixture
def disk(tmp_path, monkeypatch, shard_bytes):
    disk, copy = Disk(tmp_path / "cache", 40 * shard_bytes), shutil.copyfile
    monkeypatch.setattr(shutil, "disk_usage", disk.usage)
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: (copy(*paths), disk.note_write()))
    monkeypatch.setattr(cache, "_MEASURE_EVERY_S", 0)
    return disk


def through_cache(tmp_path, limit="1GB"):
    return datalayer.open_storage(tmp_path / "storage", cache_dir=tmp_path / "cache", cache_limit=limit)


def open_every_shard(storage):
    manifest, provider = storage.fetch("d", 1).manifest, storage._provider
    key = DatasetKey.of_manifest(manifest)
    for shard in manifest.shards:
        with provider.open(key, shard) as file:
            assert os.fstat(file.descriptor).st_size == shard.size_bytes


def test_a_disk_that_is_mostly_full_of_other_files_keeps_some_room(tmp_path, disk, shard_bytes):
    disk.other_bytes = 28 * shard_bytes
    storage = through_cache(tmp_path)
    assert 10 * shard_bytes < storage._provider.cache_limit_bytes < 11 * shard_bytes
    assert firsts(storage.fetch("d", 1).stream()) == list(range(400))
    open_every_shard(storage)
    assert disk.least_free == 2 * shard_bytes
    assert 10 * shard_bytes < storage._provider.cache_limit_bytes < 11 * shard_bytes


def test_downloads_that_have_written_nothing_yet_count(disk, shard_bytes):
    disk.other_bytes = 37 * shard_bytes
    directory = CacheDirectory(disk.folder)
    with (
        directory.reserve("a" * 32, shard_bytes) as first,
        directory.reserve("b" * 32, shard_bytes) as second,
        directory.reserve("c" * 32, shard_bytes) as third,
    ):
        assert first and second and not third


def test_the_cache_shrinks_when_others_fill_the_disk(tmp_path, disk, shard_bytes):
    storage = through_cache(tmp_path)
    open_every_shard(storage)
    disk.other_bytes = 35 * shard_bytes
    open_every_shard(storage)
    assert disk.cached_bytes() == 4 * shard_bytes


@pytest.mark.parametrize("shuffle", [False, True, datalayer.WindowedShuffle()], ids=str)
@pytest.mark.parametrize("free_shards", [0, 3])
def test_a_stream_goes_on_when_others_fill_the_disk_under_it(
    tmp_path, disk, shard_bytes, shuffle, free_shards
):
    disk.total_bytes *= 2
    expected = firsts(datalayer.open_storage(tmp_path / "storage").fetch("d", 1).stream(shuffle))
    batches = through_cache(tmp_path).fetch("d", 1).stream(shuffle).batches(8)
    seen = firsts(next(batches)) + firsts(next(batches))
    disk.other_bytes = disk.total_bytes - free_shards * shard_bytes
    assert seen + [first for batch in batches for first in firsts(batch)] == expected


def test_a_quota_that_the_disk_does_not_report_is_learnt(tmp_path, disk, shard_bytes):
    disk.quota_bytes = 8 * shard_bytes
    open_every_shard(through_cache(tmp_path))
    assert 0 < disk.cached_bytes() <= disk.quota_bytes


def test_version_1_shards_are_read_in_smaller_groups_when_the_disk_fills(tmp_path, disk, shard_bytes):
    as_version_1(SharedFsStore(tmp_path / "storage"))
    ref = through_cache(tmp_path).fetch("d", 1)
    assert ref[0][0] == 0
    disk.other_bytes = 35 * shard_bytes
    assert firsts(ref.take(range(0, 400, 30))) == list(range(0, 400, 30))
    with pytest.raises(datalayer.CacheLimitError, match=r"needs .* other files leave .* smaller window="):
        ref.stream(datalayer.WindowedShuffle())


def test_a_wait_for_a_disk_that_stays_full_ends_and_says_why(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(cached, "FULL_DISK_WAIT_S", 0.2)
    mapped_shards = source_of(through_cache(tmp_path).fetch("d", 1)).dataset.reader.mapped_shards
    disk.other_bytes = disk.total_bytes * 95 // 100
    with pytest.raises(datalayer.CacheLimitError, match=r"other files leave it only .* Free some space"):
        mapped_shards.hold([0, 1, 2])


def test_the_cache_works_where_an_exclusive_lock_needs_a_writable_file(tmp_path, shard_bytes, monkeypatch):
    def flock_of_nfs(file, kind, flock=fcntl.flock):
        if kind & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, kind)

    monkeypatch.setattr(fcntl, "flock", flock_of_nfs)
    storage = through_cache(tmp_path, 3 * shard_bytes)
    open_every_shard(storage)
    assert list(storage.submit(range(5), "e", 1)) == list(range(5))
    shards = list(tmp_path.glob("cache/shards/*.mdb"))
    assert 0 < len(shards) <= 3 and all(path.stat().st_mode & 0o200 for path in shards)


def test_stored_and_cached_shards_are_read_only(tmp_path, shard_bytes):
    through_cache(tmp_path).submit(range(5), "e", 1)
    open_every_shard(through_cache(tmp_path))
    shards = list(tmp_path.rglob("*.mdb"))
    assert len(shards) == 82 and not any(path.stat().st_mode & 0o222 for path in shards)


@pytest.mark.parametrize("call", ["io.open", "os.scandir", "os.open"])
def test_a_file_handle_that_nfs_calls_stale_is_opened_again(tmp_path, shard_bytes, monkeypatch, call):
    module, name = call.split(".")
    original, failed = getattr(__import__(module), name), set()

    def stale_once(path, *arguments, **options):
        if str(path).startswith(str(tmp_path / "storage" / "d")) and str(path) not in failed:
            failed.add(str(path))
            raise OSError(errno.ESTALE, "Stale file handle")
        return original(path, *arguments, **options)

    monkeypatch.setattr(call, stale_once)
    assert firsts(datalayer.open_storage(tmp_path / "storage").fetch("d", 1)) == list(range(400))
    assert len(SharedFsStore(tmp_path / "storage").entries("d")) > 40 and failed
